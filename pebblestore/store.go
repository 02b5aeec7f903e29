// Package pebblestore keeps a queue's records in Pebble.
//
// The adapter is this file. It has no lock and no policy, because the queue makes one call at a time and decides
// everything. Beneath it, internal/engine keeps Pebble usable on a disk that fills or fails, and package salvage
// repairs a damaged store.
//
//   - A save is one synced batch (TestPowerCutKeepsFinishedSaves).
//   - A failed write, wherever Pebble makes it, fails one save. Reads go on, and the next save reopens the
//     database (TestAnyFailedWriteIsSurvived).
//   - A store that has lost a save is reported as damaged, and is not opened (the salvage package's tests).
//
// Keys that start with the byte 0xff twice are the store's own.
package pebblestore

import (
	"errors"
	"slices"

	"github.com/cockroachdb/pebble/v2"

	"layover/pebblestore/internal/engine"
	"layover/pebblestore/internal/raw"
	"layover/queue"
)

// Store is a queue.Store in a directory, which it holds locked until Close.
type Store struct {
	engine *engine.Engine
}

var _ queue.Store = (*Store)(nil)

// Save implements queue.Store.
func (s *Store) Save(changes []queue.Change) error {
	err := s.engine.Commit(func(batch *pebble.Batch) {
		// These calls can fail only on an indexed batch, and this is a plain one.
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
	})
	if err == nil {
		s.engine.UpdateMirror(changes)
	}
	return err
}

// Get implements queue.Store.
func (s *Store) Get(key []byte) (value []byte, found bool, err error) {
	err = s.engine.Read(func(db pebble.Reader) error {
		stored, closer, err := db.Get(key)
		if errors.Is(err, pebble.ErrNotFound) {
			return nil
		}
		if err != nil {
			return err
		}
		value, found = slices.Clone(stored), true
		return closer.Close()
	})
	return value, found, err
}

// Scan implements queue.Store.
func (s *Store) Scan(span queue.Span) (queue.Page, error) { return scan(s.engine.Read, span) }

func scan(read func(func(pebble.Reader) error) error, span queue.Span) (page queue.Page, err error) {
	err = read(func(db pebble.Reader) error {
		iterator, err := db.NewIter(&pebble.IterOptions{LowerBound: span.From, UpperBound: span.To})
		if err != nil {
			return err
		}
		page = queue.Page{} // the engine may try a read twice
		size := 0
		for more := iterator.First(); more && string(iterator.Key()) != raw.SavesKey; more = iterator.Next() {
			record := queue.Record{Key: slices.Clone(iterator.Key()), Value: slices.Clone(iterator.Value())}
			if !page.Fill(span, record, &size) {
				break
			}
		}
		return iterator.Close() // it reports a damaged table, which would otherwise look like the end of the span
	})
	if err != nil {
		return queue.Page{}, err
	}
	return page, nil
}
