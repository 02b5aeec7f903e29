package logging

import (
	"errors"
	"os"
	"runtime/debug"
	"sync"
)

// MaxFileSize is where a log file is rotated. With the one older file that is kept, a log takes twice this.
const MaxFileSize = 4 << 20

// File is a log that rotates itself, for systems that have nothing else to do that. It also gets the trace of a crash.
type File struct {
	path    string
	maxSize int64

	mutex sync.Mutex
	file  *os.File // nil after a failed rotation
}

// OpenFile appends to the file at path. When that has maxSize bytes it becomes path.1, in place of an earlier one.
func OpenFile(path string, maxSize int64) (*File, error) {
	f := &File{path: path, maxSize: maxSize}
	return f, f.open()
}

func (f *File) open() (err error) {
	if f.file, err = os.OpenFile(f.path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o640); err != nil {
		return err
	}
	return debug.SetCrashOutput(f.file, debug.CrashOptions{})
}

// Write keeps a line in one file. If the file cannot be renamed it is emptied, since it must not fill the queue's disk.
func (f *File) Write(line []byte) (int, error) {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	if f.isFull(len(line)) {
		_ = f.close() // Windows cannot rename a file that is open
		if os.Rename(f.path, f.path+".1") != nil {
			_ = os.Truncate(f.path, 0)
		}
	}
	if f.file == nil {
		if err := f.open(); err != nil {
			return 0, err
		}
	}
	return f.file.Write(line)
}

func (f *File) isFull(more int) bool {
	if f.file == nil {
		return false
	}
	info, err := f.file.Stat()
	return err == nil && info.Mode().IsRegular() && info.Size()+int64(more) > f.maxSize
}

func (f *File) close() error {
	err := errors.Join(debug.SetCrashOutput(nil, debug.CrashOptions{}), f.file.Close())
	f.file = nil
	return err
}
