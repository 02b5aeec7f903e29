package format

import (
	"crypto/sha256"
	"encoding/binary"
)

// A key's first byte is its space, which says what kind of record it holds. Blobs and chunks sort first and in order
// of arrival, so that a growing backlog is appended to and not compacted again and again.
const (
	SpaceBlob        = 'b'
	SpaceChunk       = 'c'
	SpaceOwnID       = 'd'
	SpaceExpiry      = 'e'
	SpaceRules       = 'f'
	SpaceGarbage     = 'g'
	SpaceBlobCount   = 'h'
	SpaceLaneIndex   = 'i'
	SpaceThinned     = 'j'
	SpaceBoot        = 'k'
	SpaceLane        = 'l'
	SpaceMeta        = 'm'
	SpacePin         = 'n'
	SpaceOwnIDOrder  = 'o'
	SpaceParked      = 'p'
	SpaceTimer       = 'q'
	SpaceReady       = 'r'
	SpaceRetained    = 's'
	SpaceNewest      = 't'
	SpaceDestination = 'u'
	SpaceThinning    = 'v'
	SpaceWaiting     = 'w'
	SpaceOpaque      = 'x'
	SpaceStandby     = 'y'
	SpaceGuesses     = 'z'
)

// SpaceStart is the lowest key of a space.
func SpaceStart(space byte) []byte { return []byte{space} }

// SpaceEnd is the first key after a space.
func SpaceEnd(space byte) []byte { return []byte{space + 1} }

// Boundaries returns the keys that divide the store into four ranges: one that ends with the messages, one with the lane index,
// one with the lanes' records, and the rest, which has the schedule.
func Boundaries() [][]byte {
	return [][]byte{SpaceEnd(SpaceChunk), SpaceEnd(SpaceLaneIndex), SpaceEnd(SpaceLane)}
}

func numberKey(space byte, numbers ...uint64) []byte {
	key := append(make([]byte, 0, 1+8*len(numbers)), space)
	return appendNumbers(key, numbers...)
}

func appendNumbers(key []byte, numbers ...uint64) []byte {
	for _, number := range numbers {
		key = binary.BigEndian.AppendUint64(key, number)
	}
	return key
}

// LastNumber reads the number that a key ends with.
func LastNumber(key []byte) uint64 { return binary.BigEndian.Uint64(key[len(key)-8:]) }

// LastTwoNumbers reads the two numbers that a key ends with.
func LastTwoNumbers(key []byte) (first, second uint64) {
	return LastNumber(key[:len(key)-8]), LastNumber(key)
}

// MetaKey is the key of Meta.
var MetaKey = []byte{SpaceMeta}

// SummaryKey is the key of a kind's Summary.
func SummaryKey(kind string) []byte { return append([]byte{SpaceMeta}, kind...) }

// BootKey is the key of a boot's Epochs.
func BootKey(boot uint64) []byte { return numberKey(SpaceBoot, boot) }

// ChunkKey is the key of a chunk of messages.
func ChunkKey(chunk uint64) []byte { return numberKey(SpaceChunk, chunk) }

// LaneIndexKey is the key of a segment of the lane index. chunk is the number of the segment's last chunk when it was made.
func LaneIndexKey(laneID, chunk uint64) []byte { return numberKey(SpaceLaneIndex, laneID, chunk) }

// LaneIndexEnd is the first key after all of a lane's LaneIndexKeys.
func LaneIndexEnd(laneID uint64) []byte { return numberKey(SpaceLaneIndex, laneID+1) }

// ExpiryKey lists a chunk by the running time at which something in it expires. Its value is a LaneAddress.
func ExpiryKey(due, chunk uint64) []byte { return numberKey(SpaceExpiry, due, chunk) }

// GarbageKey is the key of a dropped lane's Garbage.
func GarbageKey(laneID uint64) []byte { return numberKey(SpaceGarbage, laneID) }

// PieceKey is the key of a piece of a blob. Its value is the bytes themselves.
func PieceKey(blob uint64, index int) []byte { return numberKey(SpaceBlob, blob, uint64(index)) }

// BlobCountKey is the key of the number of messages that refer to a blob.
func BlobCountKey(blob uint64) []byte { return numberKey(SpaceBlobCount, blob) }

// BlobChangesKey is the key of the references gained or lost that have not been added to the blobs' counts yet. It cannot clash
// with a count, because no blob has the id zero.
var BlobChangesKey = BlobCountKey(0)

// OwnIDOrderKey is the prefix of the records that list one write's OwnIDKeys, so that those can be removed once they are old.
// ordinal is the write's OwnID.Ordinal.
func OwnIDOrderKey(ordinal uint64) []byte { return numberKey(SpaceOwnIDOrder, ordinal) }

// OpaqueKey is where a record of the queue's caller is stored.
func OpaqueKey(key []byte) []byte { return append([]byte{SpaceOpaque}, key...) }

// DestID stands for a destination in keys. No destination has the id zero.
type DestID uint16

// destPrefixBytes is the length of a space and a DestID.
const destPrefixBytes = 3

// DestOf reads the destination from one of its keys.
func DestOf(key []byte) DestID { return DestID(binary.BigEndian.Uint16(key[1:])) }

// LaneNameOf reads the lane's name from a LaneKey.
func LaneNameOf(key []byte) string { return string(key[destPrefixBytes:]) }

// IsDestinationKey reports whether a key is that of a Destination.
func IsDestinationKey(key []byte) bool {
	return len(key) == destPrefixBytes && key[0] == SpaceDestination
}

// key starts a key of this destination, with room for extra bytes.
func (d DestID) key(space byte, extra int) []byte {
	return binary.BigEndian.AppendUint16(append(make([]byte, 0, destPrefixBytes+extra), space), uint16(d))
}

// Prefix is how all of the destination's keys in a space start.
func (d DestID) Prefix(space byte) []byte { return d.key(space, 0) }

// Key is the key of the Destination.
func (d DestID) Key() []byte { return d.key(SpaceDestination, 0) }

// RulesKey is the key of the destination's RulePeriods.
func (d DestID) RulesKey() []byte { return d.key(SpaceRules, 0) }

// RetainedStateKey is the key of the destination's RetainedState.
func (d DestID) RetainedStateKey() []byte { return d.key(SpaceRetained, 0) }

// LaneKey is the key of a Lane.
func (d DestID) LaneKey(name string) []byte {
	return d.AppendLaneKey(make([]byte, 0, destPrefixBytes+len(name)), name)
}

// AppendLaneKey appends a LaneKey to a buffer.
func (d DestID) AppendLaneKey(buffer []byte, name string) []byte {
	return append(binary.BigEndian.AppendUint16(append(buffer, SpaceLane), uint16(d)), name...)
}

// ParkedKey is the key of a Parked message.
func (d DestID) ParkedKey(seq uint64) []byte { return appendNumbers(d.key(SpaceParked, 8), seq) }

// NewestKey is the key of a topic's Retained record, or else of its Newest. The two are kept apart so that a plain
// message never replaces a retained one.
func (d DestID) NewestKey(topic string, retained bool) []byte {
	return append(append(d.key(SpaceNewest, 1+len(topic)), byte(flagIf(retained, 1))), topic...)
}

const hashBytes = 16

// PinKey is the key of a Pin. names are the publisher's topic, the upstream's name for that topic, and then the client if the
// topic is kept in order for each client separately.
func (d DestID) PinKey(names ...string) []byte {
	hash := sha256.Sum256(joinForHash(names...))
	return append(d.key(SpacePin, hashBytes), hash[:hashBytes]...)
}

// Fingerprint stands for a caller's own id together with its message's topic and payload.
type Fingerprint [hashBytes]byte

// FingerprintOf hashes an id, a topic and a payload.
func FingerprintOf(id, topic string, payload []byte) Fingerprint {
	hash := sha256.New()
	hash.Write(joinForHash(id, topic))
	hash.Write(payload)
	return Fingerprint(hash.Sum(nil))
}

// OwnIDKey is the key of an OwnID.
func (d DestID) OwnIDKey(fingerprint Fingerprint) []byte {
	return append(d.key(SpaceOwnID, hashBytes), fingerprint[:]...)
}

// joinForHash encodes names without the Version, so that a hash stays the same when the format changes.
func joinForHash(names ...string) []byte {
	size := 0
	for _, name := range names {
		size += len(name) + 4
	}
	joined := make(encoder, 0, size)
	for _, name := range names {
		joined.string(name)
	}
	return joined
}
