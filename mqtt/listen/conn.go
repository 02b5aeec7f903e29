package listen

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"time"

	"github.com/rs/zerolog"

	"layover/internal/certs"
)

// closeGrace bounds how long Close tries to send the TLS and WebSocket closing messages to a peer that is not reading.
const closeGrace = 500 * time.Millisecond

// conn is a connection with TLS, WebSocket or both on top of TCP.
type conn struct {
	net.Conn // the top layer
	tcp      *net.TCPConn
	records  *recordSplitter
	tls      *tls.Conn
	ws       *wsConn
	listener *Listener
	accepted time.Time

	once   sync.Once
	peer   Peer
	paths  []certs.Path // from the client's certificate to its authorities
	advice string       // for the log, if no cipher suite is agreed
	err    error
}

func newConn(l *Listener, tcp *net.TCPConn) *conn {
	c := &conn{Conn: tcp, tcp: tcp, listener: l, accepted: time.Now()}
	if l.certs != nil {
		c.records = &recordSplitter{Conn: tcp}
		c.tls = tls.Server(c.records, &tls.Config{GetConfigForClient: func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
			config := l.certs.configFor(c, hello)
			c.records.configure(config, hello)
			return config, nil
		}})
		c.Conn = shortWriter{c.tls, c.records}
	}
	if l.endpoint.WebSocket() {
		c.ws = newWSConn(c.Conn)
		c.Conn = c.ws
	}
	return c
}

func (c *conn) Read(p []byte) (int, error) {
	if err := c.handshake(context.Background()); err != nil {
		return 0, err
	}
	return c.Conn.Read(p)
}

func (c *conn) Write(p []byte) (int, error) {
	if err := c.handshake(context.Background()); err != nil {
		return 0, err
	}
	return c.Conn.Write(p)
}

func (c *conn) Close() error {
	timer := time.AfterFunc(closeGrace, func() { c.tcp.Close() })
	defer timer.Stop()
	c.Conn.Close() // the connection is closed even if the closing messages could not be sent
	return nil
}

// CloseWrite tells the peer, in every layer, that nothing more will be sent. Reading goes on.
func (c *conn) CloseWrite() error {
	timer := time.AfterFunc(closeGrace, func() { _ = c.tcp.CloseWrite() })
	defer timer.Stop()
	var err error
	if c.ws != nil {
		err = c.ws.sendClose()
	}
	if c.tls != nil {
		err = errors.Join(err, c.tls.CloseWrite())
	}
	return errors.Join(err, c.tcp.CloseWrite())
}

// Encrypted reports whether a connection from a Listener has TLS.
func Encrypted(c net.Conn) bool {
	layered, ok := c.(*conn)
	return ok && layered.tls != nil
}

// StopKeepAlive turns off TCP's keepalive probes, for a peer that pays by the byte and has pings of its own. The caller must
// then notice for itself when the peer has gone. It takes any net.Conn.
func StopKeepAlive(c net.Conn) {
	if layered, ok := c.(*conn); ok {
		c = layered.tcp
	}
	if tcp, ok := c.(*net.TCPConn); ok {
		_ = tcp.SetKeepAlive(false) // it fails only on a connection that has closed
	}
}

func (c *conn) handshake(ctx context.Context) error {
	c.once.Do(func() {
		ctx, cancel := context.WithTimeout(ctx, c.listener.timeout)
		defer cancel()
		stop := context.AfterFunc(ctx, func() { c.tcp.Close() })
		c.peer, c.err = c.negotiate()
		if !stop() {
			c.peer, c.err = Peer{}, fmt.Errorf("the handshake was not finished: %w", ctx.Err())
		}
		if c.err != nil {
			c.logRefusal()
			c.Close()
		}
	})
	return c.err
}

func (c *conn) negotiate() (peer Peer, err error) {
	if c.tls != nil {
		err = c.tls.Handshake()
		state := c.tls.ConnectionState()
		switch {
		case errors.As(err, new(tls.RecordHeaderError)):
			return Peer{}, fmt.Errorf("the client does not speak TLS, which this listener needs: %w", err)
		case err != nil && state.CipherSuite == 0:
			return Peer{}, fmt.Errorf("TLS handshake: %w%s", err, c.advice)
		case err != nil:
			return Peer{}, fmt.Errorf("TLS handshake: %w", err)
		case len(state.PeerCertificates) > 0:
			user := c.listener.certs.options.CertificateUser
			peer = Peer{Certified: user != UserFromLogin, User: user.of(state.PeerCertificates[0])}
		}
	}
	if c.ws != nil {
		request, err := c.ws.upgrade()
		if err != nil {
			return Peer{}, fmt.Errorf("WebSocket handshake: %w", err)
		}
		peer.UnknownOrigin = c.listener.origins.unknown(request, c.tls != nil)
	}
	return peer, nil
}

func (c *conn) logRefusal() {
	level := zerolog.WarnLevel
	// Port monitors connect and leave, and a stopping gateway closes what is half open.
	if errors.Is(c.err, io.EOF) || errors.Is(c.err, net.ErrClosed) || errors.Is(c.err, context.Canceled) {
		level = zerolog.DebugLevel
	}
	c.listener.log.WithLevel(level).Stringer("peer", c.RemoteAddr()).Err(c.err).Msg("connection refused")
}
