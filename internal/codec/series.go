package codec

import (
	"bytes"
	"slices"
)

const (
	seriesBudget = 208 << 10
	seriesCharge = 128
	fieldCharge  = 48
)

// series is a template with the latest values of its numbers. An encoder usually gives each topic its own series
// for each template, but any value with that template may use it.
type series struct {
	template string
	fields   []field
	next     successors // the series that came after it in the same stream
	arrivals arrivals
}

func (s *series) size() int {
	return seriesCharge + allocation(len(s.template)) + allocation(len(s.fields)*fieldCharge)
}

// stream is a run of values that resemble each other: one topic's payloads, the names of new topics, or own ids.
type stream struct {
	last   slot // the last series that it used
	copies history
	adds   history
	length int // of its last value that had no series
}

// valuePlan is how a value is coded.
type valuePlan struct {
	series slot // noSlot sends it as text
	add    bool // start a new series, from the value's text or as a copy of series
}

type seriesModel struct {
	next        successorModel
	first       successors // stands in for series.next in a stream that has no last series
	copy, parse [16]probability
}

// codePlan chooses and codes the plan for a value. If the plan is to copy a series, codePlan makes the copy and returns a
// plan that names it. So in the returned plan, add is set only for a value that is sent as text.
func (m *model) codePlan(st *stream, owner string, data []byte) valuePlan {
	var plan valuePlan
	if !m.decoding {
		plan = m.planner.planValue(m, owner, data)
	}
	list := m.successorsOf(st)
	plan.series = list.code(&m.rangeCoder, &m.plans.next, plan.series, len(m.series.entries))
	original := m.series.get(plan.series)
	if original == nil {
		if plan.series != noSlot {
			m.corrupt("it names a series that is not known")
		}
		return valuePlan{add: m.flag(&m.plans.parse, &st.adds, plan.add)}
	}
	m.series.touch(plan.series)
	used := plan.series
	copied := m.flag(&m.plans.copy, &st.copies, plan.add)
	if copied {
		used = m.addSeries(&series{template: original.template, fields: slices.Clone(original.fields), arrivals: original.arrivals})
	}
	if list == &m.plans.first {
		// The next new stream is likely to copy the same original.
		list.record(plan.series)
	} else {
		list.record(used)
	}
	st.last = used
	return valuePlan{series: used}
}

func (m *model) successorsOf(st *stream) *successors {
	last := m.series.get(st.last)
	if last == nil {
		return &m.plans.first
	}
	return &last.next
}

func (m *model) addSeries(s *series) slot {
	added := m.series.add(s)
	s.next.record(added)
	if !m.decoding {
		m.planner.addedSeries(added)
	}
	return added
}

// codeValue codes a value by the plan that codePlan has just returned for it.
func (m *model) codeValue(st *stream, plan valuePlan, data []byte, elapsed uint64) []byte {
	if plan.series == noSlot {
		data = m.codeText(&st.length, data)
		list, added := m.successorsOf(st), noSlot
		if plan.add {
			added = m.addParsed(data)
			st.last = added
		}
		list.record(added)
		return data
	}
	m.codeFields(plan.series, m.parser.tokens, elapsed)
	if !m.decoding {
		return data
	}
	s := m.series.get(plan.series)
	m.rendered = render(m.rendered, s.template, s.fields)
	m.spend(uint64(len(m.rendered)))
	if len(m.rendered) == 0 {
		return nil
	}
	return bytes.Clone(m.rendered)
}

// addParsed starts a series from a value that was sent as text.
func (m *model) addParsed(data []byte) slot {
	ok := m.parser.parse(data)
	if !ok {
		m.corrupt("it starts a series from text that has no template")
		return noSlot
	}
	s := &series{template: string(m.parser.template), fields: make([]field, len(m.parser.tokens))}
	s.arrivals.last = m.time
	for i, t := range m.parser.tokens {
		s.fields[i] = field{number: t.number, otherFormat: t.format}
	}
	return m.addSeries(s)
}

// codeName codes a topic's name or an own id, whose numbers are worth predicting as a payload's are.
func (m *model) codeName(st *stream, owner, name string) string {
	data := []byte(name)
	return string(m.codeValue(st, m.codePlan(st, owner, data), data, 0))
}
