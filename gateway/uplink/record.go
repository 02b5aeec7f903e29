package uplink

import (
	"context"
	"encoding/json"

	"layover/queue"
)

// LoadRecord reads a record that SaveRecord wrote. One that cannot be read is logged, and treated as missing.
func LoadRecord[T any](ctx context.Context, options *Options, key []byte, into *T) {
	value, found, err := options.Queue.Record(ctx, key)
	if found {
		err = json.Unmarshal(value, into)
	}
	if err != nil && ctx.Err() == nil {
		options.Log.Warn().Str("upstream", options.Name).Bytes("record", key).Err(err).Msg("cannot read the uplink's saved state")
	}
}

// SaveRecord stores plain data as JSON, without waiting for the save. If the save fails, the record is written with the next
// one.
func SaveRecord[T any](q *queue.Queue, key []byte, record T) {
	value, _ := json.Marshal(record) // plain data, which always encodes
	q.Submit(queue.Write{Records: []queue.Change{{Key: key, Value: value}}, Patient: true}, nil)
}
