package queue

import (
	"errors"
	"time"

	"layover/queue/internal/attempt"
	"layover/queue/internal/backlog"
	"layover/queue/internal/format"
	"layover/queue/internal/lanes"
)

// Local, which is "$local", names the destination whose lanes each have a consumer of their own, such as a
// subscriber's session. It has its own ledger, and refuses nothing: see LocalRoom.
const Local = format.Local

// Priorities run from -9 to 9. Higher goes first.
const (
	MinPriority = format.MinPriority
	MaxPriority = format.MaxPriority
)

var (
	// ErrFull refuses a write that its upstream has no room for.
	ErrFull = errors.New("the queue is full")
	// ErrNotConfirmed means that the save failed. The write may still land with a later save.
	ErrNotConfirmed = errors.New("not confirmed on disk")
	// ErrClosed is the answer of a queue or link that has been closed.
	ErrClosed = errors.New("closed")
	// ErrNewerFormat refuses a store that a later release wrote.
	ErrNewerFormat = format.ErrNewer
	// ErrReadOnly is why a queue that was opened read-only confirms nothing.
	ErrReadOnly = errors.New("the queue is open only for reading")
	// ErrUnknownUpstream means that no upstream has, or ever had, that name.
	ErrUnknownUpstream = errors.New("no such upstream")
	// ErrNotFound means that no parked message matches.
	ErrNotFound = errors.New("no such parked message")
)

// Message is one write for one destination. The queue keeps its slices, so nobody may change them later.
type Message struct {
	// Upstream names the destination: an upstream, or Local.
	Upstream string
	// Lane is the unit of order. A lane takes the priority of its newest message.
	Lane     string
	Priority int
	// Source keeps a topic in order when the rules that choose lanes change. It is not stored.
	Source Source

	Topic   string
	Payload []byte
	Retain  bool
	// Properties and Note are opaque: what the publisher attached, and what the consumer needs to know.
	Properties []byte
	Note       []byte

	// TTL is the operator's limit on age. It spares the newest retained message of a topic.
	TTL time.Duration
	// Expiry is the publisher's limit on age. A Local message that has one waits while its age is unknown.
	Expiry time.Duration
	// LatestOnly drops the topic's previous message, if that is still waiting.
	LatestOnly bool
	// Live drops the message unless the upstream is connected from now until it has acknowledged it.
	Live bool
	// ExtraCopy says that the receiver also gets this message, with the same id, under another Topic. It is set on all but one
	// of such copies. The queue only stores it.
	ExtraCopy bool
	// Thinning, if set, may leave the message out or hold it back. It goes by Source.Topic and Topic, and is not for Local.
	Thinning *Thinning
}

// unsavedError is the error of a write that was accepted in full, but whose save failed. See AwaitsSave.
type unsavedError struct{ error }

func (e unsavedError) Unwrap() error { return e.error }

// AwaitsSave reports whether a write that ended in err was taken, and goes with the next save that succeeds.
// Such a write need not be made again: a later one that is confirmed, even if empty, confirms it too.
func AwaitsSave(err error) bool { return errors.As(err, new(unsavedError)) }

// Write is everything that one publish causes. It lands in one atomic save, unless its copies come to
// more than 8 MiB: then Records go with the first of several saves, and Once with the last.
type Write struct {
	// Messages are the copies of one message: at most one for each Local lane, and one for each Topic at each upstream. They
	// share an id and a time. If an upstream has no room for a copy, but another upstream has stored the message, the copy is
	// counted as DroppedOverflow. A live copy does not count as stored, and a thinned one counts only if the missing copies are
	// thinned too. If no upstream has stored it, the write fails with ErrFull, but its Local copies and Records are kept.
	Messages []Message

	// ID, if set, is the caller's own id, used in place of a new one. The same id, topic and payload
	// again, while still queued or within the next Limits.RememberedIDs such ids, is a duplicate.
	ID string
	// Fingerprint, if set with ID, is what FindRepeats knows the write by from now on, whatever copies it has.
	Fingerprint *Fingerprint

	// Received, if set, is when an imported message was first received. It is sent with that time, and
	// without its retain flag unless it is its topic's newest.
	Received          time.Time
	ReceivedUncertain bool
	// Serial, if set with ID and Received, is the Delivery.Serial that the message has had so far.
	Serial uint32
	// ImportBegan is Status.Generation as it was before the import began. It tells this import's messages from an earlier
	// one's.
	ImportBegan uint64

	// Relayed marks a message that another queue has passed on, with its ID and Received. The caller has seen to it
	// that it is no repeat, and that Status shows room for it. So its ID is not remembered, no copy is refused for lack
	// of room, and nothing is dropped to make room. It keeps its retain flag unless it is known to be outdated.
	Relayed bool

	// Producer names who is writing, so that one producer cannot take all of a nearly full queue's room.
	Producer string

	// Patient lets the save wait, up to Limits.SaveDelay, for others to share it.
	Patient bool

	// Once, if set, is the key of a record that is created, empty, when the write is accepted. While
	// the record exists, a write with the same Once is a duplicate. Delete it through Records.
	Once []byte

	// Gate, if set, shuts when this write is refused. Later writes with the same Gate are then refused too, unless they have
	// PassGate set.
	Gate     *Gate
	PassGate bool

	// Records are changes to the caller's own opaque records, which Record and Records read.
	Records []Change

	unsplit bool // it is part of a Batch
}

// Gate keeps a producer's later writes from getting in behind one that was refused. Its zero value is open.
// A full upstream shuts it for that upstream alone. It belongs to the writer.
type Gate struct {
	failure error
	full    []*lanes.Destination
}

// Receipt says what became of a write that is on disk.
type Receipt struct {
	// ID is the id of the write's messages, if it had any.
	ID string
	// Duplicate means that the write had been accepted before, and changed nothing this time.
	Duplicate bool
	// Outdated means that an imported message lost its retain flag.
	Outdated bool
	// Full names the upstreams that had no room for their copies. It is also set when the write fails with ErrFull.
	Full []string
}

// Delivery is a message on its way out.
type Delivery struct {
	Message
	// ID never changes, however often the message is sent.
	ID string
	// Nonce and Seq name this entry of the queue. Seq rises along a lane. A message that is queued again gets a new
	// Seq, and keeps its ID.
	Nonce, Seq uint64
	// OwnID is the same as ID, or empty if ID is just JoinID(Nonce, Seq).
	OwnID string
	// FixedSerial is the result of Serial, or zero if that can be worked out from OwnID, Nonce and Seq.
	FixedSerial uint32
	// Age is as of the moment when the message was taken.
	Age Age
	// Time is when the message was received. It does not change after the first send.
	Time          time.Time
	TimeUncertain bool
	// Queued is when this queue accepted the message. Queue.Age tells how long ago that was.
	Queued Moment
	// ExpiresIn is what remains of Expiry; zero when the message has none.
	ExpiresIn time.Duration
	// Repeat is set when the message may have been handed to a link before.
	Repeat bool
	// Blob is set in place of Payload for a link with StreamPayloads, if the payload is more than the batch's
	// budget. ReadBlob reads it.
	Blob Blob
	// Outdated is set on a retained message if a newer one has been queued on its topic.
	Outdated bool
	// BehindSuspect is set when the head of its lane is Suspect. Whatever its outcome, it is sent again.
	BehindSuspect bool
	// Attempts is how many of MaxAttempts it has spent.
	Attempts, MaxAttempts int
	// ParkedFor is set on a message that was retried from parking: its last error, up to the first ": ".
	ParkedFor string
	// Producer is Write.Producer, shortened by CutProducer. It is not kept for Local.
	Producer string

	lane       *lanes.Lane
	entry      *backlog.Entry
	sendNumber uint32 // which sending of the entry this is, so that a stale outcome is ignored
}

// Serial tells apart messages of the same time, whatever ids their publishers gave them. It comes from the queue that first
// received the message, where it counts up from a random start and wraps at Serials. It never changes.
func (d *Delivery) Serial() uint32 { return SerialOf(d.FixedSerial, d.OwnID, d.Nonce, d.Seq) }

// Serials is how many serials there are. They run from one.
const Serials = format.Serials

// SerialOf computes Delivery.Serial from a delivery's FixedSerial, OwnID, Nonce and Seq.
func SerialOf(fixedSerial uint32, ownID string, nonce, seq uint64) uint32 {
	return format.SerialOf(fixedSerial, ownID, nonce, seq)
}

// JoinID makes the id of a message that has no OwnID.
func JoinID(nonce, seq uint64) string { return format.JoinID(nonce, seq) }

// SplitID undoes JoinID. ok is false for an id that JoinID cannot have made.
func SplitID(id string) (nonce, seq uint64, ok bool) { return format.SplitID(id) }

// Size is what a message counts for in budgets and in the ledger.
func (m *Message) Size() int {
	return len(m.Topic) + len(m.Payload) + len(m.Properties) + len(m.Note)
}

// entry returns the part of the message that is stored.
func (m *Message) entry() format.Entry {
	return format.Entry{
		Topic: m.Topic, Payload: m.Payload, Retain: m.Retain, Properties: m.Properties, Note: m.Note,
		TTL: m.TTL, Expiry: m.Expiry, LatestOnly: m.LatestOnly, Live: m.Live, ExtraCopy: m.ExtraCopy,
	}
}

// messageOf undoes entry. It leaves Source empty.
func messageOf(e *format.Entry, upstream, lane string, priority int) Message {
	return Message{
		Upstream: upstream, Lane: lane, Priority: priority,
		Topic: e.Topic, Payload: e.Payload, Retain: e.Retain, Properties: e.Properties, Note: e.Note,
		TTL: e.TTL, Expiry: e.Expiry, LatestOnly: e.LatestOnly, Live: e.Live, ExtraCopy: e.ExtraCopy,
	}
}

// Verdict is what the other side did with a message.
type Verdict = attempt.Verdict

const (
	// Done: it was acknowledged.
	Done = attempt.Done
	// Unheard: it was acknowledged, with word that nobody subscribes. Done, and counted.
	Unheard = attempt.Unheard
	// Rejected: this message is at fault. It is parked (for Local: dropped), and the lane goes on.
	Rejected = attempt.Rejected
	// Suspect: like Retry, but first the lane looks ahead, to learn whether the other side takes anything.
	// It goes on to its next messages until one is accepted or none is left, and then returns to this one.
	Suspect = attempt.Suspect
	// Retry: the lane backs off and resends from this message. That counts toward MaxAttempts only if
	// other messages got through meanwhile.
	Retry = attempt.Retry
	// Later: like Retry, but it never counts toward MaxAttempts.
	Later = attempt.Later
	// Unsent: the link is at fault. The message is pending again at once, and no attempt is spent.
	Unsent = attempt.Unsent
	// Expired: its Expiry ran out while the consumer held it. It is dropped, and counted.
	Expired = attempt.Expired
	// Damaged: its payload is lost. It is dropped, and counted.
	Damaged = attempt.Damaged
	// Superseded: it has LatestOnly, and the consumer holds a newer one too. It is dropped, and counted.
	Superseded = attempt.Superseded
	// Empty: it holds nothing that the other side can store. It is dropped, and counted.
	Empty = attempt.Empty
	// Exhausted: it has spent its attempts. It is parked as Rejected is.
	Exhausted = attempt.Exhausted
)

type (
	// Outcome is a Verdict with its Reason, which a waiting lane or a parked message keeps. With Suspect or Later it
	// may have a Schedule.
	Outcome = attempt.Outcome
	// Schedule is for a consumer that times and counts its own retries. Its Delay replaces the lane's backoff, and its
	// Failures and Attempts replace the counts for the message at the lane's head.
	Schedule = attempt.Schedule
)
