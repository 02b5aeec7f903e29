package listen

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/hkdf"
	"crypto/sha256"
	"crypto/sha512"
	"crypto/subtle"
	"crypto/tls"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"slices"
	"strings"

	"golang.org/x/crypto/chacha20poly1305"
)

// handshakeKeyLog takes from crypto/tls's key log the one secret that protects the server's half of a TLS 1.3 handshake.
type handshakeKeyLog struct{ secret []byte }

func (l *handshakeKeyLog) Write(line []byte) (_ int, err error) {
	fields := strings.Fields(string(line))
	if len(fields) == 3 && fields[0] == "SERVER_HANDSHAKE_TRAFFIC_SECRET" {
		l.secret, err = hex.DecodeString(fields[2])
	}
	return len(line), err
}

func isTLS13Suite(suite uint16) bool { return suite>>8 == 0x13 }

// resplitter splits the encrypted records of a TLS 1.3 handshake, including the certificate's. It decrypts each record, and
// encrypts the pieces under the same key (RFC 8446, section 5.2). The original records are never sent, so no nonce appears
// twice on the wire. Application data is unaffected, since it has another key and its record numbers start again.
type resplitter struct {
	aead           cipher.AEAD
	iv             []byte
	opened, sealed uint64
}

const nonceSize = 12

func newResplitter(suite uint16, secret []byte) (*resplitter, error) {
	hash, keySize := sha256.New, 32
	switch suite {
	case tls.TLS_AES_128_GCM_SHA256:
		keySize = 16
	case tls.TLS_AES_256_GCM_SHA384:
		hash = sha512.New384
	}
	expand := func(label string, size int) ([]byte, error) { // HKDF-Expand-Label with no context, from section 7.1
		label = "tls13 " + label
		return hkdf.Expand(hash, secret, string([]byte{0, byte(size), byte(len(label))})+label+"\x00", size)
	}
	key, keyErr := expand("key", keySize)
	iv, ivErr := expand("iv", nonceSize)
	aead, err := newAEAD(suite, key)
	return &resplitter{aead: aead, iv: iv}, errors.Join(keyErr, ivErr, err)
}

func newAEAD(suite uint16, key []byte) (cipher.AEAD, error) {
	if suite == tls.TLS_CHACHA20_POLY1305_SHA256 {
		return chacha20poly1305.New(key)
	}
	block, err := aes.NewCipher(key)
	if err != nil {
		return nil, err
	}
	return cipher.NewGCM(block)
}

// nonce returns the nonce for a record number, and increments the number.
func (r *resplitter) nonce(number *uint64) []byte {
	nonce := binary.BigEndian.AppendUint64(make([]byte, nonceSize-8), *number)
	*number++
	subtle.XORBytes(nonce, nonce, r.iv)
	return nonce
}

// split returns the short records that replace one record. It reports false if the handshake key cannot decrypt the record,
// which means that the handshake's records are over.
func (r *resplitter) split(header, body []byte, limit int) (records []byte, isHandshake bool) {
	plain, err := r.aead.Open(nil, r.nonce(&r.opened), body, header)
	if err != nil {
		return nil, false
	}
	content, kind := plain[:len(plain)-1], plain[len(plain)-1:] // crypto/tls adds no padding
	for piece := range slices.Chunk(content, limit) {
		pieceHeader := appendHeader(nil, header, len(piece)+len(kind)+r.aead.Overhead())
		records = r.aead.Seal(append(records, pieceHeader...), r.nonce(&r.sealed), slices.Concat(piece, kind), pieceHeader)
	}
	return records, true
}
