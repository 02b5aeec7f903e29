// Package listen accepts devices' connections over TCP, TLS, WebSocket and Unix sockets, and makes them all look like TCP.
//
// Its promises:
//
//   - Accept never waits on a peer. Handshakes run in Identify, or else in the first Read or Write, and are
//     bounded in time and size. So whoever limits connections also limits handshakes.
//   - A failed handshake is logged here, with its cause and the peer.
//   - A read deadline interrupts a Read and harms nothing. Close does not wait for a dead peer.
//   - Each TLS handshake uses the newest whole set of certificate files, and resumes only sessions that began under it.
//   - A client that asks for short TLS records gets none longer.
//   - Identify tells of every connection that may come from a web page whose origin is not allowed.
package listen

import (
	"cmp"
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"slices"
	"time"

	"github.com/rs/zerolog"

	"layover/internal/pin"
)

// Options describe a listener. Only URL is required, and for mqtts and wss either CertFile and KeyFile, or OwnKeyFile.
type Options struct {
	// URL is read by ParseURL. Port 0 takes a free one.
	URL string
	// CertFile and KeyFile are PEM files.
	CertFile, KeyFile string
	// OwnKeyFile replaces CertFile and KeyFile. It holds a key that the listener makes for itself, and that clients know by
	// its Pin.
	OwnKeyFile string
	// ChainFile, if set, has intermediates that CertFile lacks. They are also looked for in ClientCAFile.
	ChainFile string
	// ClientCAFile, if set, makes every client present a certificate that one of its authorities issued.
	ClientCAFile string
	// CRLFile, if set, has those authorities' revocation lists.
	CRLFile         string
	CertificateUser CertificateUser
	// StrictCertificates refuses the client certificates that Go accepts and Mosquitto does not.
	StrictCertificates bool
	// LegacyCiphers adds RSA key exchange, and CBC with SHA-256.
	LegacyCiphers bool
	// MinTLSVersion is one of crypto/tls's. The default is 1.2.
	MinTLSVersion uint16
	// AllowedOrigins are the web pages that may use a WebSocket listener with no password, as ParseOrigin reads them.
	AllowedOrigins []string

	// Now gives the time at which client certificates are checked. An untrusted time counts as a lower bound, so no
	// certificate is refused for being too new. The default trusts the system's clock.
	Now func() (now time.Time, trusted bool)

	// HandshakeTimeout bounds a connection's TLS and WebSocket handshakes together. The default is 20 s.
	HandshakeTimeout time.Duration
	Log              zerolog.Logger
}

// Listener is a net.Listener for one URL. Closing it leaves accepted connections open.
type Listener struct {
	socket   net.Listener
	endpoint Endpoint
	certs    *certificates // nil without TLS
	origins  origins
	timeout  time.Duration
	log      zerolog.Logger
}

// Open loads the certificates and starts listening. It makes the listener's own key, if that is wanted and missing.
func Open(o Options) (*Listener, error) {
	if err := MakeOwnKey(o.OwnKeyFile); err != nil {
		return nil, fmt.Errorf("listener %s: %w", o.URL, err)
	}
	l, err := prepare(o)
	if err != nil {
		return nil, err
	}
	l.socket, err = l.endpoint.listen()
	if err != nil {
		return nil, fmt.Errorf("listener %s: %w", l.endpoint, err)
	}
	if !l.endpoint.Unix() {
		l.endpoint.Port = l.socket.Addr().(*net.TCPAddr).Port
	}
	l.log = o.Log.With().Str("listener", l.URL()).Logger()
	return l, nil
}

// Check validates the options and loads the certificates as Open does, but neither listens nor makes a key.
func Check(o Options) error {
	_, err := prepare(o)
	if errors.Is(err, errNoOwnKey) {
		_, err = ReadAuthorities(o)
	}
	return err
}

// Chain reads the certificates that a TLS listener with these options would present, its own first.
func Chain(o Options) ([]*x509.Certificate, error) {
	certs, err := loadCertificates(o)
	if err != nil {
		return nil, err
	}
	return x509.ParseCertificates(slices.Concat(certs.loaded.server.Certificate...))
}

func prepare(o Options) (*Listener, error) {
	endpoint, err := ParseURL(o.URL)
	if err != nil {
		return nil, fmt.Errorf("listener: %w", err)
	}
	l := &Listener{endpoint: endpoint, timeout: cmp.Or(o.HandshakeTimeout, 20*time.Second)}
	l.origins, err = parseOrigins(o.AllowedOrigins)
	switch {
	case err != nil:
	case endpoint.TLS():
		l.certs, err = loadCertificates(o)
	case o.CertFile != "" || o.KeyFile != "" || o.ClientCAFile != "":
		err = fmt.Errorf("certificates need the scheme %ss", endpoint.Scheme)
	}
	if err != nil {
		return nil, fmt.Errorf("listener %s: %w", endpoint, err)
	}
	return l, nil
}

// Accept returns the next connection, before any handshake.
func (l *Listener) Accept() (net.Conn, error) {
	accepted, err := l.socket.Accept()
	if err != nil || !l.endpoint.TLS() && !l.endpoint.WebSocket() {
		return accepted, err
	}
	return newConn(l, accepted.(*net.TCPConn)), nil
}

// Close stops listening.
func (l *Listener) Close() error { return l.socket.Close() }

// Addr is the socket's address.
func (l *Listener) Addr() net.Addr { return l.socket.Addr() }

// URL is the listener's URL, with the port that it got.
func (l *Listener) URL() string { return l.endpoint.String() }

// Certificate describes the certificate that the next client would be given. It reports false without TLS.
func (l *Listener) Certificate() (CertificateStatus, bool) {
	if l.certs == nil {
		return CertificateStatus{}, false
	}
	loaded, err := l.certs.current()
	leaf := loaded.server.Leaf
	return CertificateStatus{NotAfter: leaf.NotAfter, Pin: pin.Of(leaf), Revocations: loaded.revocations, ReloadError: err}, true
}

// Peer is what a connection's handshakes have shown of its client.
type Peer struct {
	// Certified says that a verified certificate stands for the client's login.
	Certified bool
	// User is the name in that certificate. It is empty if the certificate has none.
	User string
	// UnknownOrigin is the Origin of a WebSocket request, if that origin is not allowed. The client may be a stranger's web
	// page, which connects from its visitor's address and with that browser's certificate. So only a password can admit it.
	UnknownOrigin string
}

// Identify finishes a connection's handshakes. It takes any net.Conn. An error has been logged already, and ends the
// connection.
func Identify(ctx context.Context, c net.Conn) (Peer, error) {
	layered, ok := c.(*conn)
	if !ok {
		return Peer{}, nil
	}
	err := layered.handshake(ctx)
	return layered.peer, err
}
