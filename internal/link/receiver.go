package link

import (
	"context"
	"hash/maphash"
	"maps"
	"slices"
	"time"

	"layover/internal/codec"
	"layover/queue"
)

// Receiver turns a Sender's frames into batches, and acknowledges them. For each frame the caller:
//
//  1. calls Unpack, and is done if that gives no batch;
//  2. goes through the messages in order, passes over those that are Refused, and may Refuse others;
//  3. calls Seal, and submits the accepted messages and Batch.Changes in one save, before the next Unpack;
//  4. calls Stored once that is on disk, for the batches in their order;
//  5. sends what Ack gives, now or when that is due.
//
// If a save fails, the caller tries it again or ends the connection.
type Receiver struct {
	store      Store
	maxPayload int
	decoder    *codec.Decoder // nil until the first block
	partials   [2]storedPartial
	pending    []queue.Change // from a Begin, for the next batch

	count       uint64    // messages unpacked
	confirmed   uint64    // the highest count in a Confirm
	unconfirmed []Refusal // never changed in place, since batches share it
	// deferred holds the last deferred message of each lane that waits for a Confirm. The key is a hash of the lane's name,
	// to keep the map small.
	deferred map[uint64]deferral
	seed     maphash.Seed

	unstored int       // batches
	ack      Ack       // what is stored, and not yet acknowledged
	ackDue   time.Time // when that must be sent
	hurried  int       // how many of the next batches to acknowledge at once, because of a Ping
}

type deferral struct {
	number uint64
	Outcome
}

// NewReceiver reads the half-received messages that are stored under prefix. Every key of its own starts with that,
// so deleting those records forgets them. Only one Receiver at a time may use a prefix.
func NewReceiver(ctx context.Context, store Store, prefix string, maxPayload int) (*Receiver, error) {
	r := &Receiver{store: store, maxPayload: maxPayload, deferred: map[uint64]deferral{}, seed: maphash.MakeSeed()}
	for slot := range r.partials {
		r.partials[slot].key = append([]byte(prefix), byte('0'+slot))
		err := r.partials[slot].load(ctx, store)
		if err != nil {
			return nil, err
		}
	}
	return r, nil
}

// Intake gives the payload limit and the half-received payloads, to be sent in this end's first frame.
func (r *Receiver) Intake() Intake {
	return Intake{MaxPayload: r.maxPayload, Partials: [2]Partial{r.partials[0].Partial, r.partials[1].Partial}}
}

// Batch is the content of one Data or Piece frame.
type Batch struct {
	// First is the number of the first message. A piece has no messages.
	First    uint64
	Messages []Message
	// Changes are to the records of half-received messages. Seal completes them.
	Changes []queue.Change

	receiver    *Receiver
	lazy        bool
	outcomes    []Outcome   // nil while all are accepted
	joined      map[int]int // for each slot whose payload is here, the index of its message
	asking      []int       // the indexes of the messages that have flagAsks, in order
	sealed      bool
	refusals    []Refusal // the refusals in this batch
	unconfirmed []Refusal // the connection's unconfirmed refusals, including this batch's
	confirmed   uint64    // the Receiver's confirmed count when the batch was sealed
}

// Unpack takes a Data, Begin, Piece, Reset or Confirm frame. Any other is a breach of the protocol.
func (r *Receiver) Unpack(ctx context.Context, frame Frame) (batch *Batch, err error) {
	switch f := frame.(type) {
	case *Data:
		batch, err = r.unpackData(ctx, f)
	case *Piece:
		batch, err = r.unpackPiece(f)
	case *Begin:
		err = r.begin(f)
	case *Reset:
		r.decoder = nil
	case *Confirm:
		err = r.confirm(f.Count)
	default:
		err = broken("a frame of type %d is out of place", frame.kind())
	}
	if batch != nil {
		batch.Changes, r.pending = append(r.pending, batch.Changes...), nil
		r.unstored++
	}
	return batch, err
}

func (r *Receiver) decode(block []byte) ([]codec.Message, error) {
	if r.decoder == nil {
		r.decoder = codec.NewDecoder(codec.Limits{Messages: maxBlockMessages, Bytes: maxBlockBytes})
	}
	messages, err := r.decoder.Decode(block)
	switch {
	case err != nil:
		return nil, broken("%v", err)
	case len(messages) == 0:
		return nil, broken("a block is empty")
	}
	return messages, nil
}

func (r *Receiver) unpackData(ctx context.Context, f *Data) (*Batch, error) {
	packed, err := r.decode(f.Block)
	if err != nil {
		return nil, err
	}
	b := &Batch{First: r.count, Messages: make([]Message, len(packed)), receiver: r, lazy: f.Lazy}
	r.count += uint64(len(packed))
	if len(r.unconfirmed) > 0 && r.count-r.unconfirmed[0].First > MaxInFlight {
		return nil, broken("more than %d messages have followed a refusal that is not confirmed", MaxInFlight)
	}
	for i := range packed {
		m, flags := &b.Messages[i], packed[i].Flags
		*m = unpack(&packed[i])
		switch {
		case flags&^knownFlags != 0:
			err = broken("a message has unknown flags, so it is damaged or from a later version")
		case flags&flagTooLarge != 0, len(m.Payload) > r.maxPayload, m.headingSize() > maxHeading:
			b.set(i, tooLarge(r.maxPayload))
		case flags&flagAsks != 0:
			b.asking = append(b.asking, i)
			b.set(i, Outcome{Verdict: Again})
		case flags&flagPieces != 0:
			err = b.join(ctx, i)
		}
		if err != nil {
			return nil, err
		}
	}
	return b, nil
}

// join gives a message the payload that came before it in pieces.
func (b *Batch) join(ctx context.Context, i int) (err error) {
	m := &b.Messages[i]
	slot := slotOf(m.Raised)
	p := &b.receiver.partials[slot]
	_, used := b.joined[slot]
	if used || p.Size == 0 || p.Have != p.Size || p.Nonce != m.Nonce || p.Seq != m.Seq {
		return broken("a message has come without its pieces")
	}
	if b.joined == nil {
		b.joined = map[int]int{}
	}
	b.joined[slot] = i
	m.Payload, err = p.join(ctx, b.receiver.store)
	if m.Payload == nil {
		b.set(i, Outcome{Later, piecesLost})
	}
	return err
}

func (r *Receiver) begin(f *Begin) error {
	if f.Payload.Size == 0 || f.Payload.Size > r.maxPayload {
		return broken("a payload of %d bytes has begun, and the limit is %d", f.Payload.Size, r.maxPayload)
	}
	p := &r.partials[slotOf(f.Raised)]
	if p.pieces > 0 {
		r.pending = append(r.pending, p.drop()...)
	}
	p.Partial = Partial{Identity: f.Payload}
	return nil
}

func (r *Receiver) unpackPiece(f *Piece) (*Batch, error) {
	packed, err := r.decode(f.Block)
	if err != nil {
		return nil, err
	}
	p, piece := &r.partials[slotOf(f.Raised)], packed[0].Payload
	left := p.Size - p.Have
	if len(packed) > 1 || left == 0 || len(piece) > left || len(piece) < min(left, minPiece) {
		return nil, broken("a piece of %d bytes does not fit a payload that lacks %d", len(piece), left)
	}
	return &Batch{First: r.count, Changes: p.add(piece), receiver: r}, nil
}

func (r *Receiver) confirm(count uint64) error {
	if count > r.count {
		return broken("%d messages are confirmed, of %d", count, r.count)
	}
	r.confirmed = max(r.confirmed, count)
	for len(r.unconfirmed) > 0 && r.unconfirmed[0].end() <= count {
		r.unconfirmed = r.unconfirmed[1:]
	}
	maps.DeleteFunc(r.deferred, func(_ uint64, d deferral) bool { return d.number < count })
	return nil
}

func (b *Batch) set(i int, outcome Outcome) {
	if b.outcomes == nil {
		b.outcomes = make([]Outcome, len(b.Messages))
	}
	b.outcomes[i] = outcome
}

// Refused reports whether message i must not be stored. That is so if it is too large, if it came without its payload (see
// Asks), if it is behind a deferred message in its lane, or if Refuse was called for it. Before Seal, call Refused for each
// message in order, before acting on that message.
func (b *Batch) Refused(i int) bool {
	if !b.sealed && len(b.receiver.deferred) > 0 {
		d, waits := b.receiver.deferred[b.laneKey(i)]
		if waits && d.number < b.First+uint64(i) {
			b.Refuse(i, d.Outcome)
		}
	}
	if b.outcomes == nil {
		return false
	}
	if !b.sealed && b.outcomes[i].Verdict.defers() {
		b.Refuse(i, b.outcomes[i]) // in case Unpack deferred it
	}
	return b.outcomes[i].Verdict != Accepted
}

// Asks reports whether message i came without its big payload, to learn whether the payload is worth sending. Such a message
// is refused with Again, which makes the sender send the payload. If the whole message would only be deferred, call Refuse
// with Later instead.
func (b *Batch) Asks(i int) bool {
	_, found := slices.BinarySearch(b.asking, i)
	return found
}

// Outcome is a message's outcome, once the batch is sealed.
func (b *Batch) Outcome(i int) Outcome {
	if b.outcomes == nil {
		return Outcome{}
	}
	return b.outcomes[i]
}

// Refuse gives a message the verdict Rejected, Later or Again. The last two also refuse what follows in its lane.
func (b *Batch) Refuse(i int, outcome Outcome) {
	b.set(i, outcome)
	if !outcome.Verdict.defers() {
		return
	}
	key, number := b.laneKey(i), b.First+uint64(i)
	b.receiver.deferred[key] = deferral{max(number, b.receiver.deferred[key].number), outcome}
}

func (b *Batch) laneKey(i int) uint64 { return maphash.String(b.receiver.seed, b.Messages[i].Lane) }

// Seal makes the outcomes final, so Refuse must not be called after it. A sealed batch may be read from any goroutine.
func (b *Batch) Seal() {
	r := b.receiver
	for i, outcome := range b.outcomes {
		number, last := b.First+uint64(i), len(b.refusals)-1
		switch {
		case outcome.Verdict == Accepted:
		case last >= 0 && b.refusals[last].end() == number && b.refusals[last].Outcome == outcome:
			b.refusals[last].Count++
		default:
			b.refusals = append(b.refusals, Refusal{number, 1, outcome})
		}
	}
	for _, slot := range slices.Sorted(maps.Keys(b.joined)) {
		// The pieces of a deferred message are kept for its next try, unless they are damaged.
		i := b.joined[slot]
		if b.outcomes == nil || !b.outcomes[i].Verdict.defers() || b.Messages[i].Payload == nil {
			b.Changes = append(b.Changes, r.partials[slot].drop()...)
		}
	}
	if len(b.refusals) > 0 {
		r.unconfirmed = slices.Concat(r.unconfirmed, b.refusals)
	}
	b.unconfirmed, b.confirmed, b.sealed = r.unconfirmed, r.confirmed, true
}

// Stored records that a sealed batch is on disk.
func (r *Receiver) Stored(b *Batch, now time.Time) {
	if r.ack.Frames == 0 {
		r.ackDue = now.Add(AckDelay)
	}
	if !b.lazy || r.hurried > 0 || len(b.refusals) > 0 {
		r.ackDue = now
	}
	r.unstored, r.hurried = r.unstored-1, max(r.hurried-1, 0)
	r.ack.Frames, r.ack.Refusals = r.ack.Frames+1, append(r.ack.Refusals, b.refusals...)
}

// Hurry makes the acknowledgement of all that has been unpacked due as soon as it is stored. Call it for a Ping.
func (r *Receiver) Hurry(now time.Time) { r.ackDue, r.hurried = now, r.unstored }

// Ack gives the acknowledgement to send now. If there is none, due is when there will be, or else zero.
func (r *Receiver) Ack(now time.Time) (ack *Ack, due time.Time) {
	switch {
	case r.ack.Frames == 0:
		return nil, time.Time{}
	case now.Before(r.ackDue):
		return nil, r.ackDue
	}
	ack, r.ack = new(r.ack), Ack{}
	return ack, time.Time{}
}
