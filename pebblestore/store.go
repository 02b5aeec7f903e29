// Package pebblestore keeps a queue's records in Pebble.
//
// It has no mutex or policy: the queue makes one call at a time, and decides everything.
//
//   - A save is one synced batch (TestPowerCutKeepsFinishedSaves).
//   - A failed write, wherever Pebble makes it, fails a save and no more. Reads go on, and the next save
//     reopens the database (TestAnyFailedWriteIsSurvived).
//   - A store that has lost a save does not open as if it had not (the salvage package's tests).
//
// Keys that start with the byte 0xff twice are the store's own.
package pebblestore

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/cockroachdb/pebble/v2"

	"layover/pebblestore/internal/raw"
	"layover/queue"
)

// Store is a queue.Store in a directory, which it holds locked until Close.
type Store struct {
	dir     string
	options Options
	lock    io.Closer
	db      *database // nil after a failure, until the next call
	blank   bool      // nothing was ever saved, and the database has yet to be created
	mirror  mirror
}

var _ queue.Store = (*Store)(nil)

// Save implements queue.Store.
func (s *Store) Save(changes []queue.Change) error {
	if err := s.save(changes); err != nil {
		return fmt.Errorf("saving to %s: %w", s.dir, err)
	}
	return nil
}

func (s *Store) save(changes []queue.Change) error {
	if err := s.openForSaving(saving); err != nil {
		return err
	}
	batch := s.db.NewBatch()
	// These fail only on a batch that is indexed, which this one is not.
	_ = batch.Set([]byte(raw.SavesKey), binary.AppendUvarint(nil, s.mirror.Saves+1), nil)
	for _, change := range changes {
		switch {
		case !change.Delete:
			_ = batch.Set(change.Key, change.Value, nil)
		case change.Freed > 0:
			_ = batch.DeleteSized(change.Key, uint32(change.Freed), nil)
		default:
			_ = batch.Delete(change.Key, nil)
		}
	}
	err := batch.Commit(pebble.Sync)
	_ = batch.Close()
	if err = cmp.Or(s.db.fence.failure(), err); err != nil {
		s.closeDatabase()
		return err
	}
	s.mirror.noteSave(changes)
	return nil
}

// Get implements queue.Store.
func (s *Store) Get(key []byte) (value []byte, found bool, err error) {
	err = s.read(func(db *database) error {
		stored, closer, err := db.Get(key)
		if errors.Is(err, pebble.ErrNotFound) {
			return nil
		}
		if err != nil {
			return classify(err)
		}
		value, found = slices.Clone(stored), true
		return closer.Close()
	})
	return value, found, err
}

// Scan implements queue.Store.
func (s *Store) Scan(span queue.Span) (page queue.Page, err error) {
	err = s.read(func(db *database) error {
		page, err = db.scan(span)
		return err
	})
	return page, err
}

func (db *database) scan(span queue.Span) (queue.Page, error) {
	iterator, err := db.NewIter(&pebble.IterOptions{LowerBound: span.From, UpperBound: span.To})
	if err != nil {
		return queue.Page{}, err
	}
	var page queue.Page
	size := 0
	for more := iterator.First(); more && string(iterator.Key()) != raw.SavesKey; more = iterator.Next() {
		record := queue.Record{Key: slices.Clone(iterator.Key()), Value: slices.Clone(iterator.Value())}
		if !page.Fill(span, record, &size) {
			break
		}
	}
	// Close reports a damaged table, which would otherwise look like the end of the span.
	if err := iterator.Close(); err != nil {
		return queue.Page{}, classify(err)
	}
	return page, nil
}

func (s *Store) read(from func(*database) error) error {
	if s.blank {
		return nil
	}
	for {
		if err := s.openForReading(); err != nil {
			return err
		}
		// If background work tripped the fence meanwhile, a read-only database gets the next try.
		if err := from(s.db); err == nil || s.db.fence.failure() == nil {
			return err
		}
	}
}

// Reclaim starts to give back the space of all that has been deleted, and returns at once. The channel
// gets the result.
func (s *Store) Reclaim() <-chan error {
	result := make(chan error, 1)
	if err := s.openForSaving(saving); err != nil {
		result <- err
		return result
	}
	db := s.db
	ctx, cancel := context.WithCancel(db.lifetime)
	db.fence.reclaim.Store(&cancel)
	db.reclaiming.Go(func() {
		defer cancel()
		err := db.Compact(ctx, []byte{0}, []byte(raw.SavesKey), true)
		result <- cmp.Or(db.fence.failure(), err)
	})
	return result
}

// Resize changes Options.Buffer and Options.Roomy.
func (s *Store) Resize(buffer int64, roomy bool) {
	s.closeDatabase()
	s.options.Buffer, s.options.Roomy = buffer, roomy
}

// Close releases the directory. It first empties the log into a table, where damage costs less.
func (s *Store) Close() error {
	var err error
	if s.db != nil {
		if !s.db.readOnly {
			err = s.db.Flush()
		}
		// A failed write here loses nothing, since the log is still there.
		if closing := s.db.close(); s.db.fence.failure() == nil {
			err = errors.Join(err, closing)
		}
		s.db = nil
	}
	s.mirror.close()
	return errors.Join(err, s.lock.Close())
}

func (s *Store) closeDatabase() {
	if s.db != nil {
		_ = s.db.close() // a failure has been reported already
		s.db = nil
	}
}

// openForReading needs no room on the disk.
func (s *Store) openForReading() (err error) {
	if s.db == nil || s.db.fence.failure() != nil {
		s.closeDatabase()
		s.db, err = openDatabase(s.dir, newFence(&s.options), reading)
	}
	return err
}

func (s *Store) openForSaving(how access) (err error) {
	switch {
	case s.options.ReadOnly:
		return queue.ErrReadOnly
	case s.db != nil && !s.db.readOnly && s.db.fence.failure() == nil:
		return nil
	case s.blank:
		if err := s.create(); err != nil {
			return err
		}
	}
	s.closeDatabase()
	if s.db, err = openDatabase(s.dir, newFence(&s.options), how); err != nil {
		return err
	}
	if err = s.openMirror(); err != nil {
		s.closeDatabase()
	}
	return err
}

// create clears away what an earlier try left, and makes the database. A new one's first log is in the
// oldest format, so it is closed before anything is saved.
func (s *Store) create() error {
	files := newFence(&s.options)
	names, err := files.List(s.dir)
	for _, name := range names {
		err = cmp.Or(err, files.Remove(files.PathJoin(s.dir, name)))
	}
	if err != nil {
		return err
	}
	db, err := openDatabase(s.dir, files, saving)
	if err == nil {
		err = db.close()
	}
	s.blank = err != nil
	return err
}
