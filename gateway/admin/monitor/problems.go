package monitor

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/dustin/go-humanize"

	"layover/gateway/admin/api"
	"layover/gateway/uplink"
	"layover/gateway/uplink/dial"
	"layover/internal/buildtime"
	"layover/internal/problem"
	"layover/queue"
)

const (
	certificateWarnBefore = 14 * 24 * time.Hour
	clashesShown          = 3
)

// stage orders problems, so that a cause comes ahead of its symptoms.
type stage int

const (
	stageProcess stage = iota
	stageDisk
	stageStore
	stageClock
	stageSetup
	stageLink
	stageFlow
	stageRoom
	stageLoss
	stageOther
)

type finding struct {
	api.Problem
	stage stage
}

type findings struct {
	now  time.Time
	list []finding
}

func (f *findings) add(stage stage, upstream string, found problem.Problem) {
	code := found.Code
	// Two parts may see the same trouble. The first to report it knows more.
	if code != problem.ClientIDClash && code != problem.CertificateExpiring && slices.ContainsFunc(f.list, func(known finding) bool {
		return known.Code == code && known.Upstream == upstream && known.stage != stage
	}) {
		return
	}
	level := api.Warning
	if code.Definition().Critical {
		level = api.Critical
	}
	f.list = append(f.list, finding{api.Problem{Code: code, Level: level, Upstream: upstream, Message: found.Message}, stage})
}

func (f *findings) sorted() []api.Problem {
	slices.SortStableFunc(f.list, func(a, b finding) int { return cmp.Compare(a.stage, b.stage) })
	problems := []api.Problem{}
	for _, found := range f.list {
		problems = append(problems, found.Problem)
	}
	return problems
}

func (f *findings) ofGateway(state GatewayState, counters queue.Status, health error) {
	if state.Started.IsZero() {
		f.add(stageProcess, "", problem.New(problem.GatewayStopped, "layover is not running, so devices cannot publish and nothing is sent."))
	}
	for _, p := range state.Storage.Problems {
		f.add(stageDisk, "", p)
	}
	if errors.Is(health, ErrStoreHung) {
		f.add(stageStore, "", problem.New(problem.StoreHung, "The disk has not answered for over %v, so nothing is acknowledged or sent.", writerHungAfter))
	} else if counters.StoreError != nil {
		f.add(stageStore, "", problem.New(problem.StoreFailing, "The store is failing, and what it cannot save is not acknowledged: %v.",
			counters.StoreError))
	}
	if !counters.ClockTrusted && (f.now.Before(buildtime.Earliest) || f.now.Before(counters.TimeFloor)) {
		f.add(stageClock, "", problem.New(problem.ClockUnset, "The clock says %s, which cannot be right. Order is kept, but receive times are marked uncertain.",
			f.now.UTC().Format(time.DateOnly)))
	}
	for _, p := range state.Problems {
		f.add(stageSetup, "", p)
	}
	for _, listener := range state.Listeners {
		f.ofCertificate("", "The certificate of listener "+listener.URL, listener.CertificateExpires)
	}
	for i, clash := range state.Broker.Clashes {
		if i == clashesShown {
			f.add(stageOther, "", problem.New(problem.ClientIDClash, "The same goes for %s. The log names them.",
				api.Count(len(state.Broker.Clashes)-i, "more client id")))
			break
		}
		f.add(stageOther, "", problem.New(problem.ClientIDClash, "The devices at %s and %s both use the client id %q, and have thrown each other off %d times.",
			clash.Peers[0], clash.Peers[1], uplink.Excerpt(clash.ClientID), clash.Takeovers))
	}
}

func (f *findings) ofCertificate(upstream, what string, expires time.Time) {
	left := expires.Sub(f.now)
	if expires.IsZero() || left > certificateWarnBefore {
		return
	}
	stage, when := stageOther, "expires in "+api.Span(left.Seconds())
	if left <= 0 {
		stage, when = stageSetup, "expired "+api.Span(-left.Seconds())+" ago"
	}
	f.add(stage, upstream, problem.New(problem.CertificateExpiring, "%s %s.", what, when))
}

func (f *findings) ofUpstream(up api.Upstream, reported []problem.Problem, stats queue.UpstreamStatus, t *trend, sinceProgress time.Duration) {
	add := func(stage stage, code problem.Code, format string, args ...any) {
		f.add(stage, up.Name, problem.New(code, "upstream %q: %s", up.Name, fmt.Sprintf(format, args...)))
	}
	if up.State == api.Removed {
		if held := up.Pending + up.Parked; held > 0 {
			add(stageSetup, problem.UpstreamRemoved, "it is no longer configured, and still holds %s. 'layover export --upstream %[2]s' and 'layover "+
				"import --upstream OTHER' copy them, and 'layover purge' and 'layover parked discard', each with "+
				"'--upstream %[2]s --all', remove them.", api.Count(held, "message"), up.Name)
		}
		return
	}
	for _, p := range reported {
		f.add(stageLink, up.Name, p)
	}
	f.ofCertificate(up.Name, fmt.Sprintf("upstream %q: the client certificate", up.Name), up.CertificateExpires)

	if forecast := up.Forecast; forecast != nil && outrunsCap(*forecast) {
		add(stageLink, problem.DataCapForecast, "at the rate of the last %s, its data cap of %s will be used up in %s, which is %s before the %s ends.",
			api.Span(forecast.BasisSeconds), humanize.IBytes(uint64(forecast.CapBytes)), api.Span(forecast.CapReached.Sub(f.now).Seconds()),
			api.Span(forecast.Ends.Sub(forecast.CapReached).Seconds()), forecast.Period)
	}

	now := sampleOf(f.now, stats)
	switch {
	case now.pending == 0 || up.State == api.Paused:
	case slices.ContainsFunc(reported, isRefusal), slices.ContainsFunc(reported, isOfficeWait): // these already explain the stall
	case t.stuck.Failures >= stuckFailures:
		add(stageFlow, problem.LaneStuck, "lane %q has failed %d times in a row: %s. Other lanes go on.",
			uplink.Excerpt(t.stuck.Name), t.stuck.Failures, uplink.Excerpt(t.stuck.LastError))
	case up.Wire.Capped:
	case up.State == api.Stalled && sinceProgress >= stallProblemAfter:
		add(stageFlow, problem.UpstreamNotDelivering, "it is connected, but has acknowledged nothing for %s.", api.Span(f.now.Sub(t.lastProgress).Seconds()))
	case t.growing(now):
		add(stageFlow, problem.BacklogGrowing, "the backlog grows although it is connected: %.1f messages a second come in, and %.1f go out.",
			up.AcceptRate, up.DeliverRate)
	}

	switch left, filling := t.secondsUntilFull(now, up.ShareBytes); {
	case up.Full:
		add(stageRoom, problem.QueueFull, "its queue is full. A new message that another upstream stores is acknowledged, and this one never gets it. "+
			"Any other is refused (%d so far).", up.Refused)
	case up.ShareBytes == 0:
	case filling && left < secondsPerDay && (up.State != api.BetweenCalls || left < up.NextCall.Sub(f.now).Seconds()):
		add(stageRoom, problem.QueueFilling, "at this rate its queue is full in %s.", api.Span(left))
	case up.UsedBytes > up.ShareBytes/4*3: // warn early: the biggest lanes are refused from 90% full
		add(stageRoom, problem.QueueFilling, "its queue is %d%% full.", min(100, up.UsedBytes*100/up.ShareBytes))
	}
	if ago := f.now.Sub(t.lastLoss); !t.lastLoss.IsZero() && ago < lossShownFor {
		add(stageLoss, problem.MessagesDropped, "it will never get some messages, the last of them %s ago (so far %d expired, and %d were dropped "+
			"or left out because its queue was full).",
			api.Span(ago.Seconds()), stats.Dropped[queue.DroppedExpired], stats.Dropped[queue.DroppedOverflow])
	}
	if up.Parked > 0 {
		add(stageOther, problem.MessagesParked, "%s that it would not take.",
			api.Count(up.Parked, "parked message"))
	}
}

// outrunsCap reports whether a forecast exceeds its data cap by enough to report a problem. If the rate was measured over
// less than a day (an hour, for a daily cap), the measured bytes are spread over that whole time. So the handshakes of a
// first start raise no alarm, but a real flood does at once.
func outrunsCap(forecast api.Forecast) bool {
	least := 24 * time.Hour
	if forecast.Period == string(dial.Day) {
		least = time.Hour
	}
	toCome := float64(forecast.Bytes-forecast.UsedBytes) * min(forecast.BasisSeconds/least.Seconds(), 1)
	return !forecast.CapReached.IsZero() && toCome > float64(forecast.CapBytes-forecast.UsedBytes)
}

func isRefusal(p problem.Problem) bool { return p.Code == problem.UpstreamRefusing }

func isOfficeWait(p problem.Problem) bool {
	return p.Code == problem.OfficeFull || p.Code == problem.OfficeNotTaking
}
