// Package atomicfile writes a file so that a power cut leaves either its old contents or its new ones.
package atomicfile

import (
	"errors"
	"os"
	"path/filepath"
)

// Write replaces a file, and returns once that is on disk. The file keeps its mode and owner. A new one gets mode 0600.
func Write(path string, data []byte) error {
	temp, err := os.CreateTemp(filepath.Dir(path), "."+filepath.Base(path)+"-*")
	if err != nil {
		return err
	}
	defer os.Remove(temp.Name())
	_, err = temp.Write(data)
	old, statErr := os.Stat(path)
	if statErr == nil {
		err = errors.Join(err, copyOwner(temp, old), temp.Chmod(old.Mode().Perm()))
	}
	err = errors.Join(err, temp.Sync(), temp.Close())
	if err != nil {
		return err
	}
	return Rename(temp.Name(), path)
}

// Rename is os.Rename, but returns once the new name is on disk.
func Rename(from, to string) error {
	err := os.Rename(from, to)
	if err != nil {
		return err
	}
	return syncDir(filepath.Dir(to))
}
