package dial

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"
	"time"
)

const (
	dnsPort = 53
	// nextServerAfter is how long a name server has to itself before the next one is asked too.
	nextServerAfter = 1500 * time.Millisecond
)

// nameServerFiles are where a machine lists its name servers. When the first has only a stub on loopback, the others have
// the servers behind it: those of systemd-resolved, NetworkManager, dnsmasq and pppd.
var nameServerFiles = []string{
	"/etc/resolv.conf", "/run/systemd/resolve/resolv.conf", "/run/NetworkManager/no-stub-resolv.conf", "/run/dnsmasq/resolv.conf",
	"/etc/ppp/resolv.conf",
}

// ParseNameServer reads an IP address, with or without a port.
func ParseNameServer(text string) (netip.AddrPort, error) {
	text = strings.TrimSpace(text)
	server, err := netip.ParseAddrPort(text)
	if err == nil && server.Port() != 0 {
		return server, nil
	}
	address, err := netip.ParseAddr(text)
	if err != nil {
		return netip.AddrPort{}, fmt.Errorf(`%.60q is not a name server's address; write one such as "192.0.2.53"`, text)
	}
	return netip.AddrPortFrom(address, dnsPort), nil
}

// systemResolver is the system's, with its queries counted where Go makes them itself, as it does on Linux.
func (d *Dialer) systemResolver() *net.Resolver {
	if d.options.Resolver != nil {
		return d.options.Resolver
	}
	if net.DefaultResolver.Dial != nil {
		return net.DefaultResolver // the program sends its queries elsewhere
	}
	return &net.Resolver{Dial: d.dialNameServer}
}

func (d *Dialer) dialNameServer(ctx context.Context, network, address string) (net.Conn, error) {
	socket, err := d.openSocket(ctx, network, address, nil)
	if err != nil {
		return nil, err
	}
	if udp, ok := socket.(*net.UDPConn); ok {
		return countedPackets{udp, d.meter}, nil
	}
	return newWireConn(socket, d.meter), nil
}

// LookUp gives a host's addresses, as Dial finds them. With an interface, it reads the hosts file, and then asks name
// servers through that interface alone.
func (d *Dialer) LookUp(ctx context.Context, host string) ([]string, error) {
	name := d.options.Interface
	if name == "" {
		return d.systemResolver().LookupHost(ctx, host)
	}
	servers := slices.Clone(d.options.NameServers)
	if len(servers) == 0 {
		servers = remoteNameServers(nameServerFiles)
	}
	if len(servers) == 0 {
		return lookUpWith(ctx, host, "interface "+name, func(context.Context, string, string) (net.Conn, error) {
			return nil, errors.New("this machine lists only name servers of its own, which might use another interface; name one with dns")
		})
	}
	// A machine's list has the servers of all its links, and this link may reach only some.
	if good := d.nameServer.Load(); good != nil && slices.Contains(servers, *good) {
		servers = slices.Insert(slices.DeleteFunc(servers, func(s netip.AddrPort) bool { return s == *good }), 0, *good)
	}
	return d.askInTurn(ctx, host, servers)
}

// askInTurn gives the first addresses that any of the servers returns.
func (d *Dialer) askInTurn(ctx context.Context, host string, servers []netip.AddrPort) (found []string, err error) {
	type answer struct {
		server    netip.AddrPort
		addresses []string
		err       error
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	answers := make(chan answer, len(servers))
	for waiting := 0; waiting > 0 || len(servers) > 0; {
		var next <-chan time.Time
		if len(servers) > 0 {
			server := servers[0]
			servers, waiting, next = servers[1:], waiting+1, time.After(nextServerAfter)
			go func() { // it ends with the context
				addresses, err := lookUpWith(ctx, host, server.String(), func(ctx context.Context, network, _ string) (net.Conn, error) {
					return d.dialNameServer(ctx, network, server.String())
				})
				answers <- answer{server, addresses, err}
			}()
		}
		select {
		case <-next:
		case got := <-answers:
			if got.err == nil {
				d.nameServer.Store(&got.server)
				return got.addresses, nil
			}
			waiting--
			if err == nil || isNotFound(got.err) {
				err = got.err
			}
		}
	}
	return nil, err
}

// lookUpWith looks up a host with Go's resolver, which sends its queries over the connections that dial opens. server is the
// name server's name in errors.
func lookUpWith(ctx context.Context, host, server string, dial func(context.Context, string, string) (net.Conn, error)) ([]string, error) {
	addresses, err := (&net.Resolver{PreferGo: true, Dial: dial}).LookupHost(ctx, host)
	if failure, ok := errors.AsType[*net.DNSError](err); ok {
		failure.Server = server
	}
	return addresses, err
}

func isNotFound(err error) bool {
	failure, ok := errors.AsType[*net.DNSError](err)
	return ok && failure.IsNotFound
}

// remoteNameServers lists the servers in files of the form of resolv.conf, except those on this machine. They would
// pass a query on by whichever interface they like.
func remoteNameServers(files []string) (servers []netip.AddrPort) {
	own, _ := net.InterfaceAddrs() // without them, loopback is still left out
	isOwn := func(ip netip.Addr) bool {
		return ip.IsLoopback() || ip.IsUnspecified() || slices.ContainsFunc(own, func(a net.Addr) bool {
			network, ok := a.(*net.IPNet)
			return ok && network.IP.Equal(ip.AsSlice())
		})
	}
	for _, file := range files {
		text, _ := os.ReadFile(file) // most of the files are missing on any one machine
		for line := range strings.Lines(string(text)) {
			words := strings.Fields(line)
			if len(words) < 2 || words[0] != "nameserver" {
				continue
			}
			server, err := ParseNameServer(words[1])
			if err == nil && !isOwn(server.Addr()) && !slices.Contains(servers, server) {
				servers = append(servers, server)
			}
		}
	}
	return servers
}
