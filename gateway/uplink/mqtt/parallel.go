package mqtt

import (
	"fmt"
	"slices"
	"strconv"
	"time"

	"layover/gateway/uplink"
	"layover/queue"
)

const (
	// longRoundTrip is the round trip from which a receive maximum, and not the machines, limits the speed.
	longRoundTrip = 20 * time.Millisecond
	// furtherIdle is how long a further connection stays open with nothing to send.
	furtherIdle = 30 * time.Second
	// furtherDelay is the wait, after any loss, before further connections are opened again.
	furtherDelay = 2 * time.Second
)

// parallel is the state of the further connections. They are opened beside the first when the upstream's receive maximum is
// too small for one connection to fill the link.
type parallel struct {
	// The present period in which a connection keeps reaching its receive maximum.
	limitedSince, limitedAt time.Time
	receiveMaximum          int

	wanted     int // connections, the first included
	openedAt   time.Time
	notBefore  time.Time
	rejections int
	// recorded is how many connections the store knows of, so that a restart can close what they left behind.
	recorded int
}

// postpone delays further connections, and for longer each time that they seem to be unwelcome.
func (s *parallel) postpone(now time.Time, unwelcome bool) {
	if s.wanted > 1 && unwelcome {
		s.rejections++
	} else if s.wanted > 1 {
		s.rejections = 0
	}
	s.wanted, s.notBefore = 0, now.Add(doubled(furtherDelay, 2*s.rejections, time.Hour))
}

// useOneConnection goes back to one connection after a loss, so that its cause can be found.
func (e *engine) useOneConnection() {
	e.parallel.postpone(e.now, e.now.Sub(e.parallel.openedAt) < 5*time.Second)
	for _, c := range e.connections {
		if c.slot.index > 0 {
			c.retire(keepWill)
		}
	}
}

// atReceiveMaximum is called whenever the upstream's receive maximum stops a connection from sending. If that goes on, it
// asks for further connections.
func (e *engine) atReceiveMaximum(c *connection) {
	s, w := &e.parallel, &e.window
	if w.base < longRoundTrip || w.queued {
		return
	}
	if e.now.Sub(s.limitedAt) > 2*w.latency+turnaround {
		s.limitedSince = e.now
	}
	s.limitedAt = e.now
	if e.now.Sub(s.limitedSince) < w.base {
		return
	}
	if s.receiveMaximum != c.terms.receiveMaximum {
		s.receiveMaximum = c.terms.receiveMaximum
		e.noteParallel()
	}
	if s.wanted < e.Concurrency && e.whyOneConnection() == "" && e.now.After(s.notBefore) {
		lanes := e.Queue.Status().Upstreams[e.Name].Lanes
		s.wanted = max(s.wanted, int(min(lanes, uint64(e.Concurrency))))
	}
}

func (e *engine) keepParallel(first *connection) {
	parallel := &e.parallel
	e.growSlots(parallel.wanted)
	for _, s := range e.slots[1:] {
		switch c := s.connection; {
		case c != nil:
			if !c.retiring && e.reached(latest(c.since, c.lastPublish).Add(furtherIdle)) {
				c.retire(keepWill)
				parallel.wanted = 0
				e.wakeBy(e.now)
			}
		case !s.dialling && (s.index < parallel.wanted || !e.reached(s.lateUntil)) && e.reached(s.nextDial):
			parallel.openedAt = e.now
			e.dialFurther(s, first)
		}
	}
	if parallel.receiveMaximum > 0 && len(e.connections) == 1 && e.reached(parallel.limitedAt.Add(furtherIdle)) {
		parallel.receiveMaximum = 0
		e.noteParallel()
	}
	e.forgetParallel()
}

func (e *engine) dialFurther(s *slot, first *connection) {
	s.dialling = true
	e.helpers.Go(func() {
		c, err := e.connector.open(e.ctx, first.target, first.version, s.index)
		if err == nil {
			e.handOver(c, func() { s.dialling = false; e.adopt(s, c) })
			return
		}
		e.post(func() {
			e.Log.Debug().Str("upstream", e.Name).Str("error", uplink.Excerpt(err.Error())).Msg("cannot open a further connection")
			e.parallel.postpone(e.now, true)
			s.dialling, s.failures = false, s.failures+1
			s.nextDial = e.now.Add(e.upstream.Delay(s.failures))
		})
	})
}

func (e *engine) growSlots(count int) {
	for len(e.slots) < count {
		e.slots = append(e.slots, &slot{index: len(e.slots)})
	}
}

// useFurther puts a further connection to work, unless it was opened only to displace a dead one.
func (e *engine) useFurther(c *connection) {
	c.slot.failures = 0
	if first := e.slots[0].connection; c.slot.index >= e.parallel.wanted || first == nil || first.target != c.target {
		c.retire(keepWill)
		return
	}
	// The queue saves in order, so this is on disk before the connection is given a message.
	if e.parallel.recorded < len(e.slots) {
		e.parallel.recorded = len(e.slots)
		e.record(connectionsRecord, []byte(strconv.Itoa(len(e.slots))))
	}
	e.noteParallel()
}

func (e *engine) loadParallel() {
	uplink.LoadRecord(e.ctx, &e.Options.Options, e.recordKey(connectionsRecord), &e.parallel.recorded)
	if e.whyOneConnection() != "" {
		return
	}
	e.growSlots(e.parallel.recorded)
	for _, s := range e.slots[1:] {
		s.lateUntil = e.now.Add(e.Keepalive*3/2 + e.timing.silence)
	}
}

func (e *engine) forgetParallel() {
	inUse := func(s *slot) bool { return s.connection != nil || s.lateUntil.After(e.now) }
	if e.parallel.recorded > 0 && !slices.ContainsFunc(e.slots[1:], inUse) {
		e.parallel.recorded = 0
		e.record(connectionsRecord, nil)
	}
}

func (e *engine) noteParallel() {
	e.forgetParallel()
	var note string
	if limit := e.parallel.receiveMaximum; limit > 0 && len(e.connections) > 0 {
		using := fmt.Sprintf("Using %d of at most %d connections, a lane staying on one.", len(e.connections), e.Concurrency)
		if why := e.whyOneConnection(); why != "" {
			using = "Using one connection, because " + why + "."
		}
		note = fmt.Sprintf("The upstream's receive maximum of %d messages in flight limits the speed. %s "+
			"Raise it there: max_inflight_messages in Mosquitto.", limit, using)
	}
	e.health.Note("receive-maximum", note)
}

// The names of an uplink's records in the queue.
const (
	connectionsRecord   = "connections"
	subscriptionsRecord = "subscriptions"
)

func (e *engine) recordKey(name string) []byte { return []byte("u/" + name + "/" + e.Name) }

// record saves a value, or deletes the record if value is nil, without waiting. If the save fails, the change goes with the
// next one.
func (e *engine) record(name string, value []byte) {
	e.Queue.Submit(queue.Write{Records: []queue.Change{{Key: e.recordKey(name), Value: value, Delete: value == nil}}}, nil)
}
