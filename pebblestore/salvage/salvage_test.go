package salvage_test

import (
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"

	"layover/internal/testrig"
	"layover/pebblestore"
	"layover/pebblestore/internal/raw"
	"layover/pebblestore/salvage"
	"layover/queue"
)

const (
	published = 4000
	delivered = 500
)

// backlog is a disk with a queue that has been partly drained, as a kill and as a clean stop leave it.
func backlog(t *testing.T) (killed, stopped *vfs.MemFS) {
	disk := vfs.NewCrashableMem()
	b := start(t, optionsOn(disk))
	b.publish(0, published-200, 100)
	b.deliver(delivered)
	b.stop()
	options := optionsOn(disk)
	options.Store.MayCompact = func(int64) bool { return false } // the files hold still for the copy
	b = start(t, options)
	b.publish(published-200, published, 20)
	killed = copyOf(disk)
	b.stop()
	return killed, disk
}

// audit drains a disk, and checks that the ledger says what is missing, and that the queue still works.
func audit(t *testing.T, options salvage.Options) (lost int, report *salvage.Report) {
	t.Helper()
	b := start(t, options)
	got := b.deliver(math.MaxInt)
	b.publish(published, published+lanes, lanes)
	if fresh := b.deliver(math.MaxInt); len(fresh) != lanes {
		t.Errorf("of the new messages, these came: %v", fresh)
	}
	ledger := b.ledger()
	lost, report = int(ledger.Dropped[queue.DroppedDamaged]), b.stop()
	if !ledger.Balanced() || ledger.Accepted != published+lanes || ledger.Lanes != 0 || lost != max(0, published-delivered-len(got)) {
		t.Errorf("%d came, and the ledger is %+v", len(got), ledger)
	}
	if lost > 0 && (report == nil || report.LostMessages != uint64(lost)) {
		t.Errorf("%d were lost, and the report is %+v", lost, report)
	}
	return lost, report
}

var damages = map[string]func(t *testing.T, files vfs.FS, path string, data []byte){
	"zeroed": func(t *testing.T, files vfs.FS, path string, data []byte) {
		write(t, files, path, make([]byte, len(data)))
	},
	"emptied": func(t *testing.T, files vfs.FS, path string, _ []byte) { write(t, files, path, nil) },
	"cut": func(t *testing.T, files vfs.FS, path string, data []byte) {
		write(t, files, path, data[:len(data)*3/4])
	},
	"missing": func(t *testing.T, files vfs.FS, path string, _ []byte) { testrig.Must(t, files.Remove(path)) },
	"copied": func(t *testing.T, files vfs.FS, path string, data []byte) {
		write(t, files, path+".tmp", data[:len(data)/2])
	},
	"flipped": func(t *testing.T, files vfs.FS, path string, data []byte) {
		if len(data) > 0 {
			data[len(data)*3/4] ^= 0xff
		}
		write(t, files, path, data)
	},
}

func TestEveryFileAndEveryDamage(t *testing.T) {
	t.Parallel()
	killed, stopped := backlog(t)
	for state, disk := range map[string]*vfs.MemFS{"killed": killed, "stopped": stopped} {
		for _, name := range list(t, disk, dir, "") {
			for kind, damage := range damages {
				t.Run(state+"/"+name+"/"+kind, func(t *testing.T) {
					files, path := copyOf(disk), dir+"/"+name
					damage(t, files, path, read(t, files, path))
					holdsMessages := raw.IsTable(name) || raw.IsLog(name) && state == "killed"
					lost, report := audit(t, optionsOn(files))
					if lost > 0 && (!holdsMessages || kind == "copied") || kind == "flipped" && lost > 200 {
						t.Fatalf("it cost %d messages", lost)
					}
					if kind == "copied" && report != nil {
						t.Fatalf("a stray file was taken for damage: %s", report.Cause)
					}
					kept := slices.ContainsFunc(listIfAny(files, aside), func(kept string) bool { return strings.HasSuffix(kept, name) })
					if lost > 0 && kind != "missing" && !kept {
						t.Fatal("the file was not kept")
					}
				})
			}
		}
	}
}

// While a backup holds a snapshot, Pebble writes a key's older value too, and puts it in a block of another kind.
func TestTablesWrittenDuringABackup(t *testing.T) {
	t.Parallel()
	disk := vfs.NewCrashableMem()
	options := optionsOn(disk)
	options.Store.MayCompact = func(int64) bool { return false }
	b := start(t, options)
	b.publish(0, published-200, 100)
	b.stop()
	b = start(t, options)
	b.publish(published-200, published-100, 20)
	testrig.Must(t, b.Close())
	_, err := b.store.Snapshot()
	testrig.Must(t, err)
	b.Queue = testrig.Value(queue.Open(b.store, queue.Options{}))
	b.publish(published-100, published, 20)
	b.deliver(delivered)
	b.stop()

	for _, name := range list(t, disk, dir, "") {
		if strings.HasPrefix(name, "MANIFEST") {
			testrig.Must(t, disk.Remove(dir+"/"+name))
		}
	}
	if lost, report := audit(t, optionsOn(disk)); lost > 0 || report == nil {
		t.Fatalf("%d were lost, and the report is %+v", lost, report)
	}
}

func listIfAny(files vfs.FS, dir string) []string {
	names, _ := files.List(dir)
	return names
}

// A manifest that has lost its last edits is one that Pebble opens without a word.
func TestManifestCutAnywhere(t *testing.T) {
	t.Parallel()
	killed, _ := backlog(t)
	names := slices.DeleteFunc(list(t, killed, dir, ""), func(name string) bool { return !strings.HasPrefix(name, "MANIFEST") })
	path := dir + "/" + names[len(names)-1]
	data := read(t, killed, path)
	for length := len(data) - 1; length > 0; length -= 37 {
		files := copyOf(killed)
		write(t, files, path, data[:length])
		testrig.Must(t, files.Remove(dir+"/"+raw.MirrorName))
		if lost, _ := audit(t, optionsOn(files)); lost > 0 {
			t.Fatalf("cut to %d bytes, it cost %d messages", length, lost)
		}
	}
}

func TestDamageCostsOnlyItsBlocks(t *testing.T) {
	t.Parallel()
	const backlog = 200_000
	disk := vfs.NewCrashableMem()
	options := optionsOn(disk)
	options.Store.Buffer = pebblestore.DefaultBuffer
	b := start(t, options)
	b.publish(0, backlog, 5000)
	b.stop()
	tables := list(t, disk, dir, ".sst")
	size := func(name string) int { return len(read(t, disk, dir+"/"+name)) }
	biggest, newest := slices.MaxFunc(tables, func(a, b string) int { return size(a) - size(b) }), tables[len(tables)-1]
	for place, spot := range map[string]struct {
		table string
		at    int
	}{
		"data":                 {biggest, size(biggest) / 2},
		"the index and footer": {biggest, size(biggest) - 4<<10},
		"the newest records":   {newest, size(newest) - 5<<10},
	} {
		options.Store.FS = copyOf(disk)
		scribble(t, options.Store.FS, dir+"/"+spot.table, spot.at)
		b := start(t, options)
		got := len(b.deliver(math.MaxInt))
		report := b.stop()
		t.Logf("in %s it cost %d messages", place, backlog-got)
		if got < backlog*99/100 || report == nil || int(report.LostMessages) != backlog-got || !slices.Equal(report.Files, []string{spot.table}) {
			t.Errorf("with damage in %s, %d came, and the report is %+v", place, got, report)
		}
	}
}

func TestDamageAnywhereInATable(t *testing.T) {
	t.Parallel()
	_, disk := backlog(t)
	for _, name := range list(t, disk, dir, ".sst") {
		path := dir + "/" + name
		for at := len(read(t, disk, path)) - 2<<10; at > -4<<10; at -= 7 << 10 {
			files := copyOf(disk)
			scribble(t, files, path, at)
			if lost, _ := audit(t, optionsOn(files)); lost > 250 {
				t.Errorf("at %d of %s it cost %d messages", at, name, lost)
			}
		}
	}
}

func biggestTable(t *testing.T, files vfs.FS) (path string, size int) {
	for _, name := range list(t, files, dir, ".sst") {
		if length := len(read(t, files, dir+"/"+name)); length > size {
			path, size = dir+"/"+name, length
		}
	}
	return path, size
}

func TestSectorThatCannotBeRead(t *testing.T) {
	t.Parallel()
	_, disk := backlog(t)
	path, size := biggestTable(t, disk)
	bad := int64(size/2) &^ (4<<10 - 1)
	lost, report := audit(t, optionsOn(badSector{FS: disk, name: disk.PathBase(path), at: bad}))
	if report == nil || lost > 250 {
		t.Fatalf("it cost %d messages, and the report is %+v", lost, report)
	}
}

// badSector fails the reads that touch one place of the first file to be opened under a name.
type badSector struct {
	vfs.FS
	name string
	at   int64
}

func (b badSector) Open(path string, options ...vfs.OpenOption) (vfs.File, error) {
	file, err := b.FS.Open(path, options...)
	_, repairing := b.Stat(dir + ".salvage")
	_, repaired := b.Stat(aside)
	if err != nil || b.PathBase(path) != b.name || strings.HasPrefix(path, dir+"/") && (repairing == nil || repaired == nil) {
		return file, err
	}
	return badFile{File: file, at: b.at}, nil
}

type badFile struct {
	vfs.File
	at int64
}

func (f badFile) ReadAt(data []byte, at int64) (int, error) {
	if at <= f.at && f.at < at+int64(len(data)) {
		return 0, syscall.EIO
	}
	return f.File.ReadAt(data, at)
}

// snapshots repairs a disk, and returns what a power cut would have left of it at many moments on the way.
func snapshots(t *testing.T, disk *vfs.MemFS, every int) (cuts []*vfs.MemFS) {
	var mutex sync.Mutex
	random, changes := rand.New(rand.NewPCG(2, 2)), 0
	store, err := salvage.Open(dir, optionsOn(errorfs.Wrap(disk, errorfs.InjectorFunc(func(op errorfs.Op) error {
		mutex.Lock()
		defer mutex.Unlock()
		if op.Kind.ReadOrWrite() == errorfs.OpIsWrite {
			changes++
			if changes%every == 0 {
				cuts = append(cuts, disk.CrashClone(vfs.CrashCloneCfg{UnsyncedDataPercent: 50 * random.IntN(3), RNG: random}))
			}
		}
		return nil
	}))))
	testrig.Must(t, err)
	testrig.Must(t, store.Close())
	return cuts
}

func TestRepairSurvivesPowerCuts(t *testing.T) {
	t.Parallel()
	disk, _ := backlog(t)
	path, size := biggestTable(t, disk)
	scribble(t, disk, path, size/2)
	cuts := snapshots(t, disk, 5)
	want, _ := audit(t, optionsOn(disk))
	for i, files := range cuts {
		if lost, report := audit(t, optionsOn(files)); lost != want || report == nil {
			t.Errorf("after cut %d of %d, %d are lost and not %d, and the report is %+v", i, len(cuts), lost, want, report)
		}
	}
}

func TestReadingAHalfRepairedStore(t *testing.T) {
	t.Parallel()
	disk, _ := backlog(t)
	testrig.Must(t, salvage.MarkForRepair(disk, dir))
	for i, files := range snapshots(t, disk, 60) {
		options := optionsOn(files)
		options.Store.ReadOnly = true
		options.Scratch = func() (string, error) { return "scratch", files.MkdirAll("scratch", 0o700) }
		names := func() string {
			return fmt.Sprint(slices.Sorted(slices.Values(append(listIfAny(files, dir), listIfAny(files, dir+".salvage")...))))
		}
		before := names()
		store, err := salvage.Open(dir, options)
		testrig.Must(t, err)
		q, err := queue.Open(store, queue.Options{ReadOnly: true})
		testrig.Must(t, err)
		pending := q.Status().Upstreams["up"].Pending
		testrig.Must(t, errors.Join(q.Close(), store.Close()))
		if pending != published-delivered || names() != before {
			t.Errorf("after cut %d it has %d messages, and the files went from %s to %s", i, pending, before, names())
		}
	}
}

func TestDamageDuringARepair(t *testing.T) {
	t.Parallel()
	disk, _ := backlog(t)
	testrig.Must(t, salvage.MarkForRepair(disk, dir))
	tried := 0
	for _, files := range snapshots(t, disk, 25) {
		names := listIfAny(files, dir)
		at := slices.IndexFunc(names, func(name string) bool { return strings.HasPrefix(name, "marker.manifest") })
		if at >= 0 && slices.ContainsFunc(names, raw.IsLog) {
			testrig.Must(t, files.Remove(dir+"/"+names[at]))
			b := start(t, optionsOn(files))
			if got := len(b.deliver(math.MaxInt)); got < published-delivered || !b.ledger().Balanced() {
				t.Errorf("%d came, and the ledger is %+v", got, b.ledger())
			}
			b.stop()
			tried++
		}
	}
	if tried == 0 {
		t.Fatal("no cut left a half-made store")
	}
}

func TestAsideIsBounded(t *testing.T) {
	t.Parallel()
	_, disk := backlog(t)
	options := optionsOn(disk)
	options.MaxDamagedBytes = 100 << 10
	for _, name := range list(t, disk, dir, ".sst") {
		scribble(t, disk, dir+"/"+name, 0)
	}
	audit(t, options)
	total := 0
	for _, name := range list(t, disk, aside, "") {
		total += len(read(t, disk, aside+"/"+name))
	}
	if total == 0 || int64(total) > options.MaxDamagedBytes {
		t.Fatalf("%d bytes were kept", total)
	}
}

func TestWhatIsNotDamageChangesNothing(t *testing.T) {
	t.Parallel()
	disk, _ := backlog(t)
	contents := func() (all string) {
		for _, name := range list(t, disk, dir, "") {
			all += name + string(read(t, disk, dir+"/"+name))
		}
		return all + fmt.Sprint(list(t, disk, "data", ""))
	}
	before := contents()
	for _, name := range list(t, disk, dir, "") {
		if name == "LOCK" || name == raw.FramesMarker { // neither is read
			continue
		}
		_, err := salvage.Open(dir, optionsOn(errorfs.Wrap(disk, errorfs.InjectorFunc(func(op errorfs.Op) error {
			if op.Kind == errorfs.OpOpen && op.Path == dir+"/"+name {
				return syscall.EACCES
			}
			return nil
		}))))
		if !errors.Is(err, syscall.EACCES) || contents() != before {
			t.Fatalf("without leave to read %s: %v", name, err)
		}
	}
	write(t, disk, dir+"/marker.format-version.000099.025", nil)
	before = contents()
	if _, err := salvage.Open(dir, optionsOn(disk)); !errors.Is(err, queue.ErrNewerFormat) || contents() != before {
		t.Fatalf("with a newer format: %v", err)
	}
}

// Once a table has been released, its records may be nowhere but in the new store's log.
func TestDamageJustAfterATableIsReleased(t *testing.T) {
	t.Parallel()
	const backlog = 20_000
	disk := vfs.NewCrashableMem()
	b := start(t, optionsOn(disk))
	b.publish(0, backlog, 500)
	b.stop()
	testrig.Must(t, salvage.MarkForRepair(disk, dir))
	var cuts []*vfs.MemFS
	store, err := salvage.Open(dir, optionsOn(afterRemoval{FS: disk, do: func(path string) {
		if raw.IsTable(disk.PathBase(path)) && len(cuts) < 20 {
			testrig.Must(t, raw.SyncDirectory(disk, disk.PathDir(path))) // or the copy would have the table again
			cuts = append(cuts, copyOf(disk))
		}
	}}))
	testrig.Must(t, err)
	testrig.Must(t, store.Close())
	if len(cuts) == 0 {
		t.Fatal("no table was released")
	}
	for i, files := range cuts {
		for _, name := range list(t, files, dir, "") {
			if strings.HasPrefix(name, "marker.manifest") {
				testrig.Must(t, files.Remove(dir+"/"+name))
			}
		}
		b := start(t, optionsOn(files))
		if got := len(b.deliver(math.MaxInt)); got != backlog {
			t.Errorf("after table %d, %d came, and the ledger is %+v", i, got, b.ledger())
		}
		b.stop()
	}
}

type afterRemoval struct {
	vfs.FS
	do func(path string)
}

func (a afterRemoval) RemoveAll(path string) error {
	defer a.do(path)
	return a.FS.RemoveAll(path)
}
