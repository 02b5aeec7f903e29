package main

import (
	"cmp"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"layover/gateway/admin/api"
)

func (a *app) topCommand() *cobra.Command {
	var upstream string
	var limit int
	command := a.withAPIFlags(&cobra.Command{
		Use:   "top [hour|day|month]",
		Short: "Rank topics and devices by what they send over each link, and forecast the month",
		Example: "  layover top\n" +
			"  layover top month --upstream iridium",
		Args:      cobra.MaximumNArgs(1),
		ValidArgs: []string{string(api.WindowHour), string(api.WindowDay), string(api.WindowMonth)},
		RunE: func(command *cobra.Command, args []string) error {
			ctx, window := command.Context(), api.WindowDay
			if len(args) == 1 {
				window = api.Window(args[0])
			}
			top, err := callAPI(ctx, a, readStore, func(c *api.Client) (api.Top, error) { return c.Top(ctx, window, upstream, limit) })
			if err != nil {
				return err
			}
			return show(a, top, func(s *screen) { s.top(top) })
		},
	})
	command.Flags().StringVar(&upstream, "upstream", "", "only the upstream with this `NAME`")
	command.Flags().IntVarP(&limit, "limit", "n", 10, "show at most `N` topics and devices in each list")
	return command
}

func (s *screen) top(top api.Top) {
	var approximate bool
	for i, flow := range top.Flows {
		if i > 0 {
			s.row()
		}
		s.linef("%s %s: %s, %s", flowName(flow), windowText(top, flow), api.Count(flow.Messages, "message"), byteSize(flow.Bytes))
		if flow.WireBytes > 0 {
			s.row("  On the wire", byteSize(flow.WireBytes)+" both ways, with headers and after any compression")
		}
		if flow.Forecast != nil {
			s.row("  Forecast", forecastText(*flow.Forecast, top.Time))
		}
		approximate = s.ranking("TOPIC", flow.Topics, flow.Bytes) || approximate
		approximate = s.ranking("DEVICE", flow.Devices, flow.Bytes) || approximate
	}
	if approximate {
		s.row()
		s.row("A figure with + is a lower bound: there were too many names to follow that one throughout. The rest of it is in (others).")
	}
}

func flowName(flow api.Flow) string {
	switch flow.Direction {
	case api.Sent:
		return "Sent to " + flow.Upstream
	case api.Received:
		return "Received from " + flow.Upstream
	}
	return "Published here"
}

func windowText(top api.Top, flow api.Flow) string {
	if top.Window == api.WindowMonth {
		return "since " + flow.From.UTC().Format("2 Jan 15:04 MST")
	}
	return "in the last " + api.Span(top.Time.Sub(flow.From).Seconds())
}

// ranking prints a table, and reports whether any of its rows is a lower bound.
func (s *screen) ranking(heading string, ranking api.Ranking, total uint64) (approximate bool) {
	if len(ranking.Rows) == 0 {
		return false
	}
	row := func(name string, traffic api.Traffic, mark string) {
		share := fmt.Sprintf("%.1f%%", 100*float64(traffic.Bytes)/float64(max(total, 1)))
		s.row("  "+share+mark, byteSize(traffic.Bytes)+mark, number(traffic.Messages)+mark, name)
	}
	s.row()
	s.row("  SHARE", "BYTES", "MESSAGES", heading)
	for _, ranked := range ranking.Rows {
		var mark string
		if ranked.UncountedBytes > 0 {
			mark, approximate = "+", true
		}
		row(clip(cmp.Or(ranked.Name, "(layover)"), 100), ranked.Traffic, mark)
	}
	if ranking.Other.Messages > 0 {
		row("(others)", ranking.Other, "")
	}
	return approximate
}

func forecastText(f api.Forecast, now time.Time) string {
	text := fmt.Sprintf("%s so far, and %s when the %s ends in %s, at the rate of the last %s",
		byteSize(f.UsedBytes), byteSize(f.Bytes), f.Period, api.Span(f.Ends.Sub(now).Seconds()), api.Span(f.BasisSeconds))
	switch {
	case f.CapBytes == 0:
		return text
	case f.UsedBytes >= f.CapBytes:
		return fmt.Sprintf("%s; the cap of %s is used up", text, byteSize(f.CapBytes))
	case f.CapReached.IsZero():
		return fmt.Sprintf("%s; within the cap of %s", text, byteSize(f.CapBytes))
	}
	return fmt.Sprintf("%s; the cap of %s is reached in %s", text, byteSize(f.CapBytes), api.Span(f.CapReached.Sub(now).Seconds()))
}
