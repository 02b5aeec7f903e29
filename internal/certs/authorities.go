package certs

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"
)

// maxChainLength ends the search for issuers among certificates that sign each other.
const maxChainLength = 10

// Authorities are the certificates of a CA file. They are safe for concurrent use.
type Authorities struct {
	all  []*x509.Certificate
	pool *x509.CertPool
	// normalised has the same certificates as OpenSSL sees them. Most gateways never need it.
	normalised func() []*x509.Certificate
}

// ParseAuthorities reads the text that ReadBundle gave for a path.
func ParseAuthorities(path string, text []byte) (*Authorities, error) {
	all := parseCertificates(text)
	if len(all) == 0 {
		return nil, fmt.Errorf("%s holds no certificate", path)
	}
	return &Authorities{all: all, pool: poolOf(all), normalised: sync.OnceValue(func() []*x509.Certificate { return normaliseAll(all) })}, nil
}

// ReadAuthorities reads a file or a directory, as ReadBundle does.
func ReadAuthorities(path string) (*Authorities, error) {
	text, err := ReadBundle(path)
	if err != nil {
		return nil, err
	}
	return ParseAuthorities(path, text)
}

func poolOf(all []*x509.Certificate) *x509.CertPool {
	pool := x509.NewCertPool()
	for _, cert := range all {
		pool.AddCert(cert)
	}
	return pool
}

// Certificates lists the authorities. The caller must not change them.
func (a *Authorities) Certificates() []*x509.Certificate { return a.all }

// Path is a verified chain, from a peer's certificate to an authority.
type Path []*x509.Certificate

// VerifyClient checks the chain that a client has presented, its own certificate first. With strict, it is not enough that
// Go accepts the chain. Above all, an intermediate in the CA file then vouches for nobody unless its root is there too.
func (a *Authorities) VerifyClient(chain []*x509.Certificate, now time.Time, strict bool) ([]Path, error) {
	return a.verify(chain, now, x509.ExtKeyUsageClientAuth, strict || Name(chain[0]) == "")
}

// VerifyServer checks a server's chain, and that it is for host unless that is empty. With nil authorities it uses the
// system's, which have no reason to vouch for a common name.
func (a *Authorities) VerifyServer(chain []*x509.Certificate, host string, now time.Time) error {
	if a == nil {
		_, err := chain[0].Verify(x509.VerifyOptions{DNSName: host, Intermediates: poolOf(chain[1:]), CurrentTime: now})
		return err
	}
	oldStyle := host != "" && chain[0].VerifyHostname(host) != nil
	if oldStyle && !namesHostAsText(chain[0], host) {
		return nameError{x509.HostnameError{Certificate: chain[0], Host: host}}
	}
	_, err := a.verify(chain, now, x509.ExtKeyUsageServerAuth, oldStyle)
	return err
}

// nameError names the common name too, since that would have served.
type nameError struct{ x509.HostnameError }

func (e nameError) Unwrap() error { return e.HostnameError }

func (e nameError) Error() string {
	cert := e.Certificate
	if len(cert.DNSNames)+len(cert.IPAddresses) > 0 || cert.Subject.CommonName == "" {
		return e.HostnameError.Error()
	}
	return fmt.Sprintf("the certificate is valid for %.100q, not %s", cert.Subject.CommonName, e.Host)
}

// verify tries Go's rules and then OpenSSL's. With onlyOpenSSL, Go's only help to explain a refusal.
func (a *Authorities) verify(chain []*x509.Certificate, now time.Time, usage x509.ExtKeyUsage, onlyOpenSSL bool) ([]Path, error) {
	options := x509.VerifyOptions{Roots: a.pool, Intermediates: poolOf(chain[1:]), CurrentTime: now, KeyUsages: []x509.ExtKeyUsage{usage}}
	found, goErr := chain[0].Verify(options)
	var paths []Path
	for _, path := range found {
		if !onlyOpenSSL && !slices.ContainsFunc(path, hasNegativeSerial) {
			paths = append(paths, path)
		}
	}
	if len(paths) > 0 {
		return paths, nil
	}
	paths, err := a.verifyAsOpenSSL(chain, options)
	_, noRoot := errors.AsType[x509.UnknownAuthorityError](err)
	switch {
	case noRoot && goErr != nil:
		return nil, goErr
	case noRoot:
		return nil, errors.New("it needs its whole chain, and the CA file lacks the root; add that only if you trust all that it signs")
	}
	return paths, err
}

// hasNegativeSerial finds a certificate that Go parses only because of the godebug line in go.mod.
func hasNegativeSerial(cert *x509.Certificate) bool { return cert.SerialNumber.Sign() < 0 }

// Complete appends to our own chain the intermediates that it lacks and the authorities have, as OpenSSL does. It leaves out
// the root, which a peer must have already.
func (a *Authorities) Complete(own *tls.Certificate) {
	last, err := x509.ParseCertificate(own.Certificate[len(own.Certificate)-1])
	for err == nil && len(own.Certificate) < maxChainLength {
		issuers := a.issuersOf(last)
		if len(issuers) == 0 || slices.ContainsFunc(issuers, selfIssued) {
			return
		}
		// A file often keeps an expired intermediate beside its renewal.
		last = slices.MaxFunc(issuers, func(a, b *x509.Certificate) int { return a.NotAfter.Compare(b.NotAfter) })
		if slices.ContainsFunc(own.Certificate, func(der []byte) bool { return bytes.Equal(der, last.Raw) }) {
			return
		}
		own.Certificate = append(own.Certificate, last.Raw)
	}
}

func (a *Authorities) issuersOf(cert *x509.Certificate) (issuers []*x509.Certificate) {
	name := canonicalName(cert.RawIssuer)
	for _, other := range a.normalised() {
		if bytes.Equal(other.RawSubject, name) && other.CheckSignature(cert.SignatureAlgorithm, cert.RawTBSCertificate, cert.Signature) == nil {
			issuers = append(issuers, other)
		}
	}
	return issuers
}
