package migrate

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"layover/internal/textfile"
)

const (
	maxFileSize = 1 << 20
	// maxLines bounds the settings in all files together, so that their notes fit a layover.toml.
	maxLines = 2000
	blanks   = " \t\r\n"
)

// line is one setting. It is listed in the notes unless it is marked as carried.
type line struct {
	file   string
	number int
	// value is the whole rest of the line. Mosquitto takes all of it for a path or a password, # and all.
	key, value string

	carried bool
	remarks []string
	review  bool
	// secondary is set if it is left out only because another line is.
	secondary bool
}

func readAll(path string) ([]*line, error) {
	own, err := readFile(path)
	if err != nil {
		return nil, err
	}
	var all []*line
	for _, l := range own {
		all = append(all, l)
		if l.key == "include_dir" && l.value != "" {
			if all, err = include(all, l); err != nil {
				return nil, err
			}
		}
	}
	return all, nil
}

func include(all []*line, from *line) ([]*line, error) {
	dir := from.path()
	entries, err := os.ReadDir(dir)
	if err != nil {
		return nil, from.fault("cannot list %s: %v", dir, cause(err))
	}
	// Mosquitto's order is A, a, B, b.
	slices.SortStableFunc(entries, func(a, b fs.DirEntry) int {
		return cmp.Compare(strings.ToLower(a.Name()), strings.ToLower(b.Name()))
	})
	for _, entry := range entries {
		if filepath.Ext(entry.Name()) != ".conf" || entry.Name() == ".conf" {
			continue
		}
		lines, err := readFile(filepath.Join(dir, entry.Name()))
		if err != nil {
			return nil, err
		}
		all = append(all, lines...)
		if len(all) > maxLines {
			return nil, from.fault("there are more than %d settings", maxLines)
		}
	}
	return all, nil
}

func readFile(path string) ([]*line, error) {
	text, err := readText(path)
	if err != nil {
		return nil, err
	}
	return parse(path, text)
}

func readText(path string) (string, error) {
	text, err := textfile.Read(path, maxFileSize)
	if err != nil {
		return "", &Error{File: path, Message: fmt.Sprintf("cannot read it: %v", cause(err))}
	}
	return string(text), nil
}

func cause(err error) error {
	if failed, ok := errors.AsType[*fs.PathError](err); ok {
		return failed.Err
	}
	return err
}

func parse(file, text string) (lines []*line, err error) {
	number := 0
	for statement := range strings.Lines(strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(text)) {
		number++
		statement = strings.TrimSpace(statement)
		if statement == "" || statement[0] == '#' {
			continue
		}
		l := &line{file: file, number: number, key: statement}
		if end := strings.IndexAny(statement, blanks); end >= 0 {
			l.key, l.value = statement[:end], strings.TrimLeft(statement[end:], blanks)
		}
		switch {
		case !utf8.ValidString(statement) || strings.ContainsFunc(statement, func(r rune) bool { return unicode.IsControl(r) && r != '\t' }):
			return nil, l.fault("this is not UTF-8 text; save the file as UTF-8")
		case !optionName.MatchString(l.key):
			// The line is not shown, since this may be a password file or a key.
			return nil, l.fault(`this is not a Mosquitto setting, which is a name, a space and a value, such as "listener 1883"`)
		case len(lines) == maxLines:
			return nil, l.fault("there are more than %d settings", maxLines)
		}
		lines = append(lines, l)
	}
	return lines, nil
}

func (l *line) fault(format string, args ...any) error {
	return &Error{File: l.file, Line: l.number, Message: fmt.Sprintf(format, args...)}
}

// words are the value's, up to a comment. The first may be the filter #.
func (l *line) words() []string { return splitWords(l.value) }

func splitWords(value string) []string {
	words := strings.FieldsFunc(value, func(r rune) bool { return r == ' ' || r == '\t' })
	if comment := slices.IndexFunc(words[1:], func(word string) bool { return word[0] == '#' }); comment >= 0 {
		return words[:comment+1]
	}
	return words
}

func (l *line) shown() string {
	if option := lookUp(l.key); option.kind == secret {
		return l.key
	}
	const most = 120
	shown := []rune(l.key + " " + strings.ReplaceAll(l.value, "\t", " "))
	if len(shown) > most {
		return string(shown[:most]) + "..."
	}
	return string(shown)
}

// The methods below take nil for a setting that is absent. Those that give a value mark the line as carried.

func (l *line) text() string {
	if l == nil {
		return ""
	}
	l.carried = true
	return l.value
}

func (l *line) word() string {
	if l.text() == "" {
		return ""
	}
	return l.words()[0]
}

func (l *line) path() string {
	if l.text() == "" {
		return ""
	}
	return absolute(l.value)
}

func absolute(path string) string {
	if whole, err := filepath.Abs(path); err == nil {
		return whole
	}
	return path
}

func (l *line) flag(otherwise bool) bool {
	if l == nil {
		return otherwise
	}
	return l.word() == "true" || l.word() == "1"
}

// count returns the value as a number, or zero if the setting is absent. checkForm has already validated it.
func (l *line) count() int64 {
	count, _ := strconv.ParseInt(l.word(), 10, 64)
	return count
}

// remark adds a note to the line about a difference that needs no action.
func (l *line) remark(format string, args ...any) {
	if text := fmt.Sprintf(format, args...); l != nil && !slices.Contains(l.remarks, text) {
		l.remarks = append(l.remarks, text)
	}
}

// warn adds a note to the line, and marks it for the operator to review.
func (l *line) warn(format string, args ...any) {
	l.remark(format, args...)
	if l != nil {
		l.review = true
	}
}

// place names the line in a note about another.
func (l *line) place() string { return fmt.Sprintf("%s:%d", filepath.Base(l.file), l.number) }
