package link

import (
	"hash/crc32"
	"math"
	"strings"
	"time"

	"layover/internal/printable"
	"layover/internal/problem"
)

// MaxReportedProblems is how many problems a Status holds.
const MaxReportedProblems = 8

// Severity is the level of a site's verdict.
type Severity uint8

// The severities are those of the admin API's levels.
const (
	OK Severity = iota
	Notice
	Warning
	Critical
)

// Status is what a site says of itself. Its texts are untrusted, and each has at most 400 bytes.
type Status struct {
	Severity         Severity
	Verdict, Version string
	// Problems are filled from the start. Those with no code are unused.
	Problems [MaxReportedProblems]ReportedProblem

	Pending, Parked uint64
	// Oldest is sent in whole seconds. OldestAtLeast says that it is a lower bound, because time spent powered off could not
	// be counted.
	Oldest        time.Duration
	OldestAtLeast bool
	// UsedPercent is how full the fullest queue is. Room is sent in whole minutes, and means nothing unless RoomKnown is
	// set.
	UsedPercent uint64
	Room        time.Duration
	RoomKnown   bool
	MonthBytes  uint64

	// Manage and DialEvery are settings of the upstream that carries the report.
	Manage    bool
	DialEvery time.Duration
}

// ReportedProblem is one of a site's problems.
type ReportedProblem struct {
	Code              problem.Code
	Upstream, Message string
	Critical          bool
}

// SameState reports whether two statuses are equal apart from their figures and the texts that quote those figures.
func (s *Status) SameState(other *Status) bool { return s.state() == other.state() }

func (s *Status) state() Status {
	state := Status{Severity: s.Severity, Version: s.Version, Problems: s.Problems, Manage: s.Manage, DialEvery: s.DialEvery}
	// A verdict's first words, such as "Paused:" or "Healthy.", name a state that its level and problems may not show.
	state.Verdict = s.Verdict[:strings.IndexAny(s.Verdict, ":.")+1]
	for i := range state.Problems {
		state.Problems[i].Message = ""
	}
	return state
}

// fields is a Status as the numbered fields that docs/link-protocol.md lists.
type fields struct {
	numbers [11]uint64
	texts   [2 + 3*MaxReportedProblems]string
}

func (s *Status) fields() (f fields) {
	var critical uint64
	f.texts[0], f.texts[1] = s.Verdict, s.Version
	for i, p := range s.Problems {
		f.texts[2+3*i], f.texts[3+3*i], f.texts[4+3*i] = string(p.Code), p.Upstream, p.Message
		critical |= bit(p.Critical) << i
	}
	for i, text := range f.texts {
		if len(text) > maxText {
			f.texts[i] = printable.Clip(text, maxText-len("..."))
		}
	}
	f.numbers = [...]uint64{
		uint64(s.Severity), s.Pending, s.Parked, units(s.Oldest, time.Second), bit(s.OldestAtLeast), s.UsedPercent,
		bit(s.RoomKnown) * (1 + units(s.Room, time.Minute)), s.MonthBytes, bit(s.Manage), units(s.DialEvery, time.Second), critical,
	}
	return f
}

// status converts the fields to a Status, and clamps each number to its valid range.
func (f *fields) status() Status {
	n := f.numbers
	s := Status{
		Severity: Severity(min(n[0], uint64(Critical))), Pending: min(n[1], math.MaxInt64), Parked: min(n[2], math.MaxInt64),
		Oldest: span(n[3], time.Second), OldestAtLeast: n[4] != 0, UsedPercent: min(n[5], 100),
		Room: span(max(n[6], 1)-1, time.Minute), RoomKnown: n[6] != 0, MonthBytes: min(n[7], math.MaxInt64),
		Manage: n[8] != 0, DialEvery: span(n[9], time.Second), Verdict: f.texts[0], Version: f.texts[1],
	}
	for i := range s.Problems {
		s.Problems[i] = ReportedProblem{problem.Code(f.texts[2+3*i]), f.texts[3+3*i], f.texts[4+3*i], n[10]>>i&1 != 0}
	}
	return s
}

// LongestSpan bounds the durations of a Status, so that sums of a few cannot overflow.
const LongestSpan = 30 * 365 * 24 * time.Hour

func units(d, unit time.Duration) uint64 { return uint64(min(max(d, 0), LongestSpan) / unit) }

func span(count uint64, unit time.Duration) time.Duration {
	return time.Duration(min(count, uint64(LongestSpan/unit))) * unit
}

func bit(set bool) uint64 {
	if set {
		return 1
	}
	return 0
}

// Encode gives the form in which an office stores it.
func (s *Status) Encode() []byte { return encode(nil, s.Since(nil).fields) }

// DecodeStatus undoes Encode.
func DecodeStatus(data []byte) (Status, error) {
	var report Report
	err := decode(data, report.fields)
	if err != nil {
		return Status{}, err
	}
	return report.Apply(&Status{})
}

// Digest is a checksum of the Status. The site compares it with Welcome.Reported, to learn whether the office has this
// Status.
func (s *Status) Digest() uint32 { return crc32.Checksum(s.Encode(), castagnoli) }

// Report is the changes from the Status that the office has to the site's present one.
type Report struct {
	// whole says that the changes apply to the zero Status, so the report needs no earlier one.
	whole   bool
	numbers []numberChange
	texts   []textChange
}

type numberChange struct {
	field uint8
	value uint64
}

// textChange keeps the first head bytes and the last tail bytes of a text, and puts middle between them. Usually only a
// figure within a sentence has changed.
type textChange struct {
	field      uint8
	head, tail int
	middle     string
}

// Since gives the changes from an earlier Status, or all of it if that is nil.
func (s *Status) Since(earlier *Status) *Report {
	var old fields
	if earlier != nil {
		old = earlier.fields()
	}
	report, now := &Report{whole: earlier == nil}, s.fields()
	for i, value := range now.numbers {
		if value != old.numbers[i] {
			report.numbers = append(report.numbers, numberChange{uint8(i), value})
		}
	}
	for i, text := range now.texts {
		was, head, tail := old.texts[i], 0, 0
		if text == was {
			continue
		}
		shorter := min(len(text), len(was))
		for head < shorter && text[head] == was[head] {
			head++
		}
		for head+tail < shorter && text[len(text)-1-tail] == was[len(was)-1-tail] {
			tail++
		}
		report.texts = append(report.texts, textChange{uint8(i), head, tail, text[head : len(text)-tail]})
	}
	return report
}

// Empty reports whether it changes nothing.
func (f *Report) Empty() bool { return !f.whole && len(f.numbers)+len(f.texts) == 0 }

// Apply gives the Status that follows from an earlier one. It passes over the fields of later releases.
func (f *Report) Apply(earlier *Status) (Status, error) {
	var now fields
	if !f.whole {
		now = earlier.fields()
	}
	for _, change := range f.numbers {
		if int(change.field) < len(now.numbers) {
			now.numbers[change.field] = change.value
		}
	}
	for _, change := range f.texts {
		if int(change.field) >= len(now.texts) {
			continue
		}
		was, kept := now.texts[change.field], change.head+change.tail
		if kept > len(was) || kept+len(change.middle) > maxText {
			return Status{}, broken("a report's change does not fit text %d", change.field)
		}
		now.texts[change.field] = was[:change.head] + change.middle + was[len(was)-change.tail:]
	}
	return now.status(), nil
}

func (*Report) kind() kind { return kindReport }

func (f *Report) fields(c *coder) {
	const maxField = 127
	c.flag(&f.whole)
	list(c, &f.numbers, maxField+1, func(change *numberChange) {
		choice(c, &change.field, maxField)
		c.number(&change.value)
	})
	list(c, &f.texts, maxField+1, func(change *textChange) {
		choice(c, &change.field, maxField)
		choice(c, &change.head, maxText)
		choice(c, &change.tail, maxText)
		c.text(&change.middle, maxText)
	})
}
