package top

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"layover/gateway/admin/api"
	"layover/queue"
)

// Each bucket is stored as a separate record, so that a save writes only the buckets that are still being filled.
const bucketPrefix = "a/top/"

var headKey = []byte("a/top-head")

// savedHead is what the recorder knew at its last save, besides the buckets.
type savedHead struct {
	Date  time.Time `json:"date"`
	Links []Link    `json:"links"`
}

type savedBucket struct {
	flowID
	Window api.Window `json:"window"`
	bucket
}

func bucketKey(id flowID, window api.Window, b *bucket) []byte {
	return fmt.Appendf(nil, "%s%s/%s/%s/%d", bucketPrefix, id.Direction, id.Upstream, window, b.First.UnixMilli())
}

// save submits the buckets that have changed. Deletions of expired ones are kept until they can go with such a change. It does
// not wait, since the queue retries a failed save and finishes all before it closes. The caller must hold the mutex.
func (r *Recorder) save() {
	changes, size := r.expired, 0
	put := func(key, value []byte) {
		changes, size = append(changes, queue.Change{Key: key, Value: value}), size+len(key)+len(value)
	}
	for id, f := range r.flows {
		for window, buckets := range f.buckets {
			for _, b := range buckets {
				if b.unsaved {
					value, _ := json.Marshal(savedBucket{id, window, *b}) // plain data, which always encodes
					put(bucketKey(id, window, b), value)
					b.unsaved = false
				}
			}
		}
	}
	r.savedAt = time.Now()
	if size == 0 {
		return
	}
	head, _ := json.Marshal(savedHead{r.date, r.links})
	put(headKey, head)
	r.queue.Submit(queue.Write{Records: changes, Patient: true}, nil)
	r.budget.Spend(size)
	r.expired, r.newMessages = nil, false
}

// load reads the saved counts. It skips a damaged record, because these counts are not worth failing the gateway's start
// for.
func (r *Recorder) load(ctx context.Context) error {
	value, _, err := r.queue.Record(ctx, headKey)
	if err != nil {
		return fmt.Errorf("reading the counts by topic: %w", err)
	}
	var head savedHead
	if json.Unmarshal(value, &head) == nil {
		r.date, r.links = head.Date, head.Links
	}
	err = r.queue.Records(ctx, []byte(bucketPrefix), func(record queue.Record) error {
		var saved savedBucket
		if json.Unmarshal(record.Value, &saved) == nil && scales[saved.Window].step > 0 {
			f := r.flow(saved.flowID)
			f.buckets[saved.Window] = append(f.buckets[saved.Window], &saved.bucket)
		} else {
			r.expired = append(r.expired, queue.Change{Key: record.Key, Delete: true})
		}
		return nil
	})
	if err != nil {
		return fmt.Errorf("reading the counts by topic: %w", err)
	}
	for _, f := range r.flows {
		for _, buckets := range f.buckets {
			slices.SortFunc(buckets, func(a, b *bucket) int { return a.First.Compare(b.First) })
		}
	}
	return nil
}
