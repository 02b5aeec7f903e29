package pebblestore

import (
	"slices"

	"github.com/cockroachdb/pebble/v2/vfs"

	"layover/pebblestore/internal/raw"
	"layover/queue"
)

// mirror keeps a raw.Mirror up to date. It is written after each save, so it is never ahead of the store.
// It is rarely synced, and its failures are ignored: one that is behind or torn only says less.
type mirror struct {
	raw.Mirror
	file    vfs.File // nil if it could not be opened
	encoded []byte
}

// openMirror starts from what the database holds.
func (s *Store) openMirror() (err error) {
	m := &s.mirror
	if m.Saves, err = s.db.saves(); err != nil {
		return err
	}
	m.Records = map[string][]byte{}
	for _, span := range queue.VitalSpans() {
		page, err := s.db.scan(span)
		if err != nil {
			return err
		}
		for _, record := range page.Records {
			m.Records[string(record.Key)] = record.Value
		}
	}
	if m.file == nil {
		files := s.options.FS
		if file, err := files.OpenReadWrite(files.PathJoin(s.dir, raw.MirrorName), vfs.WriteCategoryUnspecified); err == nil {
			m.file = file
			_ = SyncDirectory(files, s.dir)
		}
	}
	m.write(true)
	return nil
}

func (m *mirror) noteSave(changes []queue.Change) {
	m.Saves++
	known := len(m.Records)
	for _, change := range changes {
		if queue.IsVital(change.Key) {
			m.Records[string(change.Key)] = slices.Clone(change.Value)
		}
	}
	m.write(len(m.Records) > known)
}

func (m *mirror) write(sync bool) {
	if m.file == nil {
		return
	}
	m.encoded = m.Append(m.encoded[:0])
	if _, err := m.file.WriteAt(m.encoded, 0); err == nil && sync {
		_ = m.file.Sync()
	}
}

func (m *mirror) close() {
	if m.file != nil {
		_, _ = m.file.Sync(), m.file.Close()
		m.file = nil
	}
}
