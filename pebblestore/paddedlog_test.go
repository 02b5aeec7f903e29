package pebblestore_test

import (
	"maps"
	"strings"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// A sync that lengthens a file costs a commit of the file system's journal too. These saves outgrow new logs
// and reused ones.
func TestSmallSavesRarelyLengthenALog(t *testing.T) {
	const saves = 12_000
	disk := vfs.NewMem()
	store := open(t, "store", disk)
	defer store.Close()
	var before map[string]int64
	lengthened := 0
	for range saves {
		must(t, store.Save(put("key", strings.Repeat("v", 1000))))
		names, err := disk.List("store")
		must(t, err)
		sizes := map[string]int64{}
		for _, name := range names {
			if info, err := disk.Stat(disk.PathJoin("store", name)); err == nil && strings.HasSuffix(name, ".log") {
				sizes[name] = info.Size()
			}
		}
		if !maps.Equal(before, sizes) {
			lengthened++
		}
		before = sizes
	}
	if lengthened > saves/50 {
		t.Fatalf("%d of %d saves changed the length of a log", lengthened, saves)
	}
}
