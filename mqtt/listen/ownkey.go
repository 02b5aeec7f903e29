package listen

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"math/big"
	"os"
	"slices"
	"sync"
	"time"

	"layover/internal/atomicfile"
	"layover/internal/certs"
	"layover/internal/pin"
)

var errNoOwnKey = errors.New("the listener's own key is missing")

// makingOwnKey keeps two listeners that share a file from each making a key. Other processes are kept out by whoever owns
// the directory.
var makingOwnKey sync.Mutex

// checkOwnKey says what is wrong with a key. A damaged one is never replaced, since a new key would lock out every client
// that knows the old.
func checkOwnKey(file string) error {
	text, err := certs.ReadPEM(file)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return fmt.Errorf("%w: %s", errNoOwnKey, file)
	case errors.Is(err, fs.ErrPermission):
		return err
	case err == nil:
		_, err = tls.X509KeyPair(text, text)
	}
	if err != nil {
		return fmt.Errorf("the listener's own key cannot be used: %w; restore %s from a backup, or delete it and invite every site again", err, file)
	}
	return nil
}

// MakeOwnKey writes a key and its certificate, unless file is "" or already exists. The file is complete and on disk before
// anybody can learn its pin.
func MakeOwnKey(file string) error {
	makingOwnKey.Lock()
	defer makingOwnKey.Unlock()
	_, err := os.Lstat(file)
	if file == "" || !errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	text, err := newOwnKey()
	if err == nil {
		err = atomicfile.Write(file, text)
	}
	if err != nil {
		return fmt.Errorf("making the key %s: %w", file, err)
	}
	return nil
}

// newOwnKey makes a P-256 key, which every TLS client can check, and a certificate that is valid whatever the clock says.
func newOwnKey() ([]byte, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	template := &x509.Certificate{
		SerialNumber: big.NewInt(1), Subject: pkix.Name{CommonName: pin.OwnKeyName},
		NotBefore: time.Unix(0, 0), NotAfter: time.Date(9999, time.December, 31, 23, 59, 59, 0, time.UTC), // RFC 5280's "no end"
	}
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		return nil, err
	}
	private, err := x509.MarshalPKCS8PrivateKey(key)
	return slices.Concat(
		pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: private}),
		pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate}),
	), err
}
