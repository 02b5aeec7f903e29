package service

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"strings"

	"layover/packaging"
)

// WriteSample puts the commented configuration at path, unless there is a file already.
func WriteSample(path string) (written bool, err error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o750); err != nil {
		return false, err
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644)
	if errors.Is(err, fs.ErrExist) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	sample := packaging.SampleConfig
	if runtime.GOOS == "windows" {
		sample = strings.Replace(sample, "\ndata_dir", "\n#data_dir", 1)
	}
	_, err = file.WriteString(sample)
	// Set the mode explicitly, so that the service can read the file whatever root's umask is. The directory's mode keeps
	// other users out.
	return true, cmp.Or(err, file.Chmod(0o644), file.Sync(), file.Close())
}
