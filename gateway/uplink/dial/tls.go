package dial

import (
	"cmp"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/url"
	"slices"
	"sync/atomic"
	"time"

	"layover/internal/certs"
	"layover/internal/pin"
	"layover/internal/problem"
)

// tlsFiles holds the last contents of the TLS files that loaded without error. They are used while a certificate rotation
// has left the files half replaced.
type tlsFiles struct {
	authorities atomic.Pointer[authorities]
	certificate atomic.Pointer[tls.Certificate]
}

// authorities is a loaded CAFile, with a checksum of its text.
type authorities struct {
	*certs.Authorities
	sum [sha256.Size]byte
}

func reload[T any](last *atomic.Pointer[T], read func() (*T, error)) (*T, error) {
	fresh, err := read()
	if err == nil {
		last.Store(fresh)
	}
	if whole := last.Load(); whole != nil {
		return whole, nil
	}
	return nil, &Fault{Code: problem.UpstreamCredentials, Err: err}
}

func (d *Dialer) readAuthorities() (*authorities, error) {
	text, err := certs.ReadBundle(d.options.CAFile)
	if err != nil {
		return nil, fmt.Errorf("ca_file: %w", err)
	}
	parsed, err := certs.ParseAuthorities(d.options.CAFile, text)
	if err != nil {
		return nil, fmt.Errorf("ca_file: %w", err)
	}
	return &authorities{parsed, sha256.Sum256(text)}, nil
}

func (d *Dialer) readCertificate() (*tls.Certificate, error) {
	chain, err := certs.ReadPEM(d.options.CertFile)
	if err != nil {
		return nil, fmt.Errorf("cert_file: %w", err)
	}
	key, err := certs.ReadPEM(d.options.KeyFile)
	if err != nil {
		return nil, fmt.Errorf("key_file: %w", err)
	}
	pair, err := tls.X509KeyPair(chain, key)
	if err != nil {
		return nil, fmt.Errorf("cert_file %s with key_file %s: %w", d.options.CertFile, d.options.KeyFile, err)
	}
	return &pair, nil
}

// CertificateExpires is the end of the client certificate that is loaded; zero if none is.
func (d *Dialer) CertificateExpires() time.Time {
	if pair := d.files.certificate.Load(); pair != nil && pair.Leaf != nil {
		return pair.Leaf.NotAfter
	}
	return time.Time{}
}

// handshake is one TLS handshake. Certificates are checked against a single reading of the clock, now.
type handshake struct {
	config *tls.Config
	// authorities is nil for the system's. host is empty if any name will do.
	authorities *certs.Authorities
	host        string
	now         time.Time
	trusted     bool
}

// classicalCurves leaves out the post-quantum key exchange. Only X25519's key is sent; the others are named for servers that
// lack it.
var classicalCurves = []tls.CurveID{tls.X25519, tls.CurveP256, tls.CurveP384, tls.CurveP521}

func (d *Dialer) prepareHandshake(target *url.URL, alpn []string) (*handshake, error) {
	if len(d.options.ALPN) > 0 {
		alpn = d.options.ALPN
	}
	h := &handshake{config: &tls.Config{ServerName: cmp.Or(d.options.ServerName, target.Hostname()), NextProtos: alpn, MinVersion: tls.VersionTLS12}}
	h.now, h.trusted = d.clock()
	h.config.Time = func() time.Time { return h.now }
	if d.options.SmallHandshake {
		h.config.CurvePreferences = classicalCurves
	}
	scope, err := d.chooseCheck(h, target)
	if err != nil {
		return nil, err
	}
	if d.options.CertFile != "" {
		pair, err := reload(&d.files.certificate, d.readCertificate)
		if err != nil {
			return nil, err
		}
		if h.authorities != nil {
			pair = new(*pair)
			pair.Certificate = slices.Clip(pair.Certificate)
			h.authorities.Complete(pair)
		}
		// Offered even if the server lists other authorities, so that its refusal names the real cause.
		h.config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return pair, nil }
		scope += fmt.Sprintf(" certificate %x", sha256.Sum256(pair.Certificate[0]))
	}
	h.config.ClientSessionCache = scopedSessions{d.sessions, scope}
	return h, nil
}

// chooseCheck sets how the server's certificate is checked. It gives the scope of the sessions that the handshake may resume.
func (d *Dialer) chooseCheck(h *handshake, target *url.URL) (scope string, err error) {
	scope = d.options.HostPort(target)
	pins, err := d.options.PinsFor(target)
	if err != nil {
		return "", &Fault{Code: problem.UpstreamPin, Err: err}
	}
	if len(pins) > 0 {
		requirePin(h.config, pins)
		return fmt.Sprint(scope, " pins ", pins), nil
	}
	if d.options.CAFile != "" {
		trusted, err := reload(&d.files.authorities, d.readAuthorities)
		if err != nil {
			return "", err
		}
		h.authorities = trusted.Authorities
		scope += fmt.Sprintf(" authorities %x", trusted.sum)
	}
	verify := VerifyFull
	if d.options.StartTLS != nil {
		verify = d.options.StartTLS.Verify
	}
	if verify == VerifyFull {
		h.host = h.config.ServerName
	}
	// VerifyConnection takes the place of crypto/tls's own check, and runs for resumed sessions too.
	h.config.InsecureSkipVerify = true
	if verify != VerifyNothing {
		h.config.VerifyConnection = h.verify
	}
	return scope, nil
}

func (h *handshake) verify(state tls.ConnectionState) error {
	err := h.authorities.VerifyServer(state.PeerCertificates, h.host, h.now)
	if err != nil {
		return &tls.CertificateVerificationError{UnverifiedCertificates: state.PeerCertificates, Err: err}
	}
	return nil
}

func (h *handshake) run(wire net.Conn) (net.Conn, error) {
	conn := tls.Client(wire, h.config)
	err := conn.Handshake()
	if refusal, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return nil, h.explain(refusal)
	}
	if err != nil {
		return nil, fmt.Errorf("TLS handshake: %w", err)
	}
	return conn, nil
}

// explain blames the clock only for a certificate that would pass at another time.
func (h *handshake) explain(refusal *tls.CertificateVerificationError) error {
	if refusal.UnverifiedCertificates[0].Subject.CommonName == pin.OwnKeyName {
		return &Fault{Code: problem.UpstreamPin, Err: errors.New("the server is a layover with a key of its own, and the URL has no pin to know it by")}
	}
	invalid, ok := errors.AsType[x509.CertificateInvalidError](refusal.Err)
	if !ok || invalid.Reason != x509.Expired || h.trusted {
		return &Fault{Code: problem.UpstreamCertificate, Err: refusal}
	}
	reads := h.now.UTC().Format(time.DateOnly)
	if h.now.After(invalid.Cert.NotAfter) {
		return &Fault{Code: problem.UpstreamCertificate, Err: fmt.Errorf(
			"the upstream's certificate expired on %s, if today is %s or later (the clock is not synchronised)",
			invalid.Cert.NotAfter.UTC().Format(time.DateOnly), reads)}
	}
	starts := invalid.Cert.NotBefore
	for _, certificate := range refusal.UnverifiedCertificates {
		if certificate.NotBefore.After(starts) {
			starts = certificate.NotBefore
		}
	}
	if err := h.authorities.VerifyServer(refusal.UnverifiedCertificates, h.host, starts); err != nil {
		if invalid, ok := errors.AsType[x509.CertificateInvalidError](err); !ok || invalid.Reason != x509.Expired {
			return &Fault{Code: problem.UpstreamCertificate, Err: fmt.Errorf("tls: failed to verify certificate: %w", err)}
		}
	}
	return &Fault{Code: problem.ClockUnset, Err: fmt.Errorf(
		"the clock is not set: the latest date it can vouch for is %s, and the upstream's certificate starts on %s",
		reads, starts.UTC().Format(time.DateOnly))}
}
