package influx

import (
	"cmp"
	"encoding/json"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// Meaning is what an answer says beyond its status.
type Meaning uint8

const (
	// Unknown leaves it to the status.
	Unknown Meaning = iota
	// BadPoints: the server has refused some points for what they hold, and may have stored the others.
	BadPoints
	// TooOld: it has refused Answer.Dropped points because they are beyond its retention.
	TooOld
	// NoPoints: the request was in order, but empty.
	NoPoints
	// NoDatabase: the URL names no database, bucket, retention policy or path that the server has.
	NoDatabase
	// Denied: the login may not write there.
	Denied
	// OutOfSpace and ReadOnly: the server stores nothing for now.
	OutOfSpace
	ReadOnly
	// Overloaded: the server asks the sender to slow down.
	Overloaded
)

// Answer is a server's refusal of a write.
type Answer struct {
	Meaning Meaning
	// Message is the server's own, and may hold anything.
	Message string
	// Dropped is set with TooOld, if the server gives the number.
	Dropped int
}

var tooOld = regexp.MustCompile(`^partial write: points beyond retention policy dropped=(\d+)$`)

// ReadAnswer interprets a refusal. The servers have no codes for these cases, so it goes by their words.
// A refusal of points may quote them, so its words are never taken for a fault of the server.
func ReadAnswer(status int, body []byte) Answer {
	message, isJSON := messageOf(body)
	a, text := Answer{Message: message}, strings.ToLower(message)
	has := func(phrases ...string) bool {
		return slices.ContainsFunc(phrases, func(phrase string) bool { return strings.Contains(text, phrase) })
	}
	refusesPoints := status == http.StatusBadRequest || status == http.StatusUnprocessableEntity
	switch count := tooOld.FindStringSubmatch(text); {
	case refusesPoints && count != nil:
		a.Meaning = TooOld
		a.Dropped, _ = strconv.Atoi(count[1])
	case refusesPoints && has("partial write", "field type conflict"):
		// A limit on the number of series is no fault of the point that meets it.
		if !has("max-series-per-database", "max-values-per-tag") {
			a.Meaning = BadPoints
		}
	case refusesPoints && (text == "writing requires points" || strings.HasSuffix(text, "incoming write was empty")):
		a.Meaning = NoPoints
	case refusesPoints && (text == "database is required" || strings.HasPrefix(text, "unsupported path requested")):
		a.Meaning = NoDatabase
	case refusesPoints || status < http.StatusBadRequest:
	case status == http.StatusNotFound || has("retention policy not found"):
		a.Meaning = NoDatabase
	case status == http.StatusInsufficientStorage || has("no space left", "disk quota exceeded", "minfreediskspacebytes"):
		a.Meaning = OutOfSpace
	case has("read-only", "read only", "readonly"):
		a.Meaning = ReadOnly
	case status == http.StatusForbidden && isJSON: // and so not a firewall's
		a.Meaning = Denied
	case status == http.StatusInternalServerError && has("timeout", "cache-max-memory-size", "cache maximum memory size"):
		a.Meaning = Overloaded
	}
	return a
}

// victoriaPreamble repeats the request's address and URL.
var victoriaPreamble = regexp.MustCompile(`^remoteAddr: [^;]*; requestURI: \S*; `)

// messageOf finds the words in the body of any of the servers.
func messageOf(body []byte) (message string, isJSON bool) {
	type lineError struct {
		Message string `json:"error_message"`
	}
	var answer struct {
		Error, Message string
		Data           json.RawMessage // InfluxDB 3 has a list of lineError here, or a single one
	}
	if json.Unmarshal(body, &answer) != nil || answer.Error+answer.Message == "" {
		return victoriaPreamble.ReplaceAllString(strings.TrimSpace(string(body)), ""), false
	}
	message = cmp.Or(answer.Error, answer.Message)
	lines := make([]lineError, 1)
	if json.Unmarshal(answer.Data, &lines[0]) != nil {
		_ = json.Unmarshal(answer.Data, &lines) // if it is neither, the message stands alone
	}
	if len(lines) > 0 && lines[0].Message != "" {
		message += ": " + lines[0].Message
	}
	return message, true
}
