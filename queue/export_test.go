package queue

import (
	"runtime"
	"time"

	"layover/queue/internal/format"
)

// These let a test be the writer, so that it decides what happens between any two turns.

// OpenStepped opens a queue whose turns happen only in Step.
var OpenStepped = newQueue

// Step runs one turn, and returns how long the writer would sleep.
func (q *Queue) Step() time.Duration {
	q.mutex.Lock()
	commands := q.takeInbox(nil)
	q.mutex.Unlock()
	return q.core.turn(commands, q.setStatus)
}

// During runs a call that waits for the writer, with a turn for each command that it sends.
func (q *Queue) During(call func()) {
	q.Step()
	finished := make(chan struct{})
	go func() {
		defer close(finished)
		call()
	}()
	for {
		select {
		case <-finished:
			return
		default:
		}
		q.mutex.Lock()
		waiting := len(q.inbox.commands) > 0
		q.mutex.Unlock()
		if waiting {
			q.Step()
		}
		runtime.Gosched()
	}
}

// Request is the first half of Take, Poll the second, and Withdraw its cancellation.
func (l *Link) Request(budget Budget) { l.request(budget) }
func (l *Link) Withdraw()             { l.queue.post(func(c *core) { c.dispatcher.withdraw(l) }) }

func (l *Link) Poll() (batch []Delivery, answered bool) {
	select {
	case batch = <-l.replies:
		return batch, true
	default:
		return nil, false
	}
}

// InMemory reports how many lanes, and how many bytes of messages, a stepped queue holds.
func (q *Queue) InMemory() (lanes, bytes int) { return q.core.table.MemoryUse() }

// SharedBytes is what a stepped queue counts as stored only once.
func (q *Queue) SharedBytes(upstream string) int64 {
	return q.core.table.Destination(upstream).SharedBytes()
}

// CheckMemory recounts what a stepped queue keeps running totals of.
func (q *Queue) CheckMemory() error { return q.core.table.CheckTotals() }

// StoredLanes reads from a store each lane's in-flight mark, by name.
func StoredLanes(store Store) (map[string]StoredLane, error) {
	page, err := store.Scan(Span{From: []byte{format.SpaceLane}, To: []byte{format.SpaceLane + 1}, MaxRecords: 1 << 20, MaxBytes: 1 << 30})
	lanes := map[string]StoredLane{}
	for _, record := range page.Records {
		r, err := format.DecodeLane(record.Value)
		if err != nil {
			return nil, err
		}
		lanes[format.LaneNameOf(record.Key)] = StoredLane{Started: r.Started, Mark: r.Mark, Count: r.Count, Attempts: r.Retry.Attempts}
	}
	return lanes, err
}

// StoredLane is part of a lane's record.
type StoredLane struct {
	Started               Moment
	Mark, Count, Attempts uint64
}

// MessageSpaces are the key spaces that an empty queue leaves empty.
var MessageSpaces = []byte{format.SpaceBlob, format.SpaceBlobCount, format.SpaceChunk, format.SpaceExpiry, format.SpaceGarbage, format.SpaceLaneIndex, format.SpaceLane, format.SpaceReady, format.SpaceWaiting, format.SpaceStandby}
