package dial

import (
	"context"
	"errors"
	"math"
	"math/rand/v2"
	"sync"
	"time"

	"layover/internal/wakeup"
	"layover/queue"
)

// slowDownBackoff is the pause after each request to slow down with no delivery in between.
var slowDownBackoff = queue.Backoff{First: 200 * time.Millisecond, Max: 30 * time.Second}

// After slowDownsToSingle such requests, messages go one at a time, and not always the oldest first, in case one
// of them is the cause.
const slowDownsToSingle = 3

// Pacer holds all the links of one upstream to its rate limits and data cap, and to its requests to slow
// down. Call its Take, Settle and Close in place of a link's own: a message counts against the limits
// until it is settled or its link is closed. It is safe for concurrent use.
type Pacer struct {
	queue     *queue.Queue
	key       []byte
	clock     Clock
	meter     *Meter
	turnstile chan struct{} // batches wait for room one at a time, so that small ones cannot starve a big one

	mutex       sync.Mutex
	windows     []window
	out         load
	outByLink   map[*queue.Link]*load
	heldUntil   time.Time // end of the wait that the upstream asked for
	pausedUntil time.Time // end of the pause that the judge asked for
	slowDowns   int
	narrowed    int64         // how many messages may be out after a slow-down; zero is any number
	changed     chan struct{} // non-nil while someone waits; closed when they should look again
	// limitedBy is the limit that a sender last waited for. LimitedBy reports it until limitedUntil.
	limitedBy    RateLimit
	limitedUntil time.Time

	stored, reserved bool // stored: the queue has a record of the windows; reserved: this pacer has saved a reservation
}

// NewPacer carries on from the windows that the queue holds for the upstream. The meter may be nil.
func NewPacer(q *queue.Queue, upstream string, limits []RateLimit, clock Clock, meter *Meter) (*Pacer, error) {
	return newPacer(q, "u/pace/"+upstream, limits, clock, meter)
}

func newPacer(q *queue.Queue, key string, limits []RateLimit, clock Clock, meter *Meter) (*Pacer, error) {
	p := &Pacer{
		queue: q, key: []byte(key), clock: clock, meter: meter,
		turnstile: make(chan struct{}, 1), outByLink: map[*queue.Link]*load{},
	}
	for _, limit := range limits {
		p.windows = append(p.windows, window{RateLimit: limit})
	}
	return p, p.restore()
}

// resumesAt is the end of any hold or pause.
func (p *Pacer) resumesAt() time.Time {
	if p.pausedUntil.After(p.heldUntil) {
		return p.pausedUntil
	}
	return p.heldUntil
}

// Take is link.Take, narrowed and delayed so that the batch may be sent as soon as it returns. If the
// context ends while a batch waits for room, that batch is settled as Unsent.
func (p *Pacer) Take(ctx context.Context, link *queue.Link, budget queue.Budget) ([]queue.Delivery, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	p.mutex.Lock()
	if p.outByLink[link] == nil {
		p.outByLink[link] = &load{}
	}
	p.mutex.Unlock()

	var batch []queue.Delivery
	for batch == nil {
		// Waiting comes first, so that the queue chooses what is most urgent once there is room for it.
		var room load
		err := p.await(ctx, func(now time.Time) bool {
			room = p.room(now)
			budget.AcceptedFirst = budget.AcceptedFirst || p.slowDowns >= slowDownsToSingle
			return room.messages > 0 && room.bytes > 0
		})
		if err != nil {
			return nil, err
		}
		if batch, err = p.takeUnderCap(ctx, link, narrow(budget, room)); err != nil {
			if errors.Is(err, queue.ErrClosed) {
				p.Close(link) // Close may have run before this Take added the link to outByLink
			}
			return nil, err
		}
		if p.Held() { // a hold began meanwhile. Back in the queue, the batch can still expire, be replaced or be purged.
			giveBack(link, batch)
			batch = nil
		}
	}
	if err := p.admit(ctx, link, batch); err != nil {
		giveBack(link, batch)
		return nil, err
	}
	p.reserve(ctx, loadOf(batch))
	return batch, nil
}

func giveBack(link *queue.Link, batch []queue.Delivery) {
	for i := range batch {
		link.Settle(&batch[i], queue.Outcome{Verdict: queue.Unsent})
	}
}

// takeUnderCap gives neither a batch nor an error if the cap is reached or lifted while it waits.
func (p *Pacer) takeUnderCap(ctx context.Context, link *queue.Link, budget queue.Budget) ([]queue.Delivery, error) {
	left, phase := p.meter.allowance()
	if phase == nil {
		return link.Take(ctx, budget)
	}
	if left > 0 {
		p.mutex.Lock()
		spare := left - p.out.onTheWire()
		p.mutex.Unlock()
		budget = narrow(budget, load{max(spare/(4*framingBytes), 1), max(spare/4, 1)})
	} else {
		budget.RaisedOnly = true
	}
	during, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(phase, cancel)()
	batch, err := link.Take(during, budget)
	if batch == nil && during.Err() != nil {
		return nil, ctx.Err()
	}
	return batch, err
}

func narrow(budget queue.Budget, room load) queue.Budget {
	within := func(asked int, room int64) int {
		room = min(room, math.MaxInt32)
		if asked <= 0 || int64(asked) > room {
			return int(room)
		}
		return asked
	}
	budget.Messages, budget.Bytes = within(budget.Messages, room.messages), within(budget.Bytes, room.bytes)
	return budget
}

func (p *Pacer) room(now time.Time) load {
	if now.Before(p.resumesAt()) {
		return load{}
	}
	room := load{math.MaxInt64, math.MaxInt64}
	if p.narrowed > 0 {
		room.messages = p.narrowed - p.out.messages
	}
	for i := range p.windows {
		if w := &p.windows[i]; w.Bytes {
			room.bytes = min(room.bytes, w.room(now, p.out))
		} else {
			room.messages = min(room.messages, w.room(now, p.out))
		}
	}
	return room
}

// admit waits until a batch fits, since other links may have used the room that it was taken for.
func (p *Pacer) admit(ctx context.Context, link *queue.Link, batch []queue.Delivery) error {
	size := loadOf(batch)
	select {
	case p.turnstile <- struct{}{}:
	default: // check the context only if the turnstile is taken, so that a batch is not given back needlessly
		select {
		case p.turnstile <- struct{}{}:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	defer func() { <-p.turnstile }()
	var closed error
	err := p.await(ctx, func(now time.Time) bool {
		out := p.outByLink[link]
		if out == nil {
			closed = queue.ErrClosed
			return true
		}
		for i := range p.windows {
			if !p.windows[i].fits(now, p.out, size) {
				return false
			}
		}
		if now.Before(p.resumesAt()) {
			return false
		}
		for i := range p.windows {
			p.windows[i].send(now, p.out, size)
		}
		p.limitedUntil = wakeup.Earlier(p.limitedUntil, now.Add(limitedGrace))
		*out = load{out.messages + size.messages, out.bytes + size.bytes}
		p.out = load{p.out.messages + size.messages, p.out.bytes + size.bytes}
		return true
	})
	if err != nil {
		return err
	}
	return closed
}

// await returns once ready, which runs under the mutex, is true.
func (p *Pacer) await(ctx context.Context, ready func(now time.Time) bool) error {
	for {
		p.mutex.Lock()
		now := time.Now()
		if ready(now) {
			p.mutex.Unlock()
			return nil
		}
		next := p.resumesAt()
		if !next.After(now) {
			next = now.Add(time.Hour)
			if p.narrowed == 0 || p.narrowed > p.out.messages {
				p.noteLimited(now)
			}
			for i := range p.windows {
				next = wakeup.Earlier(next, p.windows[i].nextChange(now))
			}
		}
		if p.changed == nil {
			p.changed = make(chan struct{})
		}
		changed := p.changed
		p.mutex.Unlock()
		select {
		case <-changed:
		case <-time.After(next.Sub(now)):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// Resend waits until messages that are still out may be sent once more, which counts against the limits too.
func (p *Pacer) Resend(ctx context.Context, again []queue.Delivery) error {
	if len(again) == 0 {
		return nil
	}
	p.mutex.Lock()
	for i := range p.windows {
		p.windows[i].answer(time.Now(), loadOf(again)) // the earlier sending
	}
	p.mutex.Unlock()
	p.reserve(ctx, loadOf(again))
	return p.await(ctx, func(now time.Time) bool {
		for i := range p.windows {
			if w := &p.windows[i]; w.used(now, p.out) > w.Amount && w.sum > 0 {
				return false
			}
		}
		return !now.Before(p.heldUntil)
	})
}

func loadOf(batch []queue.Delivery) load {
	size := load{messages: int64(len(batch))}
	for i := range batch {
		size.bytes += int64(batch[i].Size())
	}
	return size
}

// Settle is link.Settle. Call it or SettleAll once for each delivery.
func (p *Pacer) Settle(link *queue.Link, delivery *queue.Delivery, outcome queue.Outcome) {
	p.SettleAll(link, []*queue.Delivery{delivery}, outcome)
}

// SettleAll is link.SettleAll.
func (p *Pacer) SettleAll(link *queue.Link, deliveries []*queue.Delivery, outcome queue.Outcome) {
	link.SettleAll(deliveries, outcome)
	p.mutex.Lock()
	defer p.mutex.Unlock()
	out := p.outByLink[link]
	if out == nil || out.messages == 0 {
		return
	}
	done := load{messages: min(int64(len(deliveries)), out.messages)}
	for _, delivery := range deliveries {
		done.bytes = min(done.bytes+int64(delivery.Size()), out.bytes)
	}
	now := time.Now()
	if (outcome.Verdict == queue.Done || outcome.Verdict == queue.Unheard) && !now.Before(p.heldUntil) {
		p.slowDowns = 0
		if p.narrowed > 0 {
			p.narrowed += done.messages // which doubles it each round trip
		}
	}
	p.answer(now, out, done)
}

// Skip is Settle for a delivery that was not sent, and so does not count against the limits.
func (p *Pacer) Skip(link *queue.Link, delivery *queue.Delivery, outcome queue.Outcome) {
	link.Settle(delivery, outcome)
	p.mutex.Lock()
	defer p.mutex.Unlock()
	if out := p.outByLink[link]; out != nil && out.messages > 0 {
		skipped := load{1, min(int64(delivery.Size()), out.bytes)}
		p.release(out, skipped)
		for i := range p.windows {
			p.windows[i].unsaved -= p.windows[i].cost(skipped)
		}
	}
}

// Close is link.Close.
func (p *Pacer) Close(link *queue.Link) {
	link.Close()
	p.mutex.Lock()
	defer p.mutex.Unlock()
	if out := p.outByLink[link]; out != nil {
		p.answer(time.Now(), out, *out)
		delete(p.outByLink, link)
	}
}

func (p *Pacer) answer(now time.Time, linkOut *load, done load) {
	for i := range p.windows {
		p.windows[i].answer(now, done)
	}
	p.release(linkOut, done)
}

func (p *Pacer) release(linkOut *load, done load) {
	*linkOut = load{linkOut.messages - done.messages, linkOut.bytes - done.bytes}
	p.out = load{p.out.messages - done.messages, p.out.bytes - done.bytes}
	p.announce()
}

func (p *Pacer) announce() {
	if p.changed != nil {
		close(p.changed)
		p.changed = nil
	}
}

// Pause lets no Take return before the given time. It replaces any earlier pause.
func (p *Pacer) Pause(until time.Time) {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	p.pausedUntil = until
	p.announce()
}

// Release ends a Hold or SlowDown.
func (p *Pacer) Release() {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	p.heldUntil, p.slowDowns = time.Time{}, 0
	p.announce()
}

// Held reports whether a Hold, SlowDown or Pause is in force.
func (p *Pacer) Held() bool {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	return time.Now().Before(p.resumesAt())
}

// Hold lets no Take return for the given time.
func (p *Pacer) Hold(delay time.Duration) {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	if until := time.Now().Add(delay); until.After(p.heldUntil) {
		p.heldUntil = until
	}
}

// SlowDown answers "quota exceeded" and its like; call it before settling the message. It pauses the whole
// upstream, for longer each time until something is delivered, and halves what may be out at once.
// Refusals that come during the pause are of messages sent before it, and change nothing.
func (p *Pacer) SlowDown() {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	if now := time.Now(); !now.Before(p.heldUntil) {
		p.slowDowns++
		p.heldUntil = now.Add(slowDownBackoff.Delay(p.slowDowns, rand.Float64()))
		p.narrowed = max(p.out.messages/2, 1)
		if p.slowDowns >= slowDownsToSingle {
			p.narrowed = 1
		}
	}
}

// Wait returns when no Hold, SlowDown or Pause is in force.
func (p *Pacer) Wait(ctx context.Context) error {
	return p.await(ctx, func(now time.Time) bool { return !now.Before(p.resumesAt()) })
}

// Exhausted reports whether what is out should be sent before more is taken: a Take would have to wait for
// room, or might go past the cap.
func (p *Pacer) Exhausted() bool {
	left, _ := p.meter.allowance()
	p.mutex.Lock()
	defer p.mutex.Unlock()
	room := p.room(time.Now())
	return room.messages <= 0 || room.bytes <= 0 || p.out.onTheWire() >= left
}
