package http

import (
	"context"
	"errors"
	"net/http"
	"net/url"
	"path"
	"slices"
	"time"

	"layover/gateway/uplink"
	"layover/gateway/uplink/batch"
	"layover/gateway/uplink/http/influx"
	"layover/gateway/uplink/judge"
	"layover/internal/problem"
	"layover/queue"
)

// This file has what is special to format = "influx".

// encodeLines gives the body for some messages, or a *batch.Unfit for those that can have no line. now is zero
// unless the clock is trusted.
func encodeLines(messages []queue.Delivery, now time.Time) (body []byte, err error) {
	const typicalOverhead = 64 // of the measurement, the tags' names, suffixes and the time
	size := 0
	for i := range messages {
		size += messages[i].Size() + typicalOverhead
	}
	body = make([]byte, 0, size)
	encoder, unfit := influx.Encoder{Now: now}, map[int]queue.Outcome{}
	for i := range messages {
		body, err = encoder.Append(body, &messages[i])
		if errors.Is(err, uplink.ErrEmpty) {
			unfit[i] = queue.Outcome{Verdict: queue.Empty}
		} else if err != nil {
			unfit[i] = queue.Outcome{Verdict: queue.Rejected, Reason: err.Error()}
		}
	}
	if len(unfit) > 0 {
		return nil, &batch.Unfit{Outcomes: unfit}
	}
	return body, nil
}

func linesHeader() http.Header { return http.Header{"Content-Type": {"text/plain; charset=utf-8"}} }

func (c *client) sendLines(ctx context.Context, messages []queue.Delivery) error {
	now, trusted := c.clock()
	if !trusted {
		now = time.Time{}
	}
	body, err := encodeLines(messages, now)
	if err != nil {
		return err
	}
	header := linesHeader()
	if c.options.Gzip {
		body = gzipped(body, header)
	}
	return c.post(ctx, header, body, func(a *answer) error { return c.linesOutcome(a, len(messages), len(body)) })
}

// serverFaults are the answers that make the whole upstream wait.
var serverFaults = map[influx.Meaning]problem.Code{
	influx.NoDatabase: problem.UpstreamRefusing,
	influx.Denied:     problem.UpstreamLoginRefused,
	influx.OutOfSpace: problem.UpstreamOutOfSpace,
	influx.ReadOnly:   problem.UpstreamReadOnly,
}

// linesOutcome is like outcome, but for line protocol, where the text of an error says more than its status.
func (c *client) linesOutcome(a *answer, messages, size int) error {
	if a.status < http.StatusBadRequest {
		return c.outcome(a, messages, size)
	}
	said := influx.ReadAnswer(a.status, a.body)
	a.body = []byte(said.Message)
	reason := c.reason(a)
	if said.Meaning == influx.Denied {
		reason += ": the login may not write there"
	}
	switch code := serverFaults[said.Meaning]; {
	case said.Meaning == influx.Denied && c.renewLogin(a.login):
		return &batch.Refusal{Cause: judge.Failed, Reason: reason, Code: code, Repeat: true}
	case code != "":
		return &uplink.Fault{Code: code, Err: errors.New(reason)}
	case said.Meaning == influx.Overloaded:
		return &batch.Busy{Reason: reason}
	case said.Meaning == influx.TooOld && said.Dropped == messages:
		// A backlog may have a great many of these, which would take a request each to single out.
		all := &batch.Unfit{Outcomes: map[int]queue.Outcome{}, Sent: true}
		for i := range messages {
			all.Outcomes[i] = queue.Outcome{Verdict: queue.Rejected, Reason: reason}
		}
		return all
	case said.Meaning == influx.TooOld || said.Meaning == influx.BadPoints:
		// Splitting the batch resends points that were already stored. That is harmless: the servers that give this answer
		// overwrite a point with its repeat.
		return &batch.Refusal{Cause: judge.Rejected, Reason: reason}
	}
	return c.outcome(a, messages, size)
}

// databaseKeys are the parts of a URL's query that are no secret, and that a reason needs.
var databaseKeys = []string{"db", "rp", "org", "bucket"}

// takesLines reports whether a URL has a path at which servers take line protocol.
func takesLines(target *url.URL) bool {
	return slices.Contains([]string{"write", "write_lp"}, path.Base(target.Path))
}

func checkPrecision(t uplink.Keys, urls []*url.URL) {
	for _, target := range urls {
		if !slices.Contains([]string{"", "n", "ns", "nanosecond", "auto"}, target.Query().Get("precision")) {
			t.Fail("url", "layover writes times in nanoseconds; remove precision from the url")
		}
	}
}

// formatWarnings finds a format that does not seem to fit the URLs.
func formatWarnings(format Format, urls []*url.URL) []problem.Problem {
	switch {
	case format != Influx && slices.ContainsFunc(urls, takesLines):
		return []problem.Problem{problem.New(problem.UpstreamFormat,
			`the url has the path at which InfluxDB, VictoriaMetrics and QuestDB take line protocol, but the format is %q. `+
				`Such a server may acknowledge that and store nothing. If it is one, set format = "influx".`, format)}
	case format == Influx && slices.ContainsFunc(urls, func(u *url.URL) bool { return !takesLines(u) }):
		return []problem.Problem{problem.New(problem.UpstreamFormat,
			`the url lacks a path for line protocol, such as /write?db=NAME or /api/v2/write?org=NAME&bucket=NAME. `+
				`At another, a server may acknowledge lines and store nothing.`)}
	}
	return nil
}
