package broker

import (
	"cmp"
	"slices"
	"sync"
	"time"

	"layover/mqtt/wire"
)

const (
	// Packets up to modestPacket have a quarter of the intake to themselves.
	modestPacket = 256 << 10
	// While others wait for memory, a packet loses its own if nothing of it comes for stalledAfter, or if
	// it takes longer than tricklingAfter to fill what it was last given.
	stalledAfter   = 500 * time.Millisecond
	tricklingAfter = 5 * time.Second
	reviewInterval = 100 * time.Millisecond
)

// intake shares out the memory for large packets that are still arriving. When it runs short, readers wait.
// One of them at a time may overdraw, since they could all be holding half a packet.
type intake struct {
	broker *Broker

	mu        sync.Mutex
	claims    map[*conn]*claim
	waiting   []*claim // oldest packet first
	used      int      // by all but the overdrawn claim
	overdrawn *claim
}

type claim struct {
	length           int // of the whole packet
	held, wanted     int
	began, grantedAt time.Duration
	granted          chan struct{}
}

// reserve waits until the connection may hold size bytes of a packet.
func (m *intake) reserve(c *conn, size, length int) error {
	claim := m.request(c, size, length)
	limit := m.broker.limits().StallTimeout
	for began := time.Now(); time.Since(began) < limit; m.evictStalled(claim) {
		select {
		case <-claim.granted:
			return nil
		case <-time.After(reviewInterval):
		}
		if c.deaf.Load() {
			return errStopped
		}
	}
	return wire.Errorf(wire.ServerBusy, "for %s there was no memory for a packet of %d bytes", limit, length)
}

func (m *intake) request(c *conn, size, length int) *claim {
	m.mu.Lock()
	defer m.mu.Unlock()
	mine := m.claims[c]
	if mine == nil {
		if m.claims == nil {
			m.claims = map[*conn]*claim{}
		}
		mine = &claim{length: length, began: m.broker.uptime(), granted: make(chan struct{}, 1)}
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

func (m *intake) grant(claim *claim) bool {
	limit := m.broker.limits().inboundMemory()
	if claim.length > modestPacket {
		limit -= limit / 4
	}
	switch more := claim.wanted - claim.held; {
	case m.overdrawn == claim:
	case more == 0 || m.used+more <= limit:
		m.used += more
	case m.overdrawn == nil:
		m.overdrawn = claim
		m.used -= claim.held
	default:
		return false
	}
	claim.held, claim.grantedAt = claim.wanted, m.broker.uptime()
	claim.granted <- struct{}{}
	return true
}

func (m *intake) release(c *conn) {
	m.mu.Lock()
	defer m.mu.Unlock()
	mine := m.claims[c]
	delete(m.claims, c)
	if m.overdrawn == mine {
		m.overdrawn = nil
	} else {
		m.used -= mine.held
	}
	// Newest first, so that a live client does not queue behind a crowd that will turn out to be stalled.
	for _, other := range slices.Backward(m.waiting) {
		if other != mine {
			m.grant(other)
		}
	}
	m.waiting = slices.DeleteFunc(m.waiting, func(other *claim) bool { return other == mine || other.held == other.wanted })
}

// evictStalled is called by each waiting reader, and only the first in line does the work.
func (m *intake) evictStalled(caller *claim) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if len(m.waiting) == 0 || m.waiting[0] != caller {
		return
	}
	now := m.broker.uptime()
	for c, claim := range m.claims {
		since := time.Duration(c.waitingSince.Load())
		if since > 0 && (now-since > stalledAfter || now-claim.grantedAt > tricklingAfter) {
			c.abort(wire.Errorf(wire.QuotaExceeded, "its packet of %d bytes stalled while others were waiting for the memory", claim.length))
		}
	}
}
