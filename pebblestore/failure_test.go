package pebblestore_test

import (
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"

	"layover/internal/testrig"
	"layover/pebblestore"
)

const smallBuffer = 64 << 10

// A disk fails at its nth change, for one n after another, and stays so for a while. That reaches logs, tables,
// the manifest, markers and directories, in saves, flushes, compactions and reopenings.
func TestAnyFailedWriteIsSurvived(t *testing.T) {
	t.Parallel()
	value, failedIn := strings.Repeat("v", smallBuffer/5), map[string]bool{}
	for nth, reached := int64(1), true; reached; nth += 1 + nth/40 {
		var left atomic.Int64
		var first atomic.Value
		left.Store(1 << 60)
		disk := vfs.NewCrashableMem()
		files := errorfs.Wrap(disk, errorfs.InjectorFunc(func(op errorfs.Op) error {
			if op.Kind.ReadOrWrite() == errorfs.OpIsRead || op.Kind == errorfs.OpFileClose || op.Kind == errorfs.OpMkdirAll || left.Add(-1) > 0 {
				return nil
			}
			first.CompareAndSwap(nil, op.Path)
			return errorfs.ErrInjected
		}))
		store, err := pebblestore.Open("store", pebblestore.Options{FS: files, Buffer: smallBuffer})
		testrig.Must(t, err)
		testrig.Must(t, store.Save(put("first", "1")))
		saved := []string{"first"}
		left.Store(nth)
		for i, failures := 0, 0; i < 20 && failures < 2; i++ {
			switch err := store.Save(put(fmt.Sprint(i), value)); {
			case err == nil:
				saved = append(saved, fmt.Sprint(i))
			case errors.Is(err, errorfs.ErrInjected):
				failures++
			default:
				t.Fatalf("change %d: %v", nth, err)
			}
			if _, found, err := store.Get([]byte("first")); !found {
				t.Fatalf("change %d: a read on a failing disk: %v", nth, err)
			}
		}
		reached = left.Swap(1<<60) <= 0
		// A failure in the background may be on its way still, and costs one save.
		if store.Save(put("last", "2")) != nil {
			testrig.Must(t, store.Save(put("last", "2")))
		}
		survivor := open(t, "store", disk.CrashClone(vfs.CrashCloneCfg{}))
		for _, key := range append(saved, "last") {
			if _, found, err := survivor.Get([]byte(key)); !found {
				t.Fatalf("change %d: %s is gone: %v", nth, key, err)
			}
		}
		testrig.Must(t, errors.Join(survivor.Close(), store.Close()))
		for _, kind := range []string{".log", ".sst", "MANIFEST"} {
			failedIn[kind] = failedIn[kind] || strings.Contains(fmt.Sprint(first.Load()), kind)
		}
	}
	for kind, failed := range failedIn {
		if !failed {
			t.Errorf("no write to a %s file failed", kind)
		}
	}
}

func TestRoomIsMadeUntilAWriteFits(t *testing.T) {
	var short atomic.Int64 // how many times room has to be made
	files := errorfs.Wrap(vfs.NewMem(), errorfs.InjectorFunc(func(op errorfs.Op) error {
		if op.Kind == errorfs.OpFileWriteAt && strings.HasSuffix(op.Path, ".log") && short.Load() > 0 {
			return syscall.ENOSPC
		}
		return nil
	}))
	store, err := pebblestore.Open("store", pebblestore.Options{FS: files, MakeRoom: func() bool { return short.Add(-1) >= 0 }})
	testrig.Must(t, err)
	defer store.Close()
	short.Store(3)
	testrig.Must(t, store.Save(put("key", "value")))
	if short.Load() != 0 {
		t.Fatalf("it stopped %d short", short.Load())
	}
}

func TestPostponedCompactionHoldsUpNothing(t *testing.T) {
	t.Parallel()
	var allowed atomic.Bool
	store, err := pebblestore.Open("store", pebblestore.Options{
		FS: vfs.NewMem(), Buffer: smallBuffer,
		MayCompact: func(int64) bool { return allowed.Load() },
		OnError:    func(err error) { t.Error(err) },
	})
	testrig.Must(t, err)
	defer store.Close()
	for range 80 {
		testrig.Must(t, store.Save(put("key", strings.Repeat("v", smallBuffer/4))))
	}
	if err := <-store.Reclaim(); err == nil {
		t.Fatal("it compacted without leave")
	}
	allowed.Store(true)
	if <-store.Reclaim() != nil { // one that was refused earlier may have been in the way
		testrig.Must(t, <-store.Reclaim())
	}
}
