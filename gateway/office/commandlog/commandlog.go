// Package commandlog keeps what became of the commands for each site: a count of each outcome, the latest commands, and
// those that the site still holds.
// Its memory and its records are bounded for a site, however many commands there are (TestTheLogIsBounded).
package commandlog

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"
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
	// saveEvery is the least time between two saves, and so also how much of the log a crash can lose.
	saveEvery = time.Second
)

// A site's totals are stored under totalsPrefix+SITE. Its entries are under entryPrefix+SITE/SLOT, in a ring of Kept slots.
// A command that the site holds has its entry under heldPrefix+SITE/SEQ instead, until it ends.
const (
	totalsPrefix = "g/office/c/"
	entryPrefix  = "g/office/e/"
	heldPrefix   = "g/office/k/"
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
	// held is by sequence number. unsavedHeld has the numbers whose records must be written or deleted.
	held        map[uint64]entry
	unsavedHeld map[uint64]bool
}

// Log records the outcomes of every site's commands. It is safe for concurrent use. It can be told of outcomes before Open,
// since commands expire as soon as their queue opens.
type Log struct {
	queue   *queue.Queue
	changed chan struct{}

	mutex sync.Mutex
	sites map[string]*site
}

// New returns an empty log.
func New() *Log { return &Log{sites: map[string]*site{}, changed: make(chan struct{}, 1)} }

// Open adds what a queue holds. A damaged record counts as none.
func (l *Log) Open(ctx context.Context, q *queue.Queue) error {
	l.queue = q
	err := q.Records(ctx, []byte(heldPrefix), func(record queue.Record) error {
		var e entry
		name, number, _ := strings.Cut(string(record.Key[len(heldPrefix):]), "/")
		seq, err := strconv.ParseUint(number, 10, 64)
		if err == nil && json.Unmarshal(record.Value, &e) == nil {
			l.change(name, func(s *site) { s.held[seq] = e })
		}
		return nil
	})
	if err != nil {
		return err
	}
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
		l.sites[name] = &site{totals: totals{Outcomes: map[api.CommandState]uint64{}}, held: map[uint64]entry{}, unsavedHeld: map[uint64]bool{}}
	}
	change(l.sites[name])
}

type outcome struct {
	state  api.CommandState
	reason string
}

var reachOutcomes = map[link.Reach]outcome{
	link.ReachSubscriber: {api.CommandDelivered, ""},
	link.ReachKept:       {api.CommandKept, ""},
	link.ReachNobody:     {api.CommandUnheard, ""},
	link.ReachExpired:    {api.CommandExpired, "it was older than the ttl of the site's route"},
	link.ReachNoRoute:    {api.CommandDropped, "no down route of the site matches it"},
	link.ReachOffline:    {api.CommandDropped, `it had waited, and the site's route has keep = "live"`},
	link.ReachInvalid:    {api.CommandDropped, "the site found it not valid"},

	link.ReachExpiredWhileHeld: {api.CommandExpired, "its subscriber at the site did not return in time"},
	link.ReachPurged:           {api.CommandCancelled, "it was purged at the site"},
	link.ReachSessionEnded:     {api.CommandDropped, "its subscriber's session at the site ended"},
	link.ReachGivenUp:          {api.CommandDropped, "the site had no room to hold it, or its subscriber could not take it"},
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
		if seq <= s.Arrived {
			return
		}
		s.Arrived = seq
		if reach != link.ReachHeld {
			l.add(s, id, topic, cmp.Or(reachOutcomes[reach], outcome{state: api.CommandArrived}))
			return
		}
		s.held[seq], s.unsavedHeld[seq] = newEntry(id, topic, outcome{state: api.CommandHeld}), true
		if len(s.held) > link.MaxHeld {
			l.endHeld(s, slices.Min(slices.Collect(maps.Keys(s.held))), outcome{api.CommandArrived, "the site holds too many for all to be followed"})
		}
		wakeup.Signal(l.changed)
	})
}

// Ended records the outcomes of commands that a site held. An outcome that is reported twice counts once.
func (l *Log) Ended(name string, ended []link.CommandReach) {
	l.change(name, func(s *site) {
		for _, end := range ended {
			l.endHeld(s, end.Seq, cmp.Or(reachOutcomes[end.Reach], outcome{api.CommandArrived, "the site held it, and does not know how that ended"}))
		}
	})
}

func (l *Log) endHeld(s *site, seq uint64, o outcome) {
	e, held := s.held[seq]
	if held {
		delete(s.held, seq)
		s.unsavedHeld[seq] = true
		l.add(s, e.ID, e.Topic, o)
	}
}

// Dropped is a queue's OnLocalDrop.
func (l *Log) Dropped(drop queue.LocalDrop) {
	session := broker.LaneOwner(drop.Lane)
	name, isSite := broker.SiteOfSession(session)
	if isSite && drop.ID != "" {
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
	s.unsaved = append(s.unsaved, newEntry(id, topic, o))
	wakeup.Signal(l.changed)
}

func newEntry(id, topic string, o outcome) entry {
	return entry{
		ID: strings.Clone(uplink.Excerpt(id)), Topic: strings.Clone(uplink.Excerpt(topic)), State: o.state, Reason: o.reason,
		Time: time.Now().UTC().Truncate(time.Millisecond),
	}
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
		if len(s.unsaved)+len(s.unsavedHeld) == 0 {
			continue
		}
		var changes []queue.Change
		for seq := range s.unsavedHeld {
			if e, held := s.held[seq]; held {
				changes = append(changes, record(heldKey(name, seq), e))
			} else {
				changes = append(changes, queue.Change{Key: heldKey(name, seq), Delete: true})
			}
		}
		clear(s.unsavedHeld)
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

func heldKey(name string, seq uint64) []byte {
	return fmt.Appendf(nil, "%s%s/%d", heldPrefix, name, seq)
}

func record[T entry | totals](key []byte, value T) queue.Change {
	encoded, _ := json.Marshal(value) // it fails only for a clock beyond the year 9999, which costs the entry
	return queue.Change{Key: key, Value: encoded}
}

// Outcomes counts a site's finished commands, and those that it holds now.
func (l *Log) Outcomes(name string) map[api.CommandState]uint64 {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	counts := map[api.CommandState]uint64{}
	if s := l.sites[name]; s != nil {
		maps.Copy(counts, s.Outcomes)
		if len(s.held) > 0 {
			counts[api.CommandHeld] = uint64(len(s.held))
		}
	}
	return counts
}

// Latest gives the commands that a site holds and then its finished ones, each newest first.
func (l *Log) Latest(ctx context.Context, name string) ([]api.Command, error) {
	// The entries in memory are read first. If some are saved before the store is read, they get numbers of at least
	// written, and the read skips them so that none is listed twice.
	var unsaved, stored, held []entry
	var written uint64
	l.change(name, func(s *site) {
		unsaved, written = slices.Clone(s.unsaved), s.Entries
		for _, seq := range slices.Sorted(maps.Keys(s.held)) {
			held = append(held, s.held[seq])
		}
	})
	err := l.queue.Records(ctx, []byte(entryPrefix+name+"/"), func(record queue.Record) error {
		var e entry
		if json.Unmarshal(record.Value, &e) == nil && e.Number < written {
			stored = append(stored, e)
		}
		return nil
	})
	slices.SortFunc(stored, func(a, b entry) int { return cmp.Compare(a.Number, b.Number) })
	finished, latest := slices.Concat(stored, unsaved), []api.Command{}
	for _, e := range slices.Backward(slices.Concat(finished[max(0, len(finished)-Kept):], held)) {
		latest = append(latest, api.Command{ID: e.ID, Topic: e.Topic, State: e.State, Reason: e.Reason, Time: e.Time})
	}
	return latest, err
}

// Forget deletes all of a site's records, and returns once that is on disk.
func (l *Log) Forget(ctx context.Context, name string) error {
	changes := []queue.Change{{Key: []byte(totalsPrefix + name), Delete: true}}
	l.change(name, func(s *site) {
		for _, seq := range slices.AppendSeq(slices.Collect(maps.Keys(s.held)), maps.Keys(s.unsavedHeld)) {
			changes = append(changes, queue.Change{Key: heldKey(name, seq), Delete: true})
		}
		delete(l.sites, name)
	})
	for number := range uint64(Kept) {
		changes = append(changes, queue.Change{Key: entryKey(name, number), Delete: true})
	}
	_, err := l.queue.Commit(ctx, queue.Write{Records: changes})
	return err
}
