// Package raw reads a store's files one by one, without the database, and goes on past damage. It returns
// only what a checksum vouches for.
package raw

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"regexp"
	"strings"
	"syscall"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// SavesKey holds the number of the latest save. It goes with each one, and sorts after every other key.
const SavesKey = "\xff\xffsaves"

// Entry is one version of a key.
type Entry struct {
	Key, Value []byte
	// Seq is Pebble's sequence number: the higher, the newer.
	Seq     uint64
	Deleted bool
}

var pebbleName = regexp.MustCompile(`^(\d+\.(sst|log)|(MANIFEST|OPTIONS)-\d+|temporary\.\d+\.dbtmp|marker\.(manifest\.\d+\.MANIFEST-|format-version\.\d+\.)\d+)$`)

// IsPebbleFile reports whether Pebble gave a file its name. A stray copy, such as "MANIFEST-000001.tmp", is not.
func IsPebbleFile(name string) bool { return pebbleName.MatchString(name) && name != FramesMarker }

// IsTable reports whether a file's name is that of a table.
func IsTable(name string) bool { return IsPebbleFile(name) && strings.HasSuffix(name, ".sst") }

// IsLog reports whether a file's name is that of a write-ahead log.
func IsLog(name string) bool { return IsPebbleFile(name) && strings.HasSuffix(name, ".log") }

// adoptedDigits is the length of what Adopted puts before a name.
const adoptedDigits = 20

// Adopted returns the name that a table or log gets when it is moved in among another store's files. The name sorts
// after theirs.
func Adopted(name string, now time.Time) string {
	return fmt.Sprintf("9%0*d%s", adoptedDigits-1, max(now.UnixNano(), 0), name)
}

// IsAdopted reports whether a table or log has its name from Adopted.
func IsAdopted(name string) bool { return strings.IndexByte(name, '.') > adoptedDigits }

// Unreadable reports whether a read failed because the medium has lost the bytes. File systems with
// checksums of their own say EBADMSG.
func Unreadable(err error) bool {
	return errors.Is(err, syscall.EIO) || errors.Is(err, syscall.EBADMSG)
}

// IsEnvironmentError reports whether an error says nothing of a file's contents: no permission, say, or no
// descriptors left.
func IsEnvironmentError(err error) bool {
	_, fromSystem := errors.AsType[syscall.Errno](err)
	return fromSystem && !Unreadable(err) && !errors.Is(err, fs.ErrNotExist)
}

// readFile returns a file's contents, with zeros for the pages that the medium has lost. A file that is
// gone is empty.
func readFile(files vfs.FS, path string) ([]byte, error) {
	file, err := files.Open(path)
	if err != nil {
		return nil, ignoreDamage(err)
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return nil, ignoreDamage(err)
	}
	data := make([]byte, info.Size())
	if _, err := file.ReadAt(data, 0); !Unreadable(err) {
		return data, ignoreDamage(err)
	}
	const page = 4 << 10
	for at := 0; at < len(data); at += page {
		if _, err := file.ReadAt(data[at:min(at+page, len(data))], int64(at)); ignoreDamage(err) != nil {
			return nil, err
		}
	}
	return data, nil
}

// ignoreDamage returns nil for an error that only means that the bytes are lost, and any other error unchanged.
func ignoreDamage(err error) error {
	if Unreadable(err) || errors.Is(err, fs.ErrNotExist) || errors.Is(err, io.EOF) {
		return nil
	}
	return err
}

// SyncDirectory makes the names in a directory survive a power cut.
func SyncDirectory(files vfs.FS, dir string) error {
	file, err := files.OpenDir(dir)
	if err != nil {
		return err
	}
	return errors.Join(file.Sync(), file.Close())
}
