package queue

// Store is what a storage adapter provides: an ordered map of bytes.
//
// The queue makes one call at a time, reads included, so an adapter needs no lock. The storetest package
// checks an adapter against this contract.
type Store interface {
	// Save applies the changes in order, all or none, and returns nil only once they would survive a
	// power cut. After an error they may or may not have landed, and the next call must be tried afresh.
	// The store keeps no reference to the changes.
	Save(changes []Change) error

	// Get returns a key's value, which the caller owns. A failed read is an error, never "not found".
	Get(key []byte) (value []byte, found bool, err error)

	// Scan returns the first records of a span in key order. The caller owns them.
	Scan(span Span) (Page, error)
}

// Change sets a key to a value, or deletes it. Applying a change twice is the same as applying it once.
type Change struct {
	Key    []byte
	Value  []byte
	Delete bool
	// Freed is roughly how many bytes a delete removes, for stores that plan compaction by it.
	Freed int
}

// Span is a bounded read of the keys from From up to, but not including, To.
type Span struct {
	From, To []byte
	// A page ends with the record that reaches either limit, so it holds at least one if there is one.
	MaxRecords int
	MaxBytes   int
}

// Record is a key with its value.
type Record struct {
	Key, Value []byte
}

// Page is the result of a scan.
type Page struct {
	Records []Record
	// More is true when the page ended on a limit, so that the span may hold further records.
	More bool
}

// Fill appends a record, and reports whether the span's limits leave room for another.
// It is how adapters build a page; size is the page's running total of bytes.
func (p *Page) Fill(span Span, record Record, size *int) bool {
	p.Records = append(p.Records, record)
	*size += len(record.Key) + len(record.Value)
	p.More = len(p.Records) >= span.MaxRecords || *size >= span.MaxBytes
	return !p.More
}
