package pebblestore_test

import (
	"errors"
	"fmt"
	"slices"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"

	"layover/internal/testrig"
	"layover/pebblestore"
	"layover/queue"
)

func TestASnapshotKeepsItsStateThroughSavesAndCompactions(t *testing.T) {
	store := open(t, "store", vfs.NewMem())
	defer func() { testrig.Must(t, store.Close()) }()
	var want, got []string
	for n := range 100 {
		key := fmt.Sprintf("key %02d", n)
		testrig.Must(t, store.Save(put(key, "old")))
		want = append(want, key+"=old")
	}
	testrig.Must(t, store.Save(put("\xff\xffrepair", "the store's own")))
	snapshot := testrig.Value(store.Snapshot())
	defer snapshot.Close()
	for n, more := 99, true; more; n-- {
		key := fmt.Sprintf("key %02d", n)
		testrig.Must(t, store.Save(append(put(key+" and a half", "new"), queue.Change{Key: []byte(key), Delete: true})))
		testrig.Must(t, <-store.Reclaim())
		page := testrig.Value(snapshot.Next(100))
		for _, record := range page.Records {
			got = append(got, fmt.Sprintf("%s=%s", record.Key, record.Value))
		}
		more = page.More
	}
	if !slices.Equal(got, want) {
		t.Errorf("got %q", got)
	}
}

func TestASnapshotOutlivesAReopenOnlyUntilTheNextSave(t *testing.T) {
	store := open(t, "store", vfs.NewMem())
	defer func() { testrig.Must(t, store.Close()) }()
	testrig.Must(t, store.Save(slices.Concat(put("a", "1"), put("b", "2"))))
	snapshot := testrig.Value(store.Snapshot())
	defer snapshot.Close()
	store.Resize(1<<20, false)
	if page, err := snapshot.Next(1); err != nil || len(page.Records) != 1 {
		t.Fatalf("got %q, %v", page.Records, err)
	}
	store.Resize(1<<20, false)
	testrig.Must(t, store.Save(put("b", "3")))
	if page, err := snapshot.Next(1); !errors.Is(err, pebblestore.ErrSnapshotLost) {
		t.Fatalf("got %q, %v", page.Records, err)
	}
}
