// Package held follows the commands that a site keeps for sessions that are away, until their office has heard how each
// one ended. It outlives uplinks, restarts and crashes (TestEndsSurviveARestart), and is bounded (TestTheOldestGiveWay).
package held

import (
	"cmp"
	"context"
	"encoding/json"
	"maps"
	"slices"
	"sync"

	"layover/internal/link"
	"layover/queue"
)

// prefix starts the key of each command's record. The command's id in this queue follows it.
const prefix = "u/link-held/"

// Command is a command from an office that is queued for one or more sessions that are away.
type Command struct {
	// Office is the id of the office that sent it, and Seq its number there.
	Office uint64 `json:"office"`
	Seq    uint64 `json:"seq"`
	// Lanes are the Local lanes that still have a copy. Once there are none, Reach says how it ended.
	Lanes []string   `json:"lanes,omitempty"`
	Reach link.Reach `json:"reach,omitzero"`
}

type command struct {
	Command
	// Number orders the commands by their arrival.
	Number uint64 `json:"number"`
}

// Tracker follows the held commands. It is safe for concurrent use. Dropped may be called before Open, since messages expire
// as soon as their queue opens.
type Tracker struct {
	mutex    sync.Mutex
	queue    *queue.Queue
	early    []queue.LocalDrop
	commands map[string]*command // by id in this queue
	next     uint64
	changed  chan struct{}
}

// New returns a tracker that follows nothing yet.
func New() *Tracker { return &Tracker{commands: map[string]*command{}, changed: make(chan struct{})} }

// Open loads the commands from a queue's records. Call it before the sessions' lanes are read. If a command's last copy has
// vanished with no drop reported, as after a crash or a repair, the command ends as ReachUnknown.
func (t *Tracker) Open(ctx context.Context, q *queue.Queue) error {
	stored := map[string]*command{}
	err := q.Records(ctx, []byte(prefix), func(record queue.Record) error {
		c := new(command)
		if json.Unmarshal(record.Value, c) != nil {
			c = new(command) // a damaged record belongs to no office, and is the first to be evicted
		}
		stored[string(record.Key[len(prefix):])] = c
		return nil
	})
	if err != nil {
		return err
	}
	gone := missingCopies(ctx, q, stored)
	t.mutex.Lock()
	defer t.mutex.Unlock()
	t.queue, t.commands = q, stored
	for _, c := range stored {
		t.next = max(t.next, c.Number+1)
	}
	for _, drop := range t.early {
		t.dropped(drop)
	}
	t.early = nil
	for missing := range gone {
		t.removeCopy(missing, link.ReachUnknown)
	}
	return nil
}

type laneCopy struct{ lane, id string }

func missingCopies(ctx context.Context, q *queue.Queue, commands map[string]*command) map[laneCopy]bool {
	missing, lanes := map[laneCopy]bool{}, map[string]bool{}
	for id, c := range commands {
		for _, lane := range c.Lanes {
			missing[laneCopy{lane, id}], lanes[lane] = true, true
		}
	}
	for lane := range lanes {
		// What cannot be read counts as missing, since it is no reason to keep a site from starting.
		_ = q.Messages(ctx, queue.Selection{Upstream: queue.Local, Lane: &lane}, func(m queue.Stored) error {
			delete(missing, laneCopy{lane, m.ID})
			return nil
		})
	}
	return missing
}

// Follow adds a command that this queue has stored under an id. Beyond link.MaxHeld the oldest is forgotten, as at the office.
func (t *Tracker) Follow(id string, c Command) {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	t.commands[id] = &command{c, t.next}
	t.next++
	t.save(id)
	if len(t.commands) > link.MaxHeld {
		t.forget(slices.MinFunc(slices.Collect(maps.Keys(t.commands)), func(a, b string) int {
			return cmp.Compare(t.commands[a].Number, t.commands[b].Number)
		}))
	}
}

// Delivered is a queue's OnLocalDelivery. A command counts as delivered as soon as one subscriber has it.
func (t *Tracker) Delivered(id string) {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	if c := t.commands[id]; c != nil && len(c.Lanes) > 0 {
		t.end(id, link.ReachSubscriber)
	}
}

// Dropped is for a queue's OnLocalDrop.
func (t *Tracker) Dropped(drop queue.LocalDrop) {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	const maxEarly = 10 * link.MaxHeld // Open notices any further drops as missing copies
	if t.queue != nil {
		t.dropped(drop)
	} else if len(t.early) < maxEarly {
		t.early = append(t.early, queue.LocalDrop{Lane: drop.Lane, ID: drop.ID, Reason: drop.Reason})
	}
}

func (t *Tracker) dropped(drop queue.LocalDrop) {
	switch {
	case drop.ID == "":
		for id := range t.commands {
			t.removeCopy(laneCopy{drop.Lane, id}, link.ReachSessionEnded)
		}
	case drop.Reason == queue.DroppedExpired:
		t.removeCopy(laneCopy{drop.Lane, drop.ID}, link.ReachExpiredWhileHeld)
	case drop.Reason == queue.DroppedPurged:
		t.removeCopy(laneCopy{drop.Lane, drop.ID}, link.ReachPurged)
	default:
		t.removeCopy(laneCopy{drop.Lane, drop.ID}, link.ReachGivenUp)
	}
}

// removeCopy removes one lane's copy of a command. If that was the last copy, the command ends with reach.
func (t *Tracker) removeCopy(gone laneCopy, reach link.Reach) {
	c := t.commands[gone.id]
	if c == nil || !slices.Contains(c.Lanes, gone.lane) {
		return
	}
	c.Lanes = slices.DeleteFunc(c.Lanes, func(lane string) bool { return lane == gone.lane })
	if len(c.Lanes) == 0 {
		t.end(gone.id, reach)
	}
}

func (t *Tracker) end(id string, reach link.Reach) {
	t.commands[id].Lanes, t.commands[id].Reach = nil, reach
	t.save(id)
	close(t.changed)
	t.changed = make(chan struct{})
}

// save submits a command's record. It need not wait, because the queue retries a failed save and finishes all saves before
// it closes.
func (t *Tracker) save(id string) {
	value, _ := json.Marshal(t.commands[id]) // only numbers and strings
	t.queue.Submit(queue.Write{Records: []queue.Change{{Key: []byte(prefix + id), Value: value}}}, nil)
}

func (t *Tracker) forget(id string) {
	delete(t.commands, id)
	t.queue.Submit(queue.Write{Records: []queue.Change{{Key: []byte(prefix + id), Delete: true}}, Patient: true}, nil)
}

// Ended gives the outcomes that an office has not yet answered with Noted, in the order of Seq. changed is closed when there
// may be more.
func (t *Tracker) Ended(office uint64) (ended []link.CommandReach, changed <-chan struct{}) {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	for _, c := range t.commands {
		if c.Office == office && len(c.Lanes) == 0 {
			ended = append(ended, link.CommandReach{Seq: c.Seq, Reach: c.Reach})
		}
	}
	slices.SortFunc(ended, func(a, b link.CommandReach) int { return cmp.Compare(a.Seq, b.Seq) })
	return ended, t.changed
}

// Noted forgets the commands that Ended gave, once the office has stored their outcomes.
func (t *Tracker) Noted(office uint64, ended []link.CommandReach) {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	for id, c := range t.commands {
		if c.Office == office && len(c.Lanes) == 0 && slices.Contains(ended, link.CommandReach{Seq: c.Seq, Reach: c.Reach}) {
			t.forget(id)
		}
	}
}
