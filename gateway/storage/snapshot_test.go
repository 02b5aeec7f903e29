package storage_test

import (
	"errors"
	"testing"

	"layover/gateway/storage"
	"layover/internal/testrig"
	"layover/queue"
)

func TestAFullQueueCanBeReadFromASnapshotWhileItDrains(t *testing.T) {
	t.Parallel()
	const budget = 8 * mib
	s := newSite(t, t.TempDir(), storage.Settings{MaxSize: budget})
	for s.publish(100, 4000, tenLanes) > 0 {
	}
	held, read := int(s.ledger().PendingBytes), 0
	testrig.Must(t, s.ReadSnapshot(t.Context(), func(records []queue.Record) error {
		if read == 0 {
			s.drain()
		}
		for _, record := range records {
			read += len(record.Value)
		}
		return nil
	}))
	if read < held*9/10 {
		t.Errorf("it read %d bytes of %d", read, held)
	}
	eventually(t, "the space is given back", func() bool { return s.Report().Used < budget/3 })
}

func TestAStuckSnapshotGivesItsRoomToTheQueue(t *testing.T) {
	t.Parallel()
	const budget = 16 * mib
	s := newSite(t, t.TempDir(), storage.Settings{MaxSize: budget})
	share := s.ledger().MaxBytes
	count := int(share * 8 / 10 / 4100)
	s.publish(count, 4000, tenLanes)
	err := s.ReadSnapshot(t.Context(), func([]queue.Record) error {
		s.drain()
		// The old backlog and the new one do not both fit. A burst may outrun the compaction, so it is offered again.
		acked := 0
		eventually(t, "the queue holds as much again", func() bool {
			acked += s.publish(100, 4000, tenLanes)
			if used := s.Report().Used; used > budget {
				t.Fatalf("the directory takes %d bytes", used)
			}
			return acked >= count
		})
		return nil
	})
	if !errors.Is(err, storage.ErrSnapshotNeedsRoom) {
		t.Errorf("it ended with %v", err)
	}
}
