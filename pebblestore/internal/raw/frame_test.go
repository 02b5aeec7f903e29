package raw

import (
	"bytes"
	"encoding/binary"
	"hash/crc32"
	"slices"
	"testing"
)

// framed lays a log out as a file, in frames of many sizes. Some are compressed, and some start on a new page.
func framed(log []byte, number uint32) (file []byte) {
	for n, offset := 0, 0; offset < len(log); n++ {
		part := log[offset:min(offset+[]int{700, 5000, MaxFrame, 1, 2500}[n%5], len(log))]
		if n%3 == 1 {
			file = append(file, make([]byte, int(NextPage(int64(len(file))))-len(file))...)
		}
		file = append(file, EncodeFrame(nil, number, int64(offset), part, n%2 == 0)...)
		offset += len(part)
	}
	return file
}

func TestALogReadsTheSameWithOrWithoutFrames(t *testing.T) {
	log, _ := written(t)
	number := binary.LittleEndian.Uint32(log[fragmentNumberAt:])
	// What follows is left from the log that had the file before.
	reused := append(framed(log, number), framed(log, number-1)...)
	for name, file := range map[string][]byte{"framed": reused, "of format 1": log} {
		if !bytes.Equal(unpack(file, number), log) || !bytes.Equal(unpackPastDamage(file, number), log) {
			t.Errorf("a log that is %s has changed", name)
		}
	}
	if got := unpack(reused, number+1); len(got) > 0 {
		t.Errorf("a reused file with nothing new has %d bytes", len(got))
	}
	damagedStart := append([]byte{^log[0]}, log[1:]...)
	if saves := parseLog(unpackPastDamage(damagedStart, number), number); len(saves) != 19 {
		t.Errorf("a log of format 1 whose first save is damaged has %d left", len(saves))
	}
}

func TestDamageToFramesAltersNoSave(t *testing.T) {
	log, _ := written(t)
	number := binary.LittleEndian.Uint32(log[fragmentNumberAt:])
	whole, file := parseLog(log, number), framed(log, number)
	altered := func(s Save) bool { return !bytes.Equal(s.batch, whole[s.Number-1].batch) }
	for at := 0; at < len(file); at += 509 {
		for _, length := range []int{1, PageSize} {
			damaged := slices.Clone(file)
			clear(damaged[at:min(at+length, len(file))])
			// The biggest frame has parts of eight saves.
			if saves := parseLog(unpackPastDamage(damaged, number), number); len(saves) < 10 || slices.ContainsFunc(saves, altered) {
				t.Fatalf("with %d bytes lost at %d it has %d saves, or an altered one", length, at, len(saves))
			}
			if slices.ContainsFunc(parseLog(unpack(damaged, number), number), altered) {
				t.Fatalf("with %d bytes lost at %d, Pebble is given an altered save", length, at)
			}
		}
	}
}

func TestPebbleIsGivenNothingAfterAMissingFrame(t *testing.T) {
	file := make([]byte, 2*PageSize)
	copy(file, EncodeFrame(nil, 7, 0, []byte("first"), false))
	copy(file[PageSize:], EncodeFrame(nil, 7, int64(len("firstsecond")), []byte("third"), false))
	if got := string(unpack(file, 7)); got != "first" {
		t.Errorf("Pebble is given %q", got)
	}
	if got := string(unpackPastDamage(file, 7)); got != "first\x00third" {
		t.Errorf("a repair is given %q", got)
	}
}

// The fuzzer would rarely get a header's checksum right, so it is given a true one over any length, flag and body.
func FuzzFrames(f *testing.F) {
	const number = 7
	first := EncodeFrame(nil, number, 0, []byte("first"), false)
	text := bytes.Repeat([]byte("reading "), 100)
	compressed := EncodeFrame(nil, number, 0, text, true)[frameHeader:]
	f.Add(uint32(5), uint16(len(compressed)), byte(1), compressed)
	f.Add(uint32(5), uint16(len(text)), byte(0), append(text, framed(text, number)...))
	f.Add(uint32(5), uint16(0xffff), byte(1), binary.AppendUvarint(nil, 1<<32-1))
	f.Fuzz(func(t *testing.T, offset uint32, length uint16, flag byte, rest []byte) {
		header := EncodeFrame(nil, number, int64(offset), nil, false)
		binary.LittleEndian.PutUint16(header[frameLengthAt:], length)
		header[frameCompressedAt] = flag
		binary.LittleEndian.PutUint32(header, crc32.Checksum(header[frameNumberAt:], castagnoli))
		file := slices.Concat(first, header, rest)
		for _, log := range [][]byte{unpack(file, number), unpackPastDamage(file, number)} {
			if !bytes.HasPrefix(log, []byte("first")) || len(log) > len(file)/frameHeader*MaxFrame {
				t.Fatalf("a file of %d bytes gave %d, starting with %.5q", len(file), len(log), log)
			}
			parseLog(log, number)
		}
		if got := unpack(framed(rest, number), number); !bytes.Equal(got, rest) {
			t.Fatalf("%q came back as %q", rest, got)
		}
	})
}
