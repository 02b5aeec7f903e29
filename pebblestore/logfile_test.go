package pebblestore_test

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"layover/internal/load"
	"layover/internal/testrig"
	"layover/pebblestore"
	"layover/pebblestore/internal/raw"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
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
		testrig.Must(t, store.Save(put("key", strings.Repeat("v", 1000))))
		names, err := disk.List("store")
		testrig.Must(t, err)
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

// A reused log has an older log's saves after the new ones, and then zeros.
func TestPowerCutInAReusedLog(t *testing.T) {
	t.Parallel()
	disk, random := vfs.NewCrashableMem(), rand.New(rand.NewPCG(1, 2))
	var reused atomic.Bool
	store := open(t, "store", errorfs.Wrap(disk, errorfs.InjectorFunc(func(op errorfs.Op) error {
		reused.CompareAndSwap(false, op.Kind == errorfs.OpReuseForWrite)
		return nil
	})))
	defer store.Close()
	for save, cuts := 0, 0; cuts < 12; save++ {
		value := fmt.Sprintf("%04000d", save)
		testrig.Must(t, store.Save(put("key", value)))
		if save > 10_000 {
			t.Fatal("no log was reused")
		}
		if !reused.Load() || save%53 != 0 {
			continue
		}
		cuts++
		survivor := open(t, "store", disk.CrashClone(vfs.CrashCloneCfg{UnsyncedDataPercent: 50, RNG: random}))
		if got, _, err := survivor.Get([]byte("key")); string(got) != value {
			t.Fatalf("save %d is gone: %v", save, err)
		}
		testrig.Must(t, survivor.Close())
	}
}

const pageSize = 4 << 10

// pageCounter counts the pages that syncs of logs have to write, but for the zeros that lengthen them.
type pageCounter struct {
	vfs.FS
	pages atomic.Int64
}

type countedLog struct {
	vfs.File
	counter *pageCounter
	changed map[int64]bool
}

func (c *pageCounter) Create(name string, category vfs.DiskWriteCategory) (vfs.File, error) {
	file, err := c.FS.Create(name, category)
	if strings.HasSuffix(name, ".log") {
		file = &countedLog{file, c, map[int64]bool{}}
	}
	return file, err
}

func (c *pageCounter) ReuseForWrite(from, to string, category vfs.DiskWriteCategory) (vfs.File, error) {
	file, err := c.FS.ReuseForWrite(from, to, category)
	return &countedLog{file, c, map[int64]bool{}}, err
}

func (l *countedLog) WriteAt(data []byte, at int64) (int, error) {
	if bytes.Count(data, []byte{0}) < len(data) {
		for page := at / pageSize; page*pageSize < at+int64(len(data)); page++ {
			l.changed[page] = true
		}
	}
	return l.File.WriteAt(data, at)
}

func (l *countedLog) SyncData() error {
	l.counter.pages.Add(int64(len(l.changed)))
	clear(l.changed)
	return l.File.SyncData()
}

func TestASaveTouchesNoMorePagesThanItFills(t *testing.T) {
	t.Parallel()
	const saves = 150
	noise := make([]byte, 7000)
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise)
	var readings []byte
	for device := range 40 {
		readings = append(readings, load.Reading(device, 0)...)
	}
	for _, c := range []struct {
		value []byte
		pages int64
	}{{noise[:100], 1}, {noise[:1400], 1}, {noise[:2100], 1}, {noise[:3900], 1}, {noise[:5000], 2}, {noise, 2}, {readings, 1}} {
		disk := &pageCounter{FS: vfs.NewMem()}
		store := open(t, "store", disk)
		for range saves {
			testrig.Must(t, store.Save(put("key", string(c.value))))
		}
		// Starting and ending logs costs a few.
		if pages, fewest := disk.pages.Load(), saves*c.pages; pages < fewest || pages > fewest+saves/15 {
			t.Errorf("saves of %d bytes wrote %d pages, where %d would do", len(c.value), pages, fewest)
		}
		testrig.Must(t, store.Close())
	}
}

// Pebble takes a damaged frame for the end of its log. The store is opened again after a failed write too.
func TestDamageInALogIsFoundWhenTheStoreReopens(t *testing.T) {
	t.Parallel()
	for name, use := range map[string]func(*pebblestore.Store) error{
		"a save": func(store *pebblestore.Store) error { return store.Save(put("later", "1")) },
		"a read": func(store *pebblestore.Store) error { _, _, err := store.Get([]byte("99")); return err },
	} {
		t.Run(name, func(t *testing.T) {
			disk := vfs.NewMem()
			store := open(t, "store", disk)
			for key := range 100 {
				testrig.Must(t, store.Save(put(fmt.Sprint(key), strings.Repeat("v", 300))))
			}
			store.Resize(pebblestore.DefaultBuffer, true)
			logs := slices.DeleteFunc(testrig.Value(disk.List("store")), func(name string) bool { return !raw.IsLog(name) })
			log := testrig.Value(disk.OpenReadWrite("store/"+slices.Max(logs), vfs.WriteCategoryUnspecified))
			testrig.Value(log.WriteAt(make([]byte, pageSize), pageSize))
			testrig.Must(t, log.Close())

			if err := use(store); !errors.Is(err, pebblestore.ErrDamaged) {
				t.Errorf("got %v", err)
			}
			testrig.Must(t, store.Close())
			saves := testrig.Value(raw.LoggedNumbers(disk, "store", logs))
			if !slices.Contains(saves, 100) {
				t.Error("the saves behind the damage are not there for a repair")
			}
		})
	}
}

// The first release would take a log in frames for a damaged one, and repair the store without it. It refuses a store
// that has a marker for a format above 24.
func TestNoLogIsWrittenBeforeTheFirstReleaseWouldRefuseIt(t *testing.T) {
	t.Parallel()
	disk := vfs.NewMem()
	var unmarked atomic.Bool
	const marker = "store/marker.format-version.000000.999"
	files := errorfs.Wrap(disk, errorfs.InjectorFunc(func(op errorfs.Op) error {
		if op.Kind == errorfs.OpCreate && strings.HasSuffix(op.Path, ".log") {
			_, err := disk.Stat(marker)
			unmarked.CompareAndSwap(false, err != nil)
		}
		return nil
	}))
	for range 2 { // a new store, and then one that has no marker yet
		store := open(t, "store", files)
		testrig.Must(t, errors.Join(store.Save(put("key", "value")), store.Close(), disk.Remove(marker)))
	}
	if unmarked.Load() {
		t.Error("a log was created first")
	}
}
