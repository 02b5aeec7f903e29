package format

import "slices"

// OwnID is a record in the index of callers' own ids.
type OwnID struct {
	// Ordinal is the value of Meta.OwnIDs when the write was indexed. It tells how many ids have come since.
	Ordinal uint64
	// Queued says that its message is still in the queue.
	Queued bool
}

// Encode returns the stored form.
func (o OwnID) Encode() []byte {
	value := newEncoder(8)
	value.uint(o.Ordinal, flagIf(o.Queued, 1))
	return value
}

// DecodeOwnID undoes Encode.
func DecodeOwnID(value []byte) (OwnID, error) {
	d := newDecoder(value)
	record := OwnID{Ordinal: d.uint(), Queued: d.uint() == 1}
	return record, d.err
}

// EncodeOwnIDKeys returns the value of an OwnIDOrderKey.
func EncodeOwnIDKeys(keys [][]byte) []byte {
	value := newEncoder(len(keys) * (4 + hashBytes))
	value.uint(uint64(len(keys)))
	for _, key := range keys {
		value.bytes(key)
	}
	return value
}

// DecodeOwnIDKeys undoes EncodeOwnIDKeys, as far as the value is well formed. It returns copies.
func DecodeOwnIDKeys(value []byte) (keys [][]byte) {
	d := newDecoder(value)
	for range d.count() {
		key := d.bytes()
		if len(key) == 0 {
			break
		}
		keys = append(keys, slices.Clone(key))
	}
	return keys
}
