// Package commandlog keeps what became of the commands for each site: a count of each outcome, and the latest commands.
// Its memory and its records are bounded for a site, however many commands there are (TestTheLogIsBounded).
package commandlog

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"layover/gateway/admin/api"
	"layover/gateway/uplink"
	"layover/gateway/uplink/dial"
	"layover/internal/link"
	"layover/internal/wakeup"
	"layover/mqtt/broker"
	"layover/queue"
)

const (
	// Kept is how many finished commands of a site can be listed.
	Kept = 100
	// saveEvery is the least time between two saves, and so what a crash can take from the log.
	saveEvery = time.Second
)

// The records are totals under totalsPrefix+SITE, and entries under entryPrefix+SITE/SLOT, where the slots are used in turn.
const (
	totalsPrefix = "g/office/c/"
	entryPrefix  = "g/office/e/"
)

type totals struct {
	Outcomes map[api.CommandState]uint64 `json:"outcomes"`
	// Entries is how many have been written.
	Entries uint64 `json:"entries"`
	// Arrived is the sequence number of the last command that the site acknowledged.
	Arrived uint64 `json:"arrived"`
}

type entry struct {
	Number uint64           `json:"number"`
	ID     string           `json:"id"`
	Topic  string           `json:"topic"`
	State  api.CommandState `json:"state"`
	Reason string           `json:"reason,omitzero"`
	Time   time.Time        `json:"time"`
}

type site struct {
	totals
	unsaved []entry
}

// Log is safe for concurrent use. It can be told of outcomes before Open, since commands expire as soon as their queue opens.
type Log struct {
	queue   *queue.Queue
	changed chan struct{}

	mutex sync.Mutex
	sites map[string]*site
}

// New returns an empty log.
func New() *Log { return &Log{sites: map[string]*site{}, changed: make(chan struct{}, 1)} }

// Open adds the totals that a queue holds. A damaged record counts as none.
func (l *Log) Open(ctx context.Context, q *queue.Queue) error {
	l.queue = q
	return q.Records(ctx, []byte(totalsPrefix), func(record queue.Record) error {
		var stored totals
		if json.Unmarshal(record.Value, &stored) == nil {
			l.change(string(record.Key[len(totalsPrefix):]), func(s *site) {
				s.Entries, s.Arrived = stored.Entries, stored.Arrived
				for state, count := range stored.Outcomes {
					s.Outcomes[state] += count
				}
			})
		}
		return nil
	})
}

func (l *Log) change(name string, change func(*site)) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	if l.sites[name] == nil {
		l.sites[name] = &site{totals: totals{Outcomes: map[api.CommandState]uint64{}}}
	}
	change(l.sites[name])
}

type outcome struct {
	state  api.CommandState
	reason string
}

var reachOutcomes = map[link.Reach]outcome{
	link.ReachSubscriber: {api.CommandDelivered, ""},
	link.ReachHeld:       {api.CommandHeld, ""},
	link.ReachNobody:     {api.CommandUnheard, ""},
	link.ReachExpired:    {api.CommandExpired, "it was older than the ttl of the site's route"},
	link.ReachNoRoute:    {api.CommandDropped, "no down route of the site matches it"},
	link.ReachOffline:    {api.CommandDropped, `it had waited, and the site's route has keep = "live"`},
	link.ReachInvalid:    {api.CommandDropped, "the site found it not valid"},
}

var dropOutcomes = map[queue.DropReason]outcome{
	queue.DroppedExpired:   {api.CommandExpired, "its expiry passed at the office"},
	queue.DroppedPurged:    {api.CommandCancelled, ""},
	queue.DroppedOverflow:  {api.CommandDropped, "the office had no room for it"},
	queue.DroppedAbandoned: {api.CommandDropped, "it is too large for the site, or the site may not read it"},
}

// Arrived notes a command that a site has acknowledged. One that was sent again counts once.
func (l *Log) Arrived(name string, seq uint64, id, topic string, reach link.Reach) {
	l.change(name, func(s *site) {
		if seq > s.Arrived {
			s.Arrived = seq
			l.add(s, id, topic, cmp.Or(reachOutcomes[reach], outcome{state: api.CommandArrived}))
		}
	})
}

// Dropped is a queue's OnLocalDrop.
func (l *Log) Dropped(drop queue.LocalDrop) {
	session := broker.LaneOwner(drop.Lane)
	name, isSite := broker.SiteOfSession(session)
	if isSite {
		l.change(name, func(s *site) {
			l.add(s, drop.ID, drop.Topic, cmp.Or(dropOutcomes[drop.Reason], outcome{api.CommandDropped, drop.Reason.String()}))
		})
	}
}

func (l *Log) add(s *site, id, topic string, o outcome) {
	s.Outcomes[o.state]++
	if len(s.unsaved) == Kept {
		s.unsaved = s.unsaved[1:]
	}
	s.unsaved = append(s.unsaved, entry{
		ID: strings.Clone(uplink.Excerpt(id)), Topic: strings.Clone(uplink.Excerpt(topic)), State: o.state, Reason: o.reason,
		Time: time.Now().UTC().Truncate(time.Millisecond),
	})
	wakeup.Signal(l.changed)
}

// Run saves the log until the context ends.
func (l *Log) Run(ctx context.Context) {
	for ctx.Err() == nil {
		select {
		case <-l.changed:
			l.Save()
			_ = dial.Sleep(ctx, saveEvery)
		case <-ctx.Done():
		}
	}
}

// Save submits what is new. It does not wait, since the queue retries a failed save and finishes all before it closes.
func (l *Log) Save() {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	for name, s := range l.sites {
		if len(s.unsaved) == 0 {
			continue
		}
		var changes []queue.Change
		for _, e := range s.unsaved {
			e.Number, s.Entries = s.Entries, s.Entries+1
			changes = append(changes, record(entryKey(name, e.Number), e))
		}
		s.unsaved = nil
		l.queue.Submit(queue.Write{Records: append(changes, record([]byte(totalsPrefix+name), s.totals)), Patient: true}, nil)
	}
}

func entryKey(name string, number uint64) []byte {
	return fmt.Appendf(nil, "%s%s/%d", entryPrefix, name, number%Kept)
}

func record[T entry | totals](key []byte, value T) queue.Change {
	encoded, _ := json.Marshal(value) // it fails only for a clock beyond the year 9999, which costs the entry
	return queue.Change{Key: key, Value: encoded}
}

// Outcomes counts a site's finished commands.
func (l *Log) Outcomes(name string) map[api.CommandState]uint64 {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	counts := map[api.CommandState]uint64{}
	if s := l.sites[name]; s != nil {
		maps.Copy(counts, s.Outcomes)
	}
	return counts
}

// Latest gives a site's finished commands, newest first.
func (l *Log) Latest(ctx context.Context, name string) ([]api.Command, error) {
	// Those in memory are read first. Any that are saved meanwhile have numbers from written on, and are passed over.
	var unsaved, stored []entry
	var written uint64
	l.change(name, func(s *site) { unsaved, written = slices.Clone(s.unsaved), s.Entries })
	err := l.queue.Records(ctx, []byte(entryPrefix+name+"/"), func(record queue.Record) error {
		var e entry
		if json.Unmarshal(record.Value, &e) == nil && e.Number < written {
			stored = append(stored, e)
		}
		return nil
	})
	slices.SortFunc(stored, func(a, b entry) int { return cmp.Compare(a.Number, b.Number) })
	latest := []api.Command{}
	for _, e := range slices.Backward(append(stored, unsaved...)) {
		latest = append(latest, api.Command{ID: e.ID, Topic: e.Topic, State: e.State, Reason: e.Reason, Time: e.Time})
	}
	return latest[:min(len(latest), Kept)], err
}

// Forget deletes all of a site's, and returns once that is on disk.
func (l *Log) Forget(ctx context.Context, name string) error {
	l.mutex.Lock()
	delete(l.sites, name)
	l.mutex.Unlock()
	changes := []queue.Change{{Key: []byte(totalsPrefix + name), Delete: true}}
	for number := range uint64(Kept) {
		changes = append(changes, queue.Change{Key: entryKey(name, number), Delete: true})
	}
	_, err := l.queue.Commit(ctx, queue.Write{Records: changes})
	return err
}
