package raw

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"hash/crc32"
	"io"
	"math/bits"
	"slices"
	"strconv"
	"strings"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/batchrepr"
	"github.com/cockroachdb/pebble/v2/vfs"
)

// Pebble's log is a run of fragments. Each has a checksum (4 bytes), a length (2), a kind (1), the log's
// number (4) and an offset (8), then its part of a batch.
const (
	fragmentKindAt   = 6
	fragmentNumberAt = 7
	fragmentHeader   = 19

	wholeFragment = 9
	firstFragment = 10
	lastFragment  = 12
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// masked is the form in which Pebble stores a CRC.
func masked(crc uint32) uint32 { return bits.RotateLeft32(crc, -15) + 0xa282ead8 }

// Save is a batch from a log.
type Save struct {
	Number uint64
	batch  []byte
}

// Entries returns the save's changes.
func (s Save) Entries() (entries []Entry) {
	seq := uint64(batchrepr.ReadSeqNum(s.batch))
	for reader := batchrepr.Read(s.batch); ; seq++ {
		kind, key, value, ok, _ := reader.Next()
		if !ok {
			return entries
		}
		entries = append(entries, Entry{Key: key, Value: value, Seq: seq, Deleted: kind != pebble.InternalKeyKindSet})
	}
}

// LogNumber is the number in a log's name.
func LogNumber(name string) uint32 {
	if IsAdopted(name) {
		name = name[adoptedDigits:]
	}
	number, _ := strconv.ParseUint(strings.TrimSuffix(name, ".log"), 10, 64)
	return uint32(number)
}

// OpenLog opens a log for Pebble to read, with the frames removed. Unlike the rest of this package, it returns an error if the
// disk cannot read some of the file.
func OpenLog(files vfs.FS, path string) (vfs.File, error) {
	file, err := files.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	data := make([]byte, info.Size())
	if _, err := io.ReadFull(file, data); err != nil {
		return nil, err
	}
	return vfs.NewMemFile(unpack(data, LogNumber(files.PathBase(path)))), nil
}

// ReadLogs returns, in order, every whole save in the logs among the named files. That includes old ones,
// in logs that wait to be reused.
func ReadLogs(files vfs.FS, dir string, names []string) (saves []Save, err error) {
	for _, name := range names {
		if !IsLog(name) {
			continue
		}
		data, err := readFile(files, files.PathJoin(dir, name))
		if err != nil {
			return nil, err
		}
		number := LogNumber(name)
		saves = append(saves, parseLog(unpackPastDamage(data, number), number)...)
	}
	slices.SortFunc(saves, func(a, b Save) int { return cmp.Compare(a.Number, b.Number) })
	return saves, nil
}

// LoggedNumbers returns the numbers of the saves that ReadLogs would, with only one log in memory at a time.
func LoggedNumbers(files vfs.FS, dir string, names []string) (numbers []uint64, err error) {
	for _, name := range names {
		saves, err := ReadLogs(files, dir, []string{name})
		if err != nil {
			return nil, err
		}
		for _, save := range saves {
			numbers = append(numbers, save.Number)
		}
	}
	slices.Sort(numbers)
	return numbers, nil
}

// parseLog returns the whole saves in a log. It finds fragments by searching for the log's number, which every header
// has, so that damage costs only the saves that it touches.
func parseLog(data []byte, number uint32) (saves []Save) {
	mark := binary.LittleEndian.AppendUint32(nil, number)
	var batch []byte
	continuesAt := -1
	for at := 0; at+fragmentHeader <= len(data); {
		skipped := bytes.Index(data[at+fragmentNumberAt:], mark)
		if skipped < 0 {
			break
		}
		at += skipped
		kind, part, ok := parseFragment(data[at:])
		switch {
		case ok && kind <= firstFragment:
			batch = slices.Clip(part)
		case ok && at == continuesAt:
			batch = append(batch, part...)
		default:
			at++
			continue
		}
		at += fragmentHeader + len(part)
		continuesAt = at
		if kind == wholeFragment || kind == lastFragment {
			continuesAt = -1
			if number, ok := saveNumber(batch); ok {
				saves = append(saves, Save{Number: number, batch: batch})
			}
		}
	}
	return saves
}

func parseFragment(data []byte) (kind byte, part []byte, ok bool) {
	if len(data) < fragmentHeader {
		return 0, nil, false
	}
	kind, end := data[fragmentKindAt], fragmentHeader+int(binary.LittleEndian.Uint16(data[4:]))
	if kind < wholeFragment || kind > lastFragment || end > len(data) {
		return 0, nil, false
	}
	sum := masked(crc32.Checksum(data[fragmentKindAt:end], castagnoli))
	return kind, data[fragmentHeader:end], sum == binary.LittleEndian.Uint32(data)
}

// saveNumber returns the number of the save that a batch holds. The batch's first change stores it under SavesKey.
func saveNumber(batch []byte) (uint64, bool) {
	reader := batchrepr.Read(batch)
	_, key, value, _, _ := reader.Next()
	number, size := binary.Uvarint(value)
	return number, string(key) == SavesKey && size > 0
}
