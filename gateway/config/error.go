package config

import (
	"fmt"

	"layover/internal/printable"
)

// Error is a fault in the configuration, which no restart will mend.
type Error struct {
	// File and Line say where it is. Line is zero for the file as a whole.
	File string
	Line int
	// Flag is set in their place when the value came from the command line, or from a variable.
	Flag string
	// Message gives the cause and the fix.
	Message string
}

func (e *Error) Error() string {
	text := e.Message
	switch {
	case e.Flag != "":
		text = e.Flag + ": " + text
	case e.Line > 0:
		text = fmt.Sprintf("%s:%d: %s", e.File, e.Line, text)
	case e.File != "":
		text = e.File + ": " + text
	}
	// Libraries' messages quote the file, and this goes to a terminal.
	return printable.Escape(text)
}
