package link

import (
	"math"
	"slices"
	"time"

	"layover/internal/codec"
	"layover/queue"
)

const (
	// maxBytesInFlight bounds the unacknowledged messages by their size before packing.
	maxBytesInFlight = 8 << 20
	// raisedRun is how many frames of raised priority go before an ordinary one has its turn.
	raisedRun = 8
	// A steady trickle of messages is sent in lazy blocks, whose acknowledgements may be delayed. A block is lazy once
	// steadyRun blocks in a row have left within onTime of being due, as long as fewer than lazyBytes are unacknowledged.
	steadyRun, lazyBytes = 3, minWindow / 2
	onTime               = 250 * time.Millisecond
	// On a link that keeps being cut, unacknowledged pieces are limited to 1/cutShare of the bytes that one connection
	// delivers.
	cutShare = 12
	// maxWanted bounds Sender.wanted. Forgetting a lane is cheap: its next big message just asks again (see outgoing.asks).
	maxWanted = 4096
)

// SenderOptions set up a Sender.
type SenderOptions struct {
	// Intake is from the other end's first frame.
	Intake Intake
	// CutAfter is Sender.Delivered of the previous connection, if that connection was cut with frames unacknowledged. Such
	// frames have to be sent, and paid for, twice. So when CutAfter is set, fewer pieces are in flight at a time.
	CutAfter int64
}

// Sender packs messages into frames, and matches acknowledgements to them. Each message has a tag of the caller's,
// and gets one outcome, unless the connection ends first. After any other call, call Next and write its frames.
type Sender[Tag any] struct {
	options SenderOptions
	level   Level
	encoder *codec.Encoder // nil until the first block, and after Rest
	used    bool           // the other end has a decoder
	window  window
	ratio   float64 // the recent compression ratio: message bytes per byte on the wire

	classes [2]class[Tag] // ordinary and raised
	lanes   map[string]waitingLane
	// wanted holds the lanes that the other end is known to take. Their big messages need not ask first (see outgoing.asks).
	wanted  map[string]bool
	flights []flight[Tag]

	count, acknowledged uint64 // messages
	bytesInFlight       int
	confirm             bool // a refusal has come since the last Confirm
	flush               bool
	raisedInARow        int
	steady              int // blocks in a row that left on time, each soon after the last
	lastBlock           time.Time
}

// class is the messages of one priority that wait to be sent, in order.
type class[Tag any] struct {
	waiting []*outgoing[Tag]
	bytes   int
	big     []*outgoing[Tag] // those of them that go in pieces
	partial Partial          // what the other end will have, once all frames arrive
	out     int              // unacknowledged bytes on the wire
	// allowance is how many more bytes a rate limit lets it send.
	allowance int64
	// pieceNext alternates, so that pieces and blocks take turns.
	pieceNext bool
}

// waitingLane keeps a lane in one class while it has anything waiting, so that a change of priority reorders nothing.
type waitingLane struct {
	count  int
	raised bool
}

type outgoing[Tag any] struct {
	Message
	tag           Tag
	added, due    time.Time
	big, tooLarge bool
	identity      Identity // if big
	// asks marks a big message that is sent without its payload, to ask whether the other end would take it.
	asks bool
}

// flight is a frame that is not acknowledged.
type flight[Tag any] struct {
	departure
	raised, lazy bool
	messages     []*outgoing[Tag]
}

// Settled is a message's outcome.
type Settled[Tag any] struct {
	Tag Tag
	Outcome
	// Sent is false if it never left.
	Sent bool
}

// Output is what a Sender has to send.
type Output[Tag any] struct {
	Frames []Frame
	// Bytes is the size of the blocks in them.
	Bytes int
	// Blocks has the messages of each Data frame.
	Blocks []Block[Tag]
	// Expired are messages that will not be sent.
	Expired []Settled[Tag]
	// Due is when to call Next again, if nothing else happens. It is zero for never.
	Due time.Time
}

// Block lists the messages of a Data frame. First is the number of the first.
type Block[Tag any] struct {
	First uint64
	Tags  []Tag
}

// NewSender returns a Sender that has no credit.
func NewSender[Tag any](options SenderOptions) *Sender[Tag] {
	s := &Sender[Tag]{options: options, window: window{size: firstWindow}, ratio: 8, lanes: map[string]waitingLane{}, wanted: map[string]bool{}}
	for slot := range s.classes {
		s.classes[slot].partial, s.classes[slot].allowance = options.Intake.Partials[slot], math.MaxInt64
	}
	return s
}

// stock is how many bytes of messages should be waiting, to fill the next two frames.
func (s *Sender[Tag]) stock() int {
	return min(max(int(2*s.ratio*float64(s.window.frameTarget())), 4<<10), maxBlockBytes)
}

// stocked reports that a class has enough waiting, besides the big message that is under way.
func (s *Sender[Tag]) stocked(c *class[Tag]) bool {
	bytes := c.bytes
	if len(c.big) > 0 {
		bytes -= c.big[0].size()
	}
	return bytes >= s.stock() || len(c.waiting) >= maxBlockMessages
}

// Wants gives what to take from a queue now, or false for nothing. Heeding it bounds the Sender's memory.
func (s *Sender[Tag]) Wants() (queue.Budget, bool) {
	wantsMore := func(c *class[Tag]) bool { return c.allowance > 0 && !s.stocked(c) }
	budget := queue.Budget{Messages: maxBlockMessages, Bytes: s.stock(), RaisedOnly: s.level == TakeRaised, Busy: !wantsMore(&s.classes[0])}
	for slot := range s.classes {
		for _, m := range s.classes[slot].big {
			budget.Except = append(budget.Except, m.Lane)
		}
	}
	return budget, s.level != TakeNone && wantsMore(&s.classes[1])
}

// Add queues a lane's next message, and keeps its slices without copying them. A message of ordinary priority may wait up to
// delay for others to share its block. A negative delay means that it is already overdue.
func (s *Sender[Tag]) Add(message Message, tag Tag, now time.Time, delay time.Duration) {
	m := &outgoing[Tag]{Message: message, tag: tag, added: now, due: now.Add(delay)}
	lane := s.lanes[m.Lane]
	if lane.count > 0 {
		m.Raised = lane.raised
	}
	s.lanes[m.Lane] = waitingLane{lane.count + 1, m.Raised}
	c := &s.classes[slotOf(m.Raised)]
	switch {
	case len(m.Payload) > s.options.Intake.MaxPayload, m.headingSize() > maxHeading:
		m.tooLarge, m.Payload, m.Properties, m.OwnID = true, nil, nil, ""
	case len(m.Payload) > BigPayload:
		m.identity = identityOf(&m.Message)
		if m.Repeat && c.partial.Identity != m.identity && !s.wanted[m.Lane] {
			// The other end may have deferred this message and since dropped its pieces. Ask first, so that the payload is
			// not sent again at every retry.
			m.asks, m.Payload = true, nil
			break
		}
		// The queue lets a short lane go first, so this message may come while another big one is half sent. Sending it in
		// pieces would make the other end drop that half, so it goes whole if it is small enough.
		displaces := c.partial.Have < c.partial.Size && c.partial.Identity != m.identity
		m.big = !displaces || len(m.Payload) > maxWholePayload
	}
	if m.big {
		c.big = append(c.big, m)
	}
	c.hasten(m.due, now)
	c.waiting, c.bytes = append(c.waiting, m), c.bytes+m.size()
}

// hasten brings the waiting messages' due times forward to due, the due time of a message that is about to join them. That
// is needed because the first waiting message decides when the whole block is sent.
func (c *class[Tag]) hasten(due, now time.Time) {
	for _, m := range slices.Backward(c.waiting) {
		if !m.due.After(due) || !m.due.After(now) {
			return // the same holds for those ahead of it
		}
		m.due = due
	}
}

// leave updates the counts of a message's class and lane, when the caller removes the message from the waiting list.
func (s *Sender[Tag]) leave(m *outgoing[Tag]) {
	c, lane := &s.classes[slotOf(m.Raised)], s.lanes[m.Lane]
	c.bytes -= m.size()
	if m.big {
		c.big = slices.DeleteFunc(c.big, func(other *outgoing[Tag]) bool { return other == m })
	}
	lane.count--
	if lane.count == 0 {
		delete(s.lanes, m.Lane)
	} else {
		s.lanes[m.Lane] = lane
	}
}

// giveBack settles waiting messages as Again.
func (s *Sender[Tag]) giveBack(chosen func(*outgoing[Tag]) bool) (settled []Settled[Tag]) {
	for slot := range s.classes {
		c := &s.classes[slot]
		c.waiting = slices.DeleteFunc(c.waiting, func(m *outgoing[Tag]) bool {
			if !chosen(m) {
				return false
			}
			s.leave(m)
			settled = append(settled, Settled[Tag]{Tag: m.tag, Outcome: Outcome{Verdict: Again}})
			return true
		})
	}
	return settled
}

// Withdraw removes waiting messages, which then get no outcome. It reports whether there were any.
func (s *Sender[Tag]) Withdraw(chosen func(Tag) bool) bool {
	return len(s.giveBack(func(m *outgoing[Tag]) bool { return chosen(m.tag) })) > 0
}

func (s *Sender[Tag]) allows(raised bool) bool {
	return s.level == TakeAll || s.level == TakeRaised && raised
}

// SetLevel applies the level from the other end's Credit, and gives back the waiting messages that the level does not allow.
// The caller must first Add every message that it has taken from the queue.
func (s *Sender[Tag]) SetLevel(level Level) []Settled[Tag] {
	s.level = level
	return s.giveBack(func(m *outgoing[Tag]) bool { return !s.allows(m.Raised) })
}

// Allow sets how many more bytes of blocks may be sent, for ordinary messages and for raised ones. Every block counts
// against both allowances. The last block may exceed an allowance by one message or by the smallest piece. A new Sender has
// no such limit.
func (s *Sender[Tag]) Allow(ordinary, raised int64) {
	s.classes[0].allowance, s.classes[1].allowance = ordinary, raised
}

// OverAllowance reports whether any message waits for a new allowance.
func (s *Sender[Tag]) OverAllowance() bool {
	return slices.ContainsFunc(s.classes[:], func(c class[Tag]) bool { return len(c.waiting) > 0 && c.allowance <= 0 })
}

// GiveBackOverAllowance gives back the messages that wait for a new allowance. The caller must first Add every message that
// it has taken from the queue.
func (s *Sender[Tag]) GiveBackOverAllowance() []Settled[Tag] {
	return s.giveBack(func(m *outgoing[Tag]) bool { return s.classes[slotOf(m.Raised)].allowance <= 0 })
}

// Flush ends the delay of what is waiting, and asks for its acknowledgement at once.
func (s *Sender[Tag]) Flush() { s.flush = len(s.classes[0].waiting) > 0 }

// Acknowledge gives the outcomes that an Ack brings, in order. It also gives back the messages that wait behind a deferred
// one in their lane. So if the Ack has refusals, the caller must first Add every message that it has taken from the queue.
func (s *Sender[Tag]) Acknowledge(ack *Ack, now time.Time) ([]Settled[Tag], error) {
	if ack.Frames == 0 || ack.Frames > len(s.flights) {
		return nil, broken("%d frames are acknowledged, of %d", ack.Frames, len(s.flights))
	}
	var settled []Settled[Tag]
	deferred := map[string]bool{}
	for _, f := range s.flights[:ack.Frames] {
		s.window.acknowledge(f.departure)
		if !f.lazy {
			s.window.measure(f.departure, now)
		}
		c := &s.classes[slotOf(f.raised)]
		c.out -= f.bytes
		for _, m := range f.messages {
			outcome := outcomeAt(ack.Refusals, s.acknowledged)
			if outcome.Verdict.defers() {
				deferred[m.Lane] = true
			}
			if m.big && c.complete(m) && (!outcome.Verdict.defers() || outcome.Reason == piecesLost) {
				c.partial = Partial{} // otherwise the other end keeps the pieces for the next try
			}
			s.noteWanted(m, outcome.Verdict)
			settled = append(settled, Settled[Tag]{m.tag, outcome, true})
			s.acknowledged, s.bytesInFlight = s.acknowledged+1, s.bytesInFlight-m.size()
		}
	}
	s.flights = slices.Delete(s.flights, 0, ack.Frames)
	s.confirm = s.confirm || len(ack.Refusals) > 0
	if len(deferred) > 0 {
		settled = append(settled, s.giveBack(func(m *outgoing[Tag]) bool { return deferred[m.Lane] })...)
	}
	return settled, nil
}

// noteWanted learns from a verdict whether the other end takes a lane.
func (s *Sender[Tag]) noteWanted(m *outgoing[Tag], verdict Verdict) {
	switch {
	case verdict == Later:
		delete(s.wanted, m.Lane)
	case verdict == Again && m.asks:
		if len(s.wanted) >= maxWanted {
			clear(s.wanted)
		}
		s.wanted[m.Lane] = true
	}
}

// Acknowledged is how many messages have had their outcome from the other end.
func (s *Sender[Tag]) Acknowledged() uint64 { return s.acknowledged }

// Window is how many bytes the link is thought to carry in a little over a round trip.
func (s *Sender[Tag]) Window() int { return s.window.size }

// Delivered is the bytes of all acknowledged frames.
func (s *Sender[Tag]) Delivered() int64 { return s.window.delivered }

// Out gives the bytes of the frames that are not acknowledged, and when the answer to the oldest could first be expected.
func (s *Sender[Tag]) Out() (bytes int, since time.Time) {
	for _, f := range s.flights {
		at := f.at
		if f.lazy {
			at = at.Add(AckDelay)
		}
		if since.IsZero() || at.Before(since) {
			since = at
		}
		if !f.lazy {
			break
		}
	}
	return s.window.out, since
}

// Rest frees the encoder's memory. The next message starts a new encoder, which has to learn the traffic again.
func (s *Sender[Tag]) Rest() { s.encoder = nil }
