// Package monitor turns the gateway's counters into what an operator asks: is data getting through, how much
// waits, how long until it is sent or the disk is full, and was anything lost?
//
// Its memory is bounded, it measures on the monotonic clock, and it answers even while the store hangs.
package monitor

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/rs/zerolog"

	"layover/gateway/admin/api"
	"layover/gateway/admin/internal/wear"
	"layover/gateway/storage"
	"layover/gateway/uplink"
	"layover/internal/problem"
	"layover/mqtt/broker"
	"layover/queue"
)

const (
	sampleEvery = time.Second
	// Reading lanes occupies the queue's writer. So unless somebody asks for the status, they are read only once in
	// samplesPerLaneRead samples, and only while some lane is failing.
	samplesPerLaneRead = 10
	// writerHungAfter is how long the writer may make no progress before it counts as hung. A worn SD card can take many
	// seconds over one sync.
	writerHungAfter = 30 * time.Second
)

// GatewayState is the gateway's state at one moment.
type GatewayState struct {
	Version string
	// Started is zero if the gateway is not running.
	Started time.Time
	// Links has one entry for each configured upstream, in order.
	Links []uplink.State
	// BatchDelays has, by name, how long an upstream may hold messages back on purpose.
	BatchDelays map[string]time.Duration
	// Forecasts has, by name, what each upstream will have carried by the end of its billing period.
	Forecasts map[string]*api.Forecast
	Broker    broker.Stats
	Listeners []api.Listener
	Sites     api.SiteCounts
	Storage   storage.Report
	// Problems are the gateway's own.
	Problems []problem.Problem
	// MaxMessageSize bounds imported and amended payloads. Zero is 4 MiB.
	MaxMessageSize int
}

// Monitor watches a queue and its gateway. It is safe for concurrent use.
type Monitor struct {
	queue        *queue.Queue
	gatewayState func() GatewayState
	began        time.Time
	// observing is held from reading the gateway's state until that state has been recorded, so that an older state never
	// replaces a newer one.
	observing sync.Mutex

	mutex    sync.Mutex
	trends   map[string]*trend
	history  history
	budget   wear.Budget
	savedAt  time.Time
	turns    uint64
	lastTurn time.Time
}

// New takes the first sample. For a running gateway, it carries on from the history that the queue holds.
func New(q *queue.Queue, gatewayState func() GatewayState) *Monitor {
	now := time.Now()
	m := &Monitor{
		queue: q, gatewayState: gatewayState, began: now, trends: map[string]*trend{}, history: newHistory(now), savedAt: now, lastTurn: now,
	}
	if !gatewayState().Started.IsZero() {
		m.load()
	}
	m.observe(true)
	return m
}

// Run samples until the context ends. It logs each problem as it starts and ends, and saves the history in the queue.
func (m *Monitor) Run(ctx context.Context, log zerolog.Logger) {
	samples := time.NewTicker(sampleEvery)
	defer samples.Stop()
	problems := problemLog{log: log, open: map[problemKey][]openProblem{}}
	problems.update(m.observe(false).Problems)
	for count := 1; ctx.Err() == nil; count++ {
		select {
		case <-samples.C:
		case <-ctx.Done():
		}
		if count%samplesPerLaneRead == 0 && m.mayHaveStuckLane() {
			m.readLanes(ctx)
		}
		status := m.observe(true)
		problems.update(status.Problems)
		if m.saveDue() && ctx.Err() == nil {
			m.save(status)
		}
	}
	m.save(m.observe(false))
}

// observe describes the gateway without reading the store, and brings the history up to date, so that the chart has
// every backlog that anyone was shown. With keep, it also adds a sample to the trends.
func (m *Monitor) observe(keep bool) api.Status {
	m.observing.Lock()
	defer m.observing.Unlock()
	health, state := m.Health(), m.gatewayState()
	m.mutex.Lock()
	defer m.mutex.Unlock()
	counters, now := m.queue.Status(), time.Now()
	status := m.describe(now, state, counters, health)
	m.history.mark(now, status)
	m.history.add(now, status)
	if !keep {
		return status
	}
	if counters.Turns != m.turns {
		m.turns, m.lastTurn = counters.Turns, now
	}
	for _, up := range status.Upstreams {
		m.trends[up.Name].add(sampleOf(now, counters.Upstreams[up.Name]))
	}
	return status
}

// trend returns an upstream's trend, and creates it if need be. The caller must hold the mutex.
func (m *Monitor) trend(name string, now time.Time, stats queue.UpstreamStatus) *trend {
	if m.trends[name] == nil {
		m.trends[name] = &trend{samples: []sample{sampleOf(now, stats)}, lastProgress: now, sendingSince: now, lastMoved: now}
	}
	return m.trends[name]
}

// upstreams lists the configured upstreams, followed by the removed ones that still have a ledger. Those have only
// their Name set.
func upstreams(state GatewayState, status queue.Status) []uplink.State {
	links := slices.Clone(state.Links)
	for _, name := range slices.Sorted(maps.Keys(status.Upstreams)) {
		stats := status.Upstreams[name]
		configured := slices.ContainsFunc(state.Links, func(link uplink.State) bool { return link.Name == name })
		if !configured && name != queue.Local && stats.Accepted+stats.Refused > 0 {
			links = append(links, uplink.State{Name: name})
		}
	}
	return links
}

// Upstreams returns the names of all the upstreams that Status lists. The configured ones come first, and configured is
// their number.
func (m *Monitor) Upstreams() (names []string, configured int) {
	state := m.gatewayState()
	for _, link := range upstreams(state, m.queue.Status()) {
		names = append(names, link.Name)
	}
	return names, len(state.Links)
}

// The errors that Health returns.
var (
	ErrStoreFailing = errors.New("the store is failing")
	ErrStoreHung    = errors.New("the store does not answer")
)

// Health returns nil while the writer makes progress and the store works, whatever the state of the links.
func (m *Monitor) Health() error {
	status := m.queue.Status()
	m.mutex.Lock()
	defer m.mutex.Unlock()
	switch {
	case status.Turns == m.turns && time.Since(m.lastTurn) > writerHungAfter:
		return ErrStoreHung
	case status.StoreError != nil:
		return ErrStoreFailing
	}
	return nil
}
