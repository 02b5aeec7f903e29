package monitor

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"layover/gateway/admin/api"
	"layover/gateway/uplink"
	"layover/queue"
)

const (
	// readTimeout is how long status waits for the writer before it uses what it read the last time.
	readTimeout = 2 * time.Second
	// A lane is stuck after stuckFailures in a row. Only maxLanesSearched waiting lanes are looked at.
	stuckFailures    = 3
	maxLanesSearched = 256
	// An upstream without progress is stalled after stalledAfter, and that is a problem after stallProblemAfter.
	stalledAfter      = 10 * time.Second
	stallProblemAfter = time.Minute
)

// Status describes the gateway. It reads only counters and a bounded number of lanes.
func (m *Monitor) Status(ctx context.Context) api.Status {
	m.readLanes(ctx)
	return m.observe(false)
}

// describe makes the status of one moment. The caller must hold the mutex.
func (m *Monitor) describe(now time.Time, state GatewayState, counters queue.Status, health error) api.Status {
	status := api.Status{
		Running: !state.Started.IsZero(), Version: state.Version, Time: now.Round(time.Millisecond),
		ClockTrusted: counters.ClockTrusted, Ledger: ledgerOf(), Sessions: ledgerOf(counters.Upstreams[queue.Local].Ledger),
		Upstreams: []api.Upstream{}, Listeners: append([]api.Listener{}, state.Listeners...),
		Disk: diskOf(state, now.Sub(m.began)), Broker: brokerOf(state), Sites: state.Sites,
		SessionRoom: api.SessionRoom{UsedBytes: state.Broker.Room.Used, LimitBytes: state.Broker.Room.Limit},
	}
	if status.Running {
		status.Started = onCurrentClock(state.Started, now)
	}
	found := findings{now: now}
	found.ofGateway(state, counters, health)
	var ledgers []queue.Ledger
	for i, link := range upstreams(state, counters) {
		stats := counters.Upstreams[link.Name]
		t, present := m.trend(link.Name, now, stats), sampleOf(now, stats)
		if i < len(state.Links) {
			link = t.lastRun.resume(link, stats.Pause, now)
		}
		t.observe(present, stats.Pause, link)
		up, batchDelay := upstreamOf(link, stats, t.oldest), state.BatchDelays[link.Name]
		up.Forecast = state.Forecasts[link.Name]
		sinceProgress := now.Sub(t.lastProgress) - batchDelay
		switch {
		case i >= len(state.Links):
			up.State = api.Removed
		case !status.Running:
			up.State = api.Stopped
		default:
			up.State = stateOf(link, stats, sinceProgress)
		}
		if up.State == api.Limited && !link.Usage.Capped {
			up.Notes = append(slices.Clip(up.Notes), fmt.Sprintf("Its backlog is held to the rate limit of %v.", link.LimitedBy))
		}
		t.fillRates(&up, present, batchDelay)
		if link.LimitedBy.Per > rateSpan/2 || link.Usage.Capped {
			// A data cap, or a rate limit with a long period, makes sending uneven, so the last minute's rate predicts
			// nothing.
			up.DrainSeconds = nil
		}
		found.ofUpstream(up, link.Problems, stats, t, sinceProgress)
		if days := up.RoomDays; days != nil && (status.Disk.RoomDays == nil || *days < *status.Disk.RoomDays) {
			status.Disk.RoomDays = days
		}
		status.Disk.Fullness = max(status.Disk.Fullness, fullnessOf(up))
		status.Upstreams, ledgers = append(status.Upstreams, up), append(ledgers, stats.Ledger)
	}
	found.ofSessions(state.Broker.Room)
	status.Ledger, status.Problems = ledgerOf(ledgers...), found.sorted()
	status.Verdict = verdictOf(status)
	return status
}

// onCurrentClock returns a past time as the wall clock would now give it, allowing for any step that the clock has made
// since.
func onCurrentClock(then, now time.Time) time.Time {
	return now.Add(then.Sub(now)).Round(time.Millisecond)
}

func stateOf(link uplink.State, stats queue.UpstreamStatus, sinceProgress time.Duration) api.State {
	switch {
	case stats.Pause == queue.Paused:
		return api.Paused
	case link.Waiting == uplink.OnStandby:
		return api.Standby
	case link.Waiting == uplink.BetweenCalls:
		return api.BetweenCalls
	case !link.Connected && link.LastError == "":
		return api.Connecting
	case !link.Connected:
		return api.Offline
	case stats.InLanes() == 0:
		return api.Idle
	case sinceProgress >= stalledAfter || slices.ContainsFunc(link.Problems, isRefusal):
		return api.Stalled
	case isLimited(link):
		return api.Limited
	}
	return api.Delivering
}

func isLimited(link uplink.State) bool { return link.LimitedBy.Amount > 0 || link.Usage.Capped }

func fullnessOf(up api.Upstream) float64 {
	switch {
	case up.Full:
		return 1
	case up.ShareBytes == 0:
		return 0
	}
	return min(float64(up.UsedBytes)/float64(up.ShareBytes), 1)
}

// PauseOf is the API's name for a pause.
func PauseOf(pause queue.Pause) api.Pause {
	return map[queue.Pause]api.Pause{queue.Paused: api.PauseAll, queue.BulkPaused: api.PauseBulk}[pause]
}

// AgeOf is the API's form of an age.
func AgeOf(age queue.Age) api.Age {
	return api.Age{Seconds: age.Elapsed.Seconds(), AtLeast: !age.Known}
}

func upstreamOf(link uplink.State, stats queue.UpstreamStatus, oldest queue.Age) api.Upstream {
	up := api.Upstream{
		Name: link.Name, Connected: link.Connected, Since: link.Since, Pause: PauseOf(stats.Pause),
		Address: link.Address, Protocol: link.Protocol, Notes: link.Notes, Wire: link.Usage, DownlinkDropped: link.DownlinkDropped,
		LastDelivery: link.LastDelivery, LastError: link.LastError, LastErrorAt: link.LastErrorAt,
		CertificateExpires: link.CertificateExpires, Ledger: ledgerOf(stats.Ledger), InFlight: stats.InFlight,
		UsedBytes: stats.Used, ShareBytes: stats.MaxBytes, Full: stats.Full, StandbyFor: link.StandbyFor, NextCall: link.NextCall,
	}
	if stats.Pending > 0 {
		up.Oldest = AgeOf(oldest)
	}
	return up
}

func ledgerOf(ledgers ...queue.Ledger) api.Ledger {
	sum := api.Ledger{Dropped: map[string]uint64{}}
	for _, l := range ledgers {
		sum.Accepted += l.Accepted
		sum.Delivered += l.Delivered
		sum.Pending += l.Pending
		sum.HeldBack += l.HeldBack
		sum.Parked += l.Parked
		sum.Refused += l.Refused
		sum.Duplicates += l.Duplicates
		sum.Unheard += l.Unheard
		sum.PendingBytes += l.PendingBytes
		sum.ParkedBytes += l.ParkedBytes
		sum.Lanes += l.Lanes
		sum.WaitingLanes += l.WaitingLanes
		for reason, count := range l.Dropped {
			if count > 0 {
				sum.Dropped[queue.DropReason(reason).String()] += count
			}
		}
	}
	return sum
}

func diskOf(state GatewayState, watched time.Duration) api.Disk {
	report := state.Storage
	disk := api.Disk{BudgetBytes: report.Budget, UsedBytes: report.Used, FreeBytes: report.Free, WrittenBytes: report.Written}
	if watched >= time.Minute {
		disk.WrittenPerDay = new(int64(float64(report.Written) / watched.Seconds() * secondsPerDay))
	}
	return disk
}

func brokerOf(state GatewayState) api.Broker {
	stats := state.Broker
	refusals := map[string]uint64{}
	for cause, count := range stats.Refusals {
		refusals[string(cause)] = count
	}
	return api.Broker{
		Devices: stats.Clients - stats.SiteLinks, Sessions: stats.Sessions, Subscriptions: stats.Subscriptions, Retained: stats.Retained - stats.RetainedSystem,
		Received: stats.Received, Sent: stats.Sent, Dropped: stats.Dropped, Refusals: refusals,
	}
}

var errStopIteration = errors.New("enough")

// mayHaveStuckLane reports whether any lane is backing off, or was stuck at the last look.
func (m *Monitor) mayHaveStuckLane() bool {
	counters := m.queue.Status()
	m.mutex.Lock()
	defer m.mutex.Unlock()
	for name, t := range m.trends {
		if counters.Upstreams[name].WaitingLanes > 0 || t.stuck.Failures >= stuckFailures {
			return true
		}
	}
	return false
}

// readLanes finds each upstream's oldest message and a stuck lane. A failed read leaves what was known; the
// store's failure is a problem of its own.
func (m *Monitor) readLanes(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	for name, stats := range m.queue.Status().Upstreams {
		if name == queue.Local || stats.Pending == 0 {
			continue
		}
		m.mutex.Lock()
		t := m.trend(name, time.Now(), stats)
		suspect := t.stuck
		m.mutex.Unlock()

		oldest, err := m.queue.Oldest(ctx, name)
		if err == nil {
			suspect, err = m.stuckLane(ctx, name, suspect)
		}
		if err == nil {
			m.mutex.Lock()
			t.oldest, t.stuck = oldest, suspect
			m.mutex.Unlock()
		}
	}
}

// stuckLane returns the lane found last time if that is still stuck, and otherwise the waiting lane with the most
// failures. The former is checked by name because a lane is not listed as waiting while it is being retried.
func (m *Monitor) stuckLane(ctx context.Context, upstream string, before queue.LaneInfo) (queue.LaneInfo, error) {
	if before.Failures >= stuckFailures {
		if lane, err := m.queue.Lane(ctx, upstream, before.Name); err != nil || lane.Failures >= stuckFailures {
			return lane, err
		}
	}
	waiting := []queue.LaneInfo{{}}
	err := m.queue.WaitingLanes(ctx, upstream, func(lane queue.LaneInfo) error {
		waiting = append(waiting, lane)
		if len(waiting) > maxLanesSearched {
			return errStopIteration
		}
		return nil
	})
	if errors.Is(err, errStopIteration) {
		err = nil
	}
	return slices.MaxFunc(waiting, func(a, b queue.LaneInfo) int { return int(a.Failures) - int(b.Failures) }), err
}
