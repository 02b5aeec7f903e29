package auth

import (
	"fmt"
	"iter"
	"strings"

	"layover/internal/textfile"
)

const (
	maxFileSize = 16 << 20
	blanks      = " \t\r\n"
)

// FileError is a fault in a password or ACL file.
type FileError struct {
	File string
	// Line counts from one.
	Line int
	Err  error
}

func (e *FileError) Error() string { return fmt.Sprintf("%s:%d: %v", e.File, e.Line, e.Err) }
func (e *FileError) Unwrap() error { return e.Err }

func readText(path string) (string, error) {
	text, err := textfile.Read(path, maxFileSize)
	return string(text), err
}

// lines yields every line with its number and without its ending.
func lines(text string) iter.Seq2[int, string] {
	return func(yield func(int, string) bool) {
		number := 0
		for line := range strings.Lines(strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(text)) {
			number++
			if !yield(number, strings.TrimSuffix(line, "\n")) {
				return
			}
		}
	}
}

// statement is a line without the blanks around it. It is empty for a comment.
func statement(line string) string {
	line = strings.Trim(line, blanks)
	if strings.HasPrefix(line, "#") {
		return ""
	}
	return line
}
