package main

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"layover/gateway/admin/api"
	"layover/internal/problem"
)

func (a *app) sitesCommand() *cobra.Command {
	var search string
	command := a.withAPIFlags(&cobra.Command{
		Use:   "sites [NAME]",
		Short: "List the sites of this office, worst first, or show one",
		Example: "  layover sites\n" +
			"  layover sites --search queue-full\n" +
			"  layover sites boat-7",
		Args: cobra.MaximumNArgs(1),
		RunE: func(command *cobra.Command, args []string) error {
			ctx := command.Context()
			if len(args) == 1 && search != "" {
				return usagef("give a name or --search, not both")
			}
			if len(args) == 1 {
				found, err := a.readSite(ctx, args[0])
				if err != nil {
					return err
				}
				return show(a, found, func(s *screen) { s.site(&found.Sites[0], found.Time) })
			}
			found, err := callAPI(ctx, a, readStore, func(c *api.Client) (api.Sites, error) { return c.Sites(ctx, search) })
			if err != nil {
				return err
			}
			return show(a, found, func(s *screen) { s.sites(found, search) })
		},
	})
	command.Flags().StringVar(&search, "search", "", "only the sites with this `TEXT` in their name, state, level, version or a problem's code")
	command.AddCommand(a.commandsCommand(), a.cancelCommand(), a.removeSiteCommand())
	return command
}

func (a *app) removeSiteCommand() *cobra.Command {
	return a.withAPIFlags(&cobra.Command{
		Use:     "remove NAME",
		Short:   "Disconnect a site, end its secret, and drop the commands that wait for it",
		Example: "  layover sites remove boat-7",
		Args:    cobra.ExactArgs(1),
		RunE: func(command *cobra.Command, args []string) error {
			ctx := command.Context()
			removed, err := callAPI(ctx, a, changeStore, func(c *api.Client) (api.RemovedSite, error) { return c.RemoveSite(ctx, args[0]) })
			if err != nil {
				return err
			}
			return show(a, removed, func(s *screen) { s.removedSite(removed) })
		},
	})
}

func (s *screen) removedSite(removed api.RemovedSite) {
	if removed.Commands > 0 {
		s.linef("Removed %s, and dropped %s that waited for it.", removed.Name, api.Count(removed.Commands, "command"))
	} else {
		s.linef("Removed %s.", removed.Name)
	}
	if !removed.LockedOut {
		s.row("It was never invited, so it can connect again for as long as its password, its certificate or allow_anonymous lets it.")
	}
}

func (s *screen) sites(found api.Sites, search string) {
	switch {
	case found.Total == 0 && search != "":
		s.linef("No site matches %q.", search)
		return
	case found.Total == 0:
		s.row("There are no sites. 'layover invite NAME --address HOST:PORT' makes the URL for one.")
		return
	}
	var counts []string
	for _, level := range []api.Level{api.Critical, api.Warning, api.Notice, api.OK} {
		if found.Levels[level] > 0 {
			counts = append(counts, number(found.Levels[level])+" "+string(level))
		}
	}
	s.linef("%s: %s.", api.Count(found.Total, "site"), strings.Join(counts, ", "))
	s.row()
	s.row("SITE", "LEVEL", "STATE", "LAST HEARD", "LAST 24 HOURS", "PENDING", "OLDEST", "ROOM", "MONTH", "COMMANDS", "VERSION", "PROBLEMS")
	for i := range found.Sites {
		site, oldest, room, month, version := &found.Sites[i], "-", "-", "-", "-"
		if report := site.Report; report != nil {
			oldest, room, month, version = oldestText(report), roomText(report), byteSize(report.MonthBytes), clip(report.Version, 24)
		}
		s.row(site.Name, string(site.Verdict.Level), string(site.State), heardText(site, found.Time), hoursBar(site.Hours),
			number(site.Backlog()), oldest, room, month, number(site.Commands), version, clip(strings.Join(problemCodes(site), ", "), 80))
	}
}

func heardText(site *api.Site, now time.Time) string {
	if site.LastSeen == nil {
		return "never"
	}
	return api.Span(now.Sub(*site.LastSeen).Seconds()) + " ago"
}

// hoursBar has a mark for each hour: # if the site was connected throughout, + if for a part, and . if not at all.
func hoursBar(hours [24]int) string {
	var bar strings.Builder
	for _, percent := range hours {
		switch percent {
		case 0:
			bar.WriteByte('.')
		case 100:
			bar.WriteByte('#')
		default:
			bar.WriteByte('+')
		}
	}
	return bar.String()
}

func oldestText(report *api.SiteReport) string {
	if report.Pending == 0 {
		return "-"
	}
	return report.Oldest.String()
}

// roomText is how long the site's room would last in an outage, or else how much of it is free.
func roomText(report *api.SiteReport) string {
	switch days := report.RoomDays; {
	case days == nil:
		return fmt.Sprintf("%d%% free", 100-report.UsedPercent)
	case *days > 365:
		return "over a year"
	default:
		return api.Span(*days * 24 * 3600)
	}
}

func problemCodes(site *api.Site) (codes []string) {
	add := func(code problem.Code) {
		if code != "" && !slices.Contains(codes, string(code)) {
			codes = append(codes, string(code))
		}
	}
	if site.Silent {
		add(problem.SiteSilent)
	}
	add(site.Waiting)
	if site.Report != nil {
		for _, p := range site.Report.Problems {
			add(p.Code)
		}
	}
	return codes
}

var invitationTexts = map[api.InvitationState]string{
	"":                    "none; it logs in as a device does",
	api.InvitationUnused:  "its newest URL has not been used yet",
	api.InvitationUsed:    "in use",
	api.InvitationRemoved: "ended; nobody can use the name until it is invited again",
}

func (s *screen) site(site *api.Site, now time.Time) {
	s.linef("Site %s: %s", site.Name, site.State)
	if site.Invitation == api.InvitationRemoved {
		s.row("  Invitation", invitationTexts[site.Invitation])
		return
	}
	s.row("  Verdict", site.Verdict.Text)
	s.row("  Invitation", invitationTexts[site.Invitation])
	s.row("  Prefix", cmp.Or(site.Prefix, "none"))
	if site.Address != "" {
		s.row("  Last heard", heardText(site, now)+"; it counts as silent after "+api.Span(site.SilentAfterSeconds))
		s.row("  Link", fmt.Sprintf("from %s, version %d; %s in, %s out", site.Address, site.LinkVersion, byteSize(site.BytesIn), byteSize(site.BytesOut)))
		s.row("  Received", api.Count(site.Received, "message")+", and "+number(site.Rejected)+" rejected")
		s.row("  For this office", number(site.Pending)+" pending, "+number(site.Parked)+" parked")
	}
	if site.Missing > 0 {
		s.row("  Missing", api.Count(site.Missing, "message")+", lost by a restore of this office")
	}
	commands := number(site.Commands) + " waiting"
	for _, outcome := range append([]api.CommandState{api.CommandHeld}, api.CommandOutcomes...) {
		if count := site.Outcomes[outcome]; count > 0 {
			commands += ", " + number(count) + " " + string(outcome)
		}
	}
	s.row("  Commands", commands)
	if site.Address != "" {
		s.row()
		s.report(site.Report, now)
		s.row()
		s.contacts(site)
	}
}

func (s *screen) report(report *api.SiteReport, now time.Time) {
	if report == nil {
		s.row("It has sent no report.")
		return
	}
	s.linef("Last report, %s ago: %s", api.Span(now.Sub(report.Time).Seconds()), report.Verdict.Text)
	backlog := number(report.Pending) + " pending, " + number(report.Parked) + " parked"
	if report.Pending > 0 {
		backlog += "; the oldest had waited " + report.Oldest.String()
	}
	s.row("  Backlog", backlog)
	s.row("  Room", roomText(report))
	s.row("  This month", byteSize(report.MonthBytes))
	s.row("  Version", report.Version)
	s.row("  Manage", strconv.FormatBool(report.Manage))
	for _, p := range report.Problems {
		s.linef("  [%s] %s: %s", p.Level, p.Code, p.Message)
	}
}

func (s *screen) contacts(site *api.Site) {
	const shown = 10
	s.linef("Contact in the last 24 hours: %s", hoursBar(site.Hours))
	for _, contact := range slices.Backward(site.Contacts[max(0, len(site.Contacts)-shown):]) {
		lasted := "until now"
		if !contact.To.IsZero() {
			lasted = "for " + api.Span(contact.To.Sub(contact.From).Seconds())
		}
		if contact.Connections > 1 {
			lasted += ", in " + api.Count(contact.Connections, "connection")
		}
		s.row("  "+contact.From.Local().Format(time.DateTime), lasted)
	}
}
