package broker

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"layover/internal/wakeup"
	"layover/mqtt/wire"
	"layover/queue"
)

// The sessions' lanes share the room that the queue gives them. When it runs out, only the largest lanes are affected. If
// such a lane's subscriber is making progress, its publishers are made to wait, and nothing is lost. If the subscriber is
// away or stuck, the lane is trimmed: it loses its oldest messages, so that it cannot stop the whole site. The exception is
// a lane that holds messages which an office has acknowledged to one of its sites. It is never trimmed.

const (
	// slowDisk is how long a review may wait for the queue before the disk counts as being in trouble.
	slowDisk = time.Second
	// roomPoll is how often waiting publishers look for room, and roomReview how often the lanes are measured.
	roomPoll   = 5 * time.Millisecond
	roomReview = 100 * time.Millisecond
	// A SessionRoom lists at most namedSessions sessions of each kind, and lists trimmed ones for lossMemory after the last
	// loss.
	namedSessions = 3
	lossMemory    = time.Hour
	// lossLogInterval is how often a session's further losses are logged.
	lossLogInterval = time.Minute
)

// errNoRoom means that a publish has changed nothing, and must be tried again when there may be room.
var errNoRoom = wire.Errorf(wire.QuotaExceeded, "the room for sessions is full, so what the client last sent is not acknowledged")

var errStuck = wire.Errorf(wire.QuotaExceeded, "the room for sessions is full, and the client has stopped acknowledging")

// fill is how much of their room the lanes use. With no limit, past is always false.
type fill struct{ used, limit int64 }

func (b *Broker) fill() fill {
	used, limit := b.queue.LocalRoom()
	return fill{used, limit}
}

// past reports whether the lanes take at least so many 64ths of their room.
func (f fill) past(parts int64) bool { return f.limit > 0 && f.used >= f.limit/64*parts }

// Thresholds for how full the room is, in 64ths of its limit.
const (
	// From fillWarn the largest sessions are named in a problem.
	fillWarn = 48
	// From fillTight the largest sessions are trimmed, or their publishers wait. The room above it is kept for all other
	// sessions.
	fillTight = 62
	// Up to fillSlowedClosing, a publisher that is being slowed does not wait once its connection is ending. The threshold
	// is low, or a publisher that times out and reconnects again and again would use up the other sessions' room.
	fillSlowedClosing = 63
	// From fillFull whatever would be stored for any session waits.
	fillFull = 64
	// From fillOver, publishes that go only to upstreams wait too. The lanes get this far over their limit when an upstream
	// takes its share of the room back faster than a slow subscriber frees it.
	fillOver = 72
	// Up to fillClosing, a publisher that is not being slowed does not wait once its connection is ending. When the broker
	// is stopping, that holds for every publisher.
	fillClosing = 80
)

// SessionRoom is the room on disk for the sessions' messages, in bytes, and who is taking it.
type SessionRoom struct {
	// A Limit of zero is none.
	Used, Limit int64
	// Filling is set from three quarters full, and before any session loses a message.
	Filling bool
	// Largest has the largest sessions while the room is filling, Slowing those whose publishers are being held
	// back, and Trimmed those that have lost messages in the last hour. Each names a few at most.
	Largest, Slowing, Trimmed []SessionUse
	// SitesWaiting counts the MQTT connections of invited sites whose publishes wait for room, here or in an upstream.
	SitesWaiting int
}

// SessionUse is one session's part in a SessionRoom.
type SessionUse struct {
	ClientID  string
	Bytes     int64
	Connected bool
	// Lost counts the messages that it has lost to trimming since the broker started.
	Lost uint64
}

// room is the state of the goroutine that keeps the lanes within their room. It is under the broker's lock.
type room struct {
	wake chan struct{}
	// wanted is set when a publish has needed room since the last review. Nothing is trimmed without that.
	wanted  bool
	waiters int
	// changed is closed, and replaced, when waiting publishers should look again.
	changed chan struct{}
	// slowing has the sessions whose publishers wait.
	slowing  map[*session]bool
	report   SessionRoom
	lastLoss time.Duration
	// The uptimes at which the log last said that the room was filling, that publishers were waiting, and that a site was.
	warnedAt, slowedAt, siteWaitedAt time.Duration
}

// mustWait reports whether a routed publication has to wait for room.
func (b *Broker) mustWait(p *publication) bool {
	f := b.fill()
	if !f.past(fillWarn) {
		return false
	}
	if !b.room.report.Filling {
		wakeup.Signal(b.room.wake)
	}
	// What goes to a slow subscriber must leave the rest of the room to the others, however large it is.
	after := fill{f.used + int64(p.cost()), f.limit}
	if !after.past(fillTight) {
		return false
	}
	stores, slowed := false, false
	b.eachSubscriber(p, func(s *session) { stores, slowed = true, slowed || b.room.slowing[s] })
	if !slowed && !f.past(fillTight) || !stores && len(p.write.Messages) == 0 {
		return false
	}
	b.wantRoom()
	switch {
	case p.closing && slowed && b.running.Err() == nil:
		return after.past(fillSlowedClosing)
	case p.closing:
		return f.past(fillClosing)
	}
	// If no session is being slowed, a review has yet to trim one or to pick one to slow, so whatever would be stored waits
	// for it.
	return slowed || stores && (len(b.room.slowing) == 0 || f.past(fillFull)) || f.past(fillOver)
}

// wantRoom asks for a review that may trim.
func (b *Broker) wantRoom() {
	b.room.wanted = true
	wakeup.Signal(b.room.wake)
}

// eachSubscriber visits the sessions that might be given a publication at QoS 1 or 2.
func (b *Broker) eachSubscriber(p *publication, visit func(*session)) {
	if p.qos == 0 || p.repeat {
		return
	}
	policy := b.policy.Load()
	each := func(among *members) {
		for _, sub := range among.list {
			if sub.QoS > 0 && !sub.ownMessage(p) && sub.session.rights(policy).MayReceive(p.topic) {
				visit(sub.session)
			}
		}
	}
	b.matcher.nodes = b.tree.match(p.topic, b.matcher.nodes[:0])
	for _, matched := range b.matcher.nodes {
		each(&matched.plain)
		for _, group := range matched.groups {
			each(group)
		}
	}
}

// awaitRoom returns when there may be room, or the broker is stopping.
func (b *Broker) awaitRoom() {
	b.mu.Lock()
	changed := b.room.changed
	b.room.waiters++
	b.mu.Unlock()
	wakeup.Signal(b.room.wake)
	select {
	case <-changed:
	case <-b.running.Done():
	}
}

// keepRoom reviews the lanes while their room is filling, and wakes the publishers that wait, until the broker stops.
func (b *Broker) keepRoom() {
	var reviewAt time.Duration
	var atWaking int64 // what the lanes took when the waiters were last woken
	for {
		reviewed := b.uptime() >= reviewAt
		if reviewed {
			began := b.uptime()
			trimmed := b.reviewRoom()
			reviewAt = b.uptime()
			if !trimmed { // with very many lanes a review is slow, and must not take all the writer's time
				reviewAt += max(roomReview, 4*(reviewAt-began))
			}
		}
		f, waiting, filling := b.fill(), false, false
		b.locked(func() {
			r := &b.room
			waiting, filling = r.waiters > 0, r.report.Filling
			if waiting && (reviewed || f.used < atWaking) {
				close(r.changed)
				r.changed, r.waiters = make(chan struct{}), 0
			}
			if waiting && len(r.slowing) == 0 { // only a review can help them
				reviewAt = min(reviewAt, b.uptime()+roomPoll)
			}
		})
		atWaking = f.used
		if !b.pause(roomPoll) {
			return
		}
		if !reviewed || waiting {
			continue
		}
		var recheck <-chan time.Time // while the report names sessions, review again to keep it current
		if f.past(fillWarn) || filling {
			recheck = time.After(time.Second)
		}
		select {
		case <-b.room.wake:
		case <-recheck:
		case <-b.running.Done():
		}
	}
}

// laneUse is a lane with its size. A payload that lanes share counts for each of them.
type laneUse struct {
	name  string
	bytes int64
}

// reviewRoom names the largest sessions, and trims them or slows their publishers. It reports whether it trimmed.
func (b *Broker) reviewRoom() (trimmed bool) {
	began, status := b.uptime(), b.queue.Status()
	f := fill{status.Upstreams[queue.Local].Used, status.Upstreams[queue.Local].MaxBytes}
	diskTrouble := status.StoreError != nil
	var lanes []laneUse
	if f.past(fillWarn) {
		err := b.queue.Lanes(b.running, queue.Local, func(info queue.LaneInfo) error {
			diskTrouble = diskTrouble || lanes == nil && b.uptime()-began > slowDisk
			lanes = append(lanes, laneUse{info.Name, int64(info.Bytes + queue.Overhead*info.Messages)})
			return nil
		})
		if err != nil {
			return false // the queue reports a failed read itself
		}
		slices.SortFunc(lanes, func(x, y laneUse) int { return cmp.Or(cmp.Compare(y.bytes, x.bytes), cmp.Compare(x.name, y.name)) })
	}
	var keep map[string]int64
	b.locked(func() {
		b.nameLargest(f, lanes)
		b.excuseWaits(lanes, diskTrouble)
		keep = b.planTrims(f, lanes)
	})
	if len(keep) == 0 {
		return false
	}
	lost, err := b.queue.Trim(b.running, keep) // after an error the next review tries again
	b.locked(func() { trimmed = b.noteLosses(keep, lost, err == nil) })
	return trimmed
}

func (s *session) use(bytes int64) SessionUse {
	return SessionUse{ClientID: s.clientID, Bytes: bytes, Connected: s.connected(), Lost: s.trimmed}
}

func (b *Broker) nameLargest(f fill, lanes []laneUse) {
	r := &b.room
	began := !r.report.Filling
	r.report.Filling, r.report.Largest = f.past(fillWarn), nil
	for _, l := range lanes {
		if s := b.sessionOf(l.name); s != nil && len(r.report.Largest) < namedSessions {
			r.report.Largest = append(r.report.Largest, s.use(l.bytes))
		}
	}
	if began && len(r.report.Largest) > 0 && b.logDue(&r.warnedAt) {
		largest := r.report.Largest[0]
		b.log.Warn().Str("client", largest.ClientID).Int64("bytes", largest.Bytes).Int64("room", f.limit).
			Msg("the room for sessions is filling, and this one holds the most; if it is away or stuck when the room is full, it loses its oldest messages")
	}
}

// planTrims finds the lanes that are over their fair size. Where holdsBackPublishers is true, it marks the session so that
// its publishers wait. For the other lanes it returns the size to which each must be trimmed.
func (b *Broker) planTrims(f fill, lanes []laneUse) map[string]int64 {
	r, now := &b.room, b.uptime()
	wanted := r.wanted
	r.wanted = false
	if !f.past(fillTight) {
		// A subscriber that holds its publishers back keeps the room just under fillTight, and stays listed meanwhile.
		maps.DeleteFunc(r.slowing, func(s *session, _ bool) bool { return !s.holdsBackPublishers(now) })
		if !wanted || !f.past(fillWarn) || len(r.slowing) == 0 {
			r.slowing, r.report.Slowing = nil, nil
		}
		return nil
	}
	r.slowing, r.report.Slowing = map[*session]bool{}, nil
	// Freeing a little more than is needed spares the next publishes a review.
	level := fairSize(lanes, f.used-f.limit/64*fillTight+f.limit/128)
	keep := map[string]int64{}
	for _, l := range lanes {
		switch s := b.sessionOf(l.name); {
		case l.bytes <= level:
		case s == nil && !b.heldLanes[l.name]: // its session has ended, and it is being emptied
		case s != nil && s.holdsBackPublishers(now):
			r.slowing[s] = true
			if wanted && len(r.report.Slowing) < namedSessions {
				r.report.Slowing = append(r.report.Slowing, s.use(l.bytes))
			}
		case wanted:
			keep[l.name] = level
		}
	}
	if len(r.report.Slowing) > 0 && b.logDue(&r.slowedAt) {
		b.log.Warn().Str("client", r.report.Slowing[0].ClientID).Int64("bytes", r.report.Slowing[0].Bytes).
			Msg("the room for sessions is full, so this subscriber's publishers wait for it")
	}
	return keep
}

// holdsBackPublishers reports whether a session that is over its fair size is waited for, rather than trimmed.
func (s *session) holdsBackPublishers(now time.Duration) bool {
	return s.progressing(now) || s.holdsSiteMessages()
}

// fairSize returns the size to which the largest lanes must all be cut in order to free the given bytes. lanes must be
// sorted largest first.
func fairSize(lanes []laneUse, bytes int64) int64 {
	var total int64
	for i, l := range lanes {
		total += l.bytes
		level := (total - bytes) / int64(i+1)
		if i+1 == len(lanes) || level >= lanes[i+1].bytes {
			return max(level, 0)
		}
	}
	return 0
}

// noteLosses counts and logs the messages that a trim dropped, and reports whether there were any. A trim cannot drop
// messages in flight. So if it finished and took nothing from a stuck subscriber, that subscriber is disconnected, which
// returns those messages to its lane.
func (b *Broker) noteLosses(keep map[string]int64, lost map[string]uint64, finished bool) (trimmed bool) {
	r := &b.room
	for name, bytes := range keep {
		s := b.sessionOf(name)
		switch {
		case s == nil:
			trimmed = trimmed || lost[name] > 0
		case lost[name] > 0:
			trimmed, r.lastLoss = true, b.uptime()
			s.trimmed += lost[name]
			b.withdrawUntaken(s)
			others := slices.DeleteFunc(slices.Clone(r.report.Trimmed), func(use SessionUse) bool { return use.ClientID == s.clientID })
			r.report.Trimmed = append([]SessionUse{s.use(bytes)}, others[:min(len(others), namedSessions-1)]...)
			if b.logDue(&s.lossLoggedAt) {
				b.log.Warn().Str("client", s.clientID).Bool("connected", s.conn != nil).Uint64("lost", s.trimmed).
					Msg("the room for sessions is full, and this one is away or stuck, so its oldest messages are being dropped")
			}
		case finished && s.stuck(b.uptime()):
			s.conn.stop(errStuck)
		}
	}
	return trimmed
}

// logDue reports whether a recurring line should be logged now, and if so notes the time.
func (b *Broker) logDue(last *time.Duration) bool {
	now := b.uptime()
	due := *last == 0 || now-*last >= lossLogInterval
	if due {
		*last = now
	}
	return due
}

func (b *Broker) roomReport() SessionRoom {
	if b.uptime()-b.room.lastLoss > lossMemory {
		b.room.report.Trimmed = nil
	}
	wakeup.Signal(b.room.wake) // the room also shrinks with no publish to notice it
	report := b.room.report
	f := b.fill()
	report.Used, report.Limit = f.used, f.limit
	if !f.past(fillWarn) { // room has returned since the last review
		report.Filling, report.Largest, report.Slowing = false, nil, nil
	}
	return report
}
