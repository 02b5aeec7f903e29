package api

import (
	"errors"
	"time"
	"unicode/utf8"
)

// LaneOrder is a way to rank lanes.
type LaneOrder string

// ByTrouble lists only the lanes whose first message has failed.
const (
	BySize     LaneOrder = "size"
	ByMessages LaneOrder = "messages"
	ByAge      LaneOrder = "age"
	ByName     LaneOrder = "name"
	ByTrouble  LaneOrder = "trouble"
)

// Lanes is a page of a ranking.
type Lanes struct {
	// Time is when the lanes were read, and Total how many of them qualified.
	Time  time.Time `json:"time"`
	Total int       `json:"total"`
	Lanes []Lane    `json:"lanes"`
}

// Lane is a lane that holds something.
type Lane struct {
	Upstream string `json:"upstream"`
	Name     string `json:"name"`
	Priority int    `json:"priority"`
	Messages uint64 `json:"messages"`
	Bytes    uint64 `json:"bytes"`
	Oldest   Age    `json:"oldest"`
	InFlight int    `json:"in_flight"`
	// Failures is how many times in a row its first message has failed. Attempts is how many failures count toward
	// max_attempts.
	Failures       uint64  `json:"failures"`
	Attempts       uint64  `json:"attempts"`
	LastError      string  `json:"last_error,omitempty"`
	RetryInSeconds float64 `json:"retry_in_seconds,omitempty"`
}

// LaneContents is one upstream's lane with its first messages.
type LaneContents struct {
	Lane
	First []Message `json:"first"`
}

// Payload has Text if the bytes are UTF-8, and otherwise Base64.
type Payload struct {
	Text   *string `json:"payload,omitempty"`
	Base64 []byte  `json:"payload_base64,omitzero"`
}

// NewPayload picks the form that keeps the bytes.
func NewPayload(payload []byte) Payload {
	if utf8.Valid(payload) {
		return Payload{Text: new(string(payload))}
	}
	return Payload{Base64: payload}
}

// Given reports whether either form is present.
func (p Payload) Given() bool { return p.Text != nil || p.Base64 != nil }

// Bytes fails unless exactly one form is present.
func (p Payload) Bytes() ([]byte, error) {
	switch {
	case (p.Text != nil) == (p.Base64 != nil):
		return nil, errors.New("give one of payload and payload_base64")
	case p.Text != nil:
		return []byte(*p.Text), nil
	}
	return p.Base64, nil
}

// Message is a message that is pending or parked.
type Message struct {
	ID            string    `json:"id"`
	Upstream      string    `json:"upstream"`
	Lane          string    `json:"lane"`
	Topic         string    `json:"topic"`
	Retain        bool      `json:"retain"`
	Time          time.Time `json:"time"`
	TimeUncertain bool      `json:"time_uncertain,omitempty"`
	Age           Age       `json:"age"`
	// Size is that of the whole payload. In a list the payload is absent, or Truncated to its start.
	Size int `json:"size"`
	Payload
	Truncated bool `json:"truncated,omitempty"`
}

// Parked is a message that has been set aside. Its Upstream and Seq name it exactly.
type Parked struct {
	Message
	Seq       uint64 `json:"seq"`
	Reason    string `json:"reason"`
	LastError string `json:"last_error"`
}

// ParkedList is a page of the Total parked messages that match. More says that others follow it.
type ParkedList struct {
	Total  int      `json:"total"`
	Parked []Parked `json:"parked"`
	More   bool     `json:"more"`
}

// ParkedFilter picks the parked messages that match all that is set. A change needs ID, Seq, Lane, Reason, Search or All.
type ParkedFilter struct {
	Upstream string `json:"upstream,omitempty"`
	// Seq needs Upstream.
	Seq    uint64  `json:"seq,omitempty"`
	ID     string  `json:"id,omitempty"`
	Lane   *string `json:"lane,omitempty"`
	Reason string  `json:"reason,omitempty"`
	// Search is a part of the topic, lane, id or last error, in any case.
	Search string `json:"search,omitempty"`
	All    bool   `json:"all,omitempty"`
	// Mark, if set, is the Changed.Mark of an earlier dry run. Messages that have been parked since then do not match.
	Mark uint64 `json:"mark,omitempty"`
}

// ParkedChange asks for a retry or a discard. A DryRun only counts.
type ParkedChange struct {
	ParkedFilter
	DryRun bool `json:"dry_run,omitempty"`
}

// Changed counts the parked messages that were retried or discarded, or would be. Only a dry run has Mark and First.
type Changed struct {
	Messages int `json:"messages"`
	// Unsendable messages matched a retry, but stay parked because their upstream has been removed.
	Unsendable int      `json:"unsendable,omitempty"`
	DryRun     bool     `json:"dry_run,omitempty"`
	Mark       uint64   `json:"mark,omitempty"`
	First      []Parked `json:"first,omitempty"`
}

// Amendment replaces the topic, the payload or both of the one parked message that its filter picks.
type Amendment struct {
	ParkedFilter
	Topic string `json:"topic,omitempty"`
	Payload
}

// Amended gives the new id of an amended message.
type Amended struct {
	ID string `json:"id"`
}

// Purge picks the pending messages that match all that is set. It needs Lane, Topic, OlderThanSeconds, All or Session.
type Purge struct {
	Upstream string  `json:"upstream,omitempty"`
	Lane     *string `json:"lane,omitempty"`
	// Topic is an MQTT filter, for the topic as it goes up.
	Topic            string  `json:"topic,omitempty"`
	OlderThanSeconds float64 `json:"older_than_seconds,omitempty"`
	All              bool    `json:"all,omitempty"`
	// Session is a local subscriber's client id, and stands in place of all the above.
	Session string `json:"session,omitempty"`
	// DryRun only counts. Pass the Mark of its answer to the real purge to spare the messages that arrive in between.
	DryRun bool   `json:"dry_run,omitempty"`
	Mark   uint64 `json:"mark,omitempty"`
}

// Purged is what a purge removed, or would remove. Only a dry run has Mark and First.
type Purged struct {
	Messages uint64    `json:"messages"`
	Bytes    uint64    `json:"bytes"`
	DryRun   bool      `json:"dry_run,omitempty"`
	Mark     uint64    `json:"mark,omitempty"`
	First    []Message `json:"first,omitempty"`
}

// Control is the request for a pause, a resume or a flush. With no Upstream it applies to all that are configured.
type Control struct {
	Upstream string `json:"upstream,omitempty"`
	// Bulk makes a pause let raised priorities through.
	Bulk bool `json:"bulk,omitempty"`
}

// ControlResult is the outcome for one upstream. Woken counts the lanes whose backoff was cut short.
type ControlResult struct {
	Upstream string `json:"upstream"`
	Pause    Pause  `json:"pause,omitempty"`
	Woken    int    `json:"woken"`
}

// Imported accounts for an import: Messages = Queued + Duplicates + Expired. A dry run counts only Messages.
type Imported struct {
	Messages   int `json:"messages"`
	Queued     int `json:"queued"`
	Duplicates int `json:"duplicates"`
	Expired    int `json:"expired"`
	// Outdated counts the queued messages that lost their retain flag, so that they cannot replace a newer retained value.
	Outdated int `json:"outdated"`
}

// Retained is a message for the local retained store.
type Retained struct {
	Topic string `json:"topic"`
	Payload
	QoS byte `json:"qos"`
	// Properties are encoded as in an MQTT 5 packet, without the length before them.
	Properties    []byte  `json:"properties_base64,omitempty"`
	ExpirySeconds float64 `json:"expiry_seconds,omitempty"`
}

// Page is the link to the page, with the token.
type Page struct {
	URL string `json:"url"`
}

// Error is the body of every answer but a success.
type Error struct {
	// Status is the HTTP status.
	Status  int    `json:"-"`
	Message string `json:"error"`
}

func (e *Error) Error() string { return e.Message }
