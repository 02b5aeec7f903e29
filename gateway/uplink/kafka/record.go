package kafka

import (
	"slices"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"

	"layover/gateway/route/note"
	"layover/gateway/uplink"
	"layover/mqtt/wire"
	"layover/queue"
)

const (
	ownPrefix   = "layover-"
	contentType = "content-type"
	// userPrefix goes before a user property whose name could pass for one of the other headers.
	userPrefix = "user-"
)

// record makes all of a message's record but its timestamp. Nothing in it differs from one sending to the next.
func (s *Settings) record(m *queue.Delivery) (*kgo.Record, error) {
	topic, err := s.Topic.of(m.Topic)
	if err != nil {
		return nil, err
	}
	value := uplink.Payload(m)
	if value == nil {
		value = []byte{} // a null value would delete the whole lane from a compacted topic
	}
	return &kgo.Record{Topic: topic, Key: []byte(m.Lane), Value: value, Headers: headersOf(m)}, nil
}

func headersOf(m *queue.Delivery) []kgo.RecordHeader {
	headers := make([]kgo.RecordHeader, 0, 4)
	add := func(name, value string) { headers = append(headers, kgo.RecordHeader{Key: name, Value: []byte(value)}) }

	received, uncertain := uplink.Received(m)
	milliseconds := strconv.FormatInt(received.UnixMilli(), 10)
	add(wire.IDProperty, m.ID)
	add(wire.TimeProperty, milliseconds)
	if uncertain {
		add(wire.UncertainProperty, "true")
	}
	add("layover-topic", m.Topic)
	if m.Retain {
		add("layover-retain", "true")
	}
	routed := note.Decode(m.Note)
	for _, tag := range routed.Tags {
		add(tag.Name, tag.Value)
	}

	given, _ := wire.DecodeMessageProperties(m.Properties) // the broker checked them on the way in
	if routed.Stamp != "" && len(m.Payload) > 0 {
		add(contentType, "application/json") // stamping turns any payload into a JSON object
	} else if given.ContentType != "" {
		add(contentType, given.ContentType)
	}
	if given.PayloadFormat != nil {
		add("layover-payload-format", strconv.Itoa(int(*given.PayloadFormat)))
	}
	if given.ResponseTopic != "" {
		add("layover-response-topic", given.ResponseTopic)
	}
	if given.CorrelationData != nil {
		add("layover-correlation-data", string(given.CorrelationData))
	}
	for _, user := range given.User {
		isTag := func(tag note.Tag) bool { return tag.Name == user.Key }
		switch {
		case user.Key == wire.IDProperty && user.Value == m.ID:
		case user.Key == wire.TimeProperty && user.Value == milliseconds:
		case user.Key == wire.UncertainProperty && uncertain:
		case strings.HasPrefix(user.Key, ownPrefix), user.Key == contentType, slices.ContainsFunc(routed.Tags, isTag):
			add(userPrefix+user.Key, user.Value)
		default:
			add(user.Key, user.Value)
		}
	}
	return headers
}

// Preview implements uplink.Settings.
func (s *Settings) Preview(_ uplink.Config, m *queue.Delivery) (uplink.Preview, error) {
	record, err := s.record(m)
	if err != nil {
		return uplink.Preview{}, err
	}
	preview := uplink.Preview{Form: "a record in " + record.Topic}
	preview.AddBytes("key", record.Key)
	for _, header := range record.Headers {
		preview.AddBytes("header "+header.Key, header.Value)
	}
	preview.AddBytes("value", record.Value)
	return preview, nil
}
