package gateway

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/rs/zerolog"

	"layover/gateway/logging"
	"layover/mqtt/broker"
	"layover/queue"
)

var loggedDropsKey = []byte("g/logged-drops")

// dropLogBackoff spaces out the log lines about one kind of drop. The wait grows for as long as the drops continue.
var dropLogBackoff = queue.Backoff{First: 10 * time.Second, Max: 15 * time.Minute}

// refusedReason is logged like a drop reason, for messages that the queue never accepted.
const refusedReason = "refused"

// dropLog logs dropped and refused messages by watching the counters, so everything that is counted is logged, and a
// flood takes only a few lines. It stores how far it has logged each ledger, so that a crash hides nothing. It is not
// safe for concurrent use.
type dropLog struct {
	queue *queue.Queue
	log   zerolog.Logger
	// ledgers has the counters of each upstream by reason.
	ledgers map[string]map[string]*dropCounter
	// subscribers follows the broker's own count, which starts again with each run.
	subscribers dropCounter
}

// dropCounter remembers how much of a rising count of drops has been logged. It is stored as JSON.
type dropCounter struct {
	Logged uint64

	lines int       // lines logged since the last long spell with no drop
	next  time.Time // the earliest time for the next line
}

// due returns how many drops to log now, and records them as logged.
func (c *dropCounter) due(total uint64, now time.Time) (count uint64) {
	c.Logged = min(c.Logged, total) // a repair may set a ledger back
	if total == c.Logged || now.Before(c.next) {
		return 0
	}
	if now.Sub(c.next) > dropLogBackoff.Max {
		c.lines = 0
	}
	count, c.Logged = total-c.Logged, total
	c.lines++
	c.next = now.Add(dropLogBackoff.Delay(c.lines, 1))
	return count
}

func newDropLog(ctx context.Context, q *queue.Queue, log zerolog.Logger) (*dropLog, error) {
	d := &dropLog{queue: q, log: log, ledgers: map[string]map[string]*dropCounter{}}
	stored, found, err := q.Record(ctx, loggedDropsKey)
	if found {
		err = json.Unmarshal(stored, &d.ledgers)
	}
	if err != nil {
		return nil, fmt.Errorf("reading which drops have been logged: %w", err)
	}
	return d, nil
}

// update logs what is due.
func (d *dropLog) update(stats broker.Stats, now time.Time) {
	upstreams, changed := d.queue.Status().Upstreams, false
	for _, name := range slices.Sorted(maps.Keys(upstreams)) {
		for reason, total := range upstreams[name].Dropped {
			changed = d.logLedger(name, queue.DropReason(reason).String(), total, now) || changed
		}
		changed = d.logLedger(name, refusedReason, upstreams[name].Refused, now) || changed
	}
	if changed {
		value, _ := json.Marshal(d.ledgers) // plain data, which always encodes
		d.queue.Submit(queue.Write{Records: []queue.Change{{Key: loggedDropsKey, Value: value}}, Patient: true}, nil)
	}
	if count := d.subscribers.due(stats.Dropped, now); count > 0 {
		logging.Always(d.log.Warn()).Uint64("messages", count).Uint64("total", stats.Dropped).
			Msg("dropped unstored messages for local subscribers")
	}
}

func (d *dropLog) logLedger(upstream, reason string, total uint64, now time.Time) (logged bool) {
	counter := d.ledgers[upstream][reason]
	if counter == nil {
		if total == 0 {
			return false
		}
		if d.ledgers[upstream] == nil {
			d.ledgers[upstream] = map[string]*dropCounter{}
		}
		counter = &dropCounter{}
		d.ledgers[upstream][reason] = counter
	}
	count := counter.due(total, now)
	if count == 0 {
		return false
	}
	level, message := zerolog.WarnLevel, "dropped messages"
	switch reason {
	case queue.DroppedSuperseded.String(), queue.DroppedThinned.String():
		level = zerolog.InfoLevel // expected: keep = "latest" and thinning drop messages on purpose
	case queue.DroppedStandby.String():
		level, message = zerolog.InfoLevel, "dropped a standby's copies of delivered messages"
	case refusedReason:
		message = "refused messages, which are lost unless their publishers send them again"
	}
	logging.Always(d.log.WithLevel(level)).Str("upstream", upstream).Str("reason", reason).
		Uint64("messages", count).Uint64("total", total).Msg(message)
	return true
}

// close logs every drop that has not been logged yet, without waiting for the backoff.
func (d *dropLog) close(ctx context.Context, stats broker.Stats) {
	// Wait for an empty write, so that the ledgers include every earlier write. They do even if the save fails.
	_, _ = d.queue.Commit(ctx, queue.Write{})
	d.update(stats, time.Now().Add(dropLogBackoff.Max))
}
