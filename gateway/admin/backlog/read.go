package backlog

import (
	"bufio"
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	jsonv1 "github.com/go-json-experiment/json/v1"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"layover/gateway/uplink"
	"layover/queue"
)

// LineError is a line that cannot be imported.
type LineError struct {
	Line int
	Err  error
}

func (e *LineError) Error() string { return fmt.Sprintf("line %d: %v", e.Line, e.Err) }
func (e *LineError) Unwrap() error { return e.Err }

// MaxJSON is the most that a message can take as JSON, where a byte may need an escape of six.
func MaxJSON(maxPayload int) int { return int(min(6*int64(maxPayload)+1<<20, 1<<30)) }

// readLines visits each line that is not blank.
func readLines(in io.Reader, maxPayload int, visit func(number int, line []byte) error) error {
	lines := bufio.NewScanner(transform.NewReader(in, unicode.BOMOverride(transform.Nop)))
	lines.Buffer(make([]byte, 64<<10), MaxJSON(maxPayload))
	number := 1
	for ; lines.Scan(); number++ {
		// Files that were joined have a byte order mark in the middle.
		line := bytes.TrimSpace(bytes.TrimPrefix(lines.Bytes(), []byte("\ufeff")))
		if len(line) == 0 {
			continue
		}
		if err := visit(number, line); err != nil {
			return err
		}
	}
	if errors.Is(lines.Err(), bufio.ErrTooLong) {
		return &LineError{number, errors.New("it is longer than any message within limits.max_message_size")}
	}
	return lines.Err()
}

func (o Options) parse(line []byte) (queue.Write, error) {
	var r record
	err := decode(line, &r, strict)
	if err != nil {
		return queue.Write{}, err
	}
	if o.Site != nil && r.Topic != "" {
		// Ignore the line's upstream, which is a name from the site's configuration and not from the office's.
		r.Upstream, r.Topic, r.Lane = "", o.Site.Prefix+r.Topic, new(o.Site.Prefix+*cmp.Or(r.Lane, &r.Topic))
	}
	r.Upstream = cmp.Or(o.Upstream, r.Upstream)
	if r.Upstream == "" && len(o.Configured) == 1 {
		r.Upstream = o.Configured[0]
	}
	write, err := r.write(o.MaxPayload)
	if err == nil && !slices.Contains(o.Configured, r.Upstream) {
		err = fmt.Errorf("its upstream %q is not among those configured here (%s); name one with --upstream",
			uplink.Excerpt(r.Upstream), cmp.Or(strings.Join(o.Configured, ", "), "none"))
	}
	return write, err
}

// lenient makes json/v2 accept what encoding/json accepts, while keeping v2's errors. Using encoding/json itself would take
// twice as long.
var (
	lenient = json.JoinOptions(jsonv1.DefaultOptionsV1(), jsonv1.ReportErrorsWithLegacySemantics(false))
	strict  = json.JoinOptions(lenient, json.RejectUnknownMembers(true))
)

// decode reads one line.
func decode[T record | captured](line []byte, into *T, options json.Options) error {
	if !utf8.Valid(line) {
		return errors.New("it is not UTF-8 text")
	}
	if line[0] != '{' {
		return errors.New("it is not a JSON object; an export has one on each line")
	}
	err := json.Unmarshal(line, into, options)
	if err == nil {
		return nil
	}
	if wrong, ok := errors.AsType[*json.SemanticError](err); ok {
		return describeField(wrong)
	}
	_, syntaxErr := jsontext.NewDecoder(bytes.NewReader(line), options).ReadValue()
	switch {
	case syntaxErr == nil:
		return errors.New("something follows the message on its line")
	case errors.Is(syntaxErr, io.ErrUnexpectedEOF):
		return errors.New("it ends in the middle of a message; was the file cut short, or laid out over several lines?")
	}
	return errors.New(uplink.Excerpt(cmp.Or(errors.Unwrap(syntaxErr), syntaxErr).Error()))
}

var kindNames = map[jsontext.Kind]string{'"': "string", '0': "number", 't': "bool", 'f': "bool", '{': "object", '[': "array"}

// describeField says what is wrong with a field of a line that is valid JSON.
func describeField(wrong *json.SemanticError) error {
	field := uplink.Excerpt(strings.Join(slices.Collect(wrong.JSONPointer.Tokens()), "."))
	switch {
	case errors.Is(wrong, json.ErrUnknownName):
		return fmt.Errorf("unknown field %q", field)
	case wrong.JSONKind == '0' && wrong.Err != nil:
		return fmt.Errorf("%q cannot be a JSON number %s", field, uplink.Excerpt(string(wrong.JSONValue)))
	case wrong.Err != nil:
		return fmt.Errorf("bad %q: %w", field, wrong.Err)
	}
	return fmt.Errorf("%q cannot be a JSON %s", field, kindNames[wrong.JSONKind])
}
