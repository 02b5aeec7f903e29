package pebblestore_test

import (
	"strings"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"

	"layover/pebblestore"
)

// Compactions grow with the backlog, so a restart must not wait for one.
func TestOpenWaitsForNoCompaction(t *testing.T) {
	t.Parallel()
	disk := vfs.NewCrashableMem()
	store, err := pebblestore.Open("store", pebblestore.Options{FS: disk, Buffer: smallBuffer, MayCompact: func(int64) bool { return false }})
	must(t, err)
	defer store.Close()
	for range 80 {
		must(t, store.Save(put("key", strings.Repeat("v", smallBuffer/4))))
	}
	must(t, store.Save(put("key", "in the log")))

	files := &heldCompactions{FS: disk.CrashClone(vfs.CrashCloneCfg{}), started: make(chan struct{}, 1), release: make(chan struct{})}
	reopened := open(t, "store", files)
	must(t, reopened.Save(put("key", "after")))
	<-files.started
	close(files.release)
	must(t, reopened.Close())
}

type heldCompactions struct {
	vfs.FS
	started, release chan struct{}
}

func (h *heldCompactions) Create(name string, category vfs.DiskWriteCategory) (vfs.File, error) {
	if category == "pebble-compaction" {
		select {
		case h.started <- struct{}{}:
		default:
		}
		<-h.release
	}
	return h.FS.Create(name, category)
}
