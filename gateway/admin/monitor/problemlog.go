package monitor

import (
	"maps"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/rs/zerolog"

	"layover/gateway/admin/api"
	"layover/internal/problem"
)

// problemLog logs each problem as it starts and as it ends, whichever part found it.
type problemLog struct {
	log  zerolog.Logger
	open map[problemKey][]openProblem
}

// problemKey usually identifies a single problem. A few codes, such as that of an expiring certificate, can occur several
// times at once, so a key maps to a list.
type problemKey struct {
	code     problem.Code
	upstream string
}

type openProblem struct {
	api.Problem
	since time.Time
}

// update takes the problems that hold now.
func (l *problemLog) update(problems []api.Problem) {
	present := map[problemKey][]openProblem{}
	for _, p := range problems {
		key := problemKey{p.Code, p.Upstream}
		present[key] = append(present[key], openProblem{Problem: p})
	}
	for _, p := range problems { // range over the slice and not the map, so that causes are logged first
		key := problemKey{p.Code, p.Upstream}
		if present[key][0].since.IsZero() {
			l.open[key] = l.match(l.open[key], present[key])
		}
	}
	for _, ended := range slices.Concat(slices.Collect(maps.Values(l.open))...) {
		l.event(zerolog.InfoLevel, ended).Str("lasted", api.Span(time.Since(ended.since).Seconds())).Msg("problem ended: " + string(ended.Code))
	}
	l.open = present
}

// match pairs each present problem with the earlier problem that it continues, and copies the start time. A problem that
// continues none is logged as new. match returns the earlier problems that are left unpaired, which have ended.
func (l *problemLog) match(earlier, present []openProblem) (ended []openProblem) {
	alone := len(earlier) == 1 && len(present) == 1
	for i := range present {
		p := &present[i]
		at := slices.IndexFunc(earlier, func(old openProblem) bool { return old.Message == p.Message })
		if at < 0 {
			at = slices.IndexFunc(earlier, func(old openProblem) bool { return alone || withoutFigures(old.Message) == withoutFigures(p.Message) })
		}
		if at >= 0 {
			p.since = earlier[at].since
			earlier = slices.Delete(earlier, at, at+1)
			continue
		}
		p.since = time.Now()
		level := zerolog.WarnLevel
		if p.Level == api.Critical {
			level = zerolog.ErrorLevel
		}
		// The code is in the message, so that the log collapses the repeats of one problem without hiding another.
		l.event(level, *p).Msg("problem started: " + string(p.Code))
	}
	return earlier
}

// withoutFigures leaves out the words that begin with a digit: the counts and ages that change while a problem lasts.
func withoutFigures(message string) string {
	return strings.Join(slices.DeleteFunc(strings.Fields(message), func(word string) bool { return unicode.IsDigit(rune(word[0])) }), " ")
}

func (l *problemLog) event(level zerolog.Level, p openProblem) *zerolog.Event {
	event := l.log.WithLevel(level).Str("code", string(p.Code))
	if p.Upstream != "" {
		event.Str("upstream", p.Upstream)
	}
	return event.Str("detail", p.Message)
}
