package pebblestore

import (
	"errors"
	"fmt"
	"io"
	"io/fs"

	"github.com/cockroachdb/pebble/v2/vfs"
)

var (
	// ErrInUse means that another process has the directory open.
	ErrInUse = errors.New("another layover is using it")
	// ErrDamaged means that the files have lost some of what was saved. The salvage package gets the rest.
	ErrDamaged = errors.New("the store is damaged")
)

// Options configure a store. The zero value is ready to use. The functions are called on any goroutine.
type Options struct {
	// FS defaults to the operating system's.
	FS vfs.FS
	// ReadOnly opens a store that exists, changes nothing, and refuses saves.
	ReadOnly bool
	// Buffer is the size of the write buffer, which logs, tables and compactions are in proportion to. It
	// defaults to DefaultBuffer.
	Buffer int64
	// Roomy says that the disk has room for compactions to wait. They are then fewer and bigger, and keep out
	// of the way of Open.
	Roomy bool
	// Verify is how many bytes of tables Open checks, the newest first. Damage in the rest is found when
	// it is read.
	Verify int64

	// MakeRoom is called when a write finds the disk full, until it reports that it has freed nothing.
	MakeRoom func() bool
	// MayCompact decides whether a compaction of so many bytes may write now.
	MayCompact func(input int64) bool
	// OnWrite hears of bytes written to files.
	OnWrite func(bytes int)
	// OnError hears of damage, failed writes and failures in Pebble's background work.
	OnError func(error)
	// OnFatal hears of what Pebble cannot go on after, and should end the process. If it returns, or is
	// nil, the store panics.
	OnFatal func(error)
}

func (o Options) withDefaults() Options {
	if o.FS == nil {
		o.FS = vfs.Default
	}
	if o.MakeRoom == nil {
		o.MakeRoom = func() bool { return false }
	}
	if o.MayCompact == nil {
		o.MayCompact = func(int64) bool { return true }
	}
	if o.OnWrite == nil {
		o.OnWrite = func(int) {}
	}
	if o.OnError == nil {
		o.OnError = func(error) {}
	}
	if o.OnFatal == nil {
		o.OnFatal = func(error) {}
	}
	return o
}

// Open opens the store in a directory, creating both if need be. A store that a later release wrote is
// refused with queue.ErrNewerFormat, and a damaged one with ErrDamaged; either is left as it is. On a full
// disk it succeeds, and saves fail until there is room.
func Open(dir string, options Options) (*Store, error) {
	s := &Store{dir: dir, options: options.withDefaults()}
	if err := s.open(); err != nil {
		return nil, fmt.Errorf("opening the store in %s: %w", dir, err)
	}
	return s, nil
}

func (s *Store) open() (err error) {
	if s.lock, err = Lock(s.options.FS, s.dir, s.options.ReadOnly); err != nil {
		return err
	}
	if err = s.check(); err == nil && !s.options.ReadOnly {
		how := saving
		if s.options.Roomy {
			how = starting
		}
		if err = s.openForSaving(how); IsFull(err) {
			return nil
		}
	}
	if err != nil {
		return errors.Join(err, s.Close())
	}
	return nil
}

// Lock keeps other processes out of a directory, or fails with ErrInUse. It creates the directory, for its
// owner alone. A reader creates nothing, and goes without the lock where it may not write.
func Lock(files vfs.FS, dir string, readOnly bool) (io.Closer, error) {
	path := files.PathJoin(dir, "LOCK")
	if !readOnly {
		if err := makeDirectory(files, dir); err != nil {
			return nil, err
		}
	} else if _, err := files.Stat(path); err != nil {
		_, err := files.Stat(dir)
		return io.NopCloser(nil), err
	}
	lock, err := files.Lock(path)
	_, cannotWrite := errors.AsType[*fs.PathError](err)
	switch {
	case cannotWrite && readOnly:
		return io.NopCloser(nil), nil
	case cannotWrite || err == nil:
		return lock, err
	}
	return nil, fmt.Errorf("%w; stop that one, or give this one its own data directory", ErrInUse)
}

// makeDirectory creates a directory that only its owner can read, and that survives a power cut.
func makeDirectory(files vfs.FS, dir string) error {
	if _, err := files.Stat(dir); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	parent := files.PathDir(dir)
	if parent == dir {
		return nil
	}
	if err := makeDirectory(files, parent); err != nil {
		return err
	}
	if err := files.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	return SyncDirectory(files, parent)
}

// SyncDirectory makes the names in a directory survive a power cut.
func SyncDirectory(files vfs.FS, dir string) error {
	file, err := files.OpenDir(dir)
	if err != nil {
		return err
	}
	return errors.Join(file.Sync(), file.Close())
}
