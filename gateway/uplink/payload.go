package uplink

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"slices"
	"strconv"
	"time"
	"unicode/utf8"

	"layover/gateway/route/note"
	"layover/internal/link"
	"layover/mqtt/wire"
	"layover/queue"
)

const jsonSpace = " \t\r\n"

// Received returns when a message was first received. If an earlier gateway put its own time in the message, that time is
// used.
func Received(delivery *queue.Delivery) (at time.Time, uncertain bool) {
	if at, uncertain, given := wire.StatedTime(delivery.Properties); given {
		return at, uncertain
	}
	return delivery.Time, delivery.TimeUncertain
}

// Serial returns a number that distinguishes a message from others with the same Received time. If the message came over
// MQTT with an earlier gateway's id and time, the result is that gateway's serial. A repeat then has the same serial,
// whichever way it arrives.
func Serial(delivery *queue.Delivery) uint32 {
	if delivery.FixedSerial != 0 {
		nonce, seq, numbered := queue.SplitID(delivery.ID)
		if _, _, dated := wire.StatedTime(delivery.Properties); numbered && dated {
			return queue.SerialOf(0, "", nonce, seq)
		}
	}
	return delivery.Serial()
}

// Payload gives the bytes to send: the message's own, unless its route has a stamp, whose field name is
// in Note. Then the receive time, in Unix milliseconds, is added to a JSON object that lacks that field,
// and its other bytes are left alone. Any other payload but an empty one is wrapped in an object, under
// "payload" if it is JSON or text, and otherwise under "payload_base64". A time that is uncertain is
// followed by a field of the same name with "_uncertain" added.
func Payload(delivery *queue.Delivery) []byte {
	payload, field := delivery.Payload, note.Stamp(delivery.Note)
	if field == "" || len(payload) == 0 {
		return payload
	}
	received, uncertain := Received(delivery)
	stamp := strconv.AppendInt(append(appendJSONString(nil, field), ':'), received.UnixMilli(), 10)
	uncertainField := append(appendJSONString([]byte{','}, field+"_uncertain"), ":true"...)

	// Some devices start their JSON with a byte order mark. It stays where it is.
	value := bytes.TrimLeft(bytes.TrimPrefix(payload, []byte("\uFEFF")), jsonSpace)
	isText := utf8.Valid(payload)
	isJSON := isText && json.Valid(value)
	if isJSON && value[0] == '{' {
		if hasField(value, field) {
			return payload
		}
		if uncertain && !hasField(value, field+"_uncertain") {
			stamp = append(stamp, uncertainField...)
		}
		if bytes.TrimLeft(value[1:], jsonSpace)[0] != '}' {
			stamp = append(stamp, ',')
		}
		inside := len(payload) - len(value) + 1
		return slices.Concat(payload[:inside], stamp, payload[inside:])
	}

	wrapped := append([]byte{'{'}, stamp...)
	if uncertain {
		wrapped = append(wrapped, uncertainField...)
	}
	switch {
	case isJSON:
		wrapped = append(append(wrapped, `,"payload":`...), value...)
	case isText:
		wrapped = appendJSONString(append(wrapped, `,"payload":`...), payload)
	default:
		wrapped = append(base64.StdEncoding.AppendEncode(append(wrapped, `,"payload_base64":"`...), payload), '"')
	}
	return append(wrapped, '}')
}

// hasField looks among the top-level names of a valid object, in constant memory however many there are.
func hasField(object []byte, field string) bool {
	decoder := json.NewDecoder(bytes.NewReader(object))
	_, _ = decoder.Token() // the opening brace
	var skipped json.RawMessage
	for decoder.More() {
		if name, _ := decoder.Token(); name == field {
			return true
		}
		if decoder.Decode(&skipped) != nil {
			break
		}
	}
	return false
}

// appendJSONString appends valid UTF-8 as a JSON string, leaving <, > and & as they are.
func appendJSONString[Text string | []byte](to []byte, text Text) []byte {
	buffer := bytes.NewBuffer(to)
	encoder := json.NewEncoder(buffer)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(string(text)) // a string into memory cannot fail
	return bytes.TrimSuffix(buffer.Bytes(), []byte("\n"))
}

// LinkMessage gives a delivery the form in which it goes to an office.
func LinkMessage(d *queue.Delivery) link.Message {
	m := link.Message{
		Nonce: d.Nonce, Seq: d.Seq, OwnID: d.OwnID, FixedSerial: d.FixedSerial, Time: d.Time.UnixMilli(), TimeUncertain: d.TimeUncertain,
		Lane: d.Lane, Topic: d.Topic, Payload: Payload(d), Properties: d.Properties,
		Expiry: d.ExpiresIn, Retain: d.Retain, Raised: d.Priority > 0, ExtraCopy: d.ExtraCopy, Repeat: d.Repeat,
	}
	// A copy, or a value that was held back, has the id of another queue entry. That id costs a few bits as a nonce and a
	// sequence number, but some bytes as text, so it is sent as numbers. A big payload is the exception: it goes in pieces,
	// which are identified by the numbers of its own entry.
	if d.OwnID != "" && d.FixedSerial == 0 && len(m.Payload) <= link.BigPayload {
		if nonce, seq, numbered := queue.SplitID(d.OwnID); numbered {
			m.Nonce, m.Seq, m.OwnID = nonce, seq, ""
		}
	}
	return m
}
