package pebblestore

import (
	"fmt"
	"io"

	"github.com/cockroachdb/pebble/v2/vfs"

	"layover/pebblestore/internal/engine"
	"layover/pebblestore/internal/failstop"
	"layover/queue"
)

var (
	// ErrInUse means that another process has the directory open.
	ErrInUse = engine.ErrInUse
	// ErrDamaged means that the files have lost some of what was saved. The salvage package gets the rest.
	ErrDamaged = engine.ErrDamaged
)

// DefaultBuffer is the size of the write buffer where space is not short.
const DefaultBuffer = engine.DefaultBuffer

// Options configure a store. The zero value is ready to use.
type Options = engine.Options

// Open opens the store in a directory, creating both if need be. A store that a later release wrote is
// refused with queue.ErrNewerFormat, and a damaged one with ErrDamaged; either is left as it is. On a full
// disk it succeeds, and saves fail until there is room.
func Open(dir string, options Options) (*Store, error) {
	s := &Store{engine: engine.New(dir, options)}
	if err := s.engine.Open(func() error { return queue.CheckFormat(s) }); err != nil {
		return nil, fmt.Errorf("opening the store in %s: %w", dir, err)
	}
	return s, nil
}

// Close releases the directory.
func (s *Store) Close() error { return s.engine.Close() }

// Reclaim starts to give back the space of all that has been deleted, and returns at once. The channel gets the
// result. Like every other method, it must not be called while another is running.
func (s *Store) Reclaim() <-chan error { return s.engine.Reclaim() }

// Resize changes Options.Buffer and Options.Roomy.
func (s *Store) Resize(buffer int64, roomy bool) { s.engine.Resize(buffer, roomy) }

// LockName is the file that Lock makes.
const LockName = engine.LockName

// Lock keeps other processes out of a directory, or fails with ErrInUse. A writer creates the directory.
func Lock(files vfs.FS, dir string, readOnly bool) (io.Closer, error) {
	return engine.Lock(files, dir, readOnly)
}

// IsFull reports whether an error comes from a full disk or a used-up quota.
func IsFull(err error) bool { return failstop.IsFull(err) }
