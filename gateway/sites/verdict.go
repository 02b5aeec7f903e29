package sites

import (
	"cmp"
	"fmt"
	"time"

	"layover/gateway/admin/api"
	"layover/gateway/office"
	"layover/internal/link"
	"layover/internal/printable"
	"layover/internal/problem"
)

// levels are in the order of link.Severity.
var levels = [...]api.Level{link.OK: api.OK, link.Notice: api.Notice, link.Warning: api.Warning, link.Critical: api.Critical}

// judge sets a site's Verdict and State. On entry, State is either empty or SiteBetweenCalls. If a disconnected site last
// reported trouble, its verdict still includes that trouble.
func judge(site *api.Site, now time.Time) {
	say := func(state api.SiteState, level api.Level, format string, args ...any) {
		site.State, site.Verdict = state, api.Verdict{Level: level, Text: fmt.Sprintf(format, args...)}
	}
	report, away := site.Report, now.Sub(*cmp.Or(site.LastSeen, &now)).Seconds()
	switch {
	case site.Invitation == api.InvitationRemoved:
		say(api.SiteRemoved, api.Notice, "Removed.")
	case site.Connected && site.Waiting != "" && (report == nil || report.Verdict.Level.Rank() < api.Warning.Rank()):
		say(api.SiteConnected, api.Warning, "Its readings wait, because of this office's problem %s.", site.Waiting)
	case site.Connected && report != nil:
		site.State, site.Verdict = api.SiteConnected, report.Verdict
	case site.Connected:
		say(api.SiteConnected, api.OK, "Connected, and has sent no report.")
	case site.Silent:
		say(api.SiteSilent, api.Warning, "Silent for %s, which is much longer than is usual for it.", api.Span(away))
	case site.LastSeen == nil && site.Invitation == api.InvitationUnused:
		say(api.SiteInvited, api.Notice, "It has not connected yet.")
	case site.LastSeen == nil:
		say(api.SiteAway, api.Notice, "Away.")
	case site.State == api.SiteBetweenCalls:
		say(api.SiteBetweenCalls, api.OK, "Between calls, which are %s apart.", api.Span(report.DialEverySeconds))
	default:
		say(api.SiteAway, api.Notice, "Away for %s.", api.Span(away))
	}
	if !site.Connected && report != nil && report.Verdict.Level != api.OK {
		site.Verdict.Text += " It last said: " + report.Verdict.Text
		site.Verdict.Level = levels[max(site.Verdict.Level.Rank(), report.Verdict.Level.Rank())]
	}
}

// reportOf converts a site's report for the API. It escapes the site's untrusted texts, so that no reader of the API has to.
func reportOf(report *office.Report) *api.SiteReport {
	if report == nil {
		return nil
	}
	result := &api.SiteReport{
		Time: report.Time.UTC().Truncate(time.Second), Version: printable.Escape(report.Version), Problems: []api.Problem{},
		Verdict: api.Verdict{Level: levels[report.Severity], Text: printable.Escape(report.Verdict)},
		Pending: report.Pending, Parked: report.Parked, Oldest: api.Age{Seconds: report.Oldest.Seconds(), AtLeast: report.OldestAtLeast},
		UsedPercent: int(report.UsedPercent), MonthBytes: report.MonthBytes, Manage: report.Manage, DialEverySeconds: report.DialEvery.Seconds(),
	}
	if report.RoomKnown {
		result.RoomDays = new(report.Room.Hours() / 24)
	}
	for _, p := range report.Problems {
		level := api.Warning
		if p.Critical {
			level = api.Critical
		}
		if p.Code != "" {
			result.Problems = append(result.Problems, api.Problem{
				Code: problem.Code(printable.Escape(string(p.Code))), Level: level, Upstream: printable.Escape(p.Upstream), Message: printable.Escape(p.Message),
			})
		}
	}
	return result
}

// StatusOf is what a gateway reports to its office.
func StatusOf(status *api.Status) link.Status {
	result := link.Status{
		Severity: link.Severity(status.Verdict.Level.Rank()), Verdict: status.Verdict.Text, Version: status.Version,
		Pending: status.Pending, Parked: status.Parked,
	}
	for i, p := range status.Problems[:min(len(status.Problems), link.MaxReportedProblems)] {
		result.Problems[i] = link.ReportedProblem{Code: p.Code, Upstream: p.Upstream, Message: p.Message, Critical: p.Level == api.Critical}
	}
	if days := status.Disk.RoomDays; days != nil {
		result.Room, result.RoomKnown = time.Duration(min(*days*float64(24*time.Hour), float64(link.LongestSpan))), true
	}
	for i := range status.Upstreams {
		up := &status.Upstreams[i]
		result.MonthBytes += uint64(up.Wire.MonthBytes)
		if oldest := time.Duration(up.Oldest.Seconds * float64(time.Second)); oldest > result.Oldest {
			result.Oldest, result.OldestAtLeast = oldest, up.Oldest.AtLeast
		}
	}
	result.UsedPercent = uint64(100 * status.Disk.Fullness)
	return result
}
