// Package uplink says what a kind of upstream is, and holds what all kinds share: the connect loop, health,
// and the link through which each message's outcome reaches the judge and the queue. It promises that:
//
//   - An upstream's health, problems and suspects outlive its connections, a pause and a reload. Its rate
//     windows and byte count outlive a restart too.
//   - A standby is dialled only while its main upstream cannot deliver. Waiting on standby or between calls is no failure.
//   - No password, token or query string reaches a log, an error or a State.
package uplink

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/url"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/rs/zerolog"

	"layover/gateway/uplink/dial"
	"layover/gateway/uplink/judge"
	"layover/internal/problem"
	"layover/internal/wakeup"
	"layover/queue"
)

// Uplink delivers one upstream's backlog. A kind gets all but Run by embedding an Upstream.
type Uplink interface {
	// Run works until the context ends. Call it once, and close the queue only afterwards.
	Run(context.Context)
	State() State
	Flush()
	History() *History
}

// Options are the settings that all kinds of upstream have.
type Options struct {
	// Name is the upstream's name in the queue.
	Name  string
	Queue *queue.Queue
	// Clock must be the clock that the queue was given. Nil is the system's.
	Clock queue.Clock
	Log   zerolog.Logger
	// History comes from the uplink that this one replaces, if any. The two uplinks must not run at once.
	History *History

	// URLs are in order of preference.
	URLs       []*url.URL
	Dial       dial.Options
	RateLimits []dial.RateLimit
	DataCap    dial.DataCap
	// StandbyFor, if set, names the main upstream. This one is then used only while that cannot deliver.
	StandbyFor string
	// Main must be set with StandbyFor. It gives the History of that upstream's present uplink, or nil, and must not block.
	Main func() *History
	// SessionTaken, if set, reports whether another upstream is connected under this one's session. It must not block.
	SessionTaken func() bool
	// DialEvery, if set, is the time from one call to the next. The upstream is not connected in between.
	DialEvery time.Duration
	// KeepsCall, if set, reports whether the kind has work under way that a call should wait for. It must not block.
	KeepsCall func() bool

	// Backoff paces attempts to reach the upstream. It defaults to one second, doubling up to thirty.
	Backoff queue.Backoff
	// ReturnAfter is how often the first of several addresses is tried while another is in use: five minutes.
	ReturnAfter time.Duration
	// OnChange, if set, is called when the upstream connects or disconnects. It must not block.
	OnChange func(State)
	// OnSent, if set, is called each time that a message which was sent gets an outcome. It must not block.
	OnSent func(*queue.Delivery)
}

// History is what has been learnt of an upstream, which one uplink hands on to the next.
type History struct {
	health  *Health
	running atomic.Pointer[Upstream]
	speed   atomic.Int64 // bytes a second, when the link last carried a load

	mutex  sync.Mutex
	judge  *judge.Judge
	latest time.Time // the latest time that consult has handed out
}

// Upstream holds the parts of an uplink that are the same for every kind. Each kind embeds it.
type Upstream struct {
	Clock  dial.Clock
	Dialer *dial.Dialer
	Meter  *dial.Meter
	Pacer  *dial.Pacer
	Health *Health

	options Options
	history *History
	skipped atomic.Int64 // messages that were taken and not sent, since the last Take
	// Refusals since the last acceptance or move to the next address, and the moves since the last acceptance.
	refusals, failovers atomic.Int32

	wake    chan struct{} // asks for the waiting lanes to be woken
	flushed chan struct{} // asks the connect loop to start afresh

	// These join the connect loop to the schedule of an upstream with DialEvery or StandbyFor.
	urgent              chan struct{} // a message of raised priority has come
	hasRaised, keptCall atomic.Bool
	dialTook            atomic.Int64 // the time.Duration of the last attempt to connect
}

// New reads the upstream's saved state from the queue, and touches neither the network nor any file.
func New(options Options) (*Upstream, error) {
	if options.Name == "" || options.Queue == nil {
		return nil, errors.New("an upstream needs a name and a queue")
	}
	options.Backoff = cmp.Or(options.Backoff, queue.Backoff{First: time.Second, Max: 30 * time.Second})
	history := options.History
	if history == nil {
		history = &History{health: NewHealth(options.Name, options.Log, options.OnChange), judge: judge.New(options.Queue.Backoff())}
	}
	u := &Upstream{
		Clock: dial.QueueClock(options.Queue, options.Clock), Health: history.health, options: options, history: history,
		wake: make(chan struct{}, 1), flushed: make(chan struct{}, 1), urgent: make(chan struct{}, 1),
	}
	var err error
	if u.Meter, err = dial.NewMeter(options.Queue, options.Name, options.DataCap, u.Clock, u.Health.log); err != nil {
		return nil, err
	}
	if u.Dialer, err = dial.New(options.Dial, u.Clock, u.Meter); err != nil {
		return nil, err
	}
	if u.Pacer, err = dial.NewPacer(options.Queue, options.Name, options.RateLimits, u.Clock, u.Meter); err != nil {
		return nil, err
	}
	return u, nil
}

// History is for the Options of the uplink that replaces this one.
func (u *Upstream) History() *History { return u.history }

// Run calls work, and keeps the upstream's state saved until that has returned.
func (u *Upstream) Run(work func()) {
	ctx, stop := context.WithCancel(context.Background())
	var helpers sync.WaitGroup
	helpers.Go(func() { u.Meter.Run(ctx) })
	helpers.Go(func() { u.wakeLanes(ctx) })
	u.Health.begin()
	u.history.running.Store(u)
	work()
	u.history.running.Store(nil)
	u.Health.Stopped()
	u.Pacer.Save()
	stop()
	helpers.Wait()
}

// wakeLanes ends the wait of lanes when the judge has changed its mind. Requests that come close together share one flush.
func (u *Upstream) wakeLanes(ctx context.Context) {
	for {
		select {
		case <-u.wake:
			_, _ = u.options.Queue.Flush(ctx, u.options.Name) // otherwise the lanes wake in their own time
			_ = dial.Sleep(ctx, u.options.Queue.Backoff().First/4)
		case <-ctx.Done():
			return
		}
	}
}

// Flush ends the waits for the next connection, for a retry and for a Retry-After. It does not end the wait for a rate
// limit.
func (u *Upstream) Flush() {
	u.consult(func(j *judge.Judge, _ time.Time) { j.Flush() })
	u.Pacer.Release()
	wakeup.Signal(u.wake)
	wakeup.Signal(u.flushed)
}

// consult calls use with exclusive access to the judge. Each call gets a later time than the call before, however coarse the
// clock is, because the judge relies on the order of events.
func (u *Upstream) consult(use func(j *judge.Judge, now time.Time)) {
	h := u.history
	h.mutex.Lock()
	defer h.mutex.Unlock()
	if now := time.Now(); now.After(h.latest) {
		h.latest = now
	} else {
		h.latest = h.latest.Add(time.Nanosecond)
	}
	before := h.judge.PausedUntil()
	use(h.judge, h.latest)
	if until := h.judge.PausedUntil(); !until.Equal(before) {
		u.Pacer.Pause(until)
	}
}

// hasRecentSuspect is Judge.HasRecentSuspect, which needs no clock.
func (u *Upstream) hasRecentSuspect(m *queue.Delivery) bool {
	u.history.mutex.Lock()
	defer u.history.mutex.Unlock()
	return u.history.judge.HasRecentSuspect(m)
}

// Now returns the time to record as a message's send time. It is in strict order with the other times that the judge sees.
func (u *Upstream) Now() (at time.Time) {
	u.consult(func(_ *judge.Judge, now time.Time) { at = now })
	return at
}

// Limit is how many messages should be in flight at once, according to the judge.
func (u *Upstream) Limit() (messages int) {
	u.consult(func(j *judge.Judge, _ time.Time) { messages = j.Limit() })
	return messages
}

// Ledger is the upstream's part of the queue's status.
func (u *Upstream) Ledger() queue.UpstreamStatus {
	return u.options.Queue.Status().Upstreams[u.options.Name]
}

// State is a snapshot for status. It never waits for the network or the disk.
func (u *Upstream) State() State {
	state := u.Health.State()
	state.Usage, state.CertificateExpires = u.Meter.Usage(), u.Dialer.CertificateExpires()
	state.PeriodLeft = u.Meter.PeriodLeft()
	state.StandbyFor, state.DialEvery = u.options.StandbyFor, u.options.DialEvery
	add := func(code problem.Code, format string, args ...any) {
		if !slices.ContainsFunc(state.Problems, func(shown problem.Problem) bool { return shown.Code == code }) {
			state.Problems = append(state.Problems, problem.New(code, "upstream %q: %s", state.Name, fmt.Sprintf(format, args...)))
		}
	}
	if usage := state.Usage; usage.Capped {
		add(problem.DataCapReached, "the data cap of %s is used up, so only routes of raised priority are sent. The rest waits on disk for the "+
			"next %s.", dial.DataCap{Bytes: usage.Cap, Per: usage.Period}, usage.Period)
	}
	if u.Ledger().InLanes() == 0 {
		return state
	}
	state.LimitedBy = u.Pacer.LimitedBy()
	u.consult(func(j *judge.Judge, now time.Time) {
		big, cut := j.Oversize(now)
		last, refusing := j.Refusing(now)
		if cut {
			add(problem.MessageTooBigForLink, "the link has failed %d times while a message of %s in lane %q was crossing. Its lane waits, and it is "+
				"tried less and less often, behind the others.",
				big.Failures, humanize.IBytes(uint64(big.Size)), Excerpt(big.Lane))
		} else if code := cmp.Or(last.Code, problem.UpstreamRefusing); refusing && state.Connected {
			add(code, "it has accepted nothing since it began to refuse messages, last with: %s", last.Reason)
		}
	})
	return state
}

// Delay is the wait after so many failures in a row to reach the upstream, counted from one. It is
// jittered, so that a fleet that lost its link together does not return together.
func (u *Upstream) Delay(failures int) time.Duration {
	return u.options.Backoff.Delay(failures, rand.Float64())
}

const (
	// longestCrossing is the most time allowed for bytes to reach the upstream once the next hop has taken them, unless the
	// link is known to need more.
	longestCrossing = 45 * time.Second
	// minSpeedSample is the fewest bytes from which a transfer is used to measure the link's speed.
	minSpeedSample = 32 << 10
)

// Carried records that so many bytes crossed the link, and were answered, in the given time.
func (u *Upstream) Carried(bytes int64, took time.Duration) {
	if bytes >= minSpeedSample && took > 0 {
		u.history.speed.Store(int64(float64(bytes) / took.Seconds()))
	}
}

// LongestCrossing is the most time to allow for bytes that a modem may still hold. Without such a limit, a link that dies in
// the middle of a big message would go unnoticed. The limit is based on the link's last measured speed. silences is how
// often the message has timed out before. Each such timeout quadruples the limit, in case the link has become slower.
func (u *Upstream) LongestCrossing(bytes int64, silences int) time.Duration {
	longest := longestCrossing
	if speed := u.history.speed.Load(); speed > 0 {
		longest = max(longest, 2*time.Duration(bytes/speed)*time.Second)
	}
	return longest << (2 * min(silences, 4))
}
