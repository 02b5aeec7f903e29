package broker

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"time"

	"layover/mqtt/wire"
	"layover/queue"
)

// The broker's records in the queue. No client id or topic contains NUL.
//
//	b/c/TOPIC              clearRecord
//	b/r/TOPIC              a retained message: when it was stored, then a PUBLISH of MQTT 5
//	b/s/CLIENT NUL a       sessionRecord
//	b/s/CLIENT NUL c       the number of the newest message in the session's lane
//	b/s/CLIENT NUL o ID    a QoS 2 publish whose upstream copies are stored
//	b/s/CLIENT NUL p       progressRecord
//	b/s/CLIENT NUL r ID    a QoS 2 publish whose local copies are stored
//	b/s/CLIENT NUL s FILTER  subscriptionRecord
//	b/s/CLIENT NUL w ID    a QoS 1 publish that subscribers have had, and whose acknowledgement was withheld
//	b/w/CLIENT             willRecord
//
// The o, r and w records of a session have empty values, so that queue.Rebuild drops them.
const (
	clearPrefix    = "b/c/"
	retainedPrefix = "b/r/"
	sessionPrefix  = "b/s/"
	willPrefix     = "b/w/"

	kindSession      = 'a' // sorts first, so that recovery restores a session before its other records
	kindCounter      = 'c'
	kindOnce         = 'o'
	kindProgress     = 'p'
	kindReceipt      = 'r'
	kindSubscription = 's'
	kindWithheld     = 'w'
)

var errDamaged = errors.New("the record makes no sense")

func clearKey(name string) []byte    { return []byte(clearPrefix + name) }
func retainedKey(name string) []byte { return []byte(retainedPrefix + name) }
func willKey(clientID string) []byte { return []byte(willPrefix + clientID) }

// sessionKey is the key of one of a session's records. kind is one of the constants above.
func sessionKey(clientID string, kind byte) []byte {
	return append([]byte(sessionPrefix+clientID), 0, kind)
}

func subscriptionKey(clientID, filter string) []byte {
	return append(sessionKey(clientID, kindSubscription), filter...)
}

func receiptKey(clientID string, id uint16) []byte {
	return binary.BigEndian.AppendUint16(sessionKey(clientID, kindReceipt), id)
}

func onceKey(clientID string, id uint16) []byte {
	return binary.BigEndian.AppendUint16(sessionKey(clientID, kindOnce), id)
}

func withheldKey(clientID string, id uint16) []byte {
	return binary.BigEndian.AppendUint16(sessionKey(clientID, kindWithheld), id)
}

func deletion(key []byte) queue.Change { return queue.Change{Key: key, Delete: true} }

type sessionRecord struct {
	User      string `json:"user,omitzero"`
	Certified bool   `json:"certified,omitzero"`
	Realm     string `json:"realm,omitzero"`
	OwnFiles  bool   `json:"own_files,omitzero"`
	Expiry    uint32 `json:"expiry"`
	// Lane is what follows the client id in the name of its lane. Format 1 has nothing there.
	Lane string `json:"lane,omitzero"`
	// Left is nil while the client is connected.
	Left *queue.Moment `json:"left,omitzero"`
}

type progressRecord struct {
	Sent      uint64   `json:"sent"`
	Done      uint64   `json:"done"`
	Early     []uint64 `json:"early,omitempty"`
	Releasing []uint16 `json:"releasing,omitempty"`
}

type subscriptionRecord struct {
	QoS               byte    `json:"qos"`
	NoLocal           bool    `json:"no_local,omitzero"`
	RetainAsPublished bool    `json:"retain_as_published,omitzero"`
	ID                uint32  `json:"id,omitzero"`
	Replay            *replay `json:"replay,omitzero"`
}

type willRecord struct {
	User       string `json:"user,omitzero"`
	Realm      string `json:"realm,omitzero"`
	OwnFiles   bool   `json:"own_files,omitzero"`
	Topic      string `json:"topic"`
	Payload    []byte `json:"payload"`
	QoS        byte   `json:"qos"`
	Retain     bool   `json:"retain,omitzero"`
	Properties []byte `json:"properties,omitempty"`
	Expiry     uint32 `json:"expiry,omitzero"`
	Delay      uint32 `json:"delay,omitzero"`
	KeepAlive  uint16 `json:"keepalive,omitzero"`
	// Left is nil while the client is connected.
	Left *queue.Moment `json:"left,omitzero"`
}

// clearRecord is the stamp of the message with which a site cleared a retained value.
type clearRecord struct {
	Nonce uint64 `json:"nonce,omitzero"`
	Seq   uint64 `json:"seq,omitzero"`
	Time  int64  `json:"time,omitzero"`
}

func jsonRecord[T clearRecord | sessionRecord | progressRecord | subscriptionRecord | willRecord](key []byte, record T) queue.Change {
	value, _ := json.Marshal(record) // these types cannot fail
	return queue.Change{Key: key, Value: value}
}

// record is the change that stores a session. left is when its client went away, or nil while it is connected.
func (s *session) record(left *queue.Moment) queue.Change {
	return jsonRecord(sessionKey(s.clientID, kindSession), sessionRecord{
		User: s.user, Certified: s.certified, Realm: s.realmName, OwnFiles: s.ownFiles,
		Expiry: s.expiry, Lane: s.lane.name[len(s.clientID):], Left: left})
}

func (s *session) progressRecord() queue.Change {
	l := &s.lane
	return jsonRecord(sessionKey(s.clientID, kindProgress), progressRecord{Sent: l.sent, Done: l.done, Early: l.early, Releasing: l.releasing})
}

func (sub *subscription) record() queue.Change {
	return jsonRecord(subscriptionKey(sub.session.clientID, sub.Filter),
		subscriptionRecord{QoS: sub.QoS, NoLocal: sub.NoLocal, RetainAsPublished: sub.RetainAsPublished, ID: sub.id, Replay: sub.replay})
}

func (w *will) record(sessionExpiry uint32, left *queue.Moment) queue.Change {
	return jsonRecord(willKey(w.clientID), willRecord{
		User: w.user, Realm: w.realmName, OwnFiles: w.ownFiles,
		Topic: w.Topic, Payload: w.Payload, QoS: w.QoS, Retain: w.Retain, Properties: w.Properties,
		Expiry: w.Expiry, Delay: min(w.Delay, sessionExpiry), KeepAlive: uint16(w.keepAlive / time.Second), Left: left})
}

// deletions remove every record of a session.
func (s *session) deletions() []queue.Change {
	var changes []queue.Change
	for _, kind := range []byte{kindSession, kindCounter, kindProgress} {
		changes = append(changes, deletion(sessionKey(s.clientID, kind)))
	}
	for filter := range s.subscriptions {
		changes = append(changes, deletion(subscriptionKey(s.clientID, filter)))
	}
	for id := range s.received {
		changes = append(changes, s.receiptDeletions(id)...)
	}
	return append(changes, s.withheldDeletions()...)
}

func retainedRecord(m *message, now queue.Moment) queue.Change {
	packet := m.packet()
	packet.ID = 1
	value := make([]byte, 0, 2*binary.MaxVarintLen64+packet.Size(wire.V5)+len(m.site))
	value = binary.AppendUvarint(binary.AppendUvarint(value, now.Boot), now.Run)
	return queue.Change{Key: retainedKey(m.topic), Value: append(packet.Append(value, wire.V5), m.site...)}
}

func decodeRetained(value []byte) (*message, dating, error) {
	var stored queue.Moment
	if !takeUvarint(&value, &stored.Boot) || !takeUvarint(&value, &stored.Run) {
		return nil, dating{}, errDamaged
	}
	var packet wire.Publish
	header, size, err := wire.ParseHeader(value)
	end := size + header.Length // the name of the site that published it follows, if any did
	if err != nil || end > len(value) || packet.Decode(header, value[size:end:end], wire.V5) != nil {
		return nil, dating{}, errDamaged
	}
	m := &message{topic: packet.Topic, payload: packet.Payload, properties: packet.Properties, qos: packet.QoS, retain: true, version: versionAt(stored)}
	m.site = string(value[end:])
	return m, dating{stored: stored, expiry: seconds(packet.Expiry)}, nil
}

// note is the broker's own data about a message in a session's lane. It is stored in queue.Message.Note.
type note struct {
	seq   uint64
	grant grant
	// joinedProperties is how much of the stored payload is the message's properties.
	joinedProperties int
}

// qosBits is how many low bits of a note's second varint hold the QoS. The higher bits hold joinedProperties.
const qosBits = 2

// encode writes a note as varints: seq, then the QoS packed with joinedProperties, then each subscription id. For a shared
// subscription, a zero byte and the filter follow. If the note has an age, it starts with a zero byte and the age. That is
// unambiguous because seq is never zero.
func (n note) encode() (data []byte) {
	if n.grant.age > 0 {
		data = binary.AppendUvarint([]byte{0}, uint64(n.grant.age))
	}
	data = binary.AppendUvarint(binary.AppendUvarint(data, n.seq), uint64(n.joinedProperties)<<qosBits|uint64(n.grant.qos))
	for _, id := range n.grant.ids {
		data = binary.AppendUvarint(data, uint64(id))
	}
	if n.grant.share != "" {
		data = append(append(data, 0), n.grant.share...)
	}
	return data
}

func noteOf(delivery *queue.Delivery) (n note, ok bool) {
	var age, second uint64
	data, aged := bytes.CutPrefix(delivery.Note, []byte{0})
	if aged && (!takeUvarint(&data, &age) || age > uint64(UnknownAge)) {
		return n, false
	}
	n.grant.age = time.Duration(age)
	ok = takeUvarint(&data, &n.seq) && takeUvarint(&data, &second) && second>>qosBits <= uint64(len(delivery.Payload)+delivery.Blob.Size)
	n.grant.qos, n.joinedProperties = byte(second%(1<<qosBits)), int(second>>qosBits)
	for id := uint64(0); takeUvarint(&data, &id); {
		if id == 0 {
			n.grant.share = string(data)
			break
		}
		n.grant.ids = append(n.grant.ids, uint32(id))
	}
	return n, ok && n.seq > 0 && (n.grant.qos == 1 || n.grant.qos == 2)
}

func takeUvarint(data *[]byte, into *uint64) bool {
	value, size := binary.Uvarint(*data)
	if size > 0 {
		*data, *into = (*data)[size:], value
	}
	return size > 0
}
