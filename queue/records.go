package queue

import (
	"context"
	"slices"
)

// Record reads one of the caller's opaque records. It sees every write submitted before it.
func (q *Queue) Record(ctx context.Context, key []byte) (value []byte, found bool, err error) {
	page, err := q.scanRecords(ctx, opaqueKey(key), successor(opaqueKey(key)))
	if err != nil || len(page.Records) == 0 {
		return nil, false, err
	}
	return page.Records[0].Value, true, nil
}

// Records visits, in key order, the caller's records whose keys start with prefix. It reads a page at a
// time, so visit may call the queue. It stops at visit's first error, and returns it.
func (q *Queue) Records(ctx context.Context, prefix []byte, visit func(Record) error) error {
	from := opaqueKey(prefix)
	to := prefixEnd(from)
	for {
		page, err := q.scanRecords(ctx, from, to)
		if err != nil {
			return err
		}
		for _, record := range page.Records {
			if err := visit(Record{Key: slices.Clone(record.Key[1:]), Value: record.Value}); err != nil {
				return err
			}
		}
		if !page.More {
			return nil
		}
		from = successor(page.Records[len(page.Records)-1].Key)
	}
}

func (q *Queue) scanRecords(ctx context.Context, from, to []byte) (Page, error) {
	return ask(ctx, q, func(c *core) (Page, error) { return c.view.scan(from, to, pageRecords) })
}

func (c *core) changeRecords(changes []Change) {
	for _, change := range changes {
		change.Key = opaqueKey(change.Key)
		c.view.change(change)
	}
}
