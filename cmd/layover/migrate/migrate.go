// Package migrate translates a Mosquitto configuration into layover's.
//
// Its promises:
//
//   - The result loads with package config.
//   - It admits no client, grants no topic and forwards no topic, either way, that Mosquitto did not. What
//     cannot be translated faithfully is left out, be that a topic, a listener or a whole bridge.
//   - Every line that is not carried over in full has a Note, which is for review if the line changed what clients or
//     upstreams see. No Note or Error quotes a secret.
//   - It reads the configuration files and, if the version is not known, the ACL files. It changes nothing.
package migrate

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"layover/internal/printable"
)

// Options are what the file itself does not say.
type Options struct {
	// Decide is called at most once.
	Decide Decide
	// Named is the version of Mosquitto that the operator has given, and Installed the one on this machine. Either may be zero.
	Named, Installed Version
}

// Result is a translated configuration.
type Result struct {
	// TOML is a whole layover.toml, which ends with the notes as comments. It holds the bridges' passwords.
	TOML  string `json:"toml"`
	Notes []Note `json:"notes"`
	// ReadAs says which version's rules were followed, and why, such as "Mosquitto 2.0, which is installed".
	ReadAs string `json:"read_as"`
}

// HasPassword reports whether the TOML holds a password.
func (r Result) HasPassword() bool { return strings.Contains(r.TOML, "\npassword = ") }

// Note is about a line that was not carried over, or not in full.
type Note struct {
	File string `json:"file"`
	Line int    `json:"line"`
	// Text is the line, without its value if that may be secret.
	Text   string `json:"text"`
	Reason string `json:"reason"`
	// Review is set if devices or upstreams may notice the difference.
	Review bool `json:"review"`
}

func (n Note) String() string {
	return printable.Escape(fmt.Sprintf("%s:%d: %s: %s", n.File, n.Line, n.Text, n.Reason))
}

// Error is why a configuration cannot be translated at all.
type Error struct {
	// Line is zero for the file as a whole.
	File    string
	Line    int
	Message string
	// Notes give the causes, where they lie in several lines.
	Notes []Note
}

func (e *Error) Error() string {
	place := e.File
	if e.Line > 0 {
		place += ":" + strconv.Itoa(e.Line)
	}
	text := printable.Escape(place + ": " + e.Message)
	for _, note := range e.Notes {
		text += "\n  " + note.String()
	}
	return text
}

// File translates a mosquitto.conf with the files that it includes. Relative paths start from the working
// directory, as they do for Mosquitto. The error is that of Decide, or an *Error.
func File(path string, options Options) (*Result, error) {
	lines, err := readAll(path)
	if err != nil {
		return nil, err
	}
	return translate(path, lines, options)
}

func translate(path string, lines []*line, options Options) (*Result, error) {
	old, err := groupSections(lines, options)
	if err != nil {
		return nil, err
	}
	var doc document
	if doc.site, err = translateSite(old); err != nil {
		return nil, err
	}
	if len(doc.listeners) == 0 {
		// With none in the file, layover would open its default listener.
		causes := slices.DeleteFunc(lines, func(l *line) bool { return l.secondary || !l.review })
		return nil, &Error{File: path, Notes: notesOf(causes), Message: "no listener can be carried over " +
			"without letting in more than Mosquitto does; change these lines in a copy of the file, and migrate that"}
	}
	if doc.upstreams, doc.routes, err = translateBridges(old, options.Decide); err != nil {
		return nil, err
	}
	notes, readAs := notesOf(lines), fmt.Sprintf("Mosquitto %v, %s", old.Version, old.reason)
	return &Result{TOML: doc.render(path, readAs, notes), Notes: notes, ReadAs: readAs}, nil
}

func notesOf(lines []*line) []Note {
	notes := []Note{}
	for _, l := range lines {
		if l.carried && len(l.remarks) == 0 {
			continue
		}
		note := Note{File: l.file, Line: l.number, Text: l.shown(), Reason: strings.Join(l.remarks, "; "), Review: l.review}
		if option := lookUp(l.key); note.Reason == "" {
			note.Reason, note.Review = option.judge(l)
		}
		notes = append(notes, note)
	}
	return notes
}
