package storage_test

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"layover/gateway/storage"
	"layover/internal/problem"
	"layover/internal/testrig"
	"layover/queue"
)

// peakFootprint samples a directory until the function that it returns is called.
func peakFootprint(dir string) func() int64 {
	var sampler sync.WaitGroup
	stop, peak := make(chan struct{}), int64(0)
	sampler.Go(func() {
		for {
			peak = max(peak, footprint(dir))
			select {
			case <-stop:
				return
			case <-time.After(10 * time.Millisecond):
			}
		}
	})
	return func() int64 {
		close(stop)
		sampler.Wait()
		return peak
	}
}

func TestFootprintStaysInBudget(t *testing.T) {
	t.Parallel()
	ownLane := func(number uint64) string { return fmt.Sprint("site/hall/device/", number) }
	for name, test := range map[string]struct {
		budget     int64
		dropOldest bool
		size       int
		laneOf     func(uint64) string
	}{
		"the least":               {mib, false, 200, tenLanes},
		"refuse":                  {16 * mib, false, 1000, tenLanes},
		"drop oldest":             {4 * mib, true, 1000, tenLanes},
		"a lane for each message": {2 * mib, false, 100, ownLane},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			dir := t.TempDir()
			s := newSite(t, dir, storage.Settings{MaxSize: test.budget, DropOldest: test.dropOldest})
			peak := peakFootprint(dir)
			offered := 3 * int(test.budget) / (test.size + queue.Overhead)
			acked := s.publish(offered, test.size, test.laneOf)
			s.close()
			s.open()
			full := s.ledger()
			if int(full.Accepted) != acked || int(full.Refused) != offered-acked {
				t.Errorf("of %d, %d were acknowledged, but the ledger is %+v", offered, acked, full.Ledger)
			}
			if full.Used < test.budget/6 || test.dropOldest && acked < offered*9/10 {
				t.Errorf("it took %d of %d messages, and holds only %d bytes", acked, offered, full.Used)
			}
			s.drain()
			if dropped := s.ledger().Dropped[queue.DroppedOverflow]; s.missing() != dropped || dropped > 0 != test.dropOldest {
				t.Errorf("%d are missing, and %d were dropped", s.missing(), dropped)
			}
			eventually(t, "the space is back", func() bool { return footprint(filepath.Join(dir, "store")) < 256*kib+test.budget/16 })
			eventually(t, "it accepts again", func() bool { return s.publish(10, test.size, tenLanes) == 10 })
			most := peak()
			t.Logf("held %d%% of the budget, and peaked at %d%%", 100*full.Used/test.budget, 100*most/test.budget)
			if most > test.budget {
				t.Errorf("the directory took %d bytes", most)
			}
		})
	}
}

func TestDiskFilledByAnotherProgram(t *testing.T) {
	t.Parallel()
	for _, kind := range []string{"tmpfs", "ext4"} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			disk := mount(t, kind, 48*mib)
			s := newSite(t, filepath.Join(disk, "data"), storage.Settings{})
			if acked := s.publish(5000, 1000, tenLanes); acked != 5000 {
				t.Fatalf("only %d were acknowledged", acked)
			}
			fillDisk(t, disk)
			eventually(t, "it refuses", func() bool { return s.publish(100, 1000, tenLanes) == 0 && s.has(problem.DiskFull) })
			local := queue.Message{Upstream: queue.Local, Lane: "session", Topic: "a", Payload: []byte("stays on site")}
			_, err := s.Queue.Commit(t.Context(), queue.Write{Messages: []queue.Message{local}})
			testrig.Must(t, err)

			s.close()
			fillDisk(t, disk)
			s.open()
			fillDisk(t, disk)
			s.drain()
			if s.missing() > 0 {
				t.Fatalf("%d are missing", s.missing())
			}
			eventually(t, "the space is back", func() bool { return s.Report().Free > 3*mib })
			eventually(t, "it accepts again", func() bool { return s.publish(100, 1000, tenLanes) == 100 })
		})
	}
}

// A compaction that uses up the ballast fails, and leaves its tables behind in the only room that there was.
func TestItDrainsAfterACompactionHasFilledTheDisk(t *testing.T) {
	t.Parallel()
	disk := mount(t, "tmpfs", 48*mib)
	dir := filepath.Join(disk, "data")
	s := newSite(t, dir, storage.Settings{})
	acked := s.publish(1000, 1000, tenLanes)
	s.close()
	testrig.Must(t, os.RemoveAll(filepath.Join(dir, "ballast")))
	testrig.Must(t, os.WriteFile(filepath.Join(dir, "store", "000900.sst"), make([]byte, 3*mib), 0o600))
	fillDisk(t, disk)
	s.open()
	s.drain()
	if acked != 1000 || s.missing() > 0 {
		t.Fatalf("%d of %d are missing", s.missing(), acked)
	}
	eventually(t, "it accepts again", func() bool { return s.publish(10, 1000, tenLanes) == 10 })
}

func TestMessagesPassThroughAFullDisk(t *testing.T) {
	t.Parallel()
	disk := mount(t, "tmpfs", 16*mib)
	s := newSite(t, filepath.Join(disk, "data"), storage.Settings{})
	fillDisk(t, disk)
	eventually(t, "it knows", func() bool { return s.has(problem.DiskFull) })
	// Several times what the ballast could hold.
	for passed := 0; passed < 3*mib; {
		acked := s.publish(50, 1000, tenLanes)
		if acked == 0 {
			eventually(t, "it accepts again", func() bool { return s.publish(1, 1000, tenLanes) == 1 })
		}
		passed += 1000 * acked
		s.drain()
	}
	if s.missing() > 0 {
		t.Fatalf("%d are missing", s.missing())
	}
}

func TestNoRoomAndNoBallast(t *testing.T) {
	t.Parallel()
	disk := mount(t, "tmpfs", 16*mib)
	dir := filepath.Join(disk, "data")
	s := newSite(t, dir, storage.Settings{})
	s.publish(1000, 1000, tenLanes)
	record := queue.Write{Records: []queue.Change{{Key: []byte("b/kept"), Value: []byte("1")}}}
	_, err := s.Queue.Commit(t.Context(), record)
	testrig.Must(t, err)
	s.close()
	testrig.Must(t, os.RemoveAll(filepath.Join(dir, "ballast")))
	filler := fillDisk(t, disk)

	s.open()
	if _, found, err := s.Queue.Record(t.Context(), []byte("b/kept")); !found {
		t.Fatalf("a record cannot be read: %v", err)
	}
	eventually(t, "a save fails", func() bool {
		fillDisk(t, disk) // whatever it frees is taken
		_, err := s.Queue.Commit(t.Context(), record)
		return errors.Is(err, syscall.ENOSPC)
	})
	testrig.Must(t, os.Remove(filler))
	eventually(t, "it accepts again", func() bool { return s.publish(10, 1000, tenLanes) == 10 && !s.has(problem.DiskFull) })
	s.drain()
	if s.missing() > 0 || s.Report().Damage != nil {
		t.Fatalf("%d are missing, and the damage is %+v", s.missing(), s.Report().Damage)
	}
}

func TestFirstStartOnAFullDisk(t *testing.T) {
	t.Parallel()
	disk := mount(t, "tmpfs", 16*mib)
	filler := fillDisk(t, disk)
	s := newSite(t, filepath.Join(disk, "data"), storage.Settings{})
	if s.publish(1, 100, tenLanes) != 0 || !s.has(problem.DiskFull) {
		t.Fatalf("it took a message, or does not say why not: %+v", s.Report())
	}
	testrig.Must(t, os.Remove(filler))
	eventually(t, "it accepts", func() bool { return s.publish(1, 100, tenLanes) == 1 })
}

func TestRepairOnAFullDisk(t *testing.T) {
	t.Parallel()
	disk := mount(t, "tmpfs", 32*mib)
	dir := filepath.Join(disk, "data")
	s := newSite(t, dir, storage.Settings{})
	acked := s.publish(10000, 1000, tenLanes)
	s.close()
	zeroMiddle(t, dir)
	fillDisk(t, disk)
	s.open()
	s.drain()
	damage := s.Report().Damage
	if damage == nil || damage.LostMessages != s.missing() || s.missing() > uint64(acked/50) {
		t.Fatalf("%d of %d are missing, and the report is %+v", s.missing(), acked, damage)
	}
}

func TestReadOnlyMount(t *testing.T) {
	t.Parallel()
	disk := mount(t, "tmpfs", 16*mib)
	s := newSite(t, disk, storage.Settings{})
	s.publish(500, 1000, tenLanes)
	s.close()
	before := contents(t, disk)
	run(t, "mount", "-o", "remount,ro", disk)
	if _, err := storage.Open(s.options); !errors.Is(err, syscall.EROFS) || !strings.Contains(err.Error(), "mount it for writing") {
		t.Fatalf("got %v", err)
	}
	s.options.ReadOnly = true
	s.open()
	if s.stored() != 500 || !maps.Equal(before, contents(t, disk)) {
		t.Fatalf("it read %d messages, or changed something", s.stored())
	}
}

func TestVolatileDirectoryIsAProblem(t *testing.T) {
	t.Parallel()
	for _, kind := range []string{"tmpfs", "ramfs", "ext4"} {
		dir := filepath.Join(mount(t, kind, 32*mib), "not", "yet")
		checked, s := hasProblem(storage.Inspect(dir), problem.DataDirVolatile), newSite(t, dir, storage.Settings{MaxSize: 4 * mib})
		if want := kind != "ext4"; checked != want || storage.InRAM(dir) != want || s.has(problem.DataDirVolatile) != want || s.publish(1, 100, tenLanes) != 1 {
			t.Errorf("on %s, Inspect says %v, and the report is %+v", kind, checked, s.Report())
		}
	}
}
