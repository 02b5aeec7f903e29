package pebblestore

import (
	"errors"
	"fmt"
	"io/fs"
	"strconv"
	"strings"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/bloom"
	"github.com/cockroachdb/pebble/v2/vfs"

	"layover/queue"
)

// pebbleFormat is pinned by name: the newest would move with the library, and block a rollback. It is past
// the first that tells damage in the middle of the log from a torn tail.
const pebbleFormat = pebble.FormatValueSeparation

// ErrInUse means that another process has the directory open.
var ErrInUse = errors.New("another layover is using it")

// Options configure a store. The zero value is ready to use.
type Options struct {
	// FS defaults to the operating system's.
	FS vfs.FS
	// ReadOnly opens a store that exists, and refuses saves.
	ReadOnly bool
	// OnError hears of damage, and of failures in Pebble's background work, on any goroutine.
	OnError func(error)
	// OnFatal hears of what Pebble cannot go on after, and should end the process. If it returns, or is
	// nil, the store panics, because Pebble would carry on as if the failed write had succeeded.
	OnFatal func(error)
}

// Open opens the store in a directory, creating both if need be. A store that a later release wrote is
// refused with queue.ErrNewerFormat, and left as it is.
func Open(dir string, options Options) (*Store, error) {
	if options.FS == nil {
		options.FS = vfs.Default
	}
	if options.OnError == nil {
		options.OnError = func(error) {}
	}
	s := &Store{dir: dir, options: options}
	if err := s.open(); err != nil {
		return nil, fmt.Errorf("opening the store in %s: %w", dir, err)
	}
	return s, nil
}

func (s *Store) open() (err error) {
	if !s.options.ReadOnly {
		if err := makeDirectory(s.options.FS, s.dir); err != nil {
			return err
		}
	}
	if s.lock, err = pebble.LockDirectory(s.dir, s.options.FS); err != nil {
		if _, cannotCreate := errors.AsType[*fs.PathError](err); cannotCreate {
			return err
		}
		return fmt.Errorf("%w; stop that one, or give this one its own data directory", ErrInUse)
	}
	if err = s.inspect(); err == nil {
		err = s.ensureOpen()
	}
	if err != nil {
		return errors.Join(err, s.Close())
	}
	return nil
}

// makeDirectory creates a directory that only its owner can read, and that survives a power cut.
func makeDirectory(files vfs.FS, dir string) error {
	if _, err := files.Stat(dir); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	parentPath := files.PathDir(dir)
	if parentPath == dir {
		return nil
	}
	if err := makeDirectory(files, parentPath); err != nil {
		return err
	}
	if err := files.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	parent, err := files.OpenDir(parentPath)
	if err != nil {
		return err
	}
	return errors.Join(parent.Sync(), parent.Close())
}

// inspect checks the formats without writing, and creates the database if there is none.
func (s *Store) inspect() (err error) {
	if err := s.checkPebbleFormat(); err != nil {
		return err
	}
	s.db, err = s.openDB(true)
	if errors.Is(err, pebble.ErrDBDoesNotExist) && !s.options.ReadOnly {
		// A new database's first log is in the oldest format, so it is closed before anything is saved.
		s.db, err = s.openDB(false)
	} else if err == nil {
		err = queue.CheckFormat(s)
	}
	return errors.Join(err, s.closeDB())
}

// checkPebbleFormat reads the marker itself, because Pebble's refusal of a later format has no type.
func (s *Store) checkPebbleFormat() error {
	names, err := s.options.FS.List(s.dir)
	for _, name := range names {
		if rest, isMarker := strings.CutPrefix(name, "marker.format-version."); isMarker {
			_, number, _ := strings.Cut(rest, ".")
			if format, _ := strconv.Atoi(number); format > int(pebbleFormat) {
				return fmt.Errorf("%w: its Pebble format is %d, and this one reads up to %d", queue.ErrNewerFormat, format, pebbleFormat)
			}
		}
	}
	return err
}

func (s *Store) openDB(readOnly bool) (*pebble.DB, error) {
	options := &pebble.Options{
		FS:                 s.options.FS,
		Lock:               s.lock,
		ReadOnly:           readOnly,
		FormatMajorVersion: pebbleFormat,
		Logger:             logger(s.options),
		EventListener: &pebble.EventListener{
			BackgroundError: s.options.OnError,
			// Without a listener, a damaged table is fatal. With one, it fails the reads that touch it.
			DataCorruption: func(info pebble.DataCorruptionInfo) { s.options.OnError(info.Details) },
		},
		// The write buffers are charged against the cache, so it is well above twice their size.
		MemTableSize:        4 << 20,
		CacheSize:           16 << 20,
		MaxManifestFileSize: 4 << 20,
		MaxOpenFiles:        256,
	}
	// Each new lane is first looked up in vain; the filter answers that without reading a block.
	options.Levels[0].FilterPolicy = bloom.FilterPolicy(10)
	return pebble.Open(s.dir, options)
}

// logger drops Pebble's chatter, and passes on the rest.
type logger Options

func (logger) Infof(string, ...any) {}

func (l logger) Errorf(format string, args ...any) { l.OnError(fmt.Errorf(format, args...)) }

func (l logger) Fatalf(format string, args ...any) {
	err := fmt.Errorf(format, args...)
	if l.OnFatal != nil {
		l.OnFatal(err)
	}
	panic(err)
}
