// Package backlog moves a queue's messages to and from NDJSON, one message a line, with their ids and receive
// times. docs/commands.md describes the format.
//
// Both directions stream. Export changes nothing. Import queues a message once, however often it is given
// (TestImportingTwiceQueuesOnce), and its errors say which line is at fault and how much was queued before it.
package backlog

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"layover/gateway/admin/api"
	"layover/gateway/route"
	"layover/gateway/route/note"
	"layover/mqtt/topic"
	"layover/mqtt/wire"
	"layover/queue"
)

// record is one line.
type record struct {
	ID       string  `json:"id"`
	Upstream string  `json:"upstream"`
	Lane     *string `json:"lane"`
	Priority int     `json:"priority,omitempty"`
	// Time is in Unix milliseconds, as it is on the wire.
	Time          *int64 `json:"time"`
	TimeUncertain bool   `json:"time_uncertain,omitempty"`
	Serial        uint32 `json:"serial,omitempty"`
	Topic         string `json:"topic"`
	Retain        bool   `json:"retain"`
	api.Payload
	Properties  *properties       `json:"properties,omitempty"`
	Stamp       string            `json:"stamp,omitempty"`
	Measurement string            `json:"measurement,omitempty"`
	Tags        map[string]string `json:"tags,omitempty"`
	// ExpirySeconds is the publisher's expiry, which counts from Time.
	ExpirySeconds float64 `json:"expiry_seconds,omitempty"`
	// Live is set on a message of a live route, which is too old to send by the time that it is imported.
	Live      bool    `json:"live,omitempty"`
	ExtraCopy bool    `json:"extra_copy,omitempty"`
	Parked    *parked `json:"parked,omitempty"`
}

type parked struct {
	Reason    queue.ParkReason `json:"reason"`
	LastError string           `json:"last_error"`
}

type properties struct {
	PayloadFormat   *byte      `json:"payload_format,omitempty"`
	ContentType     string     `json:"content_type,omitempty"`
	ResponseTopic   string     `json:"response_topic,omitempty"`
	CorrelationData []byte     `json:"correlation_data_base64,omitzero"`
	User            [][]string `json:"user,omitempty"`
}

func recordOf(m queue.Stored) (record, error) {
	n := note.Decode(m.Note)
	r := record{
		ID: m.ID, Upstream: m.Upstream, Lane: new(m.Lane), Priority: m.Priority, Time: new(m.Time.UnixMilli()), TimeUncertain: m.TimeUncertain,
		Serial: m.Serial, Topic: m.Topic, Retain: m.Retain, Payload: api.NewPayload(m.Payload), ExpirySeconds: m.Expiry.Seconds(),
		Stamp: n.Stamp, Measurement: n.Measurement, Live: m.Live, ExtraCopy: m.ExtraCopy,
	}
	if len(n.Tags) > 0 {
		r.Tags = map[string]string{}
	}
	for _, tag := range n.Tags {
		r.Tags[tag.Name] = tag.Value
	}
	// The queue counts an imported message's age from its import, and stores the expiry that was left then. Add back
	// the time before the import, because the exported expiry counts from Time.
	if before := time.Since(m.Time) - m.Age.Elapsed; m.Expiry > 0 && m.Age.Known && !m.TimeUncertain && before > time.Minute {
		r.ExpirySeconds = min((m.Expiry + before).Round(time.Second).Seconds(), maxExpirySeconds)
	}
	if len(m.Properties) == 0 {
		return r, nil
	}
	p, err := wire.DecodeMessageProperties(m.Properties)
	if err != nil {
		return r, fmt.Errorf("the properties of message %q: %w", m.ID, err)
	}
	r.Properties = &properties{
		PayloadFormat: p.PayloadFormat, ContentType: p.ContentType, ResponseTopic: p.ResponseTopic, CorrelationData: p.CorrelationData,
	}
	for _, user := range p.User {
		r.Properties.User = append(r.Properties.User, []string{user.Key, user.Value})
	}
	return r, nil
}

const (
	maxExpirySeconds = 1<<32 - 1
	// maxTime is the end of the year 9999, the last that RFC 3339 can show.
	maxTime = 253402300799999
)

// write converts a record to a queue write, and checks it as the broker checks a publish. The message gets no TTL and
// replaces no other, since it may be older than what its lane holds.
func (r *record) write(maxPayload int) (queue.Write, error) {
	m := queue.Message{
		Upstream: r.Upstream, Lane: *cmp.Or(r.Lane, &r.Topic), Priority: r.Priority, Topic: r.Topic, Retain: r.Retain,
		Note: r.note().Encode(), Expiry: time.Duration(r.ExpirySeconds * float64(time.Second)), Live: r.Live, ExtraCopy: r.ExtraCopy,
	}
	var payloadErr, propertiesErr error
	m.Payload, payloadErr = r.Bytes()
	m.Properties, propertiesErr = r.Properties.encode()
	var err error
	switch topicErr := topic.CheckName(r.Topic); {
	case r.ID == "":
		err = errors.New(`it has no "id"`)
	case !fitsMQTT(r.ID, m.Lane, r.Stamp):
		err = errors.New(`"id", "lane" and "stamp" must each be at most 65,535 bytes, without NUL`)
	case !r.tagsFit():
		err = fmt.Errorf(`there can be %d "tags", and each of them and "measurement" must be at most 65,535 bytes, without NUL`, route.MaxTags)
	case topicErr != nil:
		err = fmt.Errorf(`bad "topic": %w`, topicErr)
	case payloadErr != nil:
		err = payloadErr
	case len(m.Payload) > maxPayload:
		err = fmt.Errorf("its payload has %d bytes, and limits.max_message_size allows %d", len(m.Payload), maxPayload)
	case propertiesErr != nil:
		err = fmt.Errorf(`bad "properties": %w`, propertiesErr)
	case r.Priority < queue.MinPriority || r.Priority > queue.MaxPriority:
		err = fmt.Errorf(`"priority" must be from %d to %d`, queue.MinPriority, queue.MaxPriority)
	case r.ExpirySeconds < 0 || r.ExpirySeconds > maxExpirySeconds:
		err = errors.New(`"expiry_seconds" is out of range`)
	case r.Time != nil && (*r.Time < 0 || *r.Time > maxTime):
		err = errors.New(`"time" must be in milliseconds since 1970`)
	}
	write := queue.Write{Messages: []queue.Message{m}, ID: r.ID, ReceivedUncertain: r.TimeUncertain, Serial: r.Serial}
	if r.Time != nil {
		write.Received = time.UnixMilli(*r.Time)
	}
	return write, err
}

func (r *record) note() note.Note {
	n := note.Note{Stamp: r.Stamp, Measurement: r.Measurement}
	if len(r.Tags) == 0 {
		return n // return early, because slices.Sorted allocates even for no tags
	}
	for _, name := range slices.Sorted(maps.Keys(r.Tags)) {
		if name != "" && r.Tags[name] != "" {
			n.Tags = append(n.Tags, note.Tag{Name: name, Value: r.Tags[name]})
		}
	}
	return n
}

func (r *record) tagsFit() bool {
	fit := len(r.Tags) <= route.MaxTags && fitsMQTT(r.Measurement)
	for name, value := range r.Tags {
		fit = fit && fitsMQTT(name, value)
	}
	return fit
}

func fitsMQTT(texts ...string) bool {
	for _, text := range texts {
		if len(text) > topic.MaxLength || strings.ContainsRune(text, 0) {
			return false
		}
	}
	return true
}

func (p *properties) encode() ([]byte, error) {
	if p == nil {
		return nil, nil
	}
	m := wire.MessageProperties{
		PayloadFormat: p.PayloadFormat, ContentType: p.ContentType, ResponseTopic: p.ResponseTopic, CorrelationData: p.CorrelationData,
	}
	fits := fitsMQTT(p.ContentType, p.ResponseTopic) && len(p.CorrelationData) <= topic.MaxLength
	for _, pair := range p.User {
		if len(pair) != 2 {
			return nil, errors.New("each user property is a list of a name and a value")
		}
		fits = fits && fitsMQTT(pair...)
		m.User = append(m.User, wire.UserProperty{Key: pair[0], Value: pair[1]})
	}
	if !fits {
		return nil, errors.New("each must be at most 65,535 bytes, and text must have no NUL")
	}
	encoded := m.Encode()
	_, err := wire.DecodeMessageProperties(encoded)
	return encoded, err
}
