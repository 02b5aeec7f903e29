package storage_test

import (
	"os"
	"path/filepath"
	"testing"

	"layover/gateway/storage"
	"layover/internal/testrig"
)

func TestAStartAfterARestoreWasCutShortHasOneWholeStore(t *testing.T) {
	t.Parallel()
	const old, restored = 10, 20
	for name, cut := range map[string]struct {
		newStoreAt   string
		oldStoreGone bool
		want         uint64
	}{
		"before the commit":          {"restoring/store", false, old},
		"after the commit":           {"restored", false, restored},
		"with the old store removed": {"restored", true, restored},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			dir, backup := t.TempDir(), t.TempDir()
			s, source := newSite(t, dir, storage.Settings{}), newSite(t, backup, storage.Settings{})
			s.publish(old, 100, tenLanes)
			source.publish(restored, 100, tenLanes)
			s.close()
			source.close()
			testrig.Must(t, os.Mkdir(filepath.Join(dir, "restoring"), 0o700))
			testrig.Must(t, os.Rename(filepath.Join(backup, "store"), filepath.Join(dir, cut.newStoreAt)))
			if cut.oldStoreGone {
				testrig.Must(t, os.RemoveAll(filepath.Join(dir, "store")))
			}

			s.open()
			left, err := filepath.Glob(filepath.Join(dir, "restor*"))
			testrig.Must(t, err)
			if got := s.ledger().Pending; got != cut.want || len(left) > 0 {
				t.Errorf("it has %d messages, not %d, and has left %v", got, cut.want, left)
			}
		})
	}
}
