package raw

import (
	"bytes"
	"encoding/binary"
	"hash/crc32"
	"slices"

	"github.com/golang/snappy"
)

// A log's file holds Pebble's log in frames, so that a small save can be compressed and start on a page of its own. A
// frame starts where the last one ended, or on the next page. It has a checksum of the rest of its header (4 bytes), the
// log's number (4), the offset of its contents in Pebble's log (4), the length of its body (2) and whether that is
// compressed (1). Pebble's own checksums cover the contents.
//
// The logs of format 1 have no frames.
const (
	frameNumberAt     = 4
	frameOffsetAt     = 8
	frameLengthAt     = 12
	frameCompressedAt = 14
	frameHeader       = 15

	// MaxFrame is the most that a frame holds.
	MaxFrame = 32 << 10
	// PageSize is the least that a file system writes.
	PageSize = 4 << 10
)

// FramesMarker names an empty file in a store whose logs may have frames. A release that reads only format 1 would take the
// frames for damage, and repair the store without them. To that release the name looks like a later format of Pebble's, so it
// leaves the store alone.
const FramesMarker = "marker.format-version.000000.999"

// NextPage rounds a position in a file up to the start of a page.
func NextPage(position int64) int64 { return (position + PageSize - 1) &^ (PageSize - 1) }

// EncodeFrame returns a frame for contents, which start at offset in the log with that number. It reuses the memory of spare if
// that is big enough.
func EncodeFrame(spare []byte, number uint32, offset int64, contents []byte, compress bool) []byte {
	frame := slices.Grow(spare[:0], frameHeader)[:frameHeader]
	clear(frame)
	if compress {
		frame = slices.Grow(frame, snappy.MaxEncodedLen(len(contents)))
		body := snappy.Encode(frame[frameHeader:cap(frame)], contents)
		if len(body) < len(contents) {
			frame, frame[frameCompressedAt] = frame[:frameHeader+len(body)], 1
		}
	}
	if len(frame) == frameHeader {
		frame = append(frame, contents...)
	}
	binary.LittleEndian.PutUint32(frame[frameNumberAt:], number)
	binary.LittleEndian.PutUint32(frame[frameOffsetAt:], uint32(offset))
	binary.LittleEndian.PutUint16(frame[frameLengthAt:], uint16(len(frame)-frameHeader))
	binary.LittleEndian.PutUint32(frame, crc32.Checksum(frame[frameNumberAt:frameHeader], castagnoli))
	return frame
}

type frame struct {
	offset   uint32
	contents []byte
	end      int // in the file
}

// parseFrame reads the frame of a log that starts at a position in its file, if there is one.
func parseFrame(file []byte, at int, number uint32) (f frame, ok bool) {
	if at+frameHeader > len(file) {
		return frame{}, false
	}
	header := file[at:][:frameHeader]
	if binary.LittleEndian.Uint32(header[frameNumberAt:]) != number ||
		binary.LittleEndian.Uint32(header) != crc32.Checksum(header[frameNumberAt:], castagnoli) {
		return frame{}, false
	}
	f.offset = binary.LittleEndian.Uint32(header[frameOffsetAt:])
	f.end = min(at+frameHeader+int(binary.LittleEndian.Uint16(header[frameLengthAt:])), len(file))
	f.contents = file[at+frameHeader : f.end]
	if header[frameCompressedAt] == 0 {
		return f, true
	}
	size, err := snappy.DecodedLen(f.contents)
	if err != nil || size > MaxFrame {
		return frame{}, false
	}
	f.contents, err = snappy.Decode(nil, f.contents)
	return f, err == nil
}

// unframed reports whether a file starts as Pebble itself would write the log.
func unframed(file []byte, number uint32) bool {
	_, _, ok := parseFragment(file)
	return ok && binary.LittleEndian.Uint32(file[fragmentNumberAt:]) == number
}

// unpack returns Pebble's log, up to the first frame that is missing.
func unpack(file []byte, number uint32) []byte {
	if unframed(file, number) {
		return file
	}
	log := make([]byte, 0, len(file))
	for at := 0; ; {
		f, ok := parseFrame(file, at, number)
		if !ok {
			f, ok = parseFrame(file, int(NextPage(int64(at))), number)
		}
		if !ok || f.offset != uint32(len(log)) {
			return log
		}
		log, at = append(log, f.contents...), f.end
	}
}

// unpackPastDamage returns all that is left of Pebble's log, with a zero wherever frames are missing. It finds frames by
// searching for the log's number.
func unpackPastDamage(file []byte, number uint32) (log []byte) {
	if unframed(file, number) {
		return file
	}
	mark, next := binary.LittleEndian.AppendUint32(nil, number), uint32(0)
	for at := 0; at+frameHeader <= len(file); {
		skipped := bytes.Index(file[at+frameNumberAt:], mark)
		if skipped < 0 {
			break
		}
		f, ok := parseFrame(file, at+skipped, number)
		if !ok {
			at += skipped + 1
			continue
		}
		if log == nil {
			log = make([]byte, 0, len(file))
		}
		if f.offset != next {
			log = append(log, 0)
		}
		log, at, next = append(log, f.contents...), f.end, f.offset+uint32(len(f.contents))
	}
	if log == nil {
		return file // it may have no frames, and a damaged start
	}
	return log
}
