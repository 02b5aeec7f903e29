package pebblestore_test

import (
	"errors"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"

	"layover/internal/testrig"
	"layover/pebblestore"
	"layover/queue"
	"layover/queue/storetest"
)

func open(t *testing.T, dir string, files vfs.FS) *pebblestore.Store {
	t.Helper()
	store, err := pebblestore.Open(dir, pebblestore.Options{FS: files})
	testrig.Must(t, err)
	return store
}

func put(key, value string) []queue.Change {
	return []queue.Change{{Key: []byte(key), Value: []byte(value)}}
}

func TestContract(t *testing.T) {
	storetest.Run(t, func(t *testing.T) (queue.Store, func() queue.Store) {
		dir := filepath.Join(t.TempDir(), "not", "there", "yet")
		store := open(t, dir, nil)
		t.Cleanup(func() { testrig.Must(t, store.Close()) })
		return store, func() queue.Store {
			testrig.Must(t, store.Close())
			store = open(t, dir, nil)
			return store
		}
	})
}

func TestDirectoryInUse(t *testing.T) {
	dir := t.TempDir()
	defer open(t, dir, nil).Close()
	if _, err := pebblestore.Open(dir, pebblestore.Options{}); !errors.Is(err, pebblestore.ErrInUse) || !strings.Contains(err.Error(), dir) {
		t.Fatalf("got %v", err)
	}
}

func contents(t *testing.T, dir string) map[string]string {
	entries, err := os.ReadDir(dir)
	testrig.Must(t, err)
	files := map[string]string{}
	for _, entry := range entries {
		data, err := os.ReadFile(filepath.Join(dir, entry.Name()))
		testrig.Must(t, err)
		files[entry.Name()] = string(data)
	}
	return files
}

func TestNewerFormatIsRefusedUntouched(t *testing.T) {
	for name, makeNewer := range map[string]func(string, *pebblestore.Store) error{
		"the queue's": func(_ string, store *pebblestore.Store) error { return store.Save(put("m", "\x7f from the future")) },
		"Pebble's": func(dir string, _ *pebblestore.Store) error {
			return os.WriteFile(filepath.Join(dir, "marker.format-version.000099.025"), nil, 0o600)
		},
	} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			store := open(t, dir, nil)
			testrig.Must(t, errors.Join(makeNewer(dir, store), store.Close()))
			before := contents(t, dir)
			if _, err := pebblestore.Open(dir, pebblestore.Options{}); !errors.Is(err, queue.ErrNewerFormat) {
				t.Fatalf("got %v", err)
			}
			if !maps.Equal(before, contents(t, dir)) {
				t.Fatal("the directory changed")
			}
		})
	}
}

func TestSaveAfterFailedSync(t *testing.T) {
	for name, kind := range map[string]errorfs.OpKind{"write": errorfs.OpFileWriteAt, "sync": errorfs.OpFileSyncData} {
		t.Run(name, func(t *testing.T) {
			var failing atomic.Bool
			disk := vfs.NewCrashableMem()
			store := open(t, "store", errorfs.Wrap(disk, errorfs.InjectorFunc(func(op errorfs.Op) error {
				if failing.Load() && op.Kind == kind && strings.HasSuffix(op.Path, ".log") {
					return errorfs.ErrInjected
				}
				return nil
			})))
			defer store.Close()
			testrig.Must(t, store.Save(put("before", "1")))
			failing.Store(true)
			for range 3 {
				if err := store.Save(put("during", "2")); !errors.Is(err, errorfs.ErrInjected) {
					t.Fatalf("a save on a failing disk: %v", err)
				}
			}
			failing.Store(false)
			testrig.Must(t, store.Save(put("after", "3")))

			survivor := open(t, "store", disk.CrashClone(vfs.CrashCloneCfg{}))
			defer survivor.Close()
			for _, key := range []string{"before", "after"} {
				if _, found, err := survivor.Get([]byte(key)); !found {
					t.Fatalf("%s is gone: %v", key, err)
				}
			}
		})
	}
}
