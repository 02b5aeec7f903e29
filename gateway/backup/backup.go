// Package backup copies a data directory to one file while its gateway runs, and makes a data directory from that file.
//
//   - A backup is the store as it was after one save, so it has all that was acknowledged before it began
//     (TestABackupUnderLoadHasAllThatWasAcknowledged).
//   - A restore changes nothing until the whole file has passed its checks (TestEveryDamageIsRefused).
//   - A restored gateway never mistakes a new message for a repeat of an old one
//     (TestARestoredSiteTakesNothingNewForARepeat).
//
// The file is a gzipped tar with these members, in this order:
//
//	backup.json     a Header
//	listener.key    the listeners' own key, if there is one
//	store/NUMBER    records in key order: each key and each value is a varint length, and its bytes
//	end.json        how many records there were
package backup

import (
	"archive/tar"
	"compress/gzip"
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"layover/gateway/config"
	"layover/gateway/storage"
	"layover/queue"
)

// format is the version of the backup file's layout. The records have a format version of their own, which the queue
// checks.
const format = 1

const (
	headerName  = "backup.json"
	recordsName = "store/"
	endName     = "end.json"
)

// Header says where a backup is from.
type Header struct {
	Format int `json:"format"`
	// Version is that of the layover that made it, and Time is by the clock of its Host.
	Version string    `json:"version"`
	Host    string    `json:"host"`
	Time    time.Time `json:"time"`
}

type end struct {
	Records uint64 `json:"records"`
}

// Source is a data directory that can be backed up.
type Source struct {
	storage *storage.Storage
	version string
}

// Of returns the Source for an open storage. version is this program's version, which goes into the Header.
func Of(from *storage.Storage, version string) Source { return Source{from, version} }

// Write makes a backup. After an error, what it has written cannot be restored.
func (s Source) Write(ctx context.Context, out io.Writer) error {
	key, err := os.ReadFile(filepath.Join(s.storage.Dir(), config.OwnKeyName))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	host, _ := os.Hostname() // the name is only for display, so it may be empty
	header := Header{Format: format, Version: s.version, Host: host, Time: time.Now().UTC().Truncate(time.Second)}
	w := newWriter(out, header.Time)
	if err := addJSON(w, headerName, header); err != nil {
		return err
	}
	if key != nil {
		if err := w.add(config.OwnKeyName, key); err != nil {
			return err
		}
	}
	if err := s.storage.ReadSnapshot(ctx, w.addRecords); err != nil {
		return err
	}
	return w.finish()
}

type writer struct {
	zip     *gzip.Writer
	archive *tar.Writer
	time    time.Time
	records uint64
	encoded []byte
}

func newWriter(out io.Writer, now time.Time) *writer {
	zip, _ := gzip.NewWriterLevel(out, gzip.BestSpeed) // only a wrong level is an error
	return &writer{zip: zip, archive: tar.NewWriter(zip), time: now}
}

func (w *writer) add(name string, data []byte) error {
	err := w.archive.WriteHeader(&tar.Header{Name: name, Mode: 0o600, Size: int64(len(data)), ModTime: w.time})
	if err == nil {
		_, err = w.archive.Write(data)
	}
	return err
}

func addJSON[T Header | end](w *writer, name string, value T) error {
	text, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return w.add(name, append(text, '\n'))
}

// addRecords writes a page of records as one tar member. The member's name has the number of records that came before it.
func (w *writer) addRecords(records []queue.Record) error {
	name := fmt.Sprint(recordsName, w.records)
	w.records += uint64(len(records))
	w.encoded = w.encoded[:0]
	for _, record := range records {
		w.encoded = append(binary.AppendUvarint(w.encoded, uint64(len(record.Key))), record.Key...)
		w.encoded = append(binary.AppendUvarint(w.encoded, uint64(len(record.Value))), record.Value...)
	}
	return w.add(name, w.encoded)
}

func (w *writer) finish() error {
	if err := addJSON(w, endName, end{w.records}); err != nil {
		return err
	}
	return errors.Join(w.archive.Close(), w.zip.Close())
}
