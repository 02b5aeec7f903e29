package broker

import (
	"cmp"
	"slices"
	"sync"
	"time"

	"layover/mqtt/wire"
)

const (
	// A quarter of the inbound pool's memory is reserved for packets of up to mediumPacket bytes.
	mediumPacket = 256 << 10
	// While other packets wait for memory, a connection is closed if less than progressBytes of its packet arrive within
	// stalledAfter. For a client that has yet to log in, the time is loginStalledAfter.
	progressBytes     = 4 << 10
	stalledAfter      = 5 * time.Second
	loginStalledAfter = 500 * time.Millisecond
	reviewInterval    = 100 * time.Millisecond
)

// inbound is the pool of memory for large packets that are still arriving. When memory is short, a packet goes to a spool
// file. When there is no room there either, its reader waits. One reader at a time may exceed the memory limit (overdraw),
// because otherwise every reader could hold half a packet and none could finish.
type inbound struct {
	broker *Broker
	// loading admits one whole packet at a time from the spool into memory.
	loading chan struct{}

	mu          sync.Mutex
	claims      map[*conn]*claim
	waiting     []*claim // oldest packet first
	used        int      // memory, by all but the overdrawn claim
	spooled     int64
	overdrawn   *claim
	newestFirst bool
}

type claim struct {
	length       int // of the whole packet
	held, wanted int // memory
	loggedIn     bool
	// spooled is set once the whole packet has room on disk, and loaded once it may come back into memory.
	maySpool, spooled, loaded bool
	began                     time.Duration
	granted                   chan struct{}
	// progress is the connection's bytesRead at the uptime progressAt, when the packet was last seen to advance.
	progress   int64
	progressAt time.Duration
}

// reserve waits until the connection may hold size bytes of a packet in memory, or must spool the whole of it.
func (m *inbound) reserve(c *conn, size, length int) (spool bool, err error) {
	claim := m.request(c, size, length)
	for {
		select {
		case <-claim.granted:
			return claim.spooled, nil
		case <-time.After(reviewInterval):
		}
		if c.ending() {
			return false, errStopped
		}
		m.review(claim)
	}
}

func (m *inbound) request(c *conn, size, length int) *claim {
	m.mu.Lock()
	defer m.mu.Unlock()
	mine := m.claims[c]
	if mine == nil {
		now := m.broker.uptime()
		mine = &claim{
			length: length, loggedIn: c.session != nil, maySpool: c.session != nil && m.broker.spoolDir != "", began: now, granted: make(chan struct{}, 1),
			progress: c.bytesRead.Load(), progressAt: now,
		}
		m.claims[c] = mine
	}
	mine.wanted = max(size, mine.held)
	if !m.grant(mine) {
		mine.wanted = length // so that a packet waits only once
		at, _ := slices.BinarySearchFunc(m.waiting, mine.began, func(other *claim, began time.Duration) int {
			return cmp.Compare(other.began, began)
		})
		m.waiting = slices.Insert(m.waiting, at, mine)
	}
	return mine
}

func (m *inbound) grant(claim *claim) bool {
	limit := m.broker.limits().inboundMemory()
	if claim.length > mediumPacket {
		limit -= limit / 4
	}
	switch more := claim.wanted - claim.held; {
	case m.overdrawn == claim:
	case more == 0 || m.used+more <= limit:
		m.used += more
	case claim.maySpool && m.spoolHasRoom(claim.length):
		m.spooled += int64(claim.length)
		claim.spooled, claim.wanted = true, claim.held
	case m.overdrawn == nil:
		m.overdrawn = claim
		m.used -= claim.held
	default:
		return false
	}
	claim.held = claim.wanted
	claim.granted <- struct{}{}
	return true
}

// spoolHasRoom lets the spool use half of the room that the sessions are not using.
func (m *inbound) spoolHasRoom(length int) bool {
	f := m.broker.fill()
	return f.limit == 0 || m.spooled+int64(length) <= (f.limit-f.used)/2
}

// giveUpSpool is for a packet whose spool file could not be made. It then needs memory after all.
func (m *inbound) giveUpSpool(c *conn) {
	m.mu.Lock()
	defer m.mu.Unlock()
	mine := m.claims[c]
	m.spooled -= int64(mine.length)
	mine.maySpool, mine.spooled = false, false
}

// movedToSpool frees the memory of a packet whose start is now in its file.
func (m *inbound) movedToSpool(c *conn) {
	m.mu.Lock()
	defer m.mu.Unlock()
	mine := m.claims[c]
	m.used -= mine.held
	mine.held, mine.wanted = 0, 0
	m.grantWaiting()
}

// awaitLoad waits until a fully spooled packet may be loaded into memory. No other is loaded until release is called.
func (m *inbound) awaitLoad(c *conn) {
	m.loading <- struct{}{}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.claims[c].loaded = true
}

func (m *inbound) release(c *conn) {
	m.mu.Lock()
	defer m.mu.Unlock()
	mine := m.claims[c]
	delete(m.claims, c)
	if m.overdrawn == mine {
		m.overdrawn = nil
	} else {
		m.used -= mine.held
	}
	if mine.spooled {
		m.spooled -= int64(mine.length)
	}
	if mine.loaded {
		<-m.loading
	}
	m.waiting = slices.DeleteFunc(m.waiting, func(other *claim) bool { return other == mine })
	m.grantWaiting()
}

// grantWaiting gives room to the waiting claims, starting from the oldest and from the newest on alternate calls. Oldest
// first means that nobody waits for ever. Newest first means that a live client does not wait behind a whole crowd of
// stalled ones.
func (m *inbound) grantWaiting() {
	if len(m.waiting) == 0 {
		return
	}
	m.newestFirst = !m.newestFirst
	order := slices.All(m.waiting)
	if m.newestFirst {
		order = slices.Backward(m.waiting)
	}
	now := m.broker.uptime()
	for i, claim := range order {
		if m.grant(claim) {
			claim.progressAt, m.waiting[i] = now, nil // the wait was not its fault
		}
	}
	m.waiting = slices.DeleteFunc(m.waiting, func(claim *claim) bool { return claim == nil })
}

// review closes the connections whose packets have stalled. Each waiting reader calls it, and only the first in line
// does the work.
func (m *inbound) review(caller *claim) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if len(m.waiting) == 0 || m.waiting[0] != caller {
		return
	}
	now := m.broker.uptime()
	for c, claim := range m.claims {
		patience := stalledAfter
		if !claim.loggedIn {
			patience = loginStalledAfter
		}
		read, reading := c.bytesRead.Load(), c.waitingSince.Load() > 0
		switch {
		case read-claim.progress >= progressBytes:
			claim.progress, claim.progressAt = read, now
		case reading && now-claim.progressAt > patience:
			c.abort(wire.Errorf(wire.QuotaExceeded, "its packet of %d bytes stalled while others were waiting for the memory", claim.length))
		}
	}
	if m.spoolHasRoom(caller.length) && caller.maySpool {
		m.grantWaiting()
	}
}
