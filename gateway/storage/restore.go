package storage

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/cockroachdb/pebble/v2/vfs"

	"layover/internal/atomicfile"
	"layover/pebblestore"
	"layover/pebblestore/salvage"
)

// Replacement is a new store that is being filled in a data directory. The directory is locked meanwhile, and keeps its
// own store until Commit.
type Replacement struct {
	Store *pebblestore.Store

	dir    string
	unlock func() error
	// created lists the paths that had to be created for the lock: the lock file and any missing directories, deepest
	// first. Close removes them unless there was a Commit.
	created []string
}

// HasStore reports whether a data directory holds a store, whole or damaged.
func HasStore(dir string) bool {
	store := filepath.Join(dir, storeDir)
	return exists(store) || exists(salvage.DirOf(store))
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return !errors.Is(err, fs.ErrNotExist)
}

// NewReplacement locks a data directory and opens an empty store in it. It fails with pebblestore.ErrInUse if another
// process has the directory. maxSize is as in Settings.
func NewReplacement(dir string, maxSize int64) (*Replacement, error) {
	r := &Replacement{dir: dir}
	for path := filepath.Join(dir, pebblestore.LockName); !exists(path); path = filepath.Dir(path) {
		r.created = append(r.created, path)
	}
	lock, err := pebblestore.Lock(vfs.Default, dir, false)
	if err != nil {
		return nil, fmt.Errorf("opening the data directory %s: %w", dir, err)
	}
	r.unlock = lock.Close
	total, _ := space(dir)
	err = finishRestore(dir) // in case an earlier restore was cut short
	if err == nil {
		r.Store, err = pebblestore.Open(r.path(storeDir), pebblestore.Options{Buffer: planFor(maxSize, total).buffer})
	}
	if err != nil {
		return nil, errors.Join(err, r.Close())
	}
	return r, nil
}

func (r *Replacement) path(names ...string) string {
	return filepath.Join(r.dir, replacementDir, filepath.Join(names...))
}

// Commit puts the new store in place of any that the directory has, and returns once that is on disk.
func (r *Replacement) Commit() error {
	err := r.Store.Close()
	r.Store = nil
	if err != nil {
		return err
	}
	// From this rename on, the new store is the directory's, even if the power fails.
	if err := atomicfile.Rename(r.path(storeDir), filepath.Join(r.dir, restoredDir)); err != nil {
		return err
	}
	r.created = nil
	return finishRestore(r.dir)
}

// finishRestore moves a committed store into place, and removes one that was not committed. The directory must be locked.
func finishRestore(dir string) error {
	restored, store := filepath.Join(dir, restoredDir), filepath.Join(dir, storeDir)
	if exists(restored) {
		if err := errors.Join(os.RemoveAll(salvage.DirOf(store)), os.RemoveAll(store)); err != nil {
			return err
		}
		if err := atomicfile.Rename(restored, store); err != nil {
			return err
		}
	}
	return os.RemoveAll(filepath.Join(dir, replacementDir))
}

// Close unlocks the directory. Unless Commit was called, it leaves the directory as it was found.
func (r *Replacement) Close() error {
	if r.Store != nil {
		_ = r.Store.Close() // it is being thrown away
	}
	err := errors.Join(os.RemoveAll(r.path()), r.unlock())
	for _, path := range r.created {
		_ = os.Remove(path) // somebody else may have put something there
	}
	return err
}
