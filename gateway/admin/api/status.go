// Package api holds the types of layover's JSON API, and a client for it. docs/api.md describes each call.
//
// Lists and maps are never null. Names, topics, payloads and errors are whatever a device or an upstream
// sent: whoever shows them must keep them text.
package api

import (
	"time"

	"layover/gateway/uplink/dial"
	"layover/internal/problem"
)

// Status is the whole gateway at a glance. Its own ledger is the sum of the upstreams'.
type Status struct {
	// Running is false when a command has read the store of a stopped gateway.
	Running bool      `json:"running"`
	Verdict Verdict   `json:"verdict"`
	Version string    `json:"version"`
	Started time.Time `json:"started,omitzero"`
	Time    time.Time `json:"time"`
	// ClockTrusted is false while receive times are marked uncertain.
	ClockTrusted bool `json:"clock_trusted"`

	Ledger
	Upstreams []Upstream `json:"upstreams"`
	// Problems has each cause ahead of its symptoms.
	Problems []Problem `json:"problems"`

	Disk   Disk   `json:"disk"`
	Broker Broker `json:"broker"`
	// Sessions is the ledger of what is held for local subscribers.
	Sessions Ledger `json:"sessions"`
	// SessionRoom is absent while the gateway is stopped.
	SessionRoom SessionRoom `json:"session_room,omitzero"`
	Listeners   []Listener  `json:"listeners"`
	// Sites is absent while the gateway is stopped, and until a site has connected.
	Sites SiteCounts `json:"sites,omitzero"`
	// Repair is there only while a damaged store is repaired. Running is then false, and there are no figures.
	Repair *Repair `json:"repair,omitempty"`
}

// SiteCounts counts the sites that have used the link to this gateway.
type SiteCounts struct {
	Total     int `json:"total"`
	Connected int `json:"connected"`
	// BetweenCalls counts the sites with dial_every that are not connected, and whose next call is not due yet.
	BetweenCalls int `json:"between_calls,omitempty"`
}

// Level says how much attention something needs.
type Level string

// The levels. A Problem's level is always Warning or Critical.
const (
	OK Level = "ok"
	// Notice is no fault, but data is not flowing: a pause, a link that is connecting, no upstream.
	Notice Level = "notice"
	// Warning means that data waits, or is at risk.
	Warning Level = "warning"
	// Critical means that data is being refused or lost.
	Critical Level = "critical"
)

// Verdict answers, in a sentence or two, whether data is getting through.
type Verdict struct {
	Level Level  `json:"level"`
	Text  string `json:"text"`
}

// Problem has a stable code, which docs/runbook.md explains, and a message that ends with the next step.
type Problem struct {
	Code     problem.Code `json:"code"`
	Level    Level        `json:"level"`
	Upstream string       `json:"upstream,omitempty"`
	Message  string       `json:"message"`
}

// Ledger accounts for every message: Accepted = Delivered + Pending + Parked + the sum of Dropped.
type Ledger struct {
	Accepted  uint64 `json:"accepted"`
	Delivered uint64 `json:"delivered"`
	Pending   uint64 `json:"pending"`
	Parked    uint64 `json:"parked"`
	// Dropped has only the reasons that have occurred.
	Dropped map[string]uint64 `json:"dropped"`

	// Refused and Duplicates were never accepted. Unheard is the part of Delivered that had no subscriber.
	Refused    uint64 `json:"refused"`
	Duplicates uint64 `json:"duplicates"`
	Unheard    uint64 `json:"unheard"`

	// HeldBack is the part of Pending that thinning holds, in no lane, until it is due.
	HeldBack uint64 `json:"held_back,omitempty"`

	PendingBytes uint64 `json:"pending_bytes"`
	ParkedBytes  uint64 `json:"parked_bytes"`
	Lanes        uint64 `json:"lanes"`
	WaitingLanes uint64 `json:"waiting_lanes"`
}

// State is what an upstream is doing, in a word.
type State string

// The states of an upstream.
const (
	// Idle: it has nothing to send, and no trouble.
	Idle       State = "idle"
	Delivering State = "delivering"
	// Stalled: it is connected and has a backlog, but nothing has got through for ten seconds.
	Stalled State = "stalled"
	// Limited: it is connected, and its backlog is held back by rate_limit or data_cap.
	Limited State = "limited"
	// Standby: it is not connected, since the upstream that it stands by for can deliver.
	Standby State = "standby"
	// BetweenCalls: it has hung up until the next call of dial_every.
	BetweenCalls State = "between-calls"
	// Connecting: it is not connected, but that is not a problem yet.
	Connecting State = "connecting"
	Offline    State = "offline"
	Paused     State = "paused"
	// Removed: it is no longer configured, and its ledger is kept.
	Removed State = "removed"
	// Stopped: the gateway is not running.
	Stopped State = "stopped"
)

// Pause says whether an operator has paused all of an upstream's traffic or only its bulk traffic. It is empty if the
// upstream is not paused.
type Pause string

// The kinds of pause.
const (
	PauseAll  Pause = "all"
	PauseBulk Pause = "bulk"
)

// Upstream is one destination: its link, its ledger and its rates.
type Upstream struct {
	Name      string `json:"name"`
	State     State  `json:"state"`
	Connected bool   `json:"connected"`
	// Since is when Connected last changed. An outage keeps its start time across restarts of the gateway, and across
	// connections that end before the link is shown to work.
	Since    time.Time `json:"since,omitzero"`
	Pause    Pause     `json:"pause,omitempty"`
	Address  string    `json:"address,omitempty"`
	Protocol string    `json:"protocol,omitempty"`
	// StandbyFor is set in the state Standby, and NextCall in BetweenCalls.
	StandbyFor string    `json:"standby_for,omitempty"`
	NextCall   time.Time `json:"next_call,omitzero"`

	LastDelivery       time.Time `json:"last_delivery,omitzero"`
	LastError          string    `json:"last_error,omitempty"`
	LastErrorAt        time.Time `json:"last_error_at,omitzero"`
	CertificateExpires time.Time `json:"certificate_expires,omitzero"`
	Notes              []string  `json:"notes,omitempty"`

	Ledger
	InFlight int `json:"in_flight"`
	// Oldest is the age of the oldest pending message.
	Oldest Age `json:"oldest"`

	// AcceptRate and DeliverRate are messages a second, over the last minute or less. DeliverRate covers only the time
	// since the link came up or a backlog was cleared, and is zero while nothing can be sent.
	AcceptRate  float64 `json:"accept_rate"`
	DeliverRate float64 `json:"deliver_rate"`
	// KeepingUp means that the pending messages are not a backlog: they are on their way, or being gathered into a batch.
	KeepingUp bool `json:"keeping_up"`
	// DrainSeconds is absent unless there is a backlog, and it is shrinking. DrainFrom is the backlog's peak since it was
	// last empty.
	DrainSeconds *float64 `json:"drain_seconds,omitempty"`
	DrainFrom    uint64   `json:"drain_from"`

	// UsedBytes counts against ShareBytes, its part of the queue's budget.
	UsedBytes  int64 `json:"used_bytes"`
	ShareBytes int64 `json:"share_bytes"`
	Full       bool  `json:"full"`
	// RoomDays is how long the rest of its share would last if nothing were delivered. It is zero if the share is full,
	// and otherwise absent while nothing comes in.
	RoomDays *float64 `json:"room_days,omitempty"`

	// DownlinkDropped counts, by reason, the messages from the upstream that were discarded.
	DownlinkDropped map[string]uint64 `json:"downlink_dropped,omitempty"`

	Wire dial.Usage `json:"wire,omitzero"`
	// Forecast is absent until enough traffic history has been recorded.
	Forecast *Forecast `json:"forecast,omitempty"`
}

// Age is how old something is.
type Age struct {
	Seconds float64 `json:"seconds"`
	// AtLeast is set when time powered off could not be counted.
	AtLeast bool `json:"at_least,omitempty"`
}

// Disk is the room that the queue has, and the wear that it causes.
type Disk struct {
	// BudgetBytes is the most that the store may take, and FreeBytes is what its file system has left.
	BudgetBytes int64 `json:"budget_bytes"`
	UsedBytes   int64 `json:"used_bytes"`
	FreeBytes   int64 `json:"free_bytes"`
	// Fullness is the fraction of its share that the fullest upstream has used, from 0 to 1. It is 1 while any upstream
	// refuses messages. That can happen well before the store's files reach the budget, because the store compresses
	// messages and keeps some space free to work in.
	Fullness float64 `json:"fullness"`
	// RoomDays is the smallest RoomDays of any upstream.
	RoomDays *float64 `json:"room_days,omitempty"`
	// WrittenBytes counts from the start. WrittenPerDay is absent in the first minute.
	WrittenBytes  int64  `json:"written_bytes"`
	WrittenPerDay *int64 `json:"written_per_day,omitempty"`
}

// Broker is the device-facing side. Its totals run from the start.
type Broker struct {
	Devices       int               `json:"devices"`
	Sessions      int               `json:"sessions"`
	Subscriptions int               `json:"subscriptions"`
	Retained      int               `json:"retained"`
	Received      uint64            `json:"received"`
	Sent          uint64            `json:"sent"`
	Dropped       uint64            `json:"dropped"`
	Refusals      map[string]uint64 `json:"refusals"`
}

// Listener is an address that devices connect to.
type Listener struct {
	URL                string    `json:"url"`
	CertificateExpires time.Time `json:"certificate_expires,omitzero"`
	// Pin names a TLS listener's key. OwnKey says that the listener made that key itself, and so has no expiry.
	Pin    string `json:"pin,omitempty"`
	OwnKey bool   `json:"own_key,omitempty"`
}

// History is the last day, oldest first.
type History struct {
	Time time.Time `json:"time"`
	// Points are five seconds apart for the last quarter of an hour, and two minutes apart before that.
	Points  []Point  `json:"points"`
	Outages []Outage `json:"outages"`
}

// Point is one sample of the total backlog of all upstreams. It gives the peak since the previous point.
type Point struct {
	Time         time.Time `json:"time"`
	Pending      uint64    `json:"pending"`
	PendingBytes uint64    `json:"pending_bytes"`
}

// Outage is a span in which an upstream was Offline or Paused. With the State Stopped and no upstream, it is
// a span of which the gateway has no record.
type Outage struct {
	Upstream string    `json:"upstream"`
	State    State     `json:"state"`
	From     time.Time `json:"from"`
	// To is absent while it lasts.
	To time.Time `json:"to,omitzero"`
}

// Devices lists connected clients, by id.
type Devices struct {
	Total   int      `json:"total"`
	Devices []Device `json:"devices"`
}

// Device is a connected client.
type Device struct {
	ClientID      string    `json:"client_id"`
	User          string    `json:"user,omitempty"`
	Address       string    `json:"address"`
	Protocol      string    `json:"protocol"`
	Since         time.Time `json:"since"`
	Published     uint64    `json:"published"`
	Subscriptions int       `json:"subscriptions"`
}
