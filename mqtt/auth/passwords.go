package auth

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"
)

// The causes of a refused login. They are for the log: a client must get the same answer for both.
var (
	ErrUnknownUser   = errors.New("no such user")
	ErrWrongPassword = errors.New("wrong password")
)

// Passwords is a loaded password file.
type Passwords struct {
	byName map[string]*account
	all    []*account
	// decoyKey picks the account that an unknown user is checked against. It is derived from the file: if the pick
	// changed at a restart, timing would tell unknown names from real ones.
	decoyKey [sha256.Size]byte
	checker  *Checker
}

type account struct {
	hash
	line int
	id   accountID
}

// LoadPasswords reads a password file. A fault in its text is a *FileError.
func LoadPasswords(path string) (*Passwords, error) {
	text, err := readText(path)
	if err != nil {
		return nil, err
	}
	return parsePasswords(path, text)
}

func parsePasswords(path, text string) (*Passwords, error) {
	p := &Passwords{byName: map[string]*account{}, decoyKey: sha256.Sum256([]byte(text)), checker: NewChecker(nil)}
	for number, line := range lines(text) {
		if statement(line) == "" {
			continue
		}
		if err := p.add(number, line); err != nil {
			return nil, &FileError{File: path, Line: number, Err: err}
		}
	}
	return p, nil
}

func (p *Passwords) add(number int, line string) error {
	user, encoded := splitEntry(line)
	if !utf8.ValidString(user) || strings.ContainsRune(user, 0) {
		return errors.New("this is not UTF-8 text; save the file as UTF-8")
	}
	if user == "" {
		return errors.New("expected USER:HASH; remove the line, or start it with # to make it a comment")
	}
	if first := p.byName[user]; first != nil {
		return fmt.Errorf("user %q is already on line %d; remove one of the two", user, first.line)
	}
	stored, err := parseHash(encoded)
	if err != nil {
		return fmt.Errorf(`user %q: %w; set it again with "layover passwd"`, user, err)
	}
	p.byName[user] = &account{hash: stored, line: number, id: sha256.Sum256([]byte(user + ":" + encoded))}
	p.all = append(p.all, p.byName[user])
	return nil
}

// splitEntry takes a line apart. The user is empty if the line is no entry.
func splitEntry(line string) (user, encoded string) {
	user, encoded, ok := strings.Cut(statement(line), ":")
	if !ok {
		return "", ""
	}
	return strings.Trim(user, blanks), strings.Trim(encoded, blanks)
}

// Len is the number of users.
func (p *Passwords) Len() int { return len(p.all) }

// Fingerprint identifies a user's stored hash, so that a changed password can be detected across loads. It is empty if
// there is no such user, or p is nil.
func (p *Passwords) Fingerprint(user string) string {
	if p == nil || p.byName[user] == nil {
		return ""
	}
	return fmt.Sprintf("%x", sha256.Sum256(p.byName[user].want))
}

// Verify checks a login that came from host, an address without its port. It returns nil, ErrUnknownUser,
// ErrWrongPassword, or an error that wraps ctx's if that ended while the login waited for its turn.
func (p *Passwords) Verify(ctx context.Context, host, user string, password []byte) error {
	if len(p.all) == 0 {
		return ErrUnknownUser
	}
	// An unknown name is checked against some real account, always the same, so that it costs what
	// real names cost even in a file that mixes kinds of hash.
	pick := binary.BigEndian.Uint64(keyedDigest(p.decoyKey[:], []byte(user)))
	decoy := p.all[pick%uint64(len(p.all))]
	entry, known := p.byName[user]
	if !known {
		entry = decoy
	}

	queue, cache := p.checker.queue, p.checker.cache
	proof := cache.digest(entry.id, password)
	cached := func() bool { return cache.has(entry.id, proof) && known }
	// Wait for this host's earlier attempts even before looking in the cache. Otherwise a guesser would know that a
	// password is wrong as soon as no fast answer came, without waiting for the hash.
	unlock, err := queue.logins.Lock(ctx, loginKey{host, user})
	if err != nil {
		return fmt.Errorf("earlier logins from this address are waiting to be checked: %w", err)
	}
	defer unlock()
	if cached() {
		return nil
	}
	accepted, err := queue.run(ctx, user, entry.needsMemory, func() bool {
		// Devices often share an account, so another may have logged in with this password during the wait.
		if cached() {
			return true
		}
		right := entry.matches(password) && known
		if right {
			cache.add(entry.id, proof)
		}
		return right
	})
	switch {
	case err != nil:
		return fmt.Errorf("too many passwords are waiting to be checked: %w", err)
	case !known:
		return ErrUnknownUser
	case !accepted:
		return ErrWrongPassword
	}
	return nil
}

func keyedDigest(key []byte, parts ...[]byte) []byte {
	mac := hmac.New(sha256.New, key)
	for _, part := range parts {
		mac.Write(part)
	}
	return mac.Sum(nil)
}
