package listen

import (
	"crypto/sha256"
	"crypto/x509"
	"encoding/pem"
	"net"
	"slices"
	"time"
)

// authorityKey names an authority by its public key, which a renewal of its certificate keeps.
type authorityKey [sha256.Size]byte

func keyOf(cert *x509.Certificate) authorityKey { return sha256.Sum256(cert.RawSubjectPublicKeyInfo) }

// Authorities are those of a ClientCAFile, as it was at one moment. Connections that are open can be held to them.
type Authorities struct {
	file string
	read time.Time
	keys map[authorityKey]bool
}

// ReadAuthorities reads a ClientCAFile. An empty name stands for a listener that has none.
func ReadAuthorities(file string) (*Authorities, error) {
	a := &Authorities{file: file, read: time.Now(), keys: map[authorityKey]bool{}}
	data, err := readPEM(file)
	for block, rest := pem.Decode(data); block != nil; block, rest = pem.Decode(rest) {
		if cert, err := x509.ParseCertificate(block.Bytes); err == nil {
			a.keys[keyOf(cert)] = true
		}
	}
	return a, err
}

// Admit reports whether a connection that has been through Identify would get the same answer under these
// authorities. It reads no file and checks no signature.
func (a *Authorities) Admit(c net.Conn) bool {
	layered, ok := c.(*conn)
	switch {
	case !ok || len(layered.issuers) == 0:
		return a.file == ""
	case layered.listener.certs.options.ClientCAFile == a.file && layered.accepted.After(a.read):
		return true // its handshake saw the file as it has been since
	}
	return slices.ContainsFunc(layered.issuers, func(key authorityKey) bool { return a.keys[key] })
}
