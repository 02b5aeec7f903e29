package engine

import (
	"errors"
	"fmt"
	"io"
	"io/fs"

	"github.com/cockroachdb/pebble/v2/vfs"

	"layover/pebblestore/internal/raw"
)

// LockName is the file that Lock makes.
const LockName = "LOCK"

// Lock keeps other processes out of a directory, or fails with ErrInUse. It creates the directory, for its
// owner alone. A reader creates nothing, and goes without the lock where it may not write.
func Lock(files vfs.FS, dir string, readOnly bool) (io.Closer, error) {
	path := files.PathJoin(dir, LockName)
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
	return raw.SyncDirectory(files, parent)
}
