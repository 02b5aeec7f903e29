// Package overlay shows the store as it will be after the next save: what it holds, under the changes that are not
// saved yet.
//
//   - A read sees every change made before it, saved or not (TestReadsAgreeWithAStoreThatHasEveryChange).
//   - Only the last change to a key is kept. Changes are absolute values, so those of a failed save can be put back.
//   - A View never writes to the store. Its owner drains the changes and saves them.
package overlay

import (
	"bytes"
	"fmt"

	"github.com/google/btree"

	"layover/queue/internal/kv"
)

// The usual bounds of one read.
const (
	PageRecords = 256
	PageBytes   = 256 << 10
)

// CostPerRead is what a read adds to ReadCost besides its bytes.
const CostPerRead = 512

// View is a store with unsaved changes over it.
type View struct {
	// ReadCost adds up the reads, in bytes, so that a turn can stop reading and save. The owner resets it.
	ReadCost int

	store        kv.Store
	unsaved      *btree.BTreeG[kv.Change]
	unsavedBytes int
}

// New returns a view with no changes.
func New(store kv.Store) *View {
	const degree = 8
	return &View{store: store, unsaved: btree.NewG(degree, func(a, b kv.Change) bool { return bytes.Compare(a.Key, b.Key) < 0 })}
}

// UnsavedBytes is the size of the changes' keys and values.
func (v *View) UnsavedBytes() int { return v.unsavedBytes }

// Put sets a key's value.
func (v *View) Put(key, value []byte) { v.Apply(kv.Change{Key: key, Value: value}) }

// Delete removes a key.
func (v *View) Delete(key []byte) { v.Apply(kv.Change{Key: key, Delete: true}) }

// Free removes a key whose value is large, and tells the store roughly how large.
func (v *View) Free(key []byte, size int) { v.Apply(kv.Change{Key: key, Delete: true, Freed: size}) }

// Apply makes any change. The view keeps its slices.
func (v *View) Apply(change kv.Change) {
	earlier, _ := v.unsaved.ReplaceOrInsert(change)
	v.unsavedBytes += len(change.Key) + len(change.Value) - len(earlier.Key) - len(earlier.Value)
}

// Drain moves the unsaved changes onto a list, in the order of their keys. If their save fails, Apply puts them back.
func (v *View) Drain(changes []kv.Change) []kv.Change {
	v.unsaved.Ascend(func(change kv.Change) bool {
		changes = append(changes, change)
		return true
	})
	v.unsaved.Clear(true)
	v.unsavedBytes = 0
	return changes
}

// Get reads a key. The caller must not change the value, which may be that of an unsaved change.
func (v *View) Get(key []byte) (value []byte, found bool, err error) {
	if change, ok := v.unsaved.Get(kv.Change{Key: key}); ok {
		v.ReadCost += CostPerRead + len(change.Value)
		return change.Value, !change.Delete, nil
	}
	value, found, err = v.store.Get(key)
	v.ReadCost += CostPerRead + len(value)
	if err != nil {
		return nil, false, fmt.Errorf("reading the store: %w", err)
	}
	return value, found, nil
}

// Scan reads a page of one key space. The page is empty only if the span is.
func (v *View) Scan(from, to []byte, maxRecords int) (kv.Page, error) {
	return v.ScanSpan(kv.Span{From: from, To: to, MaxRecords: maxRecords, MaxBytes: PageBytes})
}

// ScanSpan is Scan with a limit of bytes that the caller chooses.
func (v *View) ScanSpan(rest kv.Span) (kv.Page, error) {
	for {
		span := rest
		stored, err := v.store.Scan(span)
		v.ReadCost += CostPerRead
		if err != nil {
			return kv.Page{}, fmt.Errorf("reading the store: %w", err)
		}
		for _, record := range stored.Records {
			v.ReadCost += len(record.Value)
		}
		if stored.More {
			span.To = kv.Successor(stored.Records[len(stored.Records)-1].Key)
		}
		page := v.merge(span, stored)
		if len(page.Records) > 0 || !page.More {
			return page, nil
		}
		rest.From = span.To // all of this page is deleted
	}
}

// Each visits all the records of a span within one key space, and stops at visit's first error.
func (v *View) Each(from, to []byte, visit func(kv.Record) error) error {
	for {
		page, err := v.Scan(from, to, PageRecords)
		if err != nil {
			return err
		}
		for _, record := range page.Records {
			if err := visit(record); err != nil {
				return err
			}
		}
		if !page.More {
			return nil
		}
		from = kv.Successor(page.Records[len(page.Records)-1].Key)
	}
}

// merge applies the unsaved changes within a span to all that the store holds in it.
func (v *View) merge(span kv.Span, stored kv.Page) kv.Page {
	var page kv.Page
	rest, size, changed := stored.Records, 0, false
	v.unsaved.AscendRange(kv.Change{Key: span.From}, kv.Change{Key: span.To}, func(change kv.Change) bool {
		changed = true
		for ; len(rest) > 0 && !page.More && bytes.Compare(rest[0].Key, change.Key) <= 0; rest = rest[1:] {
			if !bytes.Equal(rest[0].Key, change.Key) {
				page.Fill(span, rest[0], &size)
			}
		}
		if !change.Delete && !page.More {
			page.Fill(span, kv.Record{Key: change.Key, Value: change.Value}, &size)
		}
		return !page.More
	})
	if !changed {
		return stored
	}
	for ; len(rest) > 0 && !page.More; rest = rest[1:] {
		page.Fill(span, rest[0], &size)
	}
	page.More = page.More || stored.More
	return page
}
