package format

import (
	"crypto/sha256"
	"time"
)

// TopicHash stands for one copy of a topic: the publisher's name for it, and the upstream's.
type TopicHash [hashBytes]byte

// HashTopic hashes the two names.
func HashTopic(topic, name string) TopicHash {
	hash := sha256.Sum256(joinForHash(topic, name))
	return TopicHash(hash[:])
}

// ThinningKey is the key of the destination's Thinning.
func (d DestID) ThinningKey() []byte { return d.key(SpaceThinning, 0) }

// ThinnedKey is the key of a Thinned topic.
func (d DestID) ThinnedKey(hash TopicHash) []byte {
	return append(d.key(SpaceThinned, hashBytes), hash[:]...)
}

// TimerKey lists a Thinned topic by its Timer. Its value is TimerValue.
func (d DestID) TimerKey(timer uint64, hash TopicHash) []byte {
	return append(appendNumbers(d.key(SpaceTimer, 8+hashBytes), timer), hash[:]...)
}

// TimerValue says nothing but the version.
var TimerValue = []byte{Version}

// TopicHashOf reads the hash that a ThinnedKey or a TimerKey ends with.
func TopicHashOf(key []byte) TopicHash { return TopicHash(key[len(key)-hashBytes:]) }

// TimerOf reads the timer from a TimerKey.
func TimerOf(key []byte) uint64 { return LastNumber(key[:len(key)-hashBytes]) }

// IdleTimers splits the values of Thinned.Timer in two. A lower value is a running time. A value from IdleTimers on marks an
// idle topic, which waits for nothing, and gives the order in which idle topics are forgotten.
const IdleTimers = 1 << 63

// Thinning is what an upstream stores about its thinned topics as a whole.
type Thinning struct {
	// Rules is the hash, from HashRules, of the lane rules that the upstream's latest message came with. Since is the first
	// sequence number under those rules.
	Rules string
	Since uint64
	// HeldBefore counts the messages from before Since that are held back.
	HeldBefore uint64
	// IdleBytes is the size of the idle topics' records.
	IdleBytes uint64
}

// HashRules hashes the text of lane rules, which may be long.
func HashRules(text string) string {
	hash := sha256.Sum256([]byte(text))
	return string(hash[:hashBytes])
}

// Encode returns the stored form.
func (t *Thinning) Encode() []byte {
	value := newEncoder(32 + len(t.Rules))
	value.string(t.Rules)
	value.uint(t.Since, t.HeldBefore, t.IdleBytes)
	return value
}

// DecodeThinning undoes Encode.
func DecodeThinning(value []byte) (Thinning, error) {
	d := newDecoder(value)
	t := Thinning{Rules: d.string(), Since: d.uint(), HeldBefore: d.uint(), IdleBytes: d.uint()}
	return t, d.err
}

// Recall says what a thinned topic must remember of the last message that it sent: the time, a digest, or the whole payload.
type Recall uint8

// Each includes those before it.
const (
	RecallTime Recall = iota
	RecallDigest
	RecallPayload
)

// Thinned is the state of one copy of a thinned topic.
type Thinned struct {
	// Topic is the publisher's name for it, and Name is the upstream's.
	Topic, Name string
	// Timer is the running time at which the sweep next looks at the topic, which may be earlier than needed. For an idle topic
	// it is not a time: see IdleTimers.
	Timer uint64
	// Sample and Recall are from its latest rule.
	Sample time.Duration
	Recall Recall
	Sent   Sent
	// Held has the messages that are held back, oldest first: one, or a retained one and then one that is not.
	Held []Held
	// Changed says that the first held message differs from the last one sent, so it need not wait for the topic to fall
	// silent.
	Changed bool
}

// Sent describes the message that a thinned topic last put in a lane. Seq is zero if there is none.
type Sent struct {
	At     Moment
	Seq    uint64
	Lane   string
	Retain bool
	// Losses is the upstream's count, at the time of sending, of the kinds of loss that could also hit this message. If the
	// count has risen since, the upstream may not have the message.
	Losses uint64
	// Digest and Payload are empty unless the Recall asked for them.
	Digest, Payload []byte
}

// Held is a message that is held back, with what is needed to put it in a lane.
type Held struct {
	Entry
	// Lane is the lane that the message's rules chose. EarlierLane is set if the topic's earlier messages waited in another.
	Lane, EarlierLane string
	Priority          int
	// Client is set if the topic is kept in order for each client separately.
	Client string
	// Generation places the message in the order of arrival. It is a chunk number, taken when the message was held back.
	Generation uint64
}

// Encode returns the stored form.
func (t *Thinned) Encode() []byte {
	sent := &t.Sent
	size := 2*Overhead + len(t.Topic) + len(t.Name) + len(sent.Lane) + len(sent.Payload)
	for i := range t.Held {
		size += 2*Overhead + t.Held[i].Size() + len(t.Held[i].Lane)
	}
	value := newEncoder(size)
	value.string(t.Topic)
	value.string(t.Name)
	value.uint(t.Timer, uint64(t.Sample), uint64(t.Recall), flagIf(t.Changed, 1))
	value.uint(sent.At.Boot, sent.At.Run, sent.Seq, sent.Losses, flagIf(sent.Retain, 1))
	value.string(sent.Lane)
	value.bytes(sent.Digest)
	value.bytes(sent.Payload)
	value.uint(uint64(len(t.Held)))
	for i := range t.Held {
		h := &t.Held[i]
		value.string(h.Lane)
		value.string(h.EarlierLane)
		value.string(h.Client)
		value.int(int64(h.Priority))
		value.uint(h.Generation)
		h.encode(&value, &previous{topic: t.Name})
	}
	return value
}

// DecodeThinned undoes Encode.
func DecodeThinned(value []byte) (t Thinned, err error) {
	const mostHeld = 2
	d, sent := newDecoder(value), &t.Sent
	t.Topic, t.Name = d.string(), d.string()
	t.Timer, t.Sample, t.Recall, t.Changed = d.uint(), time.Duration(d.uint()), Recall(d.uint()), d.uint() == 1
	d.uints(&sent.At.Boot, &sent.At.Run, &sent.Seq, &sent.Losses)
	sent.Retain, sent.Lane, sent.Digest, sent.Payload = d.uint() == 1, d.string(), d.bytes(), d.bytes()
	for range min(d.count(), mostHeld) {
		h := Held{Lane: d.string(), EarlierLane: d.string(), Client: d.string(), Priority: int(d.int()), Generation: d.uint()}
		h.decode(&d, &previous{topic: t.Name})
		t.Held = append(t.Held, h)
	}
	return t, d.err
}
