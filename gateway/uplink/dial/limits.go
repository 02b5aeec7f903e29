package dial

import (
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
)

// RateLimit allows Amount messages, or bytes, in any span of length Per.
type RateLimit struct {
	Amount int64
	Bytes  bool
	Per    time.Duration
}

var (
	spanForm  = regexp.MustCompile(`^([0-9]{0,5}) *([a-z]+)$`)
	spanUnits = map[string]time.Duration{
		"ms": time.Millisecond,
		"s":  time.Second, "sec": time.Second, "second": time.Second, "seconds": time.Second,
		"m": time.Minute, "min": time.Minute, "minute": time.Minute, "minutes": time.Minute,
		"h": time.Hour, "hour": time.Hour, "hours": time.Hour,
		"d": 24 * time.Hour, "day": 24 * time.Hour, "days": 24 * time.Hour,
	}
	// A size must end in a capital B: "64kb" may mean bits, and "10k" messages.
	sizeForm = regexp.MustCompile(`^[0-9]+(\.[0-9]+)? *([kKMGT]i?)?B$`)
)

// ParseRateLimit reads a limit such as "100/s", "7000/h", "50/10s" or "64KiB/s".
func ParseRateLimit(text string) (RateLimit, error) {
	amount, span, _ := strings.Cut(text, "/")
	amount = strings.TrimSpace(amount)
	var limit RateLimit
	if count, err := strconv.ParseInt(amount, 10, 54); err == nil {
		limit.Amount = count
	} else {
		limit.Amount, limit.Bytes = parseSize(amount), true
	}
	if limit.Amount <= 0 {
		return RateLimit{}, fmt.Errorf(`%q must start with a number of messages or a size above zero, as in "100/s" or "64KiB/s"`, text)
	}
	if parts := spanForm.FindStringSubmatch(strings.ToLower(strings.TrimSpace(span))); parts != nil {
		limit.Per = spanUnits[parts[2]]
		if count, err := strconv.Atoi(parts[1]); err == nil {
			limit.Per *= time.Duration(count)
		}
	}
	if limit.Per <= 0 || limit.Per > 31*24*time.Hour {
		return RateLimit{}, fmt.Errorf(`%q must end with a span of at most 31 days: /s, /min, /h, /day, or a multiple such as /10s`, text)
	}
	return limit, nil
}

// parseSize gives zero for anything but a size in bytes.
func parseSize(text string) int64 {
	size, err := humanize.ParseBytes(text)
	if err != nil || !sizeForm.MatchString(text) || size > math.MaxInt64>>10 {
		return 0
	}
	return int64(size)
}

// Period is the span of a data cap: a day or a month, in UTC.
type Period string

// The periods that a cap can have.
const (
	Day   Period = "day"
	Month Period = "month"
)

// DataCap bounds the bytes on the wire, both ways together. The zero value is no cap.
type DataCap struct {
	Bytes int64
	Per   Period
	// BillingDay is the day on which a month starts, or its last day if it has too few. Zero is the first.
	BillingDay int
}

// Bounds gives the start and end of the period that holds a time.
func (c DataCap) Bounds(at time.Time) (start, end time.Time) {
	year, month, day := at.UTC().Date()
	if c.Per == Day {
		start = time.Date(year, month, day, 0, 0, 0, 0, time.UTC)
		return start, start.AddDate(0, 0, 1)
	}
	startIn := func(month time.Month) time.Time {
		lastDay := time.Date(year, month+1, 0, 0, 0, 0, 0, time.UTC).Day()
		return time.Date(year, month, min(max(c.BillingDay, 1), lastDay), 0, 0, 0, 0, time.UTC)
	}
	if at.Before(startIn(month)) {
		month--
	}
	return startIn(month), startIn(month + 1)
}

// ParseDataCap reads a cap such as "500MiB/month" or "20MB/day".
func ParseDataCap(text string) (DataCap, error) {
	size, period, _ := strings.Cut(text, "/")
	limit := DataCap{Bytes: parseSize(strings.TrimSpace(size)), Per: Period(strings.ToLower(strings.TrimSpace(period)))}
	if limit.Bytes <= 0 || (limit.Per != Day && limit.Per != Month) {
		return DataCap{}, fmt.Errorf(`%q must be a size above zero per day or month, as in "500MiB/month" or "20MB/day"`, text)
	}
	return limit, nil
}

func (c DataCap) String() string {
	return humanize.IBytes(uint64(c.Bytes)) + "/" + string(c.Per)
}
