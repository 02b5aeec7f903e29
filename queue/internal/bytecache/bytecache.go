// Package bytecache holds many small records in little more memory than their bytes. They are packed in blocks with no
// pointers, so the garbage collector does not visit them.
//
//   - Take returns what was last Put under a key, or nothing (TestTheCacheAgreesWithAMap).
//   - Memory follows what is held, up to a limit. Past that, records are dropped at random. Dropping the oldest would
//     keep nothing for callers that go round more keys than fit.
package bytecache

import (
	"bytes"
	"encoding/binary"
	"hash/maphash"
)

const (
	blockBytes = 64 << 10
	// A record is the key's length (2 bytes), the value's length (2), a flag that is 1 until the record is removed (1), the key
	// and the value.
	heldOffset     = 4
	headerBytes    = 5
	maxRecordBytes = blockBytes / 16
	// indexBytes is roughly what a record takes in the index.
	indexBytes = 24
)

// Cache maps keys to values.
type Cache struct {
	limit int
	seed  maphash.Seed
	index map[uint64]position // by the hash of the key
	// Records are appended to the last block. To free the first block, the records that it still holds are appended again.
	blocks     [][]byte
	firstBlock uint16 // the number of blocks[0]
	spare      []byte
	heldBytes  int
}

type position struct{ block, offset uint16 }

// New returns a cache that holds up to limit bytes, which must be under 2 GiB. Its blocks may take a quarter more.
func New(limit int) *Cache { return &Cache{limit: limit, seed: maphash.MakeSeed()} }

// Bytes is the size of its blocks.
func (c *Cache) Bytes() int { return len(c.blocks) * blockBytes }

// record is a block's bytes from the start of a record to the end of the block.
type record []byte

func (c *Cache) record(at position) record { return c.blocks[at.block-c.firstBlock][at.offset:] }

func (r record) key() []byte { return r[headerBytes:][:binary.LittleEndian.Uint16(r)] }

func (r record) value() []byte {
	return r[headerBytes+len(r.key()):][:binary.LittleEndian.Uint16(r[2:])]
}

func recordBytes(key, value []byte) int { return headerBytes + len(key) + len(value) }

// Take removes a key and returns its value, which is good until the next Put.
func (c *Cache) Take(key []byte) (value []byte, found bool) {
	hash := maphash.Bytes(c.seed, key)
	at, found := c.index[hash]
	if !found {
		return nil, false
	}
	r := c.record(at)
	if !bytes.Equal(r.key(), key) {
		return nil, false
	}
	c.remove(hash, r)
	return r.value(), true
}

func (c *Cache) remove(hash uint64, r record) {
	r[heldOffset] = 0
	c.heldBytes -= recordBytes(r.key(), r.value())
	delete(c.index, hash)
	if len(c.index) == 0 {
		c.index, c.blocks, c.spare = nil, nil, nil // a map never shrinks by itself
	}
}

func (c *Cache) removeAny() {
	for hash, at := range c.index {
		c.remove(hash, c.record(at))
		return
	}
}

// Put copies a record into the cache, which must not hold its key already. keptAll is false if the record was not stored, or if
// others were dropped to make room for it.
func (c *Cache) Put(key, value []byte) (keptAll bool) {
	hash, size := maphash.Bytes(c.seed, key), recordBytes(key, value)
	if _, collides := c.index[hash]; collides || size > min(maxRecordBytes, c.limit) {
		return false
	}
	keptAll = true
	for len(c.index) > 0 && c.heldBytes+size+indexBytes*len(c.index) > c.limit {
		c.removeAny()
		keptAll = false
	}
	if c.index == nil {
		c.index = map[uint64]position{}
	}
	c.heldBytes += size
	c.append(hash, key, value)
	for c.Bytes() > c.heldBytes+c.heldBytes/4+2*blockBytes {
		c.freeFirstBlock()
	}
	return keptAll
}

func (c *Cache) append(hash uint64, key, value []byte) {
	if len(c.blocks) == 0 || len(c.blocks[len(c.blocks)-1])+recordBytes(key, value) > blockBytes {
		if c.spare == nil {
			c.spare = make([]byte, 0, blockBytes)
		}
		c.blocks, c.spare = append(c.blocks, c.spare), nil
	}
	last := len(c.blocks) - 1
	block := c.blocks[last]
	c.index[hash] = position{c.firstBlock + uint16(last), uint16(len(block))}
	block = binary.LittleEndian.AppendUint16(block, uint16(len(key)))
	block = binary.LittleEndian.AppendUint16(block, uint16(len(value)))
	c.blocks[last] = append(append(append(block, 1), key...), value...)
}

func (c *Cache) freeFirstBlock() {
	for offset := 0; offset < len(c.blocks[0]); {
		r := record(c.blocks[0][offset:])
		if r[heldOffset] == 1 {
			c.append(maphash.Bytes(c.seed, r.key()), r.key(), r.value())
		}
		offset += recordBytes(r.key(), r.value())
	}
	c.spare, c.blocks[0] = c.blocks[0][:0], nil
	c.blocks = c.blocks[1:]
	c.firstBlock++
}
