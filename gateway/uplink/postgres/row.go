package postgres

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"layover/gateway/route/note"
	"layover/gateway/uplink"
	"layover/gateway/uplink/batch"
	"layover/mqtt/wire"
	"layover/queue"
)

// row is a message as it is stored.
type row struct {
	id, topic           string
	time                time.Time
	uncertain, retained bool
	payload             []byte
	properties          []byte // JSON, or nil
	hash                [16]byte
	tags                []note.Tag
}

// rowsOf gives a row for each message, or else a *batch.Unfit for those that can never be one.
func rowsOf(messages []queue.Delivery) ([]row, error) {
	rows, refused := make([]row, len(messages)), map[int]queue.Outcome{}
	for i := range messages {
		var err error
		if rows[i], err = rowOf(&messages[i]); err != nil {
			refused[i] = queue.Outcome{Verdict: queue.Rejected, Reason: uplink.Excerpt(err.Error())}
		}
	}
	if len(refused) > 0 {
		return nil, &batch.Unfit{Outcomes: refused}
	}
	return rows, nil
}

func rowOf(m *queue.Delivery) (r row, err error) {
	r = row{id: m.ID, topic: m.Topic, retained: m.Retain, payload: uplink.Payload(m), tags: note.Decode(m.Note).Tags}
	r.time, r.uncertain = uplink.Received(m)
	r.hash = hashOf(r.id, r.topic, r.payload)
	if r.properties, err = propertiesOf(m.Properties); err != nil {
		return r, fmt.Errorf("its properties are not valid: %w", err)
	}
	for _, tag := range r.tags {
		if isBadName(tag.Name) || isReserved(tag.Name) {
			return r, fmt.Errorf("a tag cannot be a column: %q", tag.Name)
		}
	}
	return r, nil
}

// hashOf must be the same in every release, or a repeat across an upgrade would be a second row.
func hashOf(id, topic string, payload []byte) [16]byte {
	text := make([]byte, 0, 512) // on the stack, and enough for most readings
	text = append(append(text, id...), 0)
	text = append(append(text, topic...), 0)
	sum := sha256.Sum256(append(text, payload...))
	return [16]byte(sum[:])
}

// properties is the form of the column of that name.
type properties struct {
	ContentType     string `json:"content_type,omitempty"`
	ResponseTopic   string `json:"response_topic,omitempty"`
	CorrelationData []byte `json:"correlation_data,omitempty"`
	// User has pairs of name and value, since a name may come twice.
	User [][2]string `json:"user,omitempty"`
}

// propertiesOf leaves out layover's own user properties, which have columns. It gives nil if nothing is left.
func propertiesOf(encoded []byte) ([]byte, error) {
	if len(encoded) == 0 {
		return nil, nil
	}
	given, err := wire.DecodeMessageProperties(encoded)
	if err != nil {
		return nil, err
	}
	p := properties{ContentType: given.ContentType, ResponseTopic: given.ResponseTopic, CorrelationData: given.CorrelationData}
	for _, user := range given.User {
		if user.Key != wire.IDProperty && user.Key != wire.TimeProperty && user.Key != wire.UncertainProperty {
			p.User = append(p.User, [2]string{user.Key, user.Value})
		}
	}
	text, err := json.Marshal(p)
	if string(text) == "{}" {
		return nil, nil
	}
	return text, err
}

func (r *row) tag(name string) (value string, found bool) {
	for _, tag := range r.tags {
		if tag.Name == name {
			return tag.Value, true
		}
	}
	return "", false
}

// tagNamesOf lists the tags that any of the rows has.
func tagNamesOf(rows []row) (names []string) {
	for i := range rows {
		for _, tag := range rows[i].tags {
			if !slices.Contains(names, tag.Name) {
				names = append(names, tag.Name)
			}
		}
	}
	return names
}

// union gives the names that are in either list, sorted.
func union(a, b []string) []string {
	return slices.Compact(slices.Sorted(slices.Values(slices.Concat(a, b))))
}
