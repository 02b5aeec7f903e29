package raw

import (
	"bytes"
	"encoding/binary"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/sstable/block"
	"github.com/cockroachdb/pebble/v2/vfs"
)

// written has Pebble make a log and a table of 20 saves, some big and some that do not compress.
func written(t testing.TB) (log, table []byte) {
	files := vfs.NewMem()
	check := func(err error) {
		if err != nil {
			t.Fatal(err)
		}
	}
	open := func() *pebble.DB {
		db, err := pebble.Open("", &pebble.Options{FS: files, FormatMajorVersion: pebble.FormatValueSeparation, Logger: quiet{}})
		check(err)
		return db
	}
	contents := func(is func(string) bool) []byte {
		names, _ := files.List("")
		data, err := readFile(files, slices.Max(slices.DeleteFunc(names, func(name string) bool { return !is(name) })))
		check(err)
		return data
	}
	check(open().Close())
	db := open()
	for number := range uint64(20) {
		value := make([]byte, 5000+number%7/6*40000)
		_, _ = rand.NewChaCha8([32]byte{byte(number)}).Read(value[:len(value)>>(number%2)])
		batch := db.NewBatch()
		check(batch.Set([]byte(SavesKey), binary.AppendUvarint(nil, number+1), nil))
		check(batch.Set([]byte{byte(number)}, value, nil))
		check(batch.Commit(pebble.Sync))
	}
	log = contents(IsLog)
	check(db.Flush())
	check(db.Close())
	return log, contents(IsTable)
}

type quiet struct{ pebble.Logger }

func (quiet) Infof(string, ...any) {}

func TestFindBlocksAgreesWithTheIndex(t *testing.T) {
	_, data := written(t)
	var table Table
	if !table.readIndex(data) || table.Damaged || len(table.blocks) < 20 {
		t.Fatalf("a sound table reads as %+v", table)
	}
	for i, lost := range table.blocks {
		damaged := slices.Clone(data)
		damaged[lost.Offset+lost.Length/2]++
		if found := findBlocks(damaged); !slices.Equal(found, slices.Delete(slices.Clone(table.blocks), i, i+1)) {
			t.Fatalf("with block %d of %v damaged, it found %v", i, table.blocks, found)
		}
	}
}

func TestDamageInALogCostsOneSave(t *testing.T) {
	data, _ := written(t)
	number := binary.LittleEndian.Uint32(data[fragmentNumberAt:])
	whole := parseLog(data, number)
	if len(whole) != 20 || len(parseLog(data, number+1)) != 0 {
		t.Fatalf("a sound log has %d saves", len(whole))
	}
	for at := 0; at < len(data); at += 997 {
		damaged := slices.Clone(data)
		damaged[at]++
		saves := parseLog(damaged, number)
		if len(saves) < 19 || slices.ContainsFunc(saves, func(s Save) bool { return !bytes.Equal(s.batch, whole[s.Number-1].batch) }) {
			t.Fatalf("with byte %d damaged it has %d saves, or an altered one", at, len(saves))
		}
	}
}

func TestMirrorIsWholeOrEmpty(t *testing.T) {
	mirror := Mirror{Saves: 7, Records: map[string][]byte{"m": []byte("counters"), "u12": {}}}
	data := mirror.Append(nil)
	if got := parseMirror(append(slices.Clone(data), "what a longer one left"...)); got.Saves != 7 || !maps.EqualFunc(got.Records, mirror.Records, bytes.Equal) {
		t.Fatalf("got %+v", got)
	}
	for at := range data {
		damaged := slices.Clone(data)
		damaged[at]++
		if parseMirror(damaged).Saves+parseMirror(data[:at]).Saves != 0 {
			t.Fatalf("damage at byte %d went unnoticed", at)
		}
	}
}

func FuzzParsers(f *testing.F) {
	log, table := written(f)
	f.Add(log[:6000], binary.LittleEndian.Uint32(log[fragmentNumberAt:]))
	f.Add(table[:9000], uint32(0))
	f.Add(Mirror{Saves: 1, Records: map[string][]byte{"m": {1}}}.Append(nil), uint32(0))
	f.Fuzz(func(t *testing.T, data []byte, number uint32) {
		parseMirror(data)
		for _, save := range parseLog(data, number) {
			save.Entries()
		}
		for _, found := range findBlocks(data) {
			if !checksumMatches(data[found.Offset:][:found.Length+block.TrailerLen]) {
				t.Fatalf("%v fails its checksum", found)
			}
		}
	})
}
