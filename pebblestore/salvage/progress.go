package salvage

import (
	"fmt"

	"layover/queue"
)

// The steps of a repair.
const (
	stepCheck = iota + 1
	stepCopy
	stepRebuild
)

// Progress is how far a repair has come.
type Progress struct {
	// Step is from 1 to 3, and Percent is of that step.
	Step, Percent int
}

func (p Progress) String() string {
	doing := map[int]string{stepCheck: "checking the files", stepCopy: "copying what is intact", stepRebuild: "rebuilding the lanes"}
	return fmt.Sprintf("step %d of %d, %s: %d%%", p.Step, stepRebuild, doing[p.Step], p.Percent)
}

// report calls OnProgress if there is something new to say.
func (r *repair) report(step int, done, total int64) {
	now := Progress{Step: step, Percent: int(min(100*done/max(total, 1), 100))}
	if now != r.reported && r.OnProgress != nil {
		r.reported = now
		r.OnProgress(now)
	}
}

// blocksLeft counts the blocks that a merge has yet to read.
func (m *merge) blocksLeft() (blocks int64) {
	for _, s := range m.sources {
		if s.table != nil {
			blocks += int64(s.table.Blocks() - s.next)
		}
	}
	return blocks
}

// rebuildMeter wraps the store to report a rebuild's progress. A rebuild reads most of the store once, so the bytes scanned so
// far are a fair measure.
type rebuildMeter struct {
	queue.Store
	repair  *repair
	scanned int64
}

func (m *rebuildMeter) Scan(span queue.Span) (queue.Page, error) {
	page, err := m.Store.Scan(span)
	for _, record := range page.Records {
		m.scanned += int64(len(record.Key) + len(record.Value))
	}
	m.repair.report(stepRebuild, min(m.scanned, m.repair.CopiedBytes*99/100), m.repair.CopiedBytes)
	return page, err
}
