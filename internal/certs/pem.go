// Package certs reads certificate files and checks chains, for listeners and upstreams alike.
//
// Its promises:
//
//   - A chain that crypto/x509 accepts as it stands is accepted, unless the check is strict.
//   - Any other is accepted only if OpenSSL accepts it too, at the security level that Debian sets. Signatures, dates and
//     name constraints are always checked by crypto/x509.
//   - A file that is half written is an error, and never half a list.
package certs

import (
	"bytes"
	"crypto/x509"
	"encoding/asn1"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"

	"layover/internal/textfile"
)

const maxFileSize = 16 << 20

// ReadPEM reads a PEM file, however it was saved. An empty path gives nothing. It refuses a file that ends inside a block:
// the standard library would take the blocks before it, and so load half a chain.
func ReadPEM(path string) ([]byte, error) {
	text, err := readBlocks(path)
	for block, rest := pem.Decode(text); block != nil; block, rest = pem.Decode(rest) {
		_, encrypted := block.Headers["DEK-Info"]
		if encrypted || block.Type == "ENCRYPTED PRIVATE KEY" {
			return nil, fmt.Errorf(`%s has a passphrase; remove it with "openssl pkey"`, path)
		}
	}
	return text, err
}

func readBlocks(path string) ([]byte, error) {
	if path == "" {
		return nil, nil
	}
	text, err := textfile.Read(path, maxFileSize)
	if err != nil {
		return nil, err
	}
	blocks := 0
	for block, rest := pem.Decode(text); block != nil; block, rest = pem.Decode(rest) {
		blocks++
	}
	switch {
	case blocks < bytes.Count(text, []byte("-----BEGIN")):
		return nil, fmt.Errorf("%s is not a whole PEM file", path)
	case blocks == 0:
		return nil, fmt.Errorf("%s holds no PEM certificate or key", path)
	}
	return text, nil
}

// hashedName is what "openssl rehash" calls a certificate.
var hashedName = regexp.MustCompile(`^[0-9a-f]{8}\.[0-9]+$`)

// ReadBundle is ReadPEM for authorities, whose file may hold their locked key too. The path may be a directory. There it reads only
// the files that OpenSSL would find, so that a certificate which merely lies in the directory is not trusted.
func ReadBundle(path string) ([]byte, error) {
	info, err := os.Stat(path)
	if err != nil || !info.IsDir() {
		return readBlocks(path)
	}
	entries, err := os.ReadDir(path)
	if err != nil {
		return nil, err
	}
	var texts [][]byte
	for _, entry := range entries {
		if !hashedName.MatchString(entry.Name()) {
			continue
		}
		text, err := readBlocks(filepath.Join(path, entry.Name()))
		if errors.Is(err, fs.ErrNotExist) {
			continue // a link to a certificate that has been removed
		}
		if err != nil {
			return nil, err
		}
		texts = append(texts, text)
	}
	if len(texts) == 0 {
		return nil, fmt.Errorf(`%s holds no certificate under its hash; run "openssl rehash" on the directory`, path)
	}
	return bytes.Join(texts, []byte("\n")), nil
}

// parseCertificates passes over what it cannot read, since a system's bundle may hold kinds of key that Go lacks.
func parseCertificates(text []byte) (all []*x509.Certificate) {
	for block, rest := pem.Decode(text); block != nil; block, rest = pem.Decode(rest) {
		der := block.Bytes
		switch block.Type {
		case "CERTIFICATE", "X509 CERTIFICATE":
		case "TRUSTED CERTIFICATE":
			der = withoutAlias(der)
		default:
			continue
		}
		cert, err := x509.ParseCertificate(der)
		if err == nil {
			all = append(all, cert)
		}
	}
	return all
}

// withoutAlias takes off what "openssl x509 -trustout" appends to a certificate, if that is no more than a label. It gives nil
// if the certificate's uses are limited there.
func withoutAlias(der []byte) []byte {
	var cert asn1.RawValue
	rest, err := asn1.Unmarshal(der, &cert)
	if err != nil || len(rest) == 0 {
		return der
	}
	var settings []asn1.RawValue
	_, err = asn1.Unmarshal(rest, &settings)
	if err != nil || len(settings) > 0 && settings[0].IsCompound {
		return nil
	}
	return cert.FullBytes
}
