package pebblestore

import (
	"context"
	"errors"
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
	errFenced    = errors.New("the database is cut off from the disk")
	errPostponed = errors.New("the compaction has to wait")
)

// IsFull reports whether an error comes from a full disk or a used-up quota.
func IsFull(err error) bool {
	const windowsHandleDiskFull, windowsDiskFull = 39, 112
	code, _ := errors.AsType[syscall.Errno](err)
	return code == syscall.ENOSPC || code == syscall.EDQUOT ||
		runtime.GOOS == "windows" && (code == windowsHandleDiskFull || code == windowsDiskFull)
}

// fence is the file system of one open database. Pebble meets a failed write with a panic, an exit or an
// endless retry, so it never hears of one. At the first, the fence trips: that write and every later one
// is dropped, and reported as done. The disk is then as a crash would have left it, which Pebble recovers
// from, and the database can be closed. Whoever uses it must ask failure before believing a write.
type fence struct {
	vfs.FS
	options   *Options
	hideLogs  bool
	tripped   atomic.Pointer[error]
	postponed atomic.Bool // the running compaction may not write
	reclaim   atomic.Pointer[context.CancelFunc]
	closing   chan struct{} // closed when no compaction should go on
}

func newFence(options *Options) *fence {
	return &fence{FS: options.FS, options: options, closing: make(chan struct{})}
}

func (f *fence) failure() error {
	if err := f.tripped.Load(); err != nil {
		return *err
	}
	return nil
}

// once makes a change that cannot be tried again, unless the fence has tripped.
func (f *fence) once(change func() error) {
	if f.failure() != nil {
		return
	}
	if err := change(); err != nil && f.tripped.CompareAndSwap(nil, &err) {
		f.options.OnError(err)
	}
}

// insist makes a change, and tries again for as long as room can be made for it.
func (f *fence) insist(change func() error) {
	f.once(func() error {
		for {
			if err := change(); !IsFull(err) || !f.options.MakeRoom() {
				return err
			}
		}
	})
}

func (f *fence) create(open func() (vfs.File, error)) (vfs.File, error) {
	var file vfs.File
	f.insist(func() error {
		opened, err := open()
		if err == nil {
			file = opened
		}
		return err
	})
	if file == nil {
		file, _ = vfs.NewMem().Create("nowhere", vfs.WriteCategoryUnspecified)
	}
	return &fencedFile{File: file, fence: f}, nil
}

func (f *fence) Create(name string, category vfs.DiskWriteCategory) (vfs.File, error) {
	if category == "pebble-compaction" {
		if f.postponed.Load() || f.failure() != nil {
			// Pebble's own compactions go first, so one that was asked for would wait behind this for ever.
			if giveUp := f.reclaim.Load(); giveUp != nil {
				(*giveUp)()
			}
			f.pause(compactionPause)
			return nil, errPostponed
		}
		select {
		case <-f.closing:
			return nil, errPostponed
		default:
		}
	}
	if strings.HasPrefix(f.PathBase(name), "marker.") {
		// Pebble syncs the directory only afterwards, so a marker could outlast the file that it names.
		f.once(func() error { return SyncDirectory(f.FS, f.PathDir(name)) })
	}
	return f.create(func() (vfs.File, error) {
		file, err := f.FS.Create(name, category)
		if err == nil && raw.IsLog(f.PathBase(name)) {
			file = padLog(file, f.options)
		}
		return file, err
	})
}

func (f *fence) pause(duration time.Duration) {
	select {
	case <-f.closing:
	case <-time.After(duration):
	}
}

func (f *fence) ReuseForWrite(from, to string, category vfs.DiskWriteCategory) (vfs.File, error) {
	return f.create(func() (vfs.File, error) {
		file, err := f.FS.ReuseForWrite(from, to, category)
		if err != nil {
			return nil, err
		}
		return padLog(file, f.options), nil
	})
}

// Open fails once the fence has tripped, because the file may be one that was never written.
func (f *fence) Open(name string, options ...vfs.OpenOption) (vfs.File, error) {
	if f.failure() != nil {
		f.pause(compactionPause / 50)
		return nil, errFenced
	}
	return f.FS.Open(name, options...)
}

func (f *fence) OpenDir(name string) (vfs.File, error) {
	dir, err := f.FS.OpenDir(name)
	if err != nil {
		return nil, err
	}
	return &fencedFile{File: dir, fence: f}, nil
}

func (f *fence) Rename(from, to string) error {
	f.insist(func() error { return f.FS.Rename(from, to) })
	return nil
}

func (f *fence) Remove(name string) error {
	if f.failure() != nil {
		return nil //nolint:nilerr // dropped, as every change is by now
	}
	return f.FS.Remove(name)
}

// List leaves out stray files, some of which Pebble would take for its own.
func (f *fence) List(dir string) ([]string, error) {
	names, err := f.FS.List(dir)
	return slices.DeleteFunc(names, func(name string) bool { return !raw.IsPebbles(name) || f.hideLogs && raw.IsLog(name) }), err
}

type fencedFile struct {
	vfs.File
	fence *fence
}

func (f *fencedFile) Write(data []byte) (int, error) {
	rest := data
	f.fence.insist(func() error {
		count, err := f.File.Write(rest)
		rest = rest[count:]
		f.fence.options.OnWrite(count)
		return err
	})
	return len(data), nil
}

func (f *fencedFile) Preallocate(offset, length int64) error {
	if err := f.fence.failure(); err != nil {
		return err
	}
	return f.File.Preallocate(offset, length)
}

// A failed sync is never tried again: the kernel may have dropped the pages, and would then report success.

func (f *fencedFile) Sync() error {
	f.fence.once(f.File.Sync)
	return nil
}

func (f *fencedFile) SyncData() error {
	f.fence.once(f.File.SyncData)
	return nil
}

func (f *fencedFile) SyncTo(length int64) (full bool, _ error) {
	f.fence.once(func() (err error) {
		full, err = f.File.SyncTo(length)
		return err
	})
	return full, nil
}

func (f *fencedFile) Close() error {
	err := f.File.Close()
	f.fence.once(func() error { return err })
	return nil
}
