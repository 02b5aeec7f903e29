package dial

import "net"

// StartTLS is how a protocol goes over to TLS on a connection that is open.
type StartTLS struct {
	// Ask reports whether the server has agreed. If it has not, and there is no error, the connection stays in the clear.
	Ask    func(net.Conn) (agreed bool, err error)
	Verify Verify
}

// Verify is how much of the server's certificate is checked. A pin replaces it.
type Verify uint8

const (
	// VerifyFull checks the authority and the host name.
	VerifyFull Verify = iota
	// VerifyAuthority takes a certificate for any name.
	VerifyAuthority
	// VerifyNothing takes any certificate, so it protects only against passive eavesdropping.
	VerifyNothing
)

// startTLS runs the handshake, unless the server is asked first and declines.
func (d *Dialer) startTLS(wire net.Conn, h *handshake) (net.Conn, error) {
	if d.options.StartTLS != nil {
		if agreed, err := d.options.StartTLS.Ask(wire); !agreed {
			return wire, err
		}
	}
	return h.run(wire)
}
