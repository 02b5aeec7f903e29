package backup

import (
	"archive/tar"
	"compress/gzip"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"

	"layover/gateway/config"
	"layover/queue"
)

// maxMember is the largest tar member that is read. It is enough for a page of records that ends with the largest message
// that MQTT allows.
const maxMember = 300 << 20

var (
	// ErrNotABackup is for a file that does not start as a backup does.
	ErrNotABackup = errors.New("it is not a backup that layover made, or its start is damaged")
	// ErrDamaged is for one that fails a check further on.
	ErrDamaged = errors.New("the backup is damaged or incomplete")
)

// reader reads a backup. Nothing that it gives can be trusted until readRest has succeeded, since gzip's checksum comes last.
type reader struct {
	Header
	key []byte

	zip     *gzip.Reader
	archive *tar.Reader
}

func newReader(in io.Reader) (*reader, error) {
	zip, err := gzip.NewReader(in)
	if err != nil {
		return nil, blame(ErrNotABackup, err)
	}
	r := &reader{zip: zip, archive: tar.NewReader(zip)}
	member, err := r.archive.Next()
	if err != nil {
		return nil, blame(ErrNotABackup, err)
	}
	if member.Name != headerName || json.NewDecoder(io.LimitReader(r.archive, 1<<20)).Decode(&r.Header) != nil || r.Format < 1 {
		return nil, ErrNotABackup
	}
	if r.Format > format {
		return nil, fmt.Errorf("layover %q made it, in format %d, and this one reads up to %d; upgrade layover", r.Version, r.Format, format)
	}
	return r, nil
}

// blame wraps err in fault, which is ErrNotABackup or ErrDamaged. An I/O error from the system is returned unchanged,
// because it says nothing about the file's contents.
func blame(fault, err error) error {
	if _, fromSystem := errors.AsType[*fs.PathError](err); fromSystem {
		return err
	}
	return fmt.Errorf("%w (%w)", fault, err)
}

func (r *reader) next() (name string, data []byte, err error) {
	member, err := r.archive.Next()
	if err != nil {
		return "", nil, blame(ErrDamaged, err)
	}
	if member.Size > maxMember {
		return "", nil, fmt.Errorf("%w (%q is too large)", ErrDamaged, member.Name)
	}
	if data, err = io.ReadAll(r.archive); err != nil {
		return "", nil, blame(ErrDamaged, err)
	}
	return member.Name, data, nil
}

// readRest passes the records to save, a page at a time.
func (r *reader) readRest(save func([]queue.Change) error) error {
	for count := uint64(0); ; {
		name, data, err := r.next()
		if err != nil {
			return err
		}
		switch name {
		case config.OwnKeyName:
			r.key = data
		case endName:
			return r.checkEnd(data, count)
		case fmt.Sprint(recordsName, count):
			changes, whole := decodeRecords(data)
			if !whole {
				return fmt.Errorf("%w (%s cannot be read)", ErrDamaged, name)
			}
			if err := save(changes); err != nil {
				return err
			}
			count += uint64(len(changes))
		default:
			return fmt.Errorf("%w (%q is out of place)", ErrDamaged, name)
		}
	}
}

func (r *reader) checkEnd(data []byte, records uint64) error {
	var want end
	if json.Unmarshal(data, &want) != nil || want.Records != records {
		return fmt.Errorf("%w (it has %d of %d records)", ErrDamaged, records, want.Records)
	}
	// Read to the end of the gzip stream, which verifies its checksum, but no further: a pipe or a tape may have padded the
	// file.
	r.zip.Multistream(false)
	if _, err := io.Copy(io.Discard, r.zip); err != nil {
		return blame(ErrDamaged, err)
	}
	return nil
}

func decodeRecords(data []byte) (changes []queue.Change, whole bool) {
	for len(data) > 0 {
		var change queue.Change
		for _, field := range []*[]byte{&change.Key, &change.Value} {
			length, n := binary.Uvarint(data)
			if n <= 0 || length > uint64(len(data)-n) {
				return nil, false
			}
			*field, data = data[n:][:length], data[n:][length:]
		}
		changes = append(changes, change)
	}
	return changes, true
}
