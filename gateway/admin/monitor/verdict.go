package monitor

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"

	"layover/gateway/admin/api"
	"layover/internal/problem"
)

// verdictOf sums up the status in a few sentences, which name the upstreams that are not delivering, the worst first. It
// says "Healthy" only if there is no problem, and every upstream is acknowledging messages, has none to send, or is waiting
// as configured.
func verdictOf(status api.Status) api.Verdict {
	has := func(codes ...problem.Code) bool {
		return slices.ContainsFunc(status.Problems, func(p api.Problem) bool { return slices.Contains(codes, p.Code) })
	}
	flow, flowing := flowOf(status)
	verdict := api.Verdict{Level: api.Notice, Text: flow}
	switch {
	case !status.Running:
		verdict.Text = "Stopped: layover is not running. " + waiting(status.Pending)
	case has(problem.StoreFailing, problem.StoreHung):
		verdict.Text = "Failing: the disk is not working, so messages are not being acknowledged."
	case has(problem.QueueFull):
		verdict.Text = "Full: a queue has no room for new messages. " + flow
	case has(problem.MessagesDropped, problem.SessionTrimmed):
		verdict.Text = "Messages have been dropped. " + flow
	case flowing && len(status.Problems) == 0:
		verdict = api.Verdict{Level: api.OK, Text: "Healthy. " + flow}
	case flowing:
		verdict.Text = "Needs attention: " + api.Count(len(status.Problems), "problem") + ". " + flow
	}
	for _, p := range status.Problems {
		if verdict.Level != api.Critical {
			verdict.Level = p.Level
		}
	}
	return verdict
}

func waiting(pending uint64) string {
	switch pending {
	case 0:
		return "Nothing is waiting."
	case 1:
		return "1 message is waiting, safe on disk."
	}
	return api.Count(pending, "message") + " are waiting, safe on disk."
}

// upstreamStatus is an upstream with all the gateway's problems.
type upstreamStatus struct {
	api.Upstream
	problems []api.Problem
}

// waitsFor reports whether the upstream has messages to send, is not paused, and has the problem with the given code.
func (up upstreamStatus) waitsFor(code problem.Code) bool {
	return up.Pending > up.HeldBack && up.State != api.Paused && slices.ContainsFunc(up.problems, func(p api.Problem) bool { return p.Code == code && p.Upstream == up.Name })
}

// obstacles are the reasons why data may not be flowing, the worst first. The field one is the text for a single upstream.
// The field several is the text for more than one, and is empty if the same text serves.
var obstacles = []struct {
	applies      func(upstreamStatus) bool
	one, several string
}{
	{applies: func(up upstreamStatus) bool { return up.State == api.Offline }, one: "Offline: cannot deliver to %s."},
	{applies: func(up upstreamStatus) bool { return up.Wire.Capped && up.State != api.Standby }, one: "Capped: only raised priorities go to %s."},
	{
		func(up upstreamStatus) bool { return up.waitsFor(problem.OfficeFull) },
		"Waiting: the office behind %s is full.", "Waiting: the offices behind %s are full.",
	},
	{
		func(up upstreamStatus) bool { return up.waitsFor(problem.OfficeNotTaking) },
		"Waiting: nothing at the office behind %s takes some or all of the readings.",
		"Waiting: nothing at the offices behind %s takes some or all of the readings.",
	},
	{
		func(up upstreamStatus) bool { return up.State == api.Stalled },
		"Stalled: %s is connected, but nothing is getting through.", "Stalled: %s are connected, but nothing is getting through.",
	},
	{applies: func(up upstreamStatus) bool { return up.State == api.Paused }, one: "Paused: nothing goes to %s until 'layover resume'."},
	{
		applies: func(up upstreamStatus) bool { return up.Pause == api.PauseBulk },
		one:     "Paused for bulk: only raised priorities go to %s until 'layover resume'.",
	},
	{applies: func(up upstreamStatus) bool { return up.State == api.Connecting }, one: "Connecting to %s."},
	{
		func(up upstreamStatus) bool { return up.State == api.Delivering && up.LastDelivery.Before(up.Since) },
		"Connected to %s, which has acknowledged nothing yet.", "Connected to %s, which have acknowledged nothing yet.",
	},
}

// namesShown bounds the upstreams that one sentence names.
const namesShown = 5

// list joins what text gives for each upstream: `"a", "b" and "c"`.
func list(upstreams []api.Upstream, text func(api.Upstream) string) string {
	var words []string
	for _, up := range upstreams[:min(len(upstreams), namesShown)] {
		words = append(words, text(up))
	}
	if more := len(upstreams) - len(words); more > 0 {
		words = append(words, api.Count(more, "other"))
	}
	return english.WordSeries(words, "and")
}

func quotedName(up api.Upstream) string { return strconv.Quote(up.Name) }

func flowOf(status api.Status) (text string, flowing bool) {
	configured := slices.DeleteFunc(slices.Clone(status.Upstreams), func(up api.Upstream) bool { return up.State == api.Removed })
	if sites := status.Sites; len(configured) == 0 && sites.Total > 0 {
		text = fmt.Sprintf("An office with %d of %s connected", sites.Connected, api.Count(sites.Total, "site"))
		if sites.BetweenCalls > 0 {
			text += fmt.Sprintf(", and %d between calls", sites.BetweenCalls)
		}
		return text + ". Readings go to its subscribers.", sites.Connected+sites.BetweenCalls > 0
	}
	if len(configured) == 0 {
		return "No upstream is configured: layover is a local broker, and queues nothing.", false
	}
	var sentences []string
	var blocked []api.Upstream
	free := configured
	for _, obstacle := range obstacles {
		first := len(blocked)
		free = slices.DeleteFunc(free, func(up api.Upstream) bool {
			applies := obstacle.applies(upstreamStatus{up, status.Problems})
			if applies {
				blocked = append(blocked, up)
			}
			return applies
		})
		if these := blocked[first:]; len(these) == 1 {
			sentences = append(sentences, fmt.Sprintf(obstacle.one, quotedName(these[0])))
		} else if len(these) > 1 {
			sentences = append(sentences, fmt.Sprintf(cmp.Or(obstacle.several, obstacle.one), list(these, quotedName)))
		}
	}
	if len(blocked) == 0 {
		return progressOf(free), true
	}
	sentences = append(sentences, waitingFor(blocked))
	for _, up := range free {
		if up.StandbyFor != "" && up.State != api.Standby {
			sentences = append(sentences, fmt.Sprintf("The standby %q is in use in place of %q.", up.Name, up.StandbyFor))
		}
	}
	return strings.Join(sentences, " "), false
}

// waitingFor counts what waits for some upstreams, in all and for each.
func waitingFor(upstreams []api.Upstream) string {
	total := pendingOf(upstreams)
	if len(upstreams) == 1 || total == 0 {
		return waiting(total)
	}
	shares := list(upstreams, func(up api.Upstream) string { return humanize.Comma(int64(up.Pending)) + " for " + quotedName(up) })
	return strings.TrimSuffix(waiting(total), ".") + ": " + shares + "."
}

func pendingOf(upstreams []api.Upstream) (pending uint64) {
	for _, up := range upstreams {
		pending += up.Pending
	}
	return pending
}

// progressOf describes upstreams that have no obstacle. It leaves out a waiting standby, whose backlog is only copies of
// what its main upstream is sending.
func progressOf(upstreams []api.Upstream) string {
	var connected, calling, limited []api.Upstream
	for _, up := range upstreams {
		if up.State == api.BetweenCalls {
			calling = append(calling, up)
		} else if up.State != api.Standby {
			connected = append(connected, up)
		}
		if up.State == api.Limited {
			limited = append(limited, up)
		}
	}
	var sentences []string
	if len(connected) > 0 || len(calling) == 0 {
		sentences = append(sentences, drainOf(connected))
	}
	if len(limited) > 0 {
		sentences = append(sentences, "The pace is set by the rate_limit of "+list(limited, quotedName)+".")
	}
	if len(calling) > 0 {
		sentences = append(sentences, "Between calls to "+list(calling, quotedName)+".", waitingFor(calling))
	}
	return strings.Join(sentences, " ")
}

// drainOf says how far connected upstreams have to go.
func drainOf(upstreams []api.Upstream) string {
	pending, seconds, known := uint64(0), 0.0, true
	for _, up := range upstreams {
		pending += up.Pending - up.HeldBack
		if up.DrainSeconds != nil {
			seconds = max(seconds, *up.DrainSeconds)
		} else if !up.KeepingUp && up.State != api.Idle {
			known = false
		}
	}
	switch thinned := pendingOf(upstreams) - pending; {
	case pending == 0 && thinned > 0:
		return fmt.Sprintf("Connected, with only %s held back by thinning.", api.Count(thinned, "message"))
	case pending == 0:
		return "Connected, and nothing is waiting."
	case known && seconds >= 1:
		return fmt.Sprintf("Catching up: %s to go, about %s.", api.Count(pending, "message"), api.Span(seconds))
	}
	return fmt.Sprintf("Delivering: %s to go.", api.Count(pending, "message"))
}
