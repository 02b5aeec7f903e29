package mqtttest

import (
	"cmp"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"math/big"
	"net"
	"os"
	"path/filepath"
	"testing"
	"time"

	"layover/internal/testrig"
)

// CA is a certificate authority that lasts for one test. It is valid for twenty years either side of now.
type CA struct {
	// File holds the authority's certificate, as PEM. Pool holds the same.
	File string
	Pool *x509.CertPool

	own Cert
}

// CertSpec describes a certificate to issue. Each one is good for servers and for clients.
type CertSpec struct {
	// Name is the common name.
	Name string
	// Hosts are the DNS names and IP addresses that it is for.
	Hosts []string
	// NotBefore and NotAfter default to an hour ago and 30 days from now.
	NotBefore, NotAfter time.Time
}

// Cert is an issued certificate with its key, in PEM files and in memory.
type Cert struct {
	CertFile, KeyFile string
	TLS               tls.Certificate
}

// NewCA makes an authority.
func NewCA(t testing.TB) *CA {
	t.Helper()
	return newCA(t, nil)
}

// Intermediate makes an authority under this one.
func (ca *CA) Intermediate(t testing.TB) *CA {
	t.Helper()
	return newCA(t, &ca.own.TLS)
}

// RevocationList returns a PEM file in which the authority revokes the certificates.
func (ca *CA) RevocationList(t testing.TB, revoked ...Cert) string {
	t.Helper()
	return ca.RevocationListDue(t, time.Now().AddDate(0, 0, 30), revoked...)
}

// RevocationListDue is a RevocationList that was issued an hour ago, and should be replaced by the time due.
func (ca *CA) RevocationListDue(t testing.TB, due time.Time, revoked ...Cert) string {
	t.Helper()
	list := &x509.RevocationList{Number: big.NewInt(1), ThisUpdate: time.Now().Add(-time.Hour), NextUpdate: due}
	for _, cert := range revoked {
		entry := x509.RevocationListEntry{SerialNumber: cert.TLS.Leaf.SerialNumber, RevocationTime: list.ThisUpdate}
		list.RevokedCertificateEntries = append(list.RevokedCertificateEntries, entry)
	}
	der, err := x509.CreateRevocationList(rand.Reader, list, ca.own.TLS.Leaf, ca.own.TLS.PrivateKey.(*ecdsa.PrivateKey))
	testrig.Must(t, err)
	file := filepath.Join(t.TempDir(), "revoked.pem")
	testrig.Must(t, os.WriteFile(file, pem.EncodeToMemory(&pem.Block{Type: "X509 CRL", Bytes: der}), 0o600))
	return file
}

func newCA(t testing.TB, parent *tls.Certificate) *CA {
	t.Helper()
	own := sign(t, parent, &x509.Certificate{
		Subject:               pkix.Name{CommonName: "test authority " + rand.Text()},
		NotBefore:             time.Now().AddDate(-20, 0, 0),
		NotAfter:              time.Now().AddDate(20, 0, 0),
		KeyUsage:              x509.KeyUsageCertSign | x509.KeyUsageCRLSign,
		IsCA:                  true,
		BasicConstraintsValid: true,
	})
	pool := x509.NewCertPool()
	pool.AddCert(own.TLS.Leaf)
	return &CA{File: own.CertFile, Pool: pool, own: own}
}

// Server issues a certificate for localhost, 127.0.0.1 and ::1.
func (ca *CA) Server(t testing.TB) Cert {
	t.Helper()
	return ca.Issue(t, CertSpec{Name: "localhost", Hosts: []string{"localhost", "127.0.0.1", "::1"}})
}

// Client issues a certificate with the given common name.
func (ca *CA) Client(t testing.TB, name string) Cert {
	t.Helper()
	return ca.Issue(t, CertSpec{Name: name})
}

// Issue issues the certificate that spec describes.
func (ca *CA) Issue(t testing.TB, spec CertSpec) Cert {
	t.Helper()
	template := &x509.Certificate{
		Subject:     pkix.Name{CommonName: spec.Name, Organization: []string{"tests"}},
		NotBefore:   cmp.Or(spec.NotBefore, time.Now().Add(-time.Hour)),
		NotAfter:    cmp.Or(spec.NotAfter, time.Now().AddDate(0, 0, 30)),
		KeyUsage:    x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
	}
	for _, host := range spec.Hosts {
		if ip := net.ParseIP(host); ip != nil {
			template.IPAddresses = append(template.IPAddresses, ip)
		} else {
			template.DNSNames = append(template.DNSNames, host)
		}
	}
	return sign(t, &ca.own.TLS, template)
}

// ClientTLS is a client's configuration that trusts the authority and presents certs.
func (ca *CA) ClientTLS(certs ...Cert) *tls.Config {
	config := &tls.Config{RootCAs: ca.Pool}
	for _, cert := range certs {
		config.Certificates = append(config.Certificates, cert.TLS)
	}
	return config
}

// sign gives template a new key and has issuer sign it. With no issuer it signs itself.
func sign(t testing.TB, issuer *tls.Certificate, template *x509.Certificate) Cert {
	t.Helper()
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatalf("making a certificate: %v", err)
		}
	}
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	check(err)
	issuer = cmp.Or(issuer, &tls.Certificate{Leaf: template, PrivateKey: key})
	certDER, err := x509.CreateCertificate(rand.Reader, template, issuer.Leaf, key.Public(), issuer.PrivateKey)
	check(err)
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	check(err)

	dir := t.TempDir()
	cert := Cert{CertFile: filepath.Join(dir, "cert.pem"), KeyFile: filepath.Join(dir, "key.pem")}
	check(os.WriteFile(cert.CertFile, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certDER}), 0o600))
	check(os.WriteFile(cert.KeyFile, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER}), 0o600))
	cert.TLS, err = tls.LoadX509KeyPair(cert.CertFile, cert.KeyFile)
	check(err)
	return cert
}
