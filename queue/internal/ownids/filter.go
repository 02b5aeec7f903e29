package ownids

import (
	"bytes"
	"encoding/binary"

	"layover/queue/internal/format"
	"layover/queue/internal/kv"
	"layover/queue/internal/overlay"
)

const (
	// filterBits is the size of the filter, which comes to 2 MiB. With a million keys, one lookup in 200 still needs a read.
	// With ten million, over half do.
	filterBits = 1 << 24
	// missesBeforeFilter is how many lookups must find nothing before the filter is built, so that a site with few ids does not
	// spend the memory.
	missesBeforeFilter = 10_000
)

// filter is a Bloom filter of the index's keys, which saves the read for a new id. Keys are hashes, so those reads are all over
// the store, and would be most of what an import costs. It is filled from the store a page at a time, and never forgets a key.
type filter struct {
	misses int
	bits   *[filterBits / 8]byte
	// The filter has been given all the stored keys below filledTo, and can answer only for those.
	filledTo []byte
}

// positions takes three numbers from the hash that a key ends with.
func positions(key []byte) [3]uint32 {
	hash := key[len(key)-12:]
	return [3]uint32{
		binary.BigEndian.Uint32(hash) % filterBits, binary.BigEndian.Uint32(hash[4:]) % filterBits, binary.BigEndian.Uint32(hash[8:]) % filterBits,
	}
}

func (f *filter) add(key []byte) {
	if f.bits == nil || len(key) < len(format.Fingerprint{}) {
		return
	}
	for _, bit := range positions(key) {
		f.bits[bit/8] |= 1 << (bit % 8)
	}
}

// lacks reports that a key is certainly not in the index.
func (f *filter) lacks(key []byte) bool {
	if f.bits == nil || bytes.Compare(key, f.filledTo) >= 0 {
		return false
	}
	for _, bit := range positions(key) {
		if f.bits[bit/8]&(1<<(bit%8)) == 0 {
			return true
		}
	}
	return false
}

// noteMiss is called after a lookup that found nothing. After missesBeforeFilter of those, each call adds one more page of the
// stored keys to the filter.
func (f *filter) noteMiss(view *overlay.View) error {
	if f.misses < missesBeforeFilter {
		f.misses++
		return nil
	}
	if f.bits == nil {
		f.bits, f.filledTo = new([filterBits / 8]byte), format.SpaceStart(format.SpaceOwnID)
	}
	end := format.SpaceEnd(format.SpaceOwnID)
	if bytes.Equal(f.filledTo, end) {
		return nil
	}
	page, err := view.Scan(f.filledTo, end, overlay.PageRecords)
	if err != nil {
		return err
	}
	for _, record := range page.Records {
		f.add(record.Key)
	}
	f.filledTo = end
	if page.More {
		f.filledTo = kv.Successor(page.Records[len(page.Records)-1].Key)
	}
	return nil
}
