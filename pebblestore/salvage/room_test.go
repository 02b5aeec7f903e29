package salvage_test

import (
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs/errorfs"

	"layover/internal/testrig"
	"layover/pebblestore"
	"layover/pebblestore/internal/raw"
	"layover/pebblestore/salvage"
	"layover/queue"
)

func TestOnlyARepairWaitsForRoom(t *testing.T) {
	t.Parallel()
	disk, _ := backlog(t)
	testrig.Must(t, salvage.MarkForRepair(disk, dir))
	var failuresLeft atomic.Int64
	files := errorfs.Wrap(disk, errorfs.InjectorFunc(func(op errorfs.Op) error {
		if op.Kind == errorfs.OpFileWriteAt && raw.IsLog(disk.PathBase(op.Path)) && failuresLeft.Add(-1) >= 0 {
			return syscall.ENOSPC
		}
		return nil
	}))

	failuresLeft.Store(3)
	store, err := salvage.Open(dir, optionsOn(files))
	testrig.Must(t, err)
	if failuresLeft.Load() >= 0 {
		t.Fatal("the repair never met a full disk")
	}

	failuresLeft.Store(3)
	if err := store.Save([]queue.Change{{Key: []byte("x"), Value: []byte("1")}}); !pebblestore.IsFull(err) {
		t.Errorf("after the repair, a save to a full disk gave %v", err)
	}
	testrig.Must(t, store.Close())
	if lost, _ := audit(t, optionsOn(disk)); lost != 0 {
		t.Errorf("%d are lost", lost)
	}
}
