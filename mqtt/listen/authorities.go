package listen

import (
	"net"
	"slices"
	"time"

	"layover/internal/certs"
	"layover/internal/pin"
)

// Authorities is a snapshot of what a listener asks of client certificates. It is used to check again the connections that
// are already open.
type Authorities struct {
	options Options
	readAt  time.Time
	// keys holds the pins of the authorities' public keys, which stay the same when an authority's certificate is renewed.
	keys        map[pin.Pin]bool
	revocations *certs.Revocations // nil without a CRLFile
}

// ReadAuthorities reads a listener's ClientCAFile and CRLFile, of which it may have neither.
func ReadAuthorities(o Options) (*Authorities, error) {
	a := &Authorities{options: o, readAt: time.Now(), keys: map[pin.Pin]bool{}}
	if o.ClientCAFile == "" {
		return a, nil
	}
	authorities, err := certs.ReadAuthorities(o.ClientCAFile)
	if err != nil {
		return nil, err
	}
	for _, cert := range authorities.Certificates() {
		a.keys[pin.Of(cert)] = true
	}
	if o.CRLFile == "" {
		return a, nil
	}
	text, err := certs.ReadPEM(o.CRLFile)
	if err == nil {
		a.revocations, err = certs.ParseRevocations(o.CRLFile, text)
	}
	return a, err
}

// Revocations is nil without a CRLFile.
func (a *Authorities) Revocations() *certs.Revocations { return a.revocations }

// Admit reports whether a connection that has passed Identify would still be accepted, as the same user. It reads no file and
// checks no signature.
func (a *Authorities) Admit(c net.Conn) bool {
	layered, ok := c.(*conn)
	if !ok || len(layered.paths) == 0 {
		return a.options.ClientCAFile == ""
	}
	used := layered.listener.certs.options
	switch {
	case used.CertificateUser != a.options.CertificateUser, a.options.StrictCertificates && !used.StrictCertificates:
		return false
	case used.ClientCAFile == a.options.ClientCAFile && used.CRLFile == a.options.CRLFile && layered.accepted.After(a.readAt):
		return true // it was accepted after the snapshot, so its handshake used these files or newer ones
	case a.revocations != nil && slices.ContainsFunc(layered.paths, a.revocations.Revoked):
		return false
	}
	return slices.ContainsFunc(layered.paths, func(path certs.Path) bool { return a.keys[pin.Of(path[len(path)-1])] })
}
