package dial

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strings"
	"sync"
	"syscall"
	"time"
)

// maxInterfaceName is the kernel's limit. It would cut a longer name short, and might then find another interface.
const maxInterfaceName = 15

// ParseInterface reads the name of a network interface, which need not exist yet.
func ParseInterface(name string) (string, error) {
	_, notAddress := netip.ParseAddr(name)
	switch {
	case !CanBind:
		return "", errors.New("only Linux can keep a connection to one interface; remove it, and choose the link with the system's routes")
	case name == "" || len(name) > maxInterfaceName || notAddress == nil || strings.ContainsAny(name, "/: \t\r\n\x00"):
		return "", fmt.Errorf(`%.40q is not the name of an interface; write one that "ip link" shows, such as "ppp0" or "wlan0"`, name)
	}
	return name, nil
}

func absentInterface(name string) error {
	return fmt.Errorf("there is no interface %s at present", name)
}

// connect opens a TCP connection to a host and port.
func (d *Dialer) connect(ctx context.Context, address string) (net.Conn, error) {
	if d.options.Connect != nil {
		return d.options.Connect(ctx, address)
	}
	if d.options.Interface == "" {
		return d.openSocket(ctx, "tcp", address, d.systemResolver())
	}
	host, port, err := net.SplitHostPort(address)
	if err != nil {
		return nil, err
	}
	found, err := d.LookUp(ctx, host)
	if err != nil {
		return nil, err
	}
	deadline, _ := ctx.Deadline() // Dial has set one
	var first error
	for i, ip := range found {
		share, cancel := context.WithTimeout(ctx, time.Until(deadline)/time.Duration(min(len(found)-i, 3)))
		socket, err := d.openSocket(share, "tcp", net.JoinHostPort(ip, port), nil)
		cancel()
		if err == nil {
			return socket, nil
		}
		if first == nil {
			first = err
		}
	}
	return nil, first
}

// openSocket makes every socket of the upstream, for DNS too. It binds it to the interface, and counts the packets of
// attempts to connect that fail.
func (d *Dialer) openSocket(ctx context.Context, network, address string, resolver *net.Resolver) (net.Conn, error) {
	var attempts attempts
	defer func() { d.meter.charge(attempts.finish()) }()
	dialer := net.Dialer{
		Resolver: resolver, KeepAlive: -1, // each kind has its own way to test an idle link
		Control: func(network, address string, raw syscall.RawConn) error {
			var bindErr error
			err := raw.Control(func(fd uintptr) {
				bindErr = d.bind(fd, address)
				if bindErr == nil && strings.HasPrefix(network, "tcp") {
					attempts.watch(fd, address)
				}
			})
			return errors.Join(err, bindErr)
		},
	}
	return dialer.DialContext(ctx, network, address)
}

func (d *Dialer) bind(fd uintptr, address string) error {
	name := d.options.Interface
	if name == "" {
		return nil
	}
	err := bindToInterface(fd, name)
	if err != nil {
		return err
	}
	target, _ := netip.ParseAddrPort(address)
	if !target.Addr().IsLoopback() {
		return nil
	}
	device, err := net.InterfaceByName(name)
	if err == nil && device.Flags&net.FlagLoopback == 0 {
		err = fmt.Errorf("it is on this machine, so interface %s does not lead there", name)
	}
	return err
}

// attempts are the sockets of one dial, which may try several addresses, some of them at once.
type attempts struct {
	mutex    sync.Mutex
	watched  []func() cost
	finished bool
}

func (a *attempts) watch(fd uintptr, address string) {
	a.mutex.Lock()
	defer a.mutex.Unlock()
	if !a.finished { // a parallel attempt that lost to another may get here after finish
		a.watched = append(a.watched, watchAttempt(fd, ipHeader(address)))
	}
}

// finish gives the cost of those that failed.
func (a *attempts) finish() (total cost) {
	a.mutex.Lock()
	defer a.mutex.Unlock()
	a.finished = true
	for _, finish := range a.watched {
		total = total.plus(finish())
	}
	return total
}
