package admin

import (
	"context"
	"time"

	"layover/gateway/admin/api"
	"layover/internal/problem"
)

// sites emits the metrics of every site. If the store does not answer in time it emits none, so that the scrape still
// returns the other metrics, which matter all the more then.
func (e emitter) sites(s *Server) {
	ctx, cancel := context.WithTimeout(s.running, 2*time.Second)
	defer cancel()
	all, _ := s.presentSites(ctx)
	for i := range all {
		e.with("site", all[i].Name).site(&all[i])
	}
}

// site emits one site's metrics. The version is the only free text from the site that becomes a label, so a site cannot add
// series at will.
func (e emitter) site(site *api.Site) {
	e.gauge("site_connected", "1 while the site is connected.", boolValue(site.Connected))
	e.gauge("site_silent", "1 while it has been away for much longer than is usual for it.", boolValue(site.Silent))
	e.gauge("site_level", "The office's verdict on it: 0 ok, 1 notice, 2 warning, 3 critical.", float64(site.Verdict.Level.Rank()))
	if site.LastSeen != nil {
		e.timestamp("site_last_seen_timestamp_seconds", "When it was last heard.", *site.LastSeen)
	}
	e.counter("site_received_messages_total", "Messages stored from it.", float64(site.Received))
	e.gauge("site_waiting_commands", "Commands that wait for it.", float64(site.Commands))
	if len(site.Outcomes) > 0 || site.Commands > 0 {
		e.gauge("site_held_commands", "Commands that it holds for sessions that are away.", float64(site.Outcomes[api.CommandHeld]))
		for _, outcome := range api.CommandOutcomes {
			e.with("outcome", string(outcome)).counter("site_commands_total", "Its commands that have ended.", float64(site.Outcomes[outcome]))
		}
	}
	if site.Report != nil {
		e.siteReport(site.Report)
	}
}

func (e emitter) siteReport(report *api.SiteReport) {
	const maxVersion = 64
	version := []rune(report.Version)
	e.with("version", string(version[:min(len(version), maxVersion)])).gauge("site_build_info", "Always 1.", 1)
	e.timestamp("site_report_timestamp_seconds", "When its last report came.", report.Time)
	e.gauge("site_pending_messages", "Messages waiting at the site.", float64(report.Pending))
	e.gauge("site_parked_messages", "Messages set aside at the site.", float64(report.Parked))
	e.gauge("site_oldest_message_age_seconds", "The age of its oldest pending message, as of its report.", report.Oldest.Seconds)
	e.gauge("site_queue_used_ratio", "How full its fullest queue is.", float64(report.UsedPercent)/100)
	if report.RoomDays != nil {
		e.gauge("site_room_seconds", "How long its room would last with nothing delivered.", *report.RoomDays*24*3600)
	}
	e.gauge("site_month_bytes", "Bytes on its upstreams in their billing periods.", float64(report.MonthBytes))
	problems := map[api.Problem]float64{}
	for _, p := range report.Problems {
		if p.Code.Definition() == (problem.Definition{}) {
			p.Code = "other"
		}
		problems[api.Problem{Code: p.Code, Level: p.Level}]++
	}
	for p, count := range problems {
		e.with("code", string(p.Code)).with("level", string(p.Level)).gauge("site_problems", "The problems in its report.", count)
	}
}
