package storage

import (
	"context"
	"errors"
	"maps"
	"slices"

	"layover/pebblestore"
	"layover/queue"
)

// maxSnapshotPage is the most bytes that a snapshot reads at a time. The read runs on the queue's writer, so this also
// bounds how long it delays a save.
const maxSnapshotPage = mib

// ErrSnapshotNeedsRoom ends a snapshot that would otherwise cost the queue messages.
var ErrSnapshotNeedsRoom = errors.New("the queue needs the disk space that the backup takes up; " +
	"write it to another disk, or to a faster one, or stop layover while it is made")

// snapshot is an open snapshot of the store, which ReadSnapshot is reading.
type snapshot struct {
	state  *pebblestore.Snapshot // belongs to the queue's writer
	cancel context.CancelCauseFunc
	// allowance and removed are the queue's allowance and its removedMessages at the time the snapshot was taken.
	allowance allowance
	removed   uint64
}

// ReadSnapshot calls visit with every record that the store holds now, a page at a time and in key order. The queue keeps
// running. Records that are deleted meanwhile keep their disk space until ReadSnapshot returns.
func (s *Storage) ReadSnapshot(ctx context.Context, visit func([]queue.Record) error) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	p, _, a := s.refresh()
	snap := &snapshot{cancel: cancel, allowance: a, removed: removedMessages(s.Queue.Status())}
	err := s.Queue.Do(context.Background(), func() (err error) {
		snap.state, err = s.store.Snapshot()
		if err == nil {
			s.mutex.Lock()
			defer s.mutex.Unlock()
			s.snapshots[snap] = true
		}
		return err
	})
	if err != nil {
		return err
	}
	defer s.endSnapshot(snap, nil)
	for page := (queue.Page{More: true}); page.More; {
		s.endSnapshotsThatNeedRoom()
		err := s.Queue.Do(context.Background(), func() (err error) {
			if err = context.Cause(ctx); err == nil {
				page, err = snap.state.Next(int(min(p.buffer, maxSnapshotPage)))
			}
			return err
		})
		if errors.Is(err, pebblestore.ErrDamaged) {
			s.onError(err)
		}
		if err == nil {
			err = visit(page.Records)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// endSnapshot frees what a snapshot holds, even if its reader is stuck.
func (s *Storage) endSnapshot(snap *snapshot, cause error) {
	snap.cancel(cause)
	s.onWriter(func(*throttledStore) { snap.state.Close() })
	s.mutex.Lock()
	defer s.mutex.Unlock()
	delete(s.snapshots, snap)
	if snap.removed != removedMessages(s.Queue.Status()) {
		s.snapshotEnded.Store(true)
	}
}

func (s *Storage) openSnapshots() []*snapshot {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	return slices.Collect(maps.Keys(s.snapshots))
}

// endSnapshotsThatNeedRoom cancels each snapshot that takes up disk space which the queue needs. A snapshot takes space in
// two ways: messages that have left the queue cannot be compacted away, and the backup may be written to the same file
// system.
func (s *Storage) endSnapshotsThatNeedRoom() {
	if s.readOnly {
		return
	}
	for _, snap := range s.openSnapshots() {
		s.mutex.Lock()
		u, settings := s.usage, s.settings
		s.mutex.Unlock()
		_, u.free = space(s.dir)
		if snap.needsRoom(settings, u, s.Queue.Status()) {
			s.endSnapshot(snap, ErrSnapshotNeedsRoom)
			s.compactNow.Store(true)
			s.wakeWatcher()
		}
	}
}

// needsRoom reports whether the snapshot must end to make room for the queue. That is so if the queue's room has shrunk
// since the snapshot was taken, or is about to, and a backlog is close enough to its share to be affected.
func (snap *snapshot) needsRoom(settings Settings, u usage, status queue.Status) bool {
	p := planFor(settings.MaxSize, u.total)
	if removedMessages(status) != snap.removed {
		// Messages have left the queue, and only a compaction after the snapshot can free their space. Count the disk as
		// fuller than it is, so that the snapshot ends in time for that compaction.
		margin := snap.allowance.headroom/6 + p.buffer
		u.used, u.free = u.used+margin, u.free-margin
	}
	now, before := p.allowanceFor(u, queuedBytes(status)), snap.allowance
	if now.passThroughOnly && !before.passThroughOnly {
		return true
	}
	if now.room >= before.room-p.buffer {
		return false
	}
	for name, share := range p.shares(now, settings, status) {
		if name != queue.Local && status.Upstreams[name].Used > share.MaxBytes*2/3 {
			return true
		}
	}
	return queuedBytes(status) > now.room*2/3 // sessions borrow what the upstreams leave
}
