// Package layover is the uplink from a site to its office, over the protocol of package link. It promises that:
//
//   - An office stores each message once, in its lane's order. Before a block is sent, the journal has on disk which
//     messages it holds, so the office's receipt says which need not go again.
//   - A command is passed on once, and acknowledged only when it is stored.
//   - Only the office's word parks a message. A lost connection never counts against one.
//
// One goroutine runs a session and owns its Sender. Reading, writing and taking from the queue run beside it.
// Commands have a goroutine of their own, since a slow subscriber must not hold up the readings.
package layover

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"layover/gateway/uplink"
	"layover/gateway/uplink/dial"
	"layover/internal/link"
	"layover/internal/problem"
	"layover/internal/wakeup"
	"layover/queue"
)

// Options configure an uplink. It needs a Name, a Queue and URLs.
type Options struct {
	// Backoff defaults to a quarter of a second, doubling up to thirty.
	uplink.Options
	// A Keepalive of zero is the default.
	Settings
	Login    Login
	Downlink uplink.Downlink
	Operator uplink.Operator
	// OnStateLost, if set, is called when the office has been restored or wiped, and so may lack retained values.
	OnStateLost func()
	// SilenceTimeout is how long an answer may be overdue, on top of the time that the bytes in flight need. The default is
	// 15 seconds.
	SilenceTimeout time.Duration
}

// Uplink forwards one upstream's backlog to an office, and brings down its commands.
type Uplink struct {
	*uplink.Upstream
	options  Options
	commands *commands
	// byteLimits is nil if no rate limit is in bytes.
	byteLimits *dial.WireLimits
	flushed    chan struct{}
	// flushedBefore is the queue's running time just after the last Flush.
	flushedBefore atomic.Uint64

	// logins counts the CONNECTs that were sent, and streams the sessions that got as far as a Hello.
	logins, streams atomic.Int64

	// The rest belongs to the one session that is being served.
	reporter      reporter
	cutAfter      int64 // for link.SenderOptions
	silences      int   // sessions in a row that ended in silence, with nothing acknowledged
	shown         []problem.Code
	restoredUntil time.Time // when to stop showing that the office was restored
}

// New checks the options. It touches neither the network nor any file.
func New(options Options) (*Uplink, error) {
	switch {
	case len(options.URLs) == 0:
		return nil, errors.New("a layover upstream needs a url")
	case len(options.Downlink.Filters) > link.MaxFilters:
		return nil, fmt.Errorf("a layover upstream can have at most %d topics in its down routes", link.MaxFilters)
	}
	options.Dial.TLSSchemes = Kind().TLSSchemes
	options.Backoff = cmp.Or(options.Backoff, queue.Backoff{First: 250 * time.Millisecond, Max: 30 * time.Second})
	options.Keepalive = cmp.Or(options.Keepalive, defaultKeepalive)
	if options.DialEvery > 0 {
		options.BatchDelay = 0 // messages have gathered between calls
	}
	if calls := options.Operator.Calls; calls != nil {
		options.KeepsCall = func() bool { return calls.Running(options.Name) }
	}
	options.SilenceTimeout = cmp.Or(options.SilenceTimeout, 15*time.Second)
	options.Downlink.MaxPayload = cmp.Or(options.Downlink.MaxPayload, 4<<20)
	if options.Downlink.Turn == nil {
		options.Downlink.Turn = make(chan struct{}, 1)
	}
	// Byte limits count the bytes on the wire, which the Pacer does not see. It gets only the limits on messages.
	var inBytes, inMessages []dial.RateLimit
	for _, limit := range options.RateLimits {
		if limit.Bytes {
			inBytes = append(inBytes, limit)
		} else {
			inMessages = append(inMessages, limit)
		}
	}
	options.RateLimits = inMessages
	upstream, err := uplink.New(options.Options)
	if err != nil {
		return nil, err
	}
	u := &Uplink{Upstream: upstream, options: options, flushed: make(chan struct{}, 1), reporter: newReporter()}
	u.commands = newCommands(u)
	if len(inBytes) > 0 {
		u.byteLimits, err = dial.NewWireLimits(options.Queue, options.Name, inBytes, u.Clock)
	}
	return u, err
}

// Run works until the context ends. It then waits up to two seconds for acknowledgements, and returns when all its
// goroutines have. Call it once, and close the queue only afterwards.
func (u *Uplink) Run(ctx context.Context) {
	u.Upstream.Run(func() {
		var helpers sync.WaitGroup
		defer helpers.Wait()
		ctx, stop := context.WithCancel(ctx)
		defer stop()
		helpers.Go(func() { u.commands.run(ctx) })
		helpers.Go(func() { u.commands.drops.Run(ctx) })
		u.Connect(ctx, 0, u.open)
		if u.byteLimits != nil {
			u.byteLimits.Save()
		}
	})
}

// State adds the limits in bytes, which the pacer does not know of.
func (u *Uplink) State() uplink.State {
	state := u.Upstream.State()
	if u.byteLimits != nil {
		state.LimitedBy = cmp.Or(state.LimitedBy, u.byteLimits.LimitedBy())
	}
	return state
}

// Flush also ends the batch delay of all that is queued.
func (u *Uplink) Flush() {
	u.flushedBefore.Store(u.options.Queue.Now().Run + 1)
	u.Upstream.Flush()
	wakeup.Signal(u.flushed)
}

// key gives the key prefix for one sort of this upstream's records.
func (u *Uplink) key(sort string) string { return "u/link/" + u.options.Name + "/" + sort }
