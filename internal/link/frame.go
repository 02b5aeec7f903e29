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
	// Office is drawn at random once for a store.
	Office  uint64
	Account Account
	Intake  Intake
	// Reported is the Digest of the Status that the office has of the site.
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
	// Stream is drawn at random for this connection. Replaces is the site's last, whose receipt it no longer needs.
	Stream, Replaces uint64
	// Instance is drawn at random when the site starts. Two that take turns are two sites under one name.
	Instance uint64
	// Missing is how far the Account's total is below what this office has acknowledged to the site.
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

// Credit says what its sender takes from now on. Each end sends one after its first frame, and then at each change.
type Credit struct {
	Level Level
	// Problems are all that the other end should show, in place of those of the last Credit.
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

// Begin says which payload the next pieces of its class belong to, and drops the one that was half received.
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

// Ack says that so many more Data and Piece frames are on disk, but for the messages that it refuses.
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

// Confirm says that the sender has stored the outcomes of the connection's first Count messages, and has taken back
// all that waited behind the deferred ones. The receiver forgets their refusals, and takes their lanes again.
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

// Close says why its sender ends the connection. The code is empty if that is no problem, as at a shutdown. It is
// problem.SiteNameClash if a newer connection has the site's name.
type Close struct{ Problem }

func (*Close) kind() kind { return kindClose }

// Backlog is what waits at a site, besides what is on its way. The site sends it after Hello, and seldom after that.
type Backlog struct{ Pending, Parked uint64 }

func (*Backlog) kind() kind { return kindBacklog }

func (f *Backlog) fields(c *coder) {
	c.number(&f.Pending)
	c.number(&f.Parked)
}
