package raw

import (
	"context"
	"encoding/binary"
	"hash/crc32"
	"slices"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/sstable"
	"github.com/cockroachdb/pebble/v2/sstable/block"
	"github.com/cockroachdb/pebble/v2/sstable/colblk"
	"github.com/cockroachdb/pebble/v2/vfs"
)

// keySchema is the one that Pebble writes with by default.
var keySchema = colblk.DefaultKeySchema(pebble.DefaultComparer, 16)

// Table is what can be read of a table.
type Table struct {
	// Damaged is set if any part of the table fails its checksum. LostBytes is how much of its data may be lost.
	Damaged   bool
	LostBytes int64

	files  vfs.FS
	path   string
	blocks []block.Handle // the data blocks that are whole
}

// OpenTable checks all of a table. It keeps nothing open.
func OpenTable(files vfs.FS, path string) (*Table, error) {
	data, err := readFile(files, path)
	if err != nil {
		return nil, err
	}
	t := &Table{files: files, path: path}
	if !t.readIndex(data) {
		t.Damaged, t.LostBytes, t.blocks = true, int64(len(data)), findBlocks(data)
		for _, found := range t.blocks {
			t.LostBytes -= int64(found.Length + block.TrailerLen)
		}
	}
	return t, nil
}

// readIndex lists the blocks by the table's own index, if that can be read.
func (t *Table) readIndex(data []byte) bool {
	reader, err := sstable.NewMemReader(data, sstable.ReaderOptions{KeySchemas: sstable.MakeKeySchemas(&keySchema)})
	if err != nil {
		return false
	}
	defer reader.Close()
	layout, err := reader.Layout()
	if err != nil {
		return false
	}
	whole := func(h block.Handle) bool {
		end := h.Offset + h.Length + block.TrailerLen
		return end <= uint64(len(data)) && checksumMatches(data[h.Offset:end])
	}
	for _, listed := range layout.Data {
		if whole(listed.Handle) {
			t.blocks = append(t.blocks, listed.Handle)
		} else {
			t.Damaged = true
			t.LostBytes += int64(listed.Length)
		}
	}
	for _, filter := range layout.Filter {
		t.Damaged = t.Damaged || !whole(filter.Handle)
	}
	for _, values := range layout.ValueBlock {
		t.Damaged = t.Damaged || !whole(values)
	}
	_, err = reader.ReadPropertiesBlock(context.Background(), nil)
	t.Damaged = t.Damaged || err != nil
	return true
}

// checksumMatches takes a block with its trailer: how it is compressed (1 byte), and a checksum (4).
func checksumMatches(stored []byte) bool {
	sumAt := len(stored) - 4
	return masked(crc32.Checksum(stored[:sumAt], castagnoli)) == binary.LittleEndian.Uint32(stored[sumAt:])
}

// Blocks is how many blocks can be read.
func (t *Table) Blocks() int { return len(t.blocks) }

// Block returns a block's entries in key order, less the older versions that were kept for a snapshot. A block that has gone bad
// since OpenTable has none.
func (t *Table) Block(index int) ([]Entry, error) {
	handle := t.blocks[index]
	stored := make([]byte, handle.Length+block.TrailerLen)
	file, err := t.files.Open(t.path)
	if err == nil {
		_, err = file.ReadAt(stored, int64(handle.Offset))
		_ = file.Close()
	}
	if err != nil || !checksumMatches(stored) {
		t.Damaged = true
		t.LostBytes += int64(handle.Length)
		return nil, ignoreDamage(err)
	}
	plain, err := decompress(stored)
	if err != nil {
		return nil, err
	}
	var decoder colblk.DataBlockDecoder
	var rows colblk.DataBlockIter
	decoder.Init(&keySchema, plain)
	older := newOlderValues(rows.KV().V)
	rows.InitOnce(&keySchema, pebble.DefaultComparer, older)
	if err := rows.Init(&decoder, block.NoTransforms); err != nil {
		return nil, err
	}
	var entries []Entry
	for row := rows.First(); row != nil; row = rows.Next() {
		if older.met {
			older.met = false
			continue
		}
		entries = append(entries, Entry{
			Key: slices.Clone(row.K.UserKey), Value: row.InPlaceValue(), Seq: uint64(row.SeqNum()),
			Deleted: row.Kind() != pebble.InternalKeyKindSet && row.Kind() != pebble.InternalKeyKindSetWithDelete,
		})
	}
	return entries, nil
}

// olderValues notes that a row's value is outside its block. Pebble puts it there only for an older version of a key, which it
// has kept for a snapshot. The newer version is in the same table, so such a row can be skipped.
type olderValues[V any] struct{ met bool }

// newOlderValues takes a value only for its type, which Pebble does not export.
func newOlderValues[V any](V) *olderValues[V] { return &olderValues[V]{} }

func (o *olderValues[V]) GetInternalValueForPrefixAndValueHandle([]byte) (none V) {
	o.met = true
	return none
}

func decompress(stored []byte) ([]byte, error) {
	body := stored[:len(stored)-block.TrailerLen]
	compression := block.CompressionIndicator(stored[len(body)])
	length, err := block.DecompressedLen(compression, body)
	if err != nil {
		return nil, err
	}
	// The decoder needs 8-byte alignment, which an allocation of a multiple of 16 bytes has.
	plain := make([]byte, length, (length+15)&^15)
	return plain, block.DecompressInto(compression, body, plain)
}
