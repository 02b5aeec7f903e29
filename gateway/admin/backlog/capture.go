package backlog

import (
	"cmp"
	"errors"
	"io"
	"time"

	"layover/queue"
)

// mosquittoTime is how mosquitto_sub writes a time in JSON.
const mosquittoTime = "2006-01-02T15:04:05.999999Z-0700"

// captured is a line of an export, or of a capture that another tool has made. JSON fields that are not declared here are
// ignored.
type captured struct {
	record
	// Offset is in milliseconds from any start.
	Offset *float64 `json:"ms"`
	// Timestamp is from mosquitto_sub -F %j.
	Timestamp string `json:"tst"`
	// Retain shadows record.Retain, because mosquitto_sub writes the flag as a number.
	Retain flag `json:"retain"`
}

// flag is true for the JSON values true and 1.
type flag bool

func (f *flag) UnmarshalJSON(text []byte) error {
	*f = string(text) == "true" || string(text) == "1"
	return nil
}

// ReadCapture visits the messages of an export, or of any NDJSON with a topic, a payload and a time on each line. A write
// has one message, and an empty ID if its line has none. An error about a line is a *LineError.
func ReadCapture(in io.Reader, visit func(queue.Write) error) error {
	const maxPayload = 255 << 20 // the most that limits.max_message_size can allow
	return readLines(in, maxPayload, func(number int, line []byte) error {
		var c captured
		err := decode(line, &c, lenient)
		if err != nil {
			return &LineError{number, err}
		}
		write, err := c.write(maxPayload)
		if err != nil {
			return &LineError{number, err}
		}
		return visit(write)
	})
}

// smallestMilliseconds is the lowest "time" that is believed to be in milliseconds. As milliseconds it is in 1973, and as
// seconds it would be after the year 5000.
const smallestMilliseconds = 100_000_000_000

// captureStart is the start time assumed for a capture that has only offsets, so that its times have as many digits as real
// ones.
var captureStart = time.Date(2026, time.January, 1, 0, 0, 0, 0, time.UTC)

func (c *captured) write(maxPayload int) (queue.Write, error) {
	r := c.record
	r.ID, r.Retain = cmp.Or(r.ID, "none"), bool(c.Retain)
	switch {
	case r.Time != nil && c.ID == "" && *r.Time < smallestMilliseconds: // an export may be from a clock that says 1970
		return queue.Write{}, errors.New(`"time" seems to be in seconds; give it in milliseconds since 1970, or as "ms" from any start`)
	case r.Time != nil:
	case c.Offset != nil && (*c.Offset < 0 || *c.Offset > maxTime/2):
		return queue.Write{}, errors.New(`"ms" is out of range`)
	case c.Offset != nil:
		r.Time = new(captureStart.UnixMilli() + int64(*c.Offset))
	default:
		at, err := time.Parse(mosquittoTime, c.Timestamp)
		if err != nil {
			return queue.Write{}, errors.New(`it has no time: give "time" in milliseconds since 1970, or "ms" in milliseconds from any start`)
		}
		r.Time = new(at.UnixMilli())
	}
	if c.Timestamp != "" && r.Text == nil && r.Base64 == nil { // mosquitto_sub writes null for an empty payload
		r.Text = new("")
	}
	write, err := r.write(maxPayload)
	write.ID = c.ID
	return write, err
}
