package top

import (
	"slices"
	"time"

	"layover/gateway/admin/api"
)

const day = 24 * time.Hour

// scale describes one size of bucket: step is the time that a bucket covers, and span is how long buckets are kept. Buckets
// start at multiples of step in UTC, so they line up with billing months.
type scale struct{ step, span time.Duration }

var scales = map[api.Window]scale{
	api.WindowHour:  {5 * time.Minute, time.Hour},
	api.WindowDay:   {time.Hour, day},
	api.WindowMonth: {day, 31 * day},
}

// counts is the traffic of some stretch of time. Its tables are replaced, and never changed.
type counts struct {
	api.Traffic
	Wire    uint64 `json:"wire,omitempty"`
	Topics  table  `json:"topics"`
	Devices table  `json:"devices"`
}

// bucket is a flow's counts for one step of a scale.
type bucket struct {
	// First is when its counts begin, which is somewhere within its step.
	First time.Time `json:"first"`
	counts
	unsaved bool
}

// flowID names a flow.
type flowID struct {
	Direction api.Direction `json:"direction"`
	Upstream  string        `json:"upstream,omitempty"`
}

// flow is the traffic in one direction.
type flow struct {
	counter Counter
	buckets map[api.Window][]*bucket // in the order of their opening
}

// add adds latest, the counts of the short span that ends now, to the current bucket of each scale.
func (f *flow) add(now time.Time, span time.Duration, latest counts) {
	for window, s := range scales {
		at := slices.IndexFunc(f.buckets[window], func(b *bucket) bool { return b.First.Truncate(s.step).Equal(now.Truncate(s.step)) })
		if at < 0 {
			first := now.Add(-min(span, now.Sub(now.Truncate(s.step))))
			at, f.buckets[window] = len(f.buckets[window]), append(f.buckets[window], &bucket{First: first})
		}
		b := f.buckets[window][at]
		b.Messages, b.Bytes, b.Wire = b.Messages+latest.Messages, b.Bytes+latest.Bytes, b.Wire+latest.Wire
		b.Topics, b.Devices, b.unsaved = b.Topics.plus(latest.Topics), b.Devices.plus(latest.Devices), true
	}
}

// expire removes the buckets that are too old for their window, and calls removed for each. A bucket that seems to be in
// the future is kept unless there are too many buckets, since it may be the present clock that is wrong.
func (f *flow) expire(now time.Time, removed func(api.Window, *bucket)) {
	for window, s := range scales {
		surplus := len(f.buckets[window]) - int(s.span/s.step) - 2
		f.buckets[window] = slices.DeleteFunc(f.buckets[window], func(b *bucket) bool {
			if surplus <= 0 && !b.First.Before(now.Add(-s.span).Truncate(s.step)) {
				return false
			}
			surplus--
			removed(window, b)
			return true
		})
	}
}

// between returns the buckets of a scale from the one that holds from to the one that holds now.
func (f *flow) between(window api.Window, from, now time.Time) (buckets []*bucket) {
	step := scales[window].step
	for _, b := range f.buckets[window] {
		if !b.First.Before(from.Truncate(step)) && !b.First.Truncate(step).After(now) {
			buckets = append(buckets, b)
		}
	}
	return buckets
}

// report adds up a window's buckets.
func (f *flow) report(id flowID, window api.Window, from, now time.Time, limit int) api.Flow {
	result := api.Flow{Direction: id.Direction, Upstream: id.Upstream, From: from.Truncate(scales[window].step)}
	if days := f.buckets[api.WindowMonth]; len(days) > 0 && days[0].First.After(result.From) && !days[0].First.After(now) {
		result.From = days[0].First
	}
	var topics, devices []table
	for _, b := range f.between(window, from, now) {
		result.Messages, result.Bytes, result.WireBytes = result.Messages+b.Messages, result.Bytes+b.Bytes, result.WireBytes+b.Wire
		topics, devices = append(topics, b.Topics), append(devices, b.Devices)
	}
	result.Topics, result.Devices = sum(topics...).ranking(result.Traffic, limit), sum(devices...).ranking(result.Traffic, limit)
	if id.Direction == api.Received {
		result.Devices = table{}.ranking(result.Traffic, 0)
	}
	return result
}
