// Package failstop is a file system that stops at the first failed write, and hides that from Pebble.
//
// Pebble answers a failed write with a panic, an exit or endless retries. So on this file system the failed write and
// every later one are dropped, and reported as done. The disk is then exactly as a crash would have left it, which Pebble
// can recover from, and the database can be closed in good order. Its user must check Failure before trusting a write.
package failstop

import (
	"context"
	"errors"
	"io"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"layover/pebblestore/internal/raw"
)

// compactionPause keeps Pebble from spinning on a compaction that is refused, since it retries at once.
const compactionPause = time.Second

var (
	errStopped = errors.New("the database is cut off from the disk")
	// ErrPostponed fails a compaction that may not write now.
	ErrPostponed = errors.New("the compaction has to wait")
)

// IsFull reports whether an error comes from a full disk or a used-up quota.
func IsFull(err error) bool {
	const windowsHandleDiskFull, windowsDiskFull = 39, 112
	code, _ := errors.AsType[syscall.Errno](err)
	return code == syscall.ENOSPC || code == syscall.EDQUOT ||
		runtime.GOOS == "windows" && (code == windowsHandleDiskFull || code == windowsDiskFull)
}

// Options configure an FS. All are required. The functions are called on any goroutine.
type Options struct {
	// LogPadding is how many bytes a log is lengthened by at a time.
	LogPadding int64
	// MakeRoom is called when a write finds the disk full, until it reports that it has freed nothing.
	MakeRoom func() bool
	OnWrite  func(bytes int)
	// OnError is told of the write that fails.
	OnError func(error)
}

// FS is the file system of one open database. After a failure, the next database needs a new one.
type FS struct {
	vfs.FS
	options   Options
	hideLogs  bool
	failed    atomic.Pointer[error]
	postponed atomic.Bool // the running compaction may not write
	onRefused atomic.Pointer[context.CancelFunc]
	closing   chan struct{} // closed when no compaction should go on
}

// New wraps a file system.
func New(files vfs.FS, options Options) *FS {
	return &FS{FS: files, options: options, closing: make(chan struct{})}
}

// HideLogs makes Pebble see only what is in the tables. Call it before the database opens.
func (f *FS) HideLogs() { f.hideLogs = true }

// AllowCompaction says whether the compaction that is starting may create tables.
func (f *FS) AllowCompaction(allowed bool) { f.postponed.Store(!allowed) }

// OnCompactionRefused sets what cancels the manual compaction that is running.
func (f *FS) OnCompactionRefused(cancel context.CancelFunc) { f.onRefused.Store(&cancel) }

// StopCompactions refuses them all from now on, so that the database closes quickly.
func (f *FS) StopCompactions() { close(f.closing) }

// Lock does nothing, because the store holds the directory for longer than any database is open.
func (f *FS) Lock(string) (io.Closer, error) { return io.NopCloser(nil), nil }

// Failure is the error of the write that failed, or nil.
func (f *FS) Failure() error {
	if err := f.failed.Load(); err != nil {
		return *err
	}
	return nil
}

// try makes a change, unless an earlier one has failed. If it fails, it is not repeated.
func (f *FS) try(change func() error) {
	if f.Failure() != nil {
		return
	}
	if err := change(); err != nil && f.failed.CompareAndSwap(nil, &err) {
		f.options.OnError(err)
	}
}

// tryMakingRoom makes a change, and tries again for as long as room can be made for it.
func (f *FS) tryMakingRoom(change func() error) {
	f.try(func() error {
		for {
			if err := change(); !IsFull(err) || !f.options.MakeRoom() {
				return err
			}
		}
	})
}

func (f *FS) create(open func() (vfs.File, error)) (vfs.File, error) {
	var created vfs.File
	f.tryMakingRoom(func() error {
		opened, err := open()
		if err == nil {
			created = opened
		}
		return err
	})
	if created == nil {
		created, _ = vfs.NewMem().Create("nowhere", vfs.WriteCategoryUnspecified)
	}
	return &file{File: created, fs: f}, nil
}

func (f *FS) Create(name string, category vfs.DiskWriteCategory) (vfs.File, error) {
	if category == "pebble-compaction" {
		if f.postponed.Load() || f.Failure() != nil {
			// Pebble keeps retrying a refused compaction, and starts a manual one only after that has finished. So the manual
			// one is cancelled, or it would wait for as long as the refusal lasts.
			if cancel := f.onRefused.Load(); cancel != nil {
				(*cancel)()
			}
			f.pause(compactionPause)
			return nil, ErrPostponed
		}
		select {
		case <-f.closing:
			return nil, ErrPostponed
		default:
		}
	}
	if strings.HasPrefix(f.PathBase(name), "marker.") {
		// Pebble syncs the directory only after it has created a marker. Sync first, or a power cut could keep the marker and
		// lose the file that it names.
		f.try(func() error { return raw.SyncDirectory(f.FS, f.PathDir(name)) })
	}
	return f.create(func() (vfs.File, error) {
		opened, err := f.FS.Create(name, category)
		if err == nil && raw.IsLog(f.PathBase(name)) {
			opened = newLogFile(opened, f.PathBase(name), f.options)
		}
		return opened, err
	})
}

func (f *FS) pause(duration time.Duration) {
	select {
	case <-f.closing:
	case <-time.After(duration):
	}
}

func (f *FS) ReuseForWrite(from, to string, category vfs.DiskWriteCategory) (vfs.File, error) {
	return f.create(func() (vfs.File, error) {
		opened, err := f.FS.ReuseForWrite(from, to, category)
		if err != nil {
			return nil, err
		}
		return newLogFile(opened, f.PathBase(to), f.options), nil
	})
}

// Open fails after a failed write, because the file may be one that was never written. It gives a log without its frames.
func (f *FS) Open(name string, options ...vfs.OpenOption) (vfs.File, error) {
	if f.Failure() != nil {
		f.pause(compactionPause / 50)
		return nil, errStopped
	}
	if raw.IsLog(f.PathBase(name)) {
		return raw.OpenLog(f.FS, name)
	}
	return f.FS.Open(name, options...)
}

func (f *FS) OpenDir(name string) (vfs.File, error) {
	dir, err := f.FS.OpenDir(name)
	if err != nil {
		return nil, err
	}
	return &file{File: dir, fs: f}, nil
}

func (f *FS) Rename(from, to string) error {
	f.tryMakingRoom(func() error { return f.FS.Rename(from, to) })
	return nil
}

func (f *FS) Remove(name string) error {
	if f.Failure() != nil {
		return nil //nolint:nilerr // dropped, as every change is by now
	}
	return f.FS.Remove(name)
}

// List leaves out stray files, some of which Pebble would take for its own.
func (f *FS) List(dir string) ([]string, error) {
	names, err := f.FS.List(dir)
	return slices.DeleteFunc(names, func(name string) bool { return !raw.IsPebbleFile(name) || f.hideLogs && raw.IsLog(name) }), err
}

type file struct {
	vfs.File
	fs *FS
}

func (f *file) Write(data []byte) (int, error) {
	rest := data
	f.fs.tryMakingRoom(func() error {
		count, err := f.File.Write(rest)
		rest = rest[count:]
		f.fs.options.OnWrite(count)
		return err
	})
	return len(data), nil
}

// Preallocate, unlike Write and Sync, returns its error and does not stop the file system. It holds no data, Pebble ignores its
// failure, and the write that follows may still fit.
func (f *file) Preallocate(offset, length int64) error {
	if err := f.fs.Failure(); err != nil {
		return err
	}
	return f.File.Preallocate(offset, length)
}

// A failed sync is never tried again: the kernel may have dropped the pages, and would then report success.

func (f *file) Sync() error {
	f.fs.try(f.File.Sync)
	return nil
}

func (f *file) SyncData() error {
	f.fs.try(f.File.SyncData)
	return nil
}

func (f *file) SyncTo(length int64) (full bool, _ error) {
	f.fs.try(func() (err error) {
		full, err = f.File.SyncTo(length)
		return err
	})
	return full, nil
}

func (f *file) Close() error {
	err := f.File.Close()
	f.fs.try(func() error { return err })
	return nil
}
