// Package influx turns messages into line protocol, and reads the answers of the servers that take it: InfluxDB,
// VictoriaMetrics and QuestDB. It does no I/O. It promises that:
//
//   - A message always gives the same line, so a repeat is the same point (TestLines).
//   - Every line is valid, and has nothing that those servers read differently or drop unannounced (FuzzLine).
//   - A field holds text if its name ends in _text, and otherwise a float, so no two messages conflict (FuzzLine).
//   - One site's messages of one millisecond have different times (TestPointsOfOneMillisecondHaveDifferentTimes).
package influx

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/influxdata/line-protocol/v2/lineprotocol"

	"layover/gateway/route/note"
	"layover/gateway/uplink"
	"layover/queue"
)

const (
	defaultMeasurement = "mqtt"
	topicTag           = "topic"
	uncertainTag       = "time_uncertain"

	// maxLine is the longest line that VictoriaMetrics takes.
	maxLine = 256 << 10
	// maxAhead is how far in the future VictoriaMetrics takes a point. It answers 204 to a later one, and drops it.
	maxAhead = 48 * time.Hour
	// Times in nanoseconds end in April 2262.
	lastYear = 2261
)

// ReservedTags are the names that a route's tags cannot have.
func ReservedTags() []string { return []string{topicTag, uncertainTag, influxTime, questTime} }

// Encoder makes lines. Its zero value is ready, and it is not safe for concurrent use.
type Encoder struct {
	// Now, if set, is the present time by a clock that can be trusted.
	Now time.Time

	line        lineprotocol.Encoder
	fields      fields
	tags        []note.Tag
	measurement []byte
}

// Append adds a message's line, with its line end. If the message cannot have one, it says why and adds nothing.
// The error is uplink.ErrEmpty if it has no field.
func (e *Encoder) Append(to []byte, m *queue.Delivery) ([]byte, error) {
	received, uncertain := uplink.Received(m)
	route := note.Decode(m.Note)
	e.chooseTags(route.Tags, m.Topic, uncertain)
	if err := e.fields.read(m.Payload, e.tags); err != nil {
		return to, err
	}
	if err := e.checkTime(received); err != nil {
		return to, err
	}

	// The line has a buffer of its own, because the library grows one by no more than it needs each time.
	e.line.Reset()
	e.measurement = appendSafeName(e.measurement[:0], []byte(cmp.Or(route.Measurement, defaultMeasurement)))
	e.line.StartLineRaw(e.measurement)
	for _, tag := range e.tags {
		e.line.AddTag(tag.Name, tag.Value)
	}
	for _, f := range e.fields.list {
		e.line.AddFieldRaw(f.name, f.value)
	}
	e.line.EndLine(received.Truncate(time.Millisecond).Add(withinMillisecond(m)))
	line := e.line.Bytes()
	switch {
	case e.line.Err() != nil:
		return to, fmt.Errorf("it is not valid line protocol: %s", uplink.Excerpt(e.line.Err().Error()))
	case len(line) > maxLine:
		return to, fmt.Errorf("its line is too long: it has %d bytes, and the most is %d", len(line), maxLine)
	}
	return append(to, line...), nil
}

// chooseTags sorts them by name, as the encoder requires.
func (e *Encoder) chooseTags(ofRoute []note.Tag, topic string, uncertain bool) {
	e.tags = append(e.tags[:0], note.Tag{Name: topicTag, Value: safeTagValue(topic)})
	if uncertain {
		e.tags = append(e.tags, note.Tag{Name: uncertainTag, Value: "true"})
	}
	for _, tag := range ofRoute {
		// The configuration has checked the names, but not those of an imported message.
		name := string(appendSafeName(make([]byte, 0, maxName), []byte(tag.Name)))
		for isReserved(name, e.tags) {
			name += "_"
		}
		e.tags = append(e.tags, note.Tag{Name: name, Value: safeTagValue(tag.Value)})
	}
	slices.SortFunc(e.tags, func(a, b note.Tag) int { return strings.Compare(a.Name, b.Name) })
}

// checkTime refuses a time that the servers cannot store. Such a time can come from a publisher's own layover-time, or from
// a clock that was wrongly trusted.
func (e *Encoder) checkTime(received time.Time) error {
	switch {
	case received.UnixMilli() <= 0 || received.UTC().Year() > lastYear: // VictoriaMetrics takes zero for the present
		return fmt.Errorf("its time is out of range: %s", received.UTC().Format(time.RFC3339))
	case !e.Now.IsZero() && received.Sub(e.Now) > maxAhead:
		return fmt.Errorf("its time is over two days ahead: %s", received.UTC().Format(time.RFC3339))
	}
	return nil
}

// withinMillisecond gives the nanoseconds that keep a point from replacing another of its series and millisecond.
func withinMillisecond(m *queue.Delivery) time.Duration {
	return time.Duration(uplink.Serial(m)) % time.Millisecond
}
