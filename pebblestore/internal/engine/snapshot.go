package engine

import (
	"errors"

	"github.com/cockroachdb/pebble/v2"
)

// ErrSnapshotLost means that a snapshot's state is gone, because the database was reopened and has had saves since.
var ErrSnapshotLost = errors.New("the store was reopened, as it is after a failed write, so the snapshot is gone")

// Snapshot is the database as it was after one save. Its calls count as the engine's, of which one runs at a time.
type Snapshot struct {
	engine *Engine
	saves  uint64
}

// Snapshot keeps the present state readable, and on disk, until it is closed.
func (e *Engine) Snapshot() (*Snapshot, error) {
	s := &Snapshot{engine: e}
	err := e.Read(func(pebble.Reader) (err error) {
		s.saves, err = e.db.saves()
		if err == nil {
			err = s.attach()
		}
		return err
	})
	return s, err
}

// attach gives the open database a snapshot for s, if it has none. Pebble's snapshots end with their database, which on
// a full disk is reopened for every save that is tried. As long as none succeeds, a new snapshot has the same state.
func (s *Snapshot) attach() error {
	db := s.engine.db
	if db.snapshots[s] != nil {
		return nil
	}
	saves, err := db.saves()
	if err != nil {
		return err
	}
	if saves != s.saves {
		return ErrSnapshotLost
	}
	db.snapshots[s] = db.NewSnapshot()
	return nil
}

// Read is like the engine's.
func (s *Snapshot) Read(read func(pebble.Reader) error) error {
	return s.engine.Read(func(pebble.Reader) error {
		if err := s.attach(); err != nil {
			return err
		}
		return read(s.engine.db.snapshots[s])
	})
}

// Close may be called more than once.
func (s *Snapshot) Close() {
	if db := s.engine.db; db != nil && db.snapshots[s] != nil {
		_ = db.snapshots[s].Close() // it has no way to fail
		delete(db.snapshots, s)
	}
}
