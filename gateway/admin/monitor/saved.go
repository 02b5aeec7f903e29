package monitor

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"
	"time"

	"layover/gateway/admin/api"
	"layover/gateway/uplink"
	"layover/internal/problem"
	"layover/queue"
)

const (
	// The history is saved when an outage starts or ends. After that, while the backlog keeps changing, the gap between
	// saves is a quarter of the time since that start or end. The gap is at least shortestSaveGap, and during an outage at
	// most outageSaveGap. While the backlog does not change, the gap is longestSaveGap.
	shortestSaveGap = 5 * time.Second
	outageSaveGap   = 15 * time.Minute
	longestSaveGap  = time.Hour
	// An outage that was open at the last save stays open after a restart, if that save is at most bridgedStop old. The
	// limit allows for the time between a crash and the save before it.
	bridgedStop = longestSaveGap + outageSaveGap
)

var historyKey = []byte("a/history")

// savedHistory is the stored form of a history. Its times are seconds before Moment, so a step of the wall clock does not
// affect them.
type savedHistory struct {
	Moment queue.Moment
	// Each point is three numbers: seconds before Moment, pending messages and pending bytes.
	Points    [][3]float64
	Outages   []savedOutage
	Upstreams map[string]savedUpstream `json:",omitempty"`
}

type savedOutage struct {
	Upstream string
	State    api.State
	From, To float64
	Open     bool `json:",omitempty"`
}

// savedUpstream is what status should still say of an upstream after a restart.
type savedUpstream struct {
	// Delivered is the ledger's count of delivered messages at the time of the save. If the count differs after the
	// restart, LastDelivery and OfflineSince are out of date.
	Delivered    uint64
	LastDelivery *float64 `json:",omitempty"`
	// OfflineSince, Address and LastError are set in an outage.
	OfflineSince       *float64 `json:",omitempty"`
	Address, LastError string   `json:",omitempty"`
	Intake             intake
}

// lastRun is what an earlier run knew of an upstream's link.
type lastRun struct {
	lastDelivery time.Time
	// offlineSince is zero unless that run ended in an outage which has lasted until now.
	offlineSince, stoppedAt time.Time
	address, lastError      string
}

// resume gives a link's state as it would be had there been no restart.
func (r *lastRun) resume(link uplink.State, pause queue.Pause, now time.Time) uplink.State {
	if link.Healthy() || !link.LastDelivery.IsZero() {
		r.offlineSince = time.Time{}
	}
	if link.LastDelivery.IsZero() && !r.lastDelivery.IsZero() {
		link.LastDelivery = onCurrentClock(r.lastDelivery, now)
	}
	if r.offlineSince.IsZero() {
		return link
	}
	link.Since = onCurrentClock(r.offlineSince, now)
	if link.LastError == "" {
		link.Address, link.LastError, link.LastErrorAt = r.address, r.lastError, onCurrentClock(r.stoppedAt, now)
	}
	onlyTheCap := !slices.ContainsFunc(link.Problems, func(p problem.Problem) bool { return p.Code != problem.DataCapReached })
	if onlyTheCap && pause != queue.Paused && now.Sub(r.offlineSince) >= uplink.FlapGrace {
		unreachable := problem.New(problem.UpstreamUnreachable, "upstream %q: %s: %s", link.Name, link.Address, link.LastError)
		link.Problems = append([]problem.Problem{unreachable}, link.Problems...)
	}
	return link
}

// saveDue reports whether it is time to save the history.
func (m *Monitor) saveDue() bool {
	m.mutex.Lock()
	defer m.mutex.Unlock()
	h, gap := &m.history, longestSaveGap
	if h.moved {
		gap = min(gap, max(time.Since(h.changedAt)/4, shortestSaveGap))
	}
	if h.moved && h.inOutage() {
		gap = min(gap, outageSaveGap)
	}
	return m.budget.Allows() && (h.changedAt.After(m.savedAt) || h.worthSaving && time.Since(m.savedAt) >= gap)
}

// save submits the history to the queue without waiting. A failure is ignored, as it is not worth a problem of its own.
func (m *Monitor) save(status api.Status) {
	counters := m.queue.Status()
	m.mutex.Lock()
	defer m.mutex.Unlock()
	now, saved := time.Now(), savedHistory{Moment: m.queue.Now(), Upstreams: map[string]savedUpstream{}}
	// Whole seconds would not keep apart the peaks of two outages in one second.
	ago := func(then time.Time) float64 { return float64(max(now.Sub(then).Milliseconds(), 0)) / 1000 }
	m.history.thin(now)
	for _, p := range m.history.points {
		saved.Points = append(saved.Points, [3]float64{ago(p.At), float64(p.Pending), float64(p.Bytes)})
	}
	for _, outage := range m.history.outages {
		saved.Outages = append(saved.Outages, savedOutage{outage.Upstream, outage.State, ago(outage.From), ago(cmp.Or(outage.To, now)), isOpen(outage)})
	}
	for _, up := range status.Upstreams {
		kept := savedUpstream{Delivered: up.Delivered, Intake: m.trends[up.Name].intake(sampleOf(now, counters.Upstreams[up.Name]))}
		if !up.LastDelivery.IsZero() {
			kept.LastDelivery = new(ago(up.LastDelivery))
		}
		if up.State == api.Offline {
			kept.OfflineSince, kept.Address, kept.LastError = new(ago(up.Since)), up.Address, up.LastError
		}
		saved.Upstreams[up.Name] = kept
	}
	value, _ := json.Marshal(saved) // finite numbers and strings cannot fail
	m.queue.Submit(queue.Write{Records: []queue.Change{{Key: historyKey, Value: value}}, Patient: true}, nil)
	m.budget.Spend(len(value))
	m.history.worthSaving, m.history.moved, m.savedAt = false, false, now
}

// load takes over what an earlier run saved. If that cannot be read, the history starts empty.
func (m *Monitor) load() {
	ctx, cancel := context.WithTimeout(context.Background(), readTimeout)
	defer cancel()
	var saved savedHistory
	if value, _, err := m.queue.Record(ctx, historyKey); err != nil || json.Unmarshal(value, &saved) != nil {
		return
	}
	age, err := m.queue.Age(ctx, saved.Moment)
	if err != nil {
		return
	}
	then, h := m.began.Add(-age.Elapsed), &m.history
	at := func(ago float64) time.Time { return then.Add(-time.Duration(ago * float64(time.Second))) }
	for _, p := range saved.Points {
		h.points = append(h.points, point{At: at(p[0]), Pending: uint64(p[1]), Bytes: uint64(p[2])})
	}
	for _, past := range saved.Outages {
		outage := api.Outage{Upstream: past.Upstream, State: past.State, From: at(past.From)}
		if !past.Open || age.Elapsed > bridgedStop {
			outage.To = at(past.To)
		}
		h.outages = append(h.outages, outage)
	}
	if age.Elapsed < historySpan {
		h.outages = append(h.outages, api.Outage{State: api.Stopped, From: then, To: m.began})
	}
	counters := m.queue.Status()
	for name, kept := range saved.Upstreams {
		stats := counters.Upstreams[name]
		t := m.trend(name, m.began, stats)
		t.earlierIntake = kept.Intake
		if stats.Delivered != kept.Delivered {
			continue
		}
		if kept.LastDelivery != nil {
			t.lastRun.lastDelivery = at(*kept.LastDelivery)
		}
		if kept.OfflineSince != nil {
			t.lastRun.offlineSince, t.lastRun.stoppedAt = at(*kept.OfflineSince), then
			t.lastRun.address, t.lastRun.lastError = kept.Address, kept.LastError
		}
	}
}
