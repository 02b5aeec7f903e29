package http

import (
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"mime"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"sync"
	"unicode/utf8"

	"golang.org/x/net/http/httpguts"

	"layover/gateway/route/note"
	"layover/gateway/uplink"
	"layover/gateway/uplink/http/influx"
	"layover/mqtt/wire"
	"layover/queue"
)

// Format is how messages are put into a request's body.
type Format string

// NDJSON is a record on each line, JSON an array of records, Raw one message's payload, and Influx line protocol.
const (
	NDJSON Format = "ndjson"
	JSON   Format = "json"
	Raw    Format = "raw"
	Influx Format = "influx"
)

// record is a message in a batch. Nothing in it differs from one sending to the next.
type record struct {
	ID            string      `json:"id"`
	Time          int64       `json:"time"`
	TimeUncertain bool        `json:"time_uncertain,omitempty"`
	Topic         string      `json:"topic"`
	Retain        bool        `json:"retain"`
	Payload       *string     `json:"payload,omitempty"`
	PayloadBase64 []byte      `json:"payload_base64,omitempty"`
	Properties    *properties `json:"properties,omitempty"`

	ownID bool // the publisher chose the id
}

// properties are the publisher's MQTT 5 properties, but for those that the record has fields for.
type properties struct {
	PayloadFormat   *byte       `json:"payload_format,omitempty"`
	ContentType     string      `json:"content_type,omitempty"`
	ResponseTopic   string      `json:"response_topic,omitempty"`
	CorrelationData []byte      `json:"correlation_data_base64,omitzero"`
	User            [][2]string `json:"user,omitempty"`
}

// describe fills in all of a record but its payload.
func describe(delivery *queue.Delivery) record {
	received, uncertain := uplink.Received(delivery)
	r := record{ID: delivery.ID, Time: received.UnixMilli(), TimeUncertain: uncertain, Topic: delivery.Topic, Retain: delivery.Retain}
	given, _ := wire.DecodeMessageProperties(delivery.Properties) // the broker checked them on the way in
	kept := properties{
		PayloadFormat: given.PayloadFormat, ContentType: given.ContentType,
		ResponseTopic: given.ResponseTopic, CorrelationData: given.CorrelationData,
	}
	for _, user := range given.User {
		switch {
		case user.Key == wire.IDProperty && user.Value == r.ID:
			r.ownID = true
		case user.Key == wire.TimeProperty && user.Value == strconv.FormatInt(r.Time, 10):
		case user.Key == wire.UncertainProperty && uncertain:
		default:
			kept.User = append(kept.User, [2]string{user.Key, user.Value})
		}
	}
	if kept.PayloadFormat != nil || kept.ContentType+kept.ResponseTopic != "" || kept.CorrelationData != nil || kept.User != nil {
		r.Properties = &kept
	}
	return r
}

// encode gives the body for some messages in any format but Influx, with the headers that describe it.
func encode(format Format, compress bool, part []queue.Delivery) (body []byte, header http.Header) {
	var key string
	if format == Raw {
		body, header, key = encodeRaw(&part[0])
	} else {
		body, header = encodeBatch(format, part)
	}
	if compress {
		body = gzipped(body, header)
	}
	if format != Raw {
		key = digest(body)
	}
	header.Set("Idempotency-Key", `"`+key+`"`) // a quoted string, as the IETF draft has it
	return body, header
}

func encodeBatch(format Format, part []queue.Delivery) ([]byte, http.Header) {
	records := make([]record, len(part))
	for i := range part {
		records[i] = describe(&part[i])
		if payload := uplink.Payload(&part[i]); utf8.Valid(payload) {
			records[i].Payload = new(string(payload))
		} else {
			records[i].PayloadBase64 = payload
		}
	}
	var body bytes.Buffer
	encoder := json.NewEncoder(&body)
	encoder.SetEscapeHTML(false)
	// Neither a record nor a buffer can make Encode fail.
	if format == JSON {
		_ = encoder.Encode(records)
		return body.Bytes(), http.Header{"Content-Type": {"application/json"}}
	}
	for i := range records {
		_ = encoder.Encode(&records[i])
	}
	return body.Bytes(), http.Header{"Content-Type": {"application/x-ndjson"}}
}

// encodedSize is the most that a message adds to a batch's body.
func encodedSize(format Format, delivery *queue.Delivery) int {
	if format == Influx {
		line, _ := new(influx.Encoder).Append(nil, delivery) // one that has no line adds nothing
		return len(line)
	}
	body, _ := encodeBatch(format, []queue.Delivery{*delivery})
	return len(body)
}

func encodeRaw(delivery *queue.Delivery) (body []byte, header http.Header, key string) {
	r := describe(delivery)
	body = uplink.Payload(delivery)
	header = http.Header{
		"Content-Type":   {"application/octet-stream"},
		"Layover-Id":     {escape(r.ID)},
		"Layover-Time":   {strconv.FormatInt(r.Time, 10)},
		"Layover-Topic":  {escape(r.Topic)},
		"Layover-Retain": {strconv.FormatBool(r.Retain)},
	}
	if r.TimeUncertain {
		header.Set("Layover-Time-Uncertain", "true")
	}
	if r.Properties != nil {
		text, _ := json.Marshal(r.Properties)
		header.Set("Layover-Properties", escape(string(text)))
		if given := r.Properties.ContentType; isMediaType(given) {
			header.Set("Content-Type", given)
		}
	}
	if note.Stamp(delivery.Note) != "" && len(body) > 0 {
		header.Set("Content-Type", "application/json") // a stamped payload is always a JSON object
	}
	if r.ownID || delivery.ExtraCopy {
		// Copies share an id, and a publisher may use one for two messages. The second must not pass for a repeat.
		return body, header, digest(fmt.Appendf(nil, "%q %q %s", r.ID, r.Topic, digest(body)))
	}
	return body, header, escape(r.ID)
}

func isMediaType(text string) bool {
	kind, _, err := mime.ParseMediaType(text)
	return err == nil && strings.Contains(kind, "/") && httpguts.ValidHeaderFieldValue(text)
}

// escape percent-encodes all but letters, digits and "-._~/", so that every kind of URL decoder undoes it.
func escape(text string) string {
	return escapeFixes.Replace(url.QueryEscape(text))
}

var escapeFixes = strings.NewReplacer("+", "%20", "%2F", "/")

func digest(data []byte) string {
	sum := sha256.Sum256(data)
	return base64.RawURLEncoding.EncodeToString(sum[:])
}

var gzipWriters = sync.Pool{New: func() any { return gzip.NewWriter(nil) }}

// gzipped compresses a body, and says so in its header.
func gzipped(body []byte, header http.Header) []byte {
	header.Set("Content-Encoding", "gzip")
	var packed bytes.Buffer
	writer := gzipWriters.Get().(*gzip.Writer)
	defer gzipWriters.Put(writer)
	writer.Reset(&packed)
	_, _ = writer.Write(body)
	_ = writer.Close()
	return packed.Bytes()
}
