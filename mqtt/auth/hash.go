package auth

import (
	"crypto/pbkdf2"
	"crypto/rand"
	"crypto/sha512"
	"crypto/subtle"
	"encoding/base64"
	"errors"
	"fmt"
	"runtime"
	"strconv"
	"strings"

	"golang.org/x/crypto/argon2"
)

const (
	// Mosquitto 2.0 reads no other length of salt.
	newSaltSize   = 12
	newIterations = 10_000

	// Ceilings on what one login may cost, well above what mosquitto_passwd chooses.
	maxIterations   = 5_000_000
	maxArgon2KiB    = 128 << 10
	maxArgon2Passes = 32
)

var (
	errNotHashed = errors.New("the password is not a $6$, $7$ or $argon2id$ hash")
	errBadHash   = errors.New("the hash is damaged or cut short")
)

// hash is a stored password.
type hash struct {
	derive      func(password []byte) []byte
	want        []byte
	needsMemory bool
}

func (h hash) matches(password []byte) bool {
	return subtle.ConstantTimeCompare(h.derive(password), h.want) == 1
}

func parseHash(text string) (hash, error) {
	fields := strings.Split(text, "$")
	if len(fields) < 2 || fields[0] != "" {
		return hash{}, errNotHashed
	}
	switch kind, fields := fields[1], fields[2:]; kind {
	case "6":
		return parseSHA512(fields)
	case "7":
		return parsePBKDF2(fields)
	case "argon2id":
		return parseArgon2(fields)
	}
	return hash{}, errNotHashed
}

// parseSHA512 reads SALT$HASH. Despite the prefix, this is one plain digest and not crypt(3)'s scheme.
func parseSHA512(fields []string) (hash, error) {
	salt, want, ok := saltAndDigest(base64.StdEncoding, fields)
	if !ok || len(want) != sha512.Size {
		return hash{}, errBadHash
	}
	return hash{want: want, derive: func(password []byte) []byte {
		digest := sha512.New()
		digest.Write(password)
		digest.Write(salt)
		return digest.Sum(nil)
	}}, nil
}

// parsePBKDF2 reads ITERATIONS$SALT$HASH.
func parsePBKDF2(fields []string) (hash, error) {
	if len(fields) != 3 {
		return hash{}, errBadHash
	}
	iterations, err := strconv.Atoi(fields[0])
	salt, want, ok := saltAndDigest(base64.StdEncoding, fields[1:])
	if err != nil || iterations < 1 || !ok || len(want) != sha512.Size {
		return hash{}, errBadHash
	}
	if iterations > maxIterations {
		return hash{}, fmt.Errorf("the hash asks for more than %d iterations", maxIterations)
	}
	return hash{want: want, derive: func(password []byte) []byte {
		// It fails only in strict FIPS mode, and then matches nothing.
		key, _ := pbkdf2.Key(sha512.New, string(password), salt, iterations, sha512.Size)
		return key
	}}, nil
}

// parseArgon2 reads v=19$m=KIB,t=PASSES,p=THREADS$SALT$HASH.
func parseArgon2(fields []string) (hash, error) {
	if len(fields) != 4 || fields[0] != "v=19" {
		return hash{}, errBadHash
	}
	var (
		kib, passes uint32
		threads     uint8
	)
	_, err := fmt.Sscanf(fields[1]+"\n", "m=%d,t=%d,p=%d\n", &kib, &passes, &threads)
	salt, want, ok := saltAndDigest(base64.RawStdEncoding, fields[2:])
	// A digest cut at the end would still decode, so only the usual lengths pass.
	if err != nil || passes < 1 || threads < 1 || !ok || len(want)%16 != 0 {
		return hash{}, errBadHash
	}
	if kib > maxArgon2KiB || passes > maxArgon2Passes {
		return hash{}, fmt.Errorf("the hash asks for more than %d MiB or %d passes", maxArgon2KiB>>10, maxArgon2Passes)
	}
	return hash{want: want, needsMemory: true, derive: func(password []byte) []byte {
		// Free the buffer now, or the next logins would each add theirs until the collector's next turn.
		defer runtime.GC()
		return argon2.IDKey(password, salt, passes, kib, threads, uint32(len(want)))
	}}, nil
}

func saltAndDigest(encoding *base64.Encoding, fields []string) (salt, digest []byte, ok bool) {
	if len(fields) != 2 {
		return nil, nil, false
	}
	salt, saltErr := encoding.DecodeString(fields[0])
	digest, digestErr := encoding.DecodeString(fields[1])
	return salt, digest, saltErr == nil && digestErr == nil && len(salt) > 0 && len(digest) > 0
}

// newHash encodes a password in the form that every Mosquitto since 2.0 reads.
func newHash(password []byte) (string, error) {
	salt := make([]byte, newSaltSize)
	_, _ = rand.Read(salt) // documented never to fail
	return saltedHash(password, salt)
}

func saltedHash(password, salt []byte) (string, error) {
	key, err := pbkdf2.Key(sha512.New, string(password), salt, newIterations, sha512.Size)
	if err != nil {
		return "", err
	}
	encode := base64.StdEncoding.EncodeToString
	return fmt.Sprintf("$7$%d$%s$%s", newIterations, encode(salt), encode(key)), nil
}
