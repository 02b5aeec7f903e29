package auth

import (
	"crypto/sha256"
	"errors"
)

// OnePassword makes the passwords of a single user, with no file.
func OnePassword(user string, password []byte) (*Passwords, error) {
	if err := errors.Join(CheckUser(user), CheckPassword(password)); err != nil {
		return nil, err
	}
	// The hash is never stored. With a random salt, each reload would look like a change of password.
	salt := sha256.Sum256([]byte(user))
	encoded, err := saltedHash(password, salt[:newSaltSize])
	if err != nil {
		return nil, err
	}
	return parsePasswords("", user+":"+encoded)
}
