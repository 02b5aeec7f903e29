package raw

import (
	"bytes"
	"encoding/binary"
	"hash/crc32"

	"github.com/cockroachdb/pebble/v2/sstable/block"
)

// dataSignature follows the first four bytes of a data block: its version, and its count of columns.
var dataSignature = []byte{1, 7, 0}

func isDataBlock(plain []byte) bool {
	return len(plain) > 4 && bytes.HasPrefix(plain[4:], dataSignature)
}

// findBlocks finds the data blocks of a table that has lost its index or footer, by trying each offset.
func findBlocks(data []byte) (found []block.Handle) {
	for at := 0; at < len(data); {
		length := plainBlock(data[at:])
		if length == 0 {
			length = snappyBlock(data[at:])
		}
		if length == 0 {
			at++
			continue
		}
		found = append(found, block.Handle{Offset: uint64(at), Length: uint64(length)})
		at += length + block.TrailerLen
	}
	return found
}

// plainBlock is the length of the uncompressed data block that data starts with, or zero. The block ends
// where a trailer has the checksum of all before it.
func plainBlock(data []byte) int {
	if !isDataBlock(data) {
		return 0
	}
	crc := uint32(0)
	for at := 0; ; {
		step := bytes.IndexByte(data[at:], byte(block.NoCompressionIndicator)) + 1
		if step == 0 || at+step+4 > len(data) {
			return 0
		}
		crc = crc32.Update(crc, castagnoli, data[at:at+step])
		at += step
		if masked(crc) == binary.LittleEndian.Uint32(data[at:]) {
			return at - 1
		}
	}
}

// snappyBlock is the same for a compressed one.
func snappyBlock(data []byte) int {
	length := snappyLength(data)
	end := length + block.TrailerLen
	if length == 0 || end > len(data) || data[length] != byte(block.SnappyCompressionIndicator) || !checksumMatches(data[:end]) {
		return 0
	}
	if plain, err := decompress(data[:end]); err != nil || !isDataBlock(plain) {
		return 0
	}
	return length
}

// snappyLength returns the length of the Snappy stream that data starts with. The decoder cannot find the end itself, so this
// walks the stream's elements. It returns zero as soon as one is invalid.
func snappyLength(data []byte) int {
	total, at := binary.Uvarint(data)
	if at <= 0 || total == 0 {
		return 0
	}
	// A trailer follows the stream, so four bytes after any tag are there to read.
	for made := uint64(0); at+block.TrailerLen <= len(data); {
		if made >= total {
			if made > total {
				return 0
			}
			return at
		}
		tag, operand := uint64(data[at]), uint64(binary.LittleEndian.Uint32(data[at+1:]))
		length, size, back := tag>>2+1, uint64(0), uint64(0)
		switch tag & 3 {
		case 0: // literal bytes
			if length > 60 {
				size = length - 60
				length = operand&(1<<(8*size)-1) + 1
			}
			size += length
		case 1: // copies of earlier output, from three ranges of distance
			length, size, back = tag>>2&7+4, 1, tag>>5<<8|operand&0xff
		case 2:
			size, back = 2, operand&0xffff
		case 3:
			size, back = 4, operand
		}
		if tag&3 != 0 && (back == 0 || back > made) || size >= uint64(len(data)-at) {
			return 0
		}
		made, at = made+length, at+1+int(size)
	}
	return 0
}
