package uplink

import (
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"layover/gateway/uplink/dial"
	"layover/internal/problem"

	"github.com/rs/zerolog"
)

// FlapGrace is how long an upstream must be out of reach before that is a problem, and how long an idle
// connection must last to show that the trouble is over.
const FlapGrace = 10 * time.Second

// inheritedLife is how long a connection must last to end a problem that only an earlier uplink has raised.
const inheritedLife = time.Minute

// Waiting is the reason why an upstream is disconnected on purpose.
type Waiting string

// The reasons to wait.
const (
	BetweenCalls Waiting = "between_calls"
	OnStandby    Waiting = "standby"
)

// State is what status shows of an upstream's link.
type State struct {
	Name      string `json:"name"`
	Connected bool   `json:"connected"`
	// Waiting is set while it is not connected on purpose, which is no outage. It lasts until a dial has succeeded or failed.
	Waiting Waiting `json:"waiting,omitempty"`
	// NextCall is set with BetweenCalls.
	NextCall time.Time `json:"next_call,omitzero"`
	// Since is when Connected last changed, or else when the uplink started.
	Since    time.Time `json:"since"`
	Protocol string    `json:"protocol,omitempty"`
	Address  string    `json:"address,omitempty"`

	LastError    string    `json:"last_error,omitempty"`
	LastErrorAt  time.Time `json:"last_error_at,omitzero"`
	LastDelivery time.Time `json:"last_delivery,omitzero"`

	// Notes explain behaviour that is no fault, such as what limits the speed.
	Notes    []string          `json:"notes,omitempty"`
	Problems []problem.Problem `json:"problems,omitempty"`

	// DownlinkDropped counts, by reason, the messages from the upstream that were discarded. The map is replaced, never
	// modified.
	DownlinkDropped map[string]uint64 `json:"downlink_dropped,omitempty"`

	// Upstream.State fills in the fields from here on. CertificateExpires is the expiry of the loaded client certificate.
	Usage              dial.Usage    `json:"wire,omitzero"`
	CertificateExpires time.Time     `json:"certificate_expires,omitzero"`
	StandbyFor         string        `json:"standby_for,omitempty"`
	DialEvery          time.Duration `json:"dial_every_ns,omitempty"`
	// PeriodLeft is how long it is until Usage starts again. LimitedBy is the rate limit that a backlog waits for, if any.
	PeriodLeft time.Duration  `json:"-"`
	LimitedBy  dial.RateLimit `json:"-"`
}

// Healthy reports whether the upstream is connected, or is waiting on purpose.
func (s *State) Healthy() bool { return s.Connected || s.Waiting != "" }

// Health keeps an upstream's State, and logs its changes. It is safe for concurrent use.
type Health struct {
	log      zerolog.Logger
	onChange func(State)
	changing sync.Mutex // keeps calls of onChange in the order of the changes

	mutex        sync.Mutex
	state        State
	troubleSince time.Time // the first failure since the link last proved itself
	troubleCode  problem.Code
	troubleText  string // the error that goes with troubleCode; LastError may be a later one, of a single request
	notes        map[string]string
	problems     map[problem.Code]problem.Problem
	inherited    map[problem.Code]problem.Problem // from an earlier uplink, and not raised again by this one
}

// NewHealth starts as not connected. onChange may be nil.
func NewHealth(name string, log zerolog.Logger, onChange func(State)) *Health {
	return &Health{
		log:      log.With().Str("upstream", name).Logger(),
		onChange: onChange,
		state:    State{Name: name, Since: time.Now()},
		notes:    map[string]string{},
		problems: map[problem.Code]problem.Problem{},
	}
}

// begin is called when a new uplink takes over from an earlier one. The new uplink would never clear problems that the
// earlier one raised. So those problems end once a connection has lasted for inheritedLife, unless the new uplink raises
// them again.
func (h *Health) begin() {
	h.mutex.Lock()
	defer h.mutex.Unlock()
	clear(h.notes)
	h.state.Waiting, h.state.NextCall = "", time.Time{}
	h.inherited = maps.Clone(h.problems)
}

// Connected records that the upstream answered. The address must be free of secrets: see Address.
func (h *Health) Connected(address, protocol string) {
	h.change(true, func() {
		if !h.state.Connected || h.state.Address != address || h.state.Protocol != protocol {
			h.log.Info().Str("address", address).Str("protocol", protocol).Msg("upstream connected")
		}
		h.state.Address, h.state.Protocol = address, protocol
		h.state.Waiting, h.state.NextCall = "", time.Time{}
	})
}

// Failed records that the upstream at address is lost, or was not reached. A Fault is a problem at once;
// any other error becomes one if it lasts.
func (h *Health) Failed(address string, err error) {
	h.change(false, func() {
		reason, code := Excerpt(err.Error()), CodeOf(err)
		if h.state.Connected {
			h.log.Warn().Str("address", address).Str("error", reason).Msg("upstream lost")
		} else if h.troubleSince.IsZero() || code != h.troubleCode {
			h.log.Warn().Str("address", address).Str("error", reason).Msg("cannot deliver to upstream")
		}
		if h.troubleSince.IsZero() || h.steady() {
			h.troubleSince = time.Now()
		}
		h.troubleCode, h.troubleText = code, reason
		h.state.Waiting, h.state.NextCall = "", time.Time{}
		h.state.Address, h.state.LastError, h.state.LastErrorAt = address, reason, time.Now()
	})
}

// Interrupted records a disconnection that is no fault of the link.
func (h *Health) Interrupted(err error) {
	h.change(false, func() {
		h.state.LastError, h.state.LastErrorAt, h.troubleSince = Excerpt(err.Error()), time.Now(), time.Time{}
		h.log.Warn().Str("address", h.state.Address).Str("error", h.state.LastError).Msg("upstream interrupted")
	})
}

// Stopped records a deliberate disconnection.
func (h *Health) Stopped() {
	h.change(false, func() {
		if h.state.Connected {
			h.troubleSince = time.Time{}
		}
	})
}

// Wait records that the upstream is not connected, and need not be. nextCall may be zero.
func (h *Health) Wait(why Waiting, nextCall time.Time) {
	h.change(false, func() {
		if why == OnStandby && h.state.Waiting != why {
			h.log.Info().Msg("upstream is on standby")
		}
		h.state.Waiting, h.state.NextCall, h.troubleSince = why, nextCall, time.Time{}
	})
}

func (h *Health) change(connected bool, update func()) {
	h.changing.Lock()
	defer h.changing.Unlock()
	h.mutex.Lock()
	h.endInherited()
	update()
	changed := h.state.Connected != connected
	if changed {
		h.state.Connected, h.state.Since = connected, time.Now()
	}
	h.mutex.Unlock()
	if changed && h.onChange != nil {
		h.onChange(h.State())
	}
}

// Refused records an error that leaves the connection up, such as the refusal of one message.
func (h *Health) Refused(reason string) {
	h.mutex.Lock()
	defer h.mutex.Unlock()
	h.state.LastError, h.state.LastErrorAt = Excerpt(reason), time.Now()
}

// Delivered records that the upstream acknowledged a message.
func (h *Health) Delivered() {
	h.mutex.Lock()
	defer h.mutex.Unlock()
	h.state.LastDelivery = time.Now()
	if h.state.Connected {
		h.troubleSince = time.Time{}
	}
}

// SetDownlinkDropped replaces State.DownlinkDropped, and keeps the map.
func (h *Health) SetDownlinkDropped(counts map[string]uint64) {
	h.mutex.Lock()
	defer h.mutex.Unlock()
	h.state.DownlinkDropped = counts
}

// Note sets the note that key stands for. Empty text removes it.
func (h *Health) Note(key, text string) {
	h.mutex.Lock()
	defer h.mutex.Unlock()
	if text == "" {
		delete(h.notes, key)
	} else {
		h.notes[key] = text
	}
}

// Raise shows a problem until its code is cleared. State puts the upstream's name before the message.
func (h *Health) Raise(p problem.Problem) {
	h.mutex.Lock()
	defer h.mutex.Unlock()
	h.problems[p.Code] = p
	delete(h.inherited, p.Code)
}

// Clear ends a raised problem, if there is one.
func (h *Health) Clear(code problem.Code) {
	h.mutex.Lock()
	defer h.mutex.Unlock()
	delete(h.problems, code)
}

// State returns a snapshot.
func (h *Health) State() State {
	h.mutex.Lock()
	defer h.mutex.Unlock()
	h.endInherited()
	state := h.state
	for _, moment := range []*time.Time{&state.Since, &state.LastErrorAt, &state.LastDelivery, &state.NextCall} {
		if now := time.Now(); !moment.IsZero() {
			// Dated back from now, so that a clock set since then does not leave it in 1970.
			*moment = now.Add(-now.Sub(*moment)).Round(time.Millisecond)
		}
	}
	for _, key := range slices.Sorted(maps.Keys(h.notes)) {
		state.Notes = append(state.Notes, h.notes[key])
	}
	if h.inTrouble() {
		state.Problems = append(state.Problems, problem.New(h.troubleCode, "%s: %s", state.Address, h.troubleText))
	}
	for _, code := range slices.Sorted(maps.Keys(h.problems)) {
		state.Problems = append(state.Problems, h.problems[code])
	}
	for i := range state.Problems {
		state.Problems[i].Message = fmt.Sprintf("upstream %q: %s", state.Name, state.Problems[i].Message)
	}
	return state
}

func (h *Health) endInherited() {
	if h.state.Connected && time.Since(h.state.Since) >= inheritedLife {
		for code := range h.inherited {
			delete(h.problems, code)
		}
		h.inherited = nil
	}
}

func (h *Health) steady() bool {
	return h.state.Connected && time.Since(h.state.Since) >= FlapGrace
}

// inTrouble reports whether the failure to stay connected should be shown as a problem. If an upstream accepts each
// connection and then hangs up, inTrouble is true in the gaps between those connections.
func (h *Health) inTrouble() bool {
	if h.troubleSince.IsZero() || h.state.Connected {
		return false
	}
	return h.troubleCode != problem.UpstreamUnreachable || time.Since(h.troubleSince) >= FlapGrace
}
