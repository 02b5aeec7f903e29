package uplink

import (
	"context"
	"maps"
	"sync"
	"time"

	"layover/gateway/uplink/dial"
	"layover/internal/problem"
	"layover/internal/wakeup"
)

const (
	// invalidFor is how long an invalid message stays a problem.
	invalidFor = 10 * time.Minute
	// reportEvery is the least time between two reports, so that a flood fills neither the log nor the disk.
	reportEvery = time.Second
)

// Drops counts, logs and saves what a downlink discards. It is safe for concurrent use.
type Drops struct {
	upstream *Upstream
	wake     chan struct{}

	mutex      sync.Mutex
	unreported map[Drop]dropped
}

// dropped is a number of messages, and the last of them.
type dropped struct {
	count uint64
	topic string
	fault error
}

// NewDrops returns a counter of dropped messages. The caller must call its Run method, which logs and saves the counts.
func (u *Upstream) NewDrops() *Drops {
	return &Drops{upstream: u, wake: make(chan struct{}, 1), unreported: map[Drop]dropped{}}
}

// Add counts a message. A fault, if there is one, is shown as a problem.
func (d *Drops) Add(reason Drop, topic string, fault error) {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	d.unreported[reason] = dropped{d.unreported[reason].count + 1, topic, fault}
	wakeup.Signal(d.wake)
}

// Run reports and saves the counts until the context ends.
func (d *Drops) Run(ctx context.Context) {
	options, health := &d.upstream.options, d.upstream.Health
	key, counts := []byte("u/downlink-dropped/"+options.Name), map[string]uint64{}
	LoadRecord(context.WithoutCancel(ctx), options, key, &counts)
	health.SetDownlinkDropped(maps.Clone(counts))
	var over <-chan time.Time
	for running := true; running; {
		select {
		case <-d.wake:
		case <-over:
			health.Clear(problem.DownlinkDropping)
		case <-ctx.Done():
			running = false
		}
		d.mutex.Lock()
		news := d.unreported
		d.unreported = map[Drop]dropped{}
		d.mutex.Unlock()
		if len(news) == 0 {
			continue
		}
		for reason, last := range news {
			counts[string(reason)] += last.count
			topic := Excerpt(last.topic)
			health.log.Warn().Str("reason", string(reason)).Uint64("count", last.count).Str("last_topic", topic).
				Msg("dropped messages from the upstream")
			if last.fault != nil {
				over = time.After(invalidFor)
				health.Raise(problem.New(problem.DownlinkDropping,
					"a message from it on %q was dropped: %v.", topic, last.fault))
			}
		}
		SaveRecord(options.Queue, key, counts)
		health.SetDownlinkDropped(maps.Clone(counts))
		_ = dial.Sleep(ctx, reportEvery)
	}
}
