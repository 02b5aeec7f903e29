package top

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"layover/gateway/admin/api"
	"layover/gateway/admin/internal/wear"
	"layover/gateway/uplink/dial"
	"layover/queue"
)

const (
	collectEvery = 10 * time.Second
	// The counts are saved after saveEvery if there are new messages, and after idleSaveEvery if the only traffic was
	// keepalives. Either save also waits until the wear budget allows it.
	saveEvery     = time.Minute
	idleSaveEvery = time.Hour
)

// Link is a configured upstream.
type Link struct {
	Name  string     `json:"name"`
	Usage dial.Usage `json:"usage"`
	// PeriodLeft is how long it is until Usage starts again from zero.
	PeriodLeft time.Duration `json:"-"`
}

func (l Link) wireBytes() int64 { return l.Usage.Sent + l.Usage.Received }

// Recorder keeps the counts of all flows. It is safe for concurrent use.
type Recorder struct {
	queue *queue.Queue
	clock dial.Clock

	mutex sync.Mutex
	flows map[flowID]*flow
	// readLinks is the function given to Start, and is nil until then. links is its latest result.
	readLinks func() []Link
	links     []Link
	// date is the best estimate of the wall-clock time at the moment datedAt. datedAt has a monotonic clock reading, so the
	// time since then can be measured even if the clock is set.
	date, datedAt time.Time
	collectedAt   time.Time

	budget      wear.Budget
	savedAt     time.Time
	newMessages bool
	expired     []queue.Change

	stop    func()
	running sync.WaitGroup
}

// Open returns a Recorder that continues from the counts saved in the queue. It writes nothing until Start.
func Open(ctx context.Context, q *queue.Queue, clock dial.Clock) (*Recorder, error) {
	r := &Recorder{queue: q, clock: clock, flows: map[flowID]*flow{}, datedAt: time.Now(), collectedAt: time.Now(), savedAt: time.Now()}
	return r, r.load(ctx)
}

// Start collects and saves in the background, until Close. links gives the configured upstreams in order, and must not wait.
func (r *Recorder) Start(links func() []Link) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	r.readLinks = links
	r.collect()
	ctx, stop := context.WithCancel(context.Background())
	r.stop = stop
	r.running.Go(func() {
		for dial.Sleep(ctx, collectEvery) == nil {
			r.mutex.Lock()
			r.collect()
			if waited := time.Since(r.savedAt); r.budget.Allows() && (r.newMessages && waited >= saveEvery || waited >= idleSaveEvery) {
				r.save()
			}
			r.mutex.Unlock()
		}
	})
}

// Close submits the last counts to the queue, which must be closed afterwards.
func (r *Recorder) Close() {
	if r.stop == nil {
		return
	}
	r.stop()
	r.running.Wait()
	r.mutex.Lock()
	defer r.mutex.Unlock()
	r.collect()
	r.save()
}

// Counter returns a flow's counter. upstream is empty for what is published.
func (r *Recorder) Counter(direction api.Direction, upstream string) *Counter {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	return &r.flow(flowID{direction, upstream}).counter
}

func (r *Recorder) flow(id flowID) *flow {
	if r.flows[id] == nil {
		r.flows[id] = &flow{buckets: map[api.Window][]*bucket{}}
	}
	return r.flows[id]
}

// now returns the clock's time. While the clock is not trusted, the result is at least the previous result plus the running
// time since. So a box that boots in 1970 continues from the time at which it stopped.
func (r *Recorder) now() time.Time {
	date, trusted := r.clock()
	if least := r.date.Add(time.Since(r.datedAt)); !trusted && date.Before(least) {
		date = least
	}
	r.date, r.datedAt = date.UTC(), time.Now()
	return r.date.Truncate(time.Millisecond)
}

// collect moves the counters' counts, and the links' new bytes, into the buckets. It returns the date that it gave them.
func (r *Recorder) collect() time.Time {
	now, span, wire := r.now(), time.Since(r.collectedAt).Truncate(time.Millisecond), map[flowID]uint64{}
	r.collectedAt = time.Now()
	if r.readLinks != nil {
		before := r.links
		r.links = r.readLinks()
		for _, link := range r.links {
			id := flowID{api.Sent, link.Name}
			r.flow(id)
			// A link's byte count falls when a new period starts, or when a crash has lost its last minutes. Count no new
			// bytes then.
			if at := slices.IndexFunc(before, func(l Link) bool { return l.Name == link.Name }); at >= 0 {
				wire[id] = uint64(max(link.wireBytes()-before[at].wireBytes(), 0))
			}
		}
	}
	for id, f := range r.flows {
		f.expire(now, func(window api.Window, b *bucket) {
			r.expired = append(r.expired, queue.Change{Key: bucketKey(id, window, b), Delete: true})
		})
		latest := f.counter.take()
		latest.Wire = wire[id]
		if latest.Messages > 0 || latest.Wire > 0 {
			f.add(now, span, latest)
		}
		r.newMessages = r.newMessages || latest.Messages > 0
	}
	return now
}

// Report ranks up to limit topics and devices of each flow, or of one upstream's flows if that is named.
func (r *Recorder) Report(window api.Window, upstream string, limit int) api.Top {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	now := r.collect()
	r.flow(flowID{Direction: api.Published})
	report := api.Top{Time: now, Window: window, Flows: []api.Flow{}}
	for _, id := range slices.SortedFunc(maps.Keys(r.flows), r.compareFlows) {
		if upstream != "" && id.Upstream != upstream {
			continue
		}
		link, configured := r.linkOf(id)
		from := now.Add(-scales[window].span)
		if window == api.WindowMonth {
			from, _ = dial.DataCap{Per: dial.Month, BillingDay: link.Usage.BillingDay}.Bounds(now)
		}
		result := r.flows[id].report(id, window, from, now, limit)
		isLink := id.Direction == api.Sent && configured
		if isLink {
			result.Forecast = r.forecast(link, now)
		}
		if isLink || id.Direction == api.Published || result.Messages > 0 {
			report.Flows = append(report.Flows, result)
		}
	}
	return report
}

// linkOf returns the upstream of a flow. The flow of published messages has none, but needs a billing month, so it borrows
// the first upstream that has a data cap, or else the first upstream.
func (r *Recorder) linkOf(id flowID) (link Link, found bool) {
	at := r.position(id.Upstream)
	if id.Direction == api.Published {
		at = max(slices.IndexFunc(r.links, func(l Link) bool { return l.Usage.Cap > 0 }), 0)
	}
	if at >= len(r.links) {
		return Link{}, false
	}
	return r.links[at], true
}

// position returns an upstream's index in the configuration, for sorting. Removed upstreams sort after the configured ones,
// and the empty name sorts last.
func (r *Recorder) position(upstream string) int {
	if upstream == "" {
		return len(r.links) + 1
	}
	if at := slices.IndexFunc(r.links, func(l Link) bool { return l.Name == upstream }); at >= 0 {
		return at
	}
	return len(r.links)
}

// compareFlows goes by upstream, and puts what was sent ahead of what was received.
func (r *Recorder) compareFlows(a, b flowID) int {
	return cmp.Or(cmp.Compare(r.position(a.Upstream), r.position(b.Upstream)), cmp.Compare(a.Upstream, b.Upstream), cmp.Compare(b.Direction, a.Direction))
}
