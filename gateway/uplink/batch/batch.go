// Package batch is the one driver for upstreams that take a batch of messages and answer. A kind supplies a
// Client. The driver connects, fails over, sizes and splits batches, notices silence, and consults the
// judge. It promises that:
//
//   - A message is done only when Send has returned nil for a batch that held it, or a Partial that names it.
//   - A lane is in one batch at a time, and nothing is sent behind a message that must be sent again,
//     except the one message with which a lane looks past a suspect.
//   - A failure counts against a message only when that was sent alone, all the others were taken, or an Unfit names it.
//   - Every wait has a limit, which grows with the bytes that may still be on their way.
package batch

import (
	"cmp"
	"context"
	"errors"
	"net/url"
	"sync"
	"sync/atomic"
	"time"

	"layover/gateway/uplink"
	"layover/gateway/uplink/dial"
	"layover/gateway/uplink/judge"
	"layover/internal/problem"
	"layover/queue"
)

// IdleLimit is how long a Client may keep an idle connection. It is below the few minutes after which many routers forget one.
const IdleLimit = 4 * time.Minute

// Client speaks to one address. Its methods are called from several goroutines, and return soon after their
// context ends. Each tells the driver which connection it uses, through Watch, if it can.
type Client interface {
	// Ping gets any answer from the server, and delivers nothing.
	Ping(context.Context) error
	// Send returns nil when the server has taken all of the messages for good. An error says whose fault it is:
	//
	//   - a *Refusal: the server answered, and the messages may be at fault;
	//   - an *Unfit: some of the messages can never be taken, and the others are to be given to Send again;
	//   - a *Busy: the server asks for less;
	//   - an *uplink.Fault: the upstream's, whatever it is sent;
	//   - one that wraps an error of Dial: the link's;
	//   - any other: unknown. The driver pings to find out.
	//
	// If the server took some of the messages, the error goes inside a *Partial.
	Send(context.Context, []queue.Delivery) error
	// Close closes the connections that are idle. It is called whenever they may be dead, and last of all.
	Close()
}

// Dial opens a connection to the client's address, with the upstream's TLS and proxy.
type Dial func() (*dial.Conn, error)

// Refusal is an answer that says no to a batch. The driver splits that until the message at fault is alone.
type Refusal struct {
	// Cause is what the answer would mean for a message on its own: Rejected, Refused or Failed.
	Cause judge.Cause
	// Reason and Code are as in judge.Failure.
	Reason string
	Code   problem.Code
	// TooLarge says that the answer is about the size.
	TooLarge bool
	// Repeat says that the very same batch is worth sending again first.
	Repeat bool
	// RetryAfter, if set, pauses all sending to the upstream for that long.
	RetryAfter time.Duration
}

func (r *Refusal) Error() string { return r.Reason }

// Busy is an answer that asks the sender to slow down. It never counts against a message.
type Busy struct {
	Reason     string
	RetryAfter time.Duration
	// Unavailable says that another address, if there is one, should be used meanwhile.
	Unavailable bool
}

func (b *Busy) Error() string { return b.Reason }

// Partial is an answer that takes only some messages of a batch. A message that was taken is not sent again, unless an
// earlier message of its lane was not taken.
type Partial struct {
	// Taken has an entry for each message, of which at least one is false.
	Taken []bool
	// Err is what Send would have returned for the others.
	Err error
}

func (p *Partial) Error() string { return p.Err.Error() }

// Unfit names the messages of a batch that the server can never take, which spares the search for them.
type Unfit struct {
	// Outcomes are Rejected or Empty, by the message's index. There is at least one.
	Outcomes map[int]queue.Outcome
	// Sent says that the batch went to the server, and so counts against the rate limits.
	Sent bool
}

func (*Unfit) Error() string { return "some messages are unfit for the upstream" }

// Options configure the driver. Only Name, Queue, URLs and Open must be set.
type Options struct {
	uplink.Options

	// Protocol is what status shows.
	Protocol string
	// Open makes the client for an address. It does not connect.
	Open func(*url.URL, Dial) (Client, error)

	// Concurrency is how many batches may be in flight at once. The default is 4.
	Concurrency int
	// Delay is how long a message may wait for others.
	Delay time.Duration
	// MaxMessages bounds a batch: 2,500.
	MaxMessages int
	// MaxBytes, if set, bounds a batch of several messages, each of which counts for what Size gives.
	MaxBytes int
	// Size defaults to the message's own.
	Size func(*queue.Delivery) int
	// Compressed says that the client compresses batches. A typical ratio is assumed until the real one is measured.
	Compressed bool
	// SilenceTimeout is how long a request may go without progress, besides the time allowed for the round trip
	// and for its bytes: 8 seconds.
	SilenceTimeout time.Duration
}

// shutdownGrace lets requests that are nearly through finish, so that a restart seldom repeats them.
const shutdownGrace = time.Second

// Uplink is one upstream of a batch kind.
type Uplink struct {
	*uplink.Upstream
	options Options
	slots   chan struct{} // one entry for each batch that is out
	batches sync.WaitGroup
	// requests ends at shutdown. Requests outlive their session, so that a slow one neither holds up the
	// next session nor is lost to another's failure.
	requests context.Context

	serving     atomic.Bool
	failedPings atomic.Int32 // pings in a row that got no answer, although their connections opened
	refused     atomic.Bool  // the last session ended on a Fault, which a ping would not show
}

// New checks the options. It touches neither the network nor any file.
func New(options Options) (*Uplink, error) {
	if len(options.URLs) == 0 {
		return nil, errors.New("an upstream needs a url")
	}
	if min(options.Concurrency, options.MaxMessages, options.MaxBytes) < 0 || min(options.Delay, options.SilenceTimeout) < 0 {
		return nil, errors.New("a count or duration is negative")
	}
	if options.DialEvery > 0 {
		options.Delay = 0 // messages have gathered between calls
	}
	options.Concurrency = cmp.Or(options.Concurrency, queue.DefaultConcurrency)
	options.MaxMessages = cmp.Or(options.MaxMessages, maxBatchMessages)
	options.SilenceTimeout = cmp.Or(options.SilenceTimeout, 8*time.Second)
	if options.Size == nil {
		options.Size = func(m *queue.Delivery) int { return m.Size() }
	}
	upstream, err := uplink.New(options.Options)
	if err != nil {
		return nil, err
	}
	return &Uplink{Upstream: upstream, options: options, slots: make(chan struct{}, options.Concurrency)}, nil
}

// Run delivers until the context ends or the queue closes, and returns about a second later at most.
func (u *Uplink) Run(ctx context.Context) {
	u.Upstream.Run(func() {
		var abort context.CancelFunc
		u.requests, abort = context.WithCancel(context.WithoutCancel(ctx))
		defer abort()
		u.Connect(ctx, 0, u.open)
		defer time.AfterFunc(shutdownGrace, abort).Stop()
		u.batches.Wait()
	})
}
