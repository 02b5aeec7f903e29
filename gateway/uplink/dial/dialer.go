package dial

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"slices"
	"sync/atomic"
	"time"

	"layover/internal/pin"
)

// Options say how an upstream is reached. Files are read at each dial.
type Options struct {
	// Proxy is nil, or from ParseProxy.
	Proxy *url.URL
	// CAFile replaces the system's authorities. A pin replaces both.
	CAFile string
	// Pins are the keys that a server may have, unless its URL has a pin.
	Pins []pin.Pin
	// ServerName replaces the URL's host as the name that is asked for, and that the certificate must have.
	ServerName string
	// CertFile and KeyFile are the client certificate. They may name the same file.
	CertFile, KeyFile string
	ALPN              []string
	// SmallHandshake saves about 2,300 bytes of each TLS handshake, and gives up its resistance to quantum computers.
	SmallHandshake bool
	// Timeout bounds a whole dial, from DNS to the end of the TLS handshake. The default is 30 seconds.
	Timeout time.Duration
	// Interface, if set, is the only network interface that packets may leave by. Names are then looked up through it, at
	// NameServers or else at those of the system's that are not on this machine.
	Interface   string
	NameServers []netip.AddrPort
	// Resolver defaults to the system's. It is not used with an Interface.
	Resolver *net.Resolver
	// Port is the default port for a scheme that is not in defaultPorts. TLSSchemes lists further schemes that call for TLS,
	// besides mqtts, wss and https.
	Port       string
	TLSSchemes []string
	// StartTLS is set for a protocol that begins in the clear, and then agrees on TLS.
	StartTLS *StartTLS
	// Connect, if set, opens the socket in place of DNS and TCP.
	Connect func(ctx context.Context, address string) (net.Conn, error)
}

// Dialer opens connections to one upstream. It is safe for concurrent use.
type Dialer struct {
	options  Options
	clock    Clock
	meter    *Meter
	files    tlsFiles
	sessions tls.ClientSessionCache
	// nameServer is the last that answered through the interface.
	nameServer atomic.Pointer[netip.AddrPort]
}

// New makes a dialer. With a nil clock the system's is believed, and with a nil meter nothing is counted.
func New(options Options, clock Clock, meter *Meter) (*Dialer, error) {
	if (options.CertFile == "") != (options.KeyFile == "") {
		return nil, errors.New("cert_file and key_file must be given together")
	}
	if options.Proxy != nil {
		if err := checkProxy(options.Proxy); err != nil {
			return nil, err
		}
	}
	if clock == nil {
		clock = func() (time.Time, bool) { return time.Now(), true }
	}
	options.Timeout = cmp.Or(options.Timeout, 30*time.Second)
	return &Dialer{options: options, clock: clock, meter: meter, sessions: tls.NewLRUClientSessionCache(sessionsKept)}, nil
}

var defaultPorts = map[string]string{
	"mqtt": "1883", "mqtts": "8883", "ws": "80", "wss": "443", "http": "80", "https": "443",
	"layover": "1883", "layovers": "8883", "socks5": "1080", "socks5h": "1080",
}

// HostPort is a URL's host with its port, or its scheme's usual one.
func (o Options) HostPort(u *url.URL) string {
	return net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), defaultPorts[u.Scheme], o.Port))
}

// Secure reports whether a URL's scheme calls for TLS, or the server is to be asked for it.
func (o Options) Secure(u *url.URL) bool {
	return o.StartTLS != nil || u.Scheme == "mqtts" || u.Scheme == "wss" || u.Scheme == "https" || slices.Contains(o.TLSSchemes, u.Scheme)
}

// Dial connects to a URL's host, with TLS if its scheme calls for that. It speaks neither WebSocket nor HTTP:
// return the connection from a transport's DialContext and DialTLSContext for those. Any alpn given is
// offered unless Options has its own. The context bounds the dial only.
func (d *Dialer) Dial(ctx context.Context, target *url.URL, alpn ...string) (*Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, d.options.Timeout)
	defer cancel()
	var secure *handshake
	if d.options.Secure(target) {
		var err error
		if secure, err = d.prepareHandshake(target, alpn); err != nil {
			return nil, err
		}
	}
	socket, err := d.connect(ctx, d.options.HostPort(cmp.Or(d.options.Proxy, target)))
	if err != nil {
		if d.options.Proxy != nil {
			err = fmt.Errorf("proxy: %w", err)
		}
		return nil, err
	}
	wire := newWireConn(socket, d.meter)
	conn := &Conn{Conn: wire, wire: wire}
	disarm := context.AfterFunc(ctx, conn.Abort)

	step := "the proxy"
	if d.options.Proxy != nil {
		err = tunnel(ctx, wire, d.options.Proxy, d.options.HostPort(target))
	}
	if err == nil && secure != nil {
		step = "the TLS handshake"
		conn.Conn, err = d.startTLS(wire, secure)
	}
	if !disarm() || (err != nil && ctx.Err() != nil) {
		err = fmt.Errorf("waiting for %s: %w", step, ctx.Err())
	}
	if err != nil {
		_ = wire.Close()
		return nil, err
	}
	return conn, nil
}

// Timeout is the longest that a dial takes.
func (d *Dialer) Timeout() time.Duration { return d.options.Timeout }
