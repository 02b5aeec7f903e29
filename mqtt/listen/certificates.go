package listen

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"layover/internal/certs"
	"layover/internal/pin"
)

// CertificateUser says what user a client certificate stands for.
type CertificateUser uint8

const (
	// UserFromName is the common name, or else the first DNS name.
	UserFromName CertificateUser = iota
	// UserFromSubject is the whole subject.
	UserFromSubject
	// UserFromLogin takes no user from the certificate. The client must present one, and then logs in like any other.
	UserFromLogin
)

func (u CertificateUser) of(cert *x509.Certificate) string {
	switch u {
	case UserFromName:
		return certs.Name(cert)
	case UserFromSubject:
		return certs.Subject(cert)
	}
	return ""
}

// missingFrom reports whether a certificate's subject lacks what should be the user.
func (u CertificateUser) missingFrom(cert *x509.Certificate) bool {
	return u == UserFromName && certs.CommonName(cert) == "" || u == UserFromSubject && len(cert.Subject.Names) == 0
}

// CertificateStatus describes a listener's certificate.
type CertificateStatus struct {
	// NotAfter is when the loaded certificate expires, whatever the files hold now.
	NotAfter time.Time
	// Pin names the loaded certificate's key.
	Pin pin.Pin
	// Revocations are the loaded lists, or nil.
	Revocations *certs.Revocations
	// ReloadError says why the files as they are now cannot be used, if they cannot.
	ReloadError error
}

// certificates keeps a listener's certificates up to date with their files. Every handshake reads the files again,
// which costs little next to the handshake, so there is no file watcher that could miss a change.
type certificates struct {
	options Options

	mu        sync.Mutex
	loaded    *certificateSet
	lastError string
}

// certificateSet is a complete, matching set of certificate files, parsed.
type certificateSet struct {
	files       pemFiles
	server      tls.Certificate
	clientCAs   *certs.Authorities // nil if clients need no certificate
	revocations *certs.Revocations // nil without a CRLFile
	// tickets is used only for its keys, which encrypt session tickets. Each set has new keys, so no TLS session is resumed
	// once a file has been replaced.
	tickets tls.Config
}

type pemFiles struct{ cert, key, chain, clientCAs, revocations string }

func loadCertificates(o Options) (*certificates, error) {
	if o.OwnKeyFile != "" {
		o.CertFile, o.KeyFile = o.OwnKeyFile, o.OwnKeyFile
		err := checkOwnKey(o.OwnKeyFile)
		if err != nil {
			return nil, err
		}
	}
	if o.CertFile == "" || o.KeyFile == "" {
		return nil, errors.New("TLS needs a certificate file and a key file")
	}
	if o.Now == nil {
		o.Now = func() (time.Time, bool) { return time.Now(), true }
	}
	c := &certificates{options: o}
	var err error
	c.loaded, err = c.read()
	return c, err
}

// current reads the files again. If they cannot be used, it returns the last good set along with the error.
func (c *certificates) current() (*certificateSet, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	fresh, err := c.read()
	if err != nil {
		if c.lastError != err.Error() {
			c.options.Log.Warn().Err(err).Msg("the certificate files cannot be used; keeping those loaded before")
		}
		c.lastError = err.Error()
		return c.loaded, err
	}
	if fresh != c.loaded {
		c.options.Log.Info().Str("file", c.options.CertFile).Time("expires", fresh.server.Leaf.NotAfter).Msg("certificates reloaded")
	}
	c.loaded, c.lastError = fresh, ""
	return fresh, nil
}

func (c *certificates) read() (*certificateSet, error) {
	o := c.options
	cert, certErr := certs.ReadPEM(o.CertFile)
	key, keyErr := certs.ReadPEM(o.KeyFile)
	chain, chainErr := certs.ReadBundle(o.ChainFile)
	clientCAs, caErr := certs.ReadBundle(o.ClientCAFile)
	revocations, crlErr := certs.ReadPEM(o.CRLFile)
	err := errors.Join(certErr, keyErr, chainErr, caErr, crlErr)
	if err != nil {
		return nil, err
	}
	set := &certificateSet{files: pemFiles{string(cert), string(key), string(chain), string(clientCAs), string(revocations)}}
	if c.loaded != nil && c.loaded.files == set.files {
		return c.loaded, nil
	}
	set.server, err = tls.X509KeyPair(cert, key)
	if err != nil {
		return nil, fmt.Errorf("%s with %s: %w", o.CertFile, o.KeyFile, err)
	}
	if o.ChainFile != "" {
		intermediates, err := certs.ParseAuthorities(o.ChainFile, chain)
		if err != nil {
			return nil, err
		}
		intermediates.Complete(&set.server)
	}
	if o.ClientCAFile != "" {
		set.clientCAs, err = certs.ParseAuthorities(o.ClientCAFile, clientCAs)
		if err != nil {
			return nil, err
		}
		set.clientCAs.Complete(&set.server)
	}
	if o.CRLFile != "" {
		set.revocations, err = certs.ParseRevocations(o.CRLFile, revocations)
		if err != nil {
			return nil, err
		}
	}
	return set, nil
}

// configFor returns the TLS configuration for one handshake, and notes in client what the handshake finds out.
func (c *certificates) configFor(client *conn, hello *tls.ClientHelloInfo) *tls.Config {
	set, _ := c.current()
	config := &tls.Config{
		Certificates:  []tls.Certificate{set.server},
		MinVersion:    c.options.minTLSVersion(),
		CipherSuites:  c.options.cipherSuites(),
		WrapSession:   set.tickets.EncryptTicket,
		UnwrapSession: set.tickets.DecryptTicket,
	}
	client.advice = c.options.adviseOn(hello, &set.server)
	if set.clientCAs != nil {
		// verifyClient checks the chain in place of crypto/tls, because the time to check it at may depend on the chain
		// itself. It checks a resumed session's chain again. Like Mosquitto, the listener does not name its authorities:
		// some clients withhold a certificate whose issuer is not on that list, byte for byte.
		config.ClientAuth = tls.RequireAnyClientCert
		config.VerifyConnection = func(state tls.ConnectionState) (err error) {
			client.paths, err = c.verifyClient(set, state.PeerCertificates)
			if err != nil {
				return fmt.Errorf("client certificate %.100q: %w", state.PeerCertificates[0].Subject, err)
			}
			return nil
		}
	}
	return config
}

func (c *certificates) verifyClient(set *certificateSet, chain []*x509.Certificate) ([]certs.Path, error) {
	user, strict := c.options.CertificateUser, c.options.StrictCertificates
	switch {
	case strings.ContainsRune(user.of(chain[0]), 0):
		return nil, errors.New("its name has a NUL in it")
	case strict && user.missingFrom(chain[0]):
		return nil, errors.New("its subject names no user, and the listener has strict_certificates")
	}
	now := c.verificationTime(set, chain)
	paths, err := set.clientCAs.VerifyClient(chain, now, strict)
	if err != nil || set.revocations == nil {
		return paths, err
	}
	// A CA file that has an intermediate and its root gives two paths, and only the longer shows a revoked intermediate.
	longest := slices.MaxFunc(paths, func(a, b certs.Path) int { return len(a) - len(b) })
	return paths, set.revocations.Check(longest, now)
}

// verificationTime returns the time at which to verify a client's chain. That is the clock's time, unless the clock may
// be behind. Then it is the latest of that time and the dates on which the certificates and revocation lists were issued. The
// time only moves forward, so no expired certificate becomes valid.
func (c *certificates) verificationTime(set *certificateSet, chain []*x509.Certificate) time.Time {
	now, trusted := c.options.Now()
	if trusted && now.After(set.server.Leaf.NotBefore) {
		return now
	}
	times := []time.Time{now, set.server.Leaf.NotBefore}
	if set.revocations != nil {
		times = append(times, set.revocations.Issued())
	}
	for _, cert := range chain {
		times = append(times, cert.NotBefore)
	}
	return slices.MaxFunc(times, time.Time.Compare)
}
