// Package pebblestore keeps a queue's records in Pebble.
//
// It has no mutex, goroutine or policy: the queue makes one call at a time, and decides everything. A save
// is one synced batch (TestPowerCutKeepsFinishedSaves). After a failed one the next call reopens the
// database, because Pebble's log stays broken once it has failed (TestSaveAfterFailedSync).
package pebblestore

import (
	"errors"
	"fmt"
	"slices"

	"github.com/cockroachdb/pebble/v2"

	"layover/queue"
)

// Store is a queue.Store in a directory, which it holds locked until Close.
type Store struct {
	dir     string
	options Options
	lock    *pebble.Lock
	db      *pebble.DB // nil after a failed save, until the next call
}

var _ queue.Store = (*Store)(nil)

// Save implements queue.Store.
func (s *Store) Save(changes []queue.Change) error {
	if err := s.ensureOpen(); err != nil {
		return err
	}
	batch := s.db.NewBatch()
	for _, change := range changes {
		// These fail only on a batch that is indexed, which this one is not.
		switch {
		case !change.Delete:
			_ = batch.Set(change.Key, change.Value, nil)
		case change.Freed > 0:
			_ = batch.DeleteSized(change.Key, uint32(change.Freed), nil)
		default:
			_ = batch.Delete(change.Key, nil)
		}
	}
	// Commit would treat a failed sync as fatal. Waiting for the sync apart makes it an error.
	err := s.db.ApplyNoSyncWait(batch, pebble.Sync)
	if err == nil {
		err = batch.SyncWait()
	}
	_ = batch.Close()
	if err != nil {
		_ = s.closeDB() // it reports the same failure
		return fmt.Errorf("saving to %s: %w", s.dir, err)
	}
	return nil
}

// Get implements queue.Store.
func (s *Store) Get(key []byte) ([]byte, bool, error) {
	if err := s.ensureOpen(); err != nil {
		return nil, false, err
	}
	value, closer, err := s.db.Get(key)
	if errors.Is(err, pebble.ErrNotFound) {
		return nil, false, nil
	}
	if err != nil {
		return nil, false, err
	}
	value = slices.Clone(value)
	return value, true, closer.Close()
}

// Scan implements queue.Store.
func (s *Store) Scan(span queue.Span) (queue.Page, error) {
	if err := s.ensureOpen(); err != nil {
		return queue.Page{}, err
	}
	iterator, err := s.db.NewIter(&pebble.IterOptions{LowerBound: span.From, UpperBound: span.To})
	if err != nil {
		return queue.Page{}, err
	}
	var page queue.Page
	size := 0
	for more := iterator.First(); more; more = iterator.Next() {
		record := queue.Record{Key: slices.Clone(iterator.Key()), Value: slices.Clone(iterator.Value())}
		if !page.Fill(span, record, &size) {
			break
		}
	}
	// Close reports a damaged table, which would otherwise look like the end of the span.
	if err := iterator.Close(); err != nil {
		return queue.Page{}, err
	}
	return page, nil
}

// Close releases the directory.
func (s *Store) Close() error {
	return errors.Join(s.closeDB(), s.lock.Close())
}

func (s *Store) closeDB() error {
	if s.db == nil {
		return nil
	}
	db := s.db
	s.db = nil
	return db.Close()
}

func (s *Store) ensureOpen() (err error) {
	if s.db == nil {
		s.db, err = s.openDB(s.options.ReadOnly)
	}
	return err
}
