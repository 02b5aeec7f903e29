package monitor

import (
	"slices"
	"time"

	"layover/gateway/admin/api"
)

const (
	historySpan = 24 * time.Hour
	// Thinning keeps the lowest and the highest sample in each step. A step is fineStep long within the last fineSpan, and
	// coarseStep long before that.
	fineStep   = 5 * time.Second
	fineSpan   = 15 * time.Minute
	coarseStep = 2 * time.Minute
	// thinEvery is how many samples are added before they are thinned.
	thinEvery  = 60
	maxOutages = 500
)

type point struct {
	At             time.Time
	Pending, Bytes uint64
}

// history holds the backlog and the outages of the last day. Its times have monotonic clock readings.
type history struct {
	// origin is where the steps are counted from. It is earlier than any point.
	origin    time.Time
	points    []point
	unthinned int
	outages   []api.Outage
	// markedAt is when the outages were last brought up to date, and changedAt when one last started or ended.
	markedAt, changedAt time.Time
	// Both flags are cleared by a save. worthSaving is set once there has been a backlog or an outage, and moved once the
	// size of the backlog has changed.
	worthSaving, moved bool
}

func newHistory(now time.Time) history {
	return history{origin: now.Add(-2 * historySpan), markedAt: now}
}

// add records a sample of the backlog.
func (h *history) add(now time.Time, status api.Status) {
	h.worthSaving = h.worthSaving || status.Pending > 0 || h.inOutage()
	h.moved = h.moved || len(h.points) > 0 && h.points[len(h.points)-1].Pending != status.Pending
	h.points = append(h.points, point{now, status.Pending, status.PendingBytes})
	h.unthinned++
	if h.unthinned >= thinEvery {
		h.thin(now)
	}
}

func isOpen(outage api.Outage) bool { return outage.To.IsZero() }

func (h *history) inOutage() bool { return slices.ContainsFunc(h.outages, isOpen) }

// mark starts and ends outages to match the upstreams' states.
func (h *history) mark(now time.Time, status api.Status) {
	// Prefer the uplink's own time of connecting or disconnecting, which is more exact than the time of this sample.
	changeOf := func(up api.Upstream) time.Time {
		if at := now.Add(up.Since.Sub(now)); at.After(h.markedAt) && at.Before(now) {
			return at
		}
		return now
	}
	down := slices.DeleteFunc(slices.Clone(status.Upstreams), func(up api.Upstream) bool { return up.State != api.Offline && up.State != api.Paused })
	for i := range h.outages {
		outage := &h.outages[i]
		if !isOpen(*outage) {
			continue
		}
		named := func(up api.Upstream) bool { return up.Name == outage.Upstream }
		if at := slices.IndexFunc(down, named); at >= 0 && down[at].State == outage.State {
			down = slices.Delete(down, at, at+1)
			continue
		}
		outage.To, h.changedAt = now, now
		if at := slices.IndexFunc(status.Upstreams, named); at >= 0 {
			outage.To = changeOf(status.Upstreams[at])
		}
	}
	for _, up := range down {
		h.outages, h.changedAt = append(h.outages, api.Outage{Upstream: up.Name, State: up.State, From: changeOf(up)}), now
	}
	h.markedAt = now
}

// thin drops what is too old, and the samples that add nothing to the chart. It keeps those on each side of an outage's
// start and end, so that outages which come close together keep their own peaks.
func (h *history) thin(now time.Time) {
	surplus := len(h.outages) - maxOutages
	h.outages = slices.DeleteFunc(h.outages, func(outage api.Outage) bool {
		if isOpen(outage) {
			return false
		}
		surplus--
		return surplus >= 0 || now.Sub(outage.To) > historySpan
	})
	var edges []time.Time
	for _, outage := range h.outages {
		edges = append(edges, outage.From, outage.To)
	}
	slices.SortFunc(edges, time.Time.Compare)
	rest := slices.DeleteFunc(h.points, func(p point) bool { return now.Sub(p.At) > historySpan })
	h.points, h.unthinned = make([]point, 0, len(rest)+thinEvery), 0
	for afterEdge := true; len(rest) > 0; {
		step := fineStep
		if now.Sub(rest[0].At) > fineSpan {
			step = coarseStep
		}
		for len(edges) > 0 && !edges[0].After(rest[0].At) {
			edges = edges[1:]
		}
		// A group is the points up to the next step or edge.
		beforeEdge := func(p point) bool { return len(edges) == 0 || p.At.Before(edges[0]) }
		size := 1
		for size < len(rest) && beforeEdge(rest[size]) && rest[size].At.Sub(h.origin)/step == rest[0].At.Sub(h.origin)/step {
			size++
		}
		atEdge := size == len(rest) || !beforeEdge(rest[size])
		h.points = appendExtremes(h.points, rest[:size], afterEdge, atEdge)
		rest, afterEdge = rest[size:], atEdge
	}
}

// appendExtremes appends a group's lowest and highest points, and its first and last if asked to, in order.
func appendExtremes(points, group []point, first, last bool) []point {
	var lowest, highest int
	for i, p := range group {
		if p.Pending < group[lowest].Pending {
			lowest = i
		}
		if p.Pending > group[highest].Pending {
			highest = i
		}
	}
	for i, p := range group {
		if i == lowest || i == highest || first && i == 0 || last && i == len(group)-1 {
			points = append(points, p)
		}
	}
	return points
}

// History gives the backlog and the outages of the last day.
func (m *Monitor) History() api.History {
	m.mutex.Lock()
	defer m.mutex.Unlock()
	now := time.Now()
	m.history.thin(now)
	result := api.History{Time: onCurrentClock(now, now), Points: []api.Point{}, Outages: []api.Outage{}}
	for _, p := range m.history.points {
		result.Points = append(result.Points, api.Point{Time: onCurrentClock(p.At, now), Pending: p.Pending, PendingBytes: p.Bytes})
	}
	for _, outage := range m.history.outages {
		outage.From = onCurrentClock(outage.From, now)
		if !isOpen(outage) {
			outage.To = onCurrentClock(outage.To, now)
		}
		result.Outages = append(result.Outages, outage)
	}
	return result
}
