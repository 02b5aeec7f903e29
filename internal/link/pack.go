package link

import (
	"slices"
	"time"

	"layover/internal/codec"
)

// Next gives the frames that may be sent now. Before writing them, the caller must have on disk every outcome that a crash
// must not undo, because a Confirm among the frames lets the other end forget those outcomes.
func (s *Sender[Tag]) Next(now time.Time) (out Output[Tag]) {
	if s.confirm {
		out.Frames, s.confirm = append(out.Frames, &Confirm{s.acknowledged}), false
	}
	for s.packFrame(&out, now) {
	}
	waiting := s.classes[0].waiting
	s.flush = s.flush && len(waiting) > 0
	if len(waiting) > 0 && waiting[0].due.After(now) {
		out.Due = waiting[0].due
	}
	return out
}

// packFrame tries to add one block or piece to out, and reports whether it made progress. Raised priority goes first, but an
// ordinary frame gets a turn after raisedRun raised ones.
func (s *Sender[Tag]) packFrame(out *Output[Tag], now time.Time) bool {
	switch {
	case s.raisedInARow >= raisedRun && s.packClass(out, false, now):
		s.raisedInARow = 0
	case s.packClass(out, true, now):
		s.raisedInARow++
	case s.packClass(out, false, now):
		s.raisedInARow = 0
	default:
		return false
	}
	return true
}

func (s *Sender[Tag]) packClass(out *Output[Tag], raised bool, now time.Time) bool {
	c := &s.classes[slotOf(raised)]
	// An alarm need not wait for the window, unless other alarms are filling it.
	room := s.window.out < s.window.size || raised && c.out < s.window.frameTarget()
	if len(c.waiting) == 0 || !s.allows(raised) || !room || c.allowance <= 0 {
		return false
	}
	c.pieceNext = !c.pieceNext
	if c.pieceNext {
		return s.packPiece(out, c, now) || s.packBlock(out, c, now)
	}
	return s.packBlock(out, c, now) || s.packPiece(out, c, now)
}

// readyEncoder must be called just before a block is begun.
func (s *Sender[Tag]) readyEncoder(out *Output[Tag]) {
	if s.encoder != nil {
		return
	}
	if s.used {
		out.Frames = append(out.Frames, &Reset{})
	}
	s.encoder, s.used = codec.NewEncoder(), true
}

func (s *Sender[Tag]) depart(out *Output[Tag], frame Frame, bytes int, f flight[Tag], now time.Time) {
	f.departure = s.window.send(bytes, now)
	s.classes[slotOf(f.raised)].out += bytes
	out.Bytes += bytes
	for slot := range s.classes {
		s.classes[slot].allowance -= int64(bytes)
	}
	s.flights, out.Frames = append(s.flights, f), append(out.Frames, frame)
}

// frameTarget is the size to aim at for a class's next frame.
func (s *Sender[Tag]) frameTarget(c *class[Tag]) int {
	return int(min(int64(s.window.frameTarget()), c.allowance))
}

// complete reports that all of a big message's pieces have been sent.
func (c *class[Tag]) complete(m *outgoing[Tag]) bool {
	return c.partial == Partial{m.identity, m.identity.Size}
}

// packPiece sends the next piece of a class's first big message.
func (s *Sender[Tag]) packPiece(out *Output[Tag], c *class[Tag], now time.Time) bool {
	if len(c.big) == 0 || c.complete(c.big[0]) {
		return false
	}
	m, size := c.big[0], max(s.frameTarget(c), minPiece)
	if s.options.CutAfter > 0 {
		limit := int(min(max(max(s.options.CutAfter, s.window.delivered)/cutShare, minWindow), maxWindow))
		size = min(size, limit/4)
		if c.out+size > limit {
			return false
		}
	}
	if c.partial.Identity != m.identity {
		c.partial = Partial{Identity: m.identity}
		out.Frames = append(out.Frames, &Begin{Raised: m.Raised, Payload: m.identity})
	}
	piece := m.Payload[c.partial.Have:]
	piece = piece[:min(len(piece), size)]
	c.partial.Have += len(piece)
	s.readyEncoder(out)
	s.encoder.Add(codec.Message{Nonce: m.Nonce, Seq: m.Seq, Time: m.Time, Payload: piece})
	block := s.encoder.Finish(nil)
	s.depart(out, &Piece{Raised: m.Raised, Block: block}, len(block), flight[Tag]{raised: m.Raised}, now)
	return true
}

// isDue reports whether a class's waiting messages should be sent now, rather than wait for more to fill the block.
func (s *Sender[Tag]) isDue(out *Output[Tag], c *class[Tag], now time.Time) bool {
	first := c.waiting[0]
	if first.Raised || first.asks || s.flush || s.stocked(c) || len(c.big) > 0 && c.complete(c.big[0]) {
		return true
	}
	if first.big { // the batch delay is then that of the first small message
		at := slices.IndexFunc(c.waiting, func(m *outgoing[Tag]) bool { return !m.big })
		first = c.waiting[max(at, 0)]
	}
	// If another block is leaving anyway, these messages share its packet.
	return len(out.Blocks) > 0 || !now.Before(first.due)
}

// packBlock packs a class's oldest waiting messages into one block. It skips a big message whose pieces have not all been
// sent, and the messages behind it in its lane.
func (s *Sender[Tag]) packBlock(out *Output[Tag], c *class[Tag], now time.Time) bool {
	if !s.isDue(out, c, now) {
		return false
	}
	raised, before := c.waiting[0].Raised, len(c.waiting)
	most, mostBytes := MaxInFlight-int(s.count-s.acknowledged), maxBytesInFlight-s.bytesInFlight
	if !raised { // some room is kept for alarms
		most -= MaxInFlight / 16
	} else {
		mostBytes = max(mostBytes, s.window.frameTarget()-c.out)
	}
	most, mostBytes = min(most, maxBlockMessages), min(mostBytes, maxBlockBytes-maxHeading-maxWholePayload)

	var packed []*outgoing[Tag]
	var held []string // lanes
	bytes, full := 0, most <= 0 || mostBytes <= 0
	c.waiting = slices.DeleteFunc(c.waiting, func(m *outgoing[Tag]) bool {
		switch {
		case full, slices.Contains(held, m.Lane):
			return false
		case m.Expiry > 0 && now.Sub(m.added) >= m.Expiry:
			out.Expired = append(out.Expired, Settled[Tag]{Tag: m.tag, Outcome: Outcome{Verdict: Expired}})
		case m.big && !c.complete(m):
			held = append(held, m.Lane)
			return false
		default:
			s.encode(out, m, now)
			packed, bytes = append(packed, m), bytes+m.size()
			full = len(packed) >= most || bytes >= mostBytes || s.encoder.Len() >= s.frameTarget(c)
		}
		s.leave(m)
		return true
	})
	if len(packed) > 0 {
		s.finishBlock(out, packed, bytes, full, now)
	}
	return len(c.waiting) < before
}

func (s *Sender[Tag]) encode(out *Output[Tag], m *outgoing[Tag], now time.Time) {
	if m.Expiry > 0 {
		m.Expiry -= now.Sub(m.added)
	}
	packed := m.pack()
	packed.Flags |= flagIf(m.tooLarge, flagTooLarge) | flagIf(m.big, flagPieces) | flagIf(m.asks, flagAsks)
	if m.big {
		packed.Payload = nil
	}
	s.readyEncoder(out)
	s.encoder.Add(packed)
}

func (s *Sender[Tag]) finishBlock(out *Output[Tag], packed []*outgoing[Tag], bytes int, full bool, now time.Time) {
	block, first := s.encoder.Finish(nil), packed[0]
	if full && !slices.ContainsFunc(packed, func(m *outgoing[Tag]) bool { return m.big }) {
		s.ratio = (s.ratio + float64(bytes)/float64(len(block))) / 2
	}
	s.steady++
	if first.Raised || full || s.flush || now.Sub(first.due) > onTime || now.Sub(s.lastBlock) > AckDelay {
		s.steady = 0
	}
	lazy := s.steady >= steadyRun && s.window.out+len(block) < lazyBytes && s.bytesInFlight+bytes < maxBlockBytes

	tags := make([]Tag, len(packed))
	for i, m := range packed {
		tags[i] = m.tag
	}
	out.Blocks = append(out.Blocks, Block[Tag]{First: s.count, Tags: tags})
	s.count, s.bytesInFlight, s.lastBlock = s.count+uint64(len(packed)), s.bytesInFlight+bytes, now
	s.depart(out, &Data{Lazy: lazy, Block: block}, len(block), flight[Tag]{raised: first.Raised, lazy: lazy, messages: packed}, now)
}
