package link

import (
	"encoding/binary"
	"math"

	"layover/internal/problem"
)

// Frame is a pointer to one of the types that newFrame lists.
type Frame interface {
	kind() kind
	// fields reads or writes the body.
	fields(*coder)
}

// kind is the low seven bits of a frame's first byte.
type kind uint8

const (
	kindWelcome kind = iota + 1
	kindHello
	kindCredit
	kindData
	kindLazyData
	kindBegin
	kindPiece
	kindReset
	kindAck
	kindConfirm
	kindPing
	kindPong
	kindClose
	kindBacklog

	// firstOptionalKind starts the kinds that an end skips if it does not know them.
	firstOptionalKind kind = 64
)

const (
	kindReport = firstOptionalKind + iota
	kindCall
	kindFetch
	kindAnswer
	kindReached
	kindEnded
	kindNoted
)

// SizeOf is how many bytes a frame takes with its checksum.
func SizeOf(frame Frame) int {
	const typeAndChecksum = 5
	body := encode(nil, frame.fields)
	return typeAndChecksum + len(binary.AppendUvarint(body, uint64(len(body))))
}

// newFrame gives nil for an unknown kind.
func newFrame(k kind) Frame {
	switch k {
	case kindWelcome:
		return &Welcome{}
	case kindHello:
		return &Hello{}
	case kindCredit:
		return &Credit{}
	case kindData, kindLazyData:
		return &Data{Lazy: k == kindLazyData}
	case kindBegin:
		return &Begin{}
	case kindPiece:
		return &Piece{}
	case kindReset:
		return &Reset{}
	case kindAck:
		return &Ack{}
	case kindConfirm:
		return &Confirm{}
	case kindPing:
		return &Ping{}
	case kindPong:
		return &Pong{}
	case kindClose:
		return &Close{}
	case kindBacklog:
		return &Backlog{}
	case kindReport:
		return &Report{}
	case kindCall:
		return &Call{}
	case kindFetch:
		return &Fetch{}
	case kindAnswer:
		return &Answer{}
	case kindReached:
		return &Reached{}
	case kindEnded:
		return &Ended{}
	case kindNoted:
		return &Noted{}
	}
	return nil
}

// Welcome is the office's first frame. Before it is sent, the site's earlier connections must have stopped storing,
// and Account must be on disk.
type Welcome struct {
	// Office identifies the office's store. It is drawn at random once, and kept with the store.
	Office  uint64
	Account Account
	Intake  Intake
	// Reported is the Digest of the last Status that the office received from this site.
	Reported uint32
}

func (*Welcome) kind() kind { return kindWelcome }

func (f *Welcome) fields(c *coder) {
	c.fixed(&f.Office)
	f.Account.fields(c)
	f.Intake.fields(c)
	choice(c, &f.Reported, math.MaxUint32)
}

// Hello is the site's first frame, and answers Welcome.
type Hello struct {
	// Stream identifies this connection's messages, and is drawn at random. Replaces is the site's previous Stream, whose
	// receipt the office may now drop.
	Stream, Replaces uint64
	// Instance is drawn at random when the site starts. If two values alternate, two sites are using one name.
	Instance uint64
	// Missing is how many messages this office once acknowledged to the site and no longer counts in Account.Total.
	Missing uint64
	// Filters are those of the site's down routes, without the office's prefix.
	Filters []string
	Intake  Intake
}

func (*Hello) kind() kind { return kindHello }

func (f *Hello) fields(c *coder) {
	c.fixed(&f.Stream)
	c.fixed(&f.Replaces)
	c.fixed(&f.Instance)
	c.number(&f.Missing)
	list(c, &f.Filters, MaxFilters, func(filter *string) { c.text(filter, 65535) })
	f.Intake.fields(c)
}

// Intake is what a Receiver tells the other end's Sender at the start.
type Intake struct {
	MaxPayload int
	// Partials are the half-received messages: an ordinary one, and one of raised priority.
	Partials [2]Partial
}

func (i *Intake) fields(c *coder) {
	c.size(&i.MaxPayload)
	for slot := range i.Partials {
		i.Partials[slot].fields(c)
	}
}

// Level says which messages an end takes.
type Level uint8

// A Sender starts at TakeNone.
const (
	TakeNone Level = iota
	TakeRaised
	TakeAll
)

// Credit tells the other end which messages it may send from now on. Each end sends a Credit after its first frame, and
// again at each change.
type Credit struct {
	Level Level
	// Problems is the full list that the other end should show. It replaces the list in the previous Credit.
	Problems []Problem
}

// Problem is a condition at one end that the other's operator should know of. Its text is untrusted.
type Problem struct {
	Code problem.Code
	Text string
}

func (p *Problem) fields(c *coder) {
	c.excerpt((*string)(&p.Code), maxText)
	c.excerpt(&p.Text, maxText)
}

func (*Credit) kind() kind { return kindCredit }

func (f *Credit) fields(c *coder) {
	choice(c, &f.Level, TakeAll)
	list(c, &f.Problems, maxProblems, func(p *Problem) { p.fields(c) })
}

// Data is a block of messages.
type Data struct {
	// Lazy lets the acknowledgement wait for AckDelay, and so cover several blocks.
	Lazy  bool
	Block []byte
}

func (f *Data) kind() kind {
	if f.Lazy {
		return kindLazyData
	}
	return kindData
}

func (f *Data) fields(c *coder) { c.rest(&f.Block) }

// Begin announces the payload that the next Piece frames of its priority class (ordinary or raised) belong to. The receiver
// drops any half-received payload of that class.
type Begin struct {
	Raised  bool
	Payload Identity
}

func (*Begin) kind() kind { return kindBegin }

func (f *Begin) fields(c *coder) {
	c.flag(&f.Raised)
	f.Payload.fields(c)
}

// Piece is the next part of a big payload. The message itself follows its last piece, in a Data frame.
type Piece struct {
	Raised bool
	Block  []byte
}

func (*Piece) kind() kind { return kindPiece }

func (f *Piece) fields(c *coder) {
	c.flag(&f.Raised)
	c.rest(&f.Block)
}

// Reset says that the next block is from a new encoder.
type Reset struct{}

func (*Reset) kind() kind    { return kindReset }
func (*Reset) fields(*coder) {}

// Ack acknowledges the oldest unacknowledged Data and Piece frames, and Frames says how many. All that they carried is on
// disk, except the messages in Refusals.
type Ack struct {
	Frames   int
	Refusals []Refusal
}

func (*Ack) kind() kind { return kindAck }

func (f *Ack) fields(c *coder) {
	c.size(&f.Frames)
	if c.more(len(f.Refusals) > 0) {
		refusalFields(c, &f.Refusals)
	}
}

// Confirm says that the sender has stored the outcomes of the connection's first Count messages, and has returned to its
// queue every message that waited behind a deferred one. The receiver can then forget those refusals, and accepts messages
// in the deferred lanes again.
type Confirm struct{ Count uint64 }

func (*Confirm) kind() kind        { return kindConfirm }
func (f *Confirm) fields(c *coder) { c.number(&f.Count) }

// Ping asks for a Pong, and for any acknowledgement that is being held back. Only a site sends it.
type Ping struct{}

func (*Ping) kind() kind    { return kindPing }
func (*Ping) fields(*coder) {}

// Pong answers each Ping at once.
type Pong struct {
	// Clock is the office's Conn.Clock.
	Clock uint64
}

func (*Pong) kind() kind        { return kindPong }
func (f *Pong) fields(c *coder) { c.number(&f.Clock) }

// Close says why its sender ends the connection. The code is empty for an ordinary end, such as a shutdown. It is
// problem.SiteNameClash if a newer connection has the site's name.
type Close struct{ Problem }

func (*Close) kind() kind { return kindClose }

// Backlog counts the messages that wait at a site, not including those in flight. The site sends it after Hello, and seldom
// after that.
type Backlog struct{ Pending, Parked uint64 }

func (*Backlog) kind() kind { return kindBacklog }

func (f *Backlog) fields(c *coder) {
	c.number(&f.Pending)
	c.number(&f.Parked)
}
