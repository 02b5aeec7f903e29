package route

import (
	"maps"
	"slices"
	"time"

	"layover/queue"
)

// MaxFields is the most fields that a route can compare.
const MaxFields = 100

// Thinning says which of a topic's messages a route leaves out. Its zero value leaves out none.
type Thinning struct {
	// Sample is the least time between two messages of a topic.
	Sample time.Duration `json:"sample_ns,omitempty"`
	// OnChange leaves out a message that repeats the last one sent. With ChangeFields, only those fields count.
	OnChange     bool     `json:"on_change,omitempty"`
	ChangeFields []string `json:"on_change_fields,omitempty"`
	// Deadband is how far a number may differ from its value in the last message sent and still count as unchanged.
	// Deadbands names the fields to compare, each with its own deadband. In a field's name, dots separate the levels of the
	// JSON.
	Deadband  *float64           `json:"deadband,omitempty"`
	Deadbands map[string]float64 `json:"deadband_fields,omitempty"`
}

// thinningKey names one of the settings that are in use, and is empty if none is.
func (t *Thinning) thinningKey() string {
	switch {
	case t.Sample > 0:
		return "sample"
	case t.OnChange:
		return "on_change"
	case t.Deadband != nil || len(t.Deadbands) > 0:
		return "deadband"
	}
	return ""
}

// Thins reports whether any message may be left out.
func (t *Thinning) Thins() bool { return t.thinningKey() != "" }

// Fields lists the fields that are compared, sorted. If it is empty, all are.
func (t *Thinning) Fields() []string {
	return slices.Compact(slices.Sorted(slices.Values(slices.AppendSeq(slices.Clone(t.ChangeFields), maps.Keys(t.Deadbands)))))
}

func (r *route) parseThinning() *Error {
	key := r.thinningKey()
	switch {
	case key == "":
		return nil
	case len(r.Deadbands) > MaxFields:
		return r.errorf("deadband", "deadband names more than %d fields; remove some, or give one number for all", MaxFields)
	case len(r.ChangeFields) > MaxFields:
		return r.errorf("on_change", "on_change names more than %d fields; remove some, or write on_change = true", MaxFields)
	case r.namesSparkplug && r.Direction.up():
		return r.errorf(key, "%s %s", key, leavesGaps)
	}
	r.thinning = &queue.Thinning{Sample: r.Sample, DropRepeats: r.OnChange}
	if c := newComparison(&r.Thinning); c != nil {
		r.thinning.Comparison = c
	}
	return nil
}

// ThinningOf returns the thinning for the copy of a local topic that an upstream receives as the topic name. It is nil if
// there is no such copy, or if the copy is not thinned.
func (t *Table) ThinningOf(upstream, topic, name string) *queue.Thinning {
	if r, m := t.copyNamed(upstream, topic, name); r != nil {
		return m.Thinning
	}
	return nil
}
