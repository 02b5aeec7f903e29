package preset

import (
	"bytes"
	"encoding/json"
	"mime"
	"net/url"
	"strings"
	"unicode/utf8"
)

// hubTopic moves a message to the one topic on which IoT Hub takes telemetry, with its own topic as a
// property. It also gives what the properties add to the message's size. A topic that is already one of
// the hub's is left alone.
func hubTopic(device string, message Publish) (name string, size int) {
	const maxID = 128
	events := "devices/" + device + "/messages/events/"
	if bag, ok := strings.CutPrefix(message.Topic, events); ok {
		return message.Topic, len(bag)
	}
	if strings.HasPrefix(message.Topic, "$iothub/") {
		return message.Topic, 0
	}
	var bag []string
	taken := map[string]bool{} // the hub keeps one value for a name, whatever its case
	put := func(key, value string) {
		if !taken[strings.ToLower(key)] {
			taken[strings.ToLower(key)] = true
			bag = append(bag, escape(key)+"="+escape(value))
			size += len(key) + len(value)
		}
	}
	add := func(key, value string) {
		if value != "" {
			put(key, value)
		}
	}
	add("topic", message.Topic)
	if len(message.ID) <= maxID && !strings.ContainsFunc(message.ID, outsideHubID) {
		add("$.mid", message.ID)
	} else {
		add("layover-id", message.ID)
	}
	contentType, encoding := hubContent(message)
	add("$.ct", contentType)
	add("$.ce", encoding)
	if !message.Time.IsZero() {
		add("iothub-creation-time-utc", message.Time.UTC().Format("2006-01-02T15:04:05.000Z"))
	}
	if message.TimeUncertain {
		add("layover-time-uncertain", "true")
	}
	for _, user := range message.User {
		// A name with $ would set one of the hub's own properties, such as where the message is to go.
		if user.Key != "" && !strings.HasPrefix(user.Key, "$") {
			put(user.Key, user.Value)
		}
	}
	return events + strings.Join(bag, "&"), size
}

// hubContent gives a message's content type and encoding. The hub's routes can look into a body only if it is declared to be
// both JSON and UTF-8. An MQTT 3 device cannot declare a content type, so an undeclared payload counts as JSON if it is a
// valid object or array.
func hubContent(message Publish) (contentType, encoding string) {
	const jsonType = "application/json"
	declared, _, _ := mime.ParseMediaType(message.ContentType) // one that is not valid is passed on as it is
	isJSON := declared == jsonType
	if message.ContentType == "" {
		text := bytes.TrimSpace(message.Payload)
		isJSON = json.Valid(text) && (text[0] == '{' || text[0] == '[')
	}
	if isJSON && utf8.Valid(message.Payload) {
		return jsonType, "utf-8"
	}
	return message.ContentType, ""
}

func outsideHubID(r rune) bool {
	alphanumeric := r >= '0' && r <= '9' || r >= 'a' && r <= 'z' || r >= 'A' && r <= 'Z'
	return !alphanumeric && !strings.ContainsRune("-:.+%_#*?!(),=@;$'", r)
}

// escape writes a space as %20, since + is a wildcard in a topic.
func escape(text string) string {
	return strings.ReplaceAll(url.QueryEscape(text), "+", "%20")
}
