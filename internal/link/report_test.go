package link

import (
	"errors"
	"math"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"layover/internal/problem"
	"layover/internal/testrig"
)

// recordedStatuses have every field between them.
func recordedStatuses() (earlier, later Status) {
	earlier = Status{
		Severity: Critical, Verdict: "Full: 1,200 messages are waiting.", Version: "1.2.3", Pending: 1200, Parked: 2,
		Oldest: time.Hour, OldestAtLeast: true, UsedPercent: 100, RoomKnown: true, MonthBytes: 1 << 20, Manage: true, DialEvery: 15 * time.Minute,
	}
	earlier.Problems[0] = ReportedProblem{problem.QueueFull, "office", "its queue is full.", true}
	later = earlier
	later.Verdict, later.Pending, later.Room = "Full: 900 messages are waiting.", 900, 5*time.Minute
	return earlier, later
}

// carried is what the office has after a report has crossed the link.
func carried(t testing.TB, report *Report, had *Status) Status {
	var arrived Report
	testrig.Must(t, decode(encode(nil, report.fields), arrived.fields))
	status, err := arrived.Apply(had)
	testrig.Must(t, err)
	return status
}

func TestReportsKeepBothEndsAlike(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	text := func() string {
		return strings.Repeat([]string{"a", "ab", "é", "è"}[random.IntN(4)], []int{0, 1, 2, 3, 150, 500}[random.IntN(6)])
	}
	var atSite, atOffice Status
	for range 2000 {
		next := atSite
		switch random.IntN(4) {
		case 0:
			next.Verdict = text() + text()
		case 1:
			next.Problems[random.IntN(MaxReportedProblems)] = ReportedProblem{problem.Code(text()), text(), text(), random.IntN(2) == 0}
		case 2:
			next.Oldest, next.Room, next.RoomKnown = time.Duration(random.Int64()), time.Duration(random.Int64N(1e15)), random.IntN(2) == 0
		default:
			next.Pending, next.UsedPercent = random.Uint64N(1e6), random.Uint64N(101)
		}
		atSite, atOffice = next, carried(t, next.Since(&atSite), &atOffice)
		stored, err := DecodeStatus(atOffice.Encode())
		if err != nil || stored != atOffice || atOffice.Digest() != atSite.Digest() || !atSite.Since(&atOffice).Empty() {
			t.Fatalf("the site has %+v\nthe office has %+v\nand stores %+v, %v", atSite, atOffice, stored, err)
		}
	}
}

func TestAReportHasOnlyWhatChanged(t *testing.T) {
	earlier, later := recordedStatuses()
	report := later.Since(&earlier)
	if got := carried(t, report, &earlier); got != later || SizeOf(report) > 20 || !later.SameState(&earlier) {
		t.Errorf("%d bytes gave %+v", SizeOf(report), got)
	}
	if got := carried(t, new(Status).Since(nil), &earlier); got != (Status{}) {
		t.Errorf("a whole report left %+v", got)
	}
}

func TestAReportIsBounded(t *testing.T) {
	long := Status{Verdict: strings.Repeat("x", maxText)}
	for name, change := range map[string]textChange{"keeps more than there is": {head: 300, tail: 300}, "grows": {head: maxText, middle: "y"}} {
		_, err := (&Report{texts: []textChange{change}}).Apply(&long)
		if !errors.Is(err, ErrProtocol) {
			t.Errorf("a change that %s gave %v", name, err)
		}
	}
	wild := &Report{texts: []textChange{{field: 127, middle: "from a later release"}}}
	for field := range uint8(20) {
		wild.numbers = append(wild.numbers, numberChange{field, math.MaxUint64})
	}
	got := carried(t, wild, &Status{})
	if got.Severity != Critical || got.UsedPercent != 100 || got.Oldest != LongestSpan || got.DialEvery != LongestSpan || got.Pending != math.MaxInt64 {
		t.Errorf("got %+v", got)
	}
}

func FuzzStatus(f *testing.F) {
	earlier, _ := recordedStatuses()
	f.Add(earlier.Encode())
	f.Fuzz(func(t *testing.T, data []byte) {
		status, err := DecodeStatus(data)
		if err == nil && carried(t, status.Since(&earlier), &earlier) != status {
			t.Errorf("%+v does not survive the link", status)
		}
	})
}
