package auth

import (
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"

	"layover/mqtt/topic"
)

type access uint8

const (
	deny  access = 0
	read  access = 1
	write access = 2
)

var accessByName = map[string]access{"deny": deny, "read": read, "write": write, "readwrite": read | write}

type rule struct {
	access access
	filter string
}

// ACL is a loaded ACL file.
type ACL struct {
	// byUser holds the topic lines. Those before the first user line belong to "", the anonymous user.
	byUser   map[string][]rule
	patterns []rule
	// wholeLevelPatterns replaces %c and %u only where they are a whole level, and only with one level.
	wholeLevelPatterns bool
}

// LoadACL reads an ACL file. A fault in its text is a *FileError.
func LoadACL(path string) (*ACL, error) {
	text, err := readText(path)
	if err != nil {
		return nil, err
	}
	return parseACL(path, text)
}

func parseACL(path, text string) (*ACL, error) {
	acl := &ACL{byUser: map[string][]rule{}}
	user := ""
	for number, line := range lines(text) {
		var (
			parsed rule
			err    error
		)
		switch keyword, rest := cutWord(statement(line)); {
		case keyword == "":
		case !utf8.ValidString(rest) || strings.ContainsRune(line, 0):
			err = errors.New("this is not UTF-8 text; save the file as UTF-8")
		case keyword == "user":
			user = rest
			if user == "" {
				err = errors.New(`the name is missing; write "user NAME"`)
			}
		case keyword == "topic":
			parsed, err = parseRule(keyword, rest)
			acl.byUser[user] = append(acl.byUser[user], parsed)
		case keyword == "pattern":
			parsed, err = parseRule(keyword, rest)
			acl.patterns = append(acl.patterns, parsed)
		default:
			// The line is not shown, since this may be the password file by mistake.
			err = errors.New(`a line must start with "user", "topic", "pattern" or #`)
		}
		if err != nil {
			return nil, &FileError{File: path, Line: number, Err: err}
		}
	}
	return acl, nil
}

// parseRule reads "[ACCESS] FILTER". A filter may contain spaces only if the access is given.
func parseRule(keyword, text string) (rule, error) {
	parsed := rule{access: read | write, filter: text}
	if word, filter := cutWord(text); filter != "" {
		granted, ok := accessByName[word]
		if !ok {
			return rule{}, fmt.Errorf(`%q is not an access; write "%s read|write|readwrite|deny FILTER"`, word, keyword)
		}
		parsed = rule{access: granted, filter: filter}
	}
	if err := topic.CheckFilter(parsed.filter); err != nil {
		return rule{}, fmt.Errorf("%q is not a topic filter: %w", parsed.filter, err)
	}
	return parsed, nil
}

func cutWord(text string) (word, rest string) {
	if end := strings.IndexAny(text, blanks); end >= 0 {
		return text[:end], strings.TrimLeft(text[end:], blanks)
	}
	return text, ""
}
