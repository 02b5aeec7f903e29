package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"layover/gateway/admin"
	"layover/gateway/admin/api"
	"layover/gateway/logging"
	"layover/gateway/uplink/dial"
)

func (a *app) statusCommand() *cobra.Command {
	var watch, check bool
	command := a.withAPIFlags(&cobra.Command{
		Use:   "status",
		Short: "Say whether data is getting through, what waits, and what is wrong",
		Example: "  layover status --watch\n" +
			"  layover status --check --json",
		Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			if a.site != "" {
				return a.siteStatus(command.Context(), watch, check)
			}
			if watch {
				return a.watchStatus(command.Context())
			}
			status, err := a.readStatus(command.Context(), readStore)
			if err == nil {
				err = show(a, status, func(s *screen) { s.status(status) })
			}
			if err == nil && check && len(status.Problems) > 0 {
				return errReported
			}
			return err
		},
	})
	command.Flags().BoolVarP(&watch, "watch", "w", false, "show it afresh every second")
	command.Flags().BoolVar(&check, "check", false, "exit with 1 if there is a problem")
	command.MarkFlagsMutuallyExclusive("watch", "check")
	return command
}

func (a *app) readStatus(ctx context.Context, use storeUse) (api.Status, error) {
	return callAPI(ctx, a, use, func(client *api.Client) (api.Status, error) { return client.Status(ctx) })
}

// watchStatus shows the status every second, and carries on across restarts of the gateway. It reads a stopped
// gateway's store only once, since holding the store would keep the gateway from starting.
func (a *app) watchStatus(ctx context.Context) error {
	status, err := a.readStatus(ctx, readStore)
	if err != nil {
		return err
	}
	for {
		if err := a.drawStatus(status); err != nil {
			return err
		}
		if err := dial.Sleep(ctx, time.Second); err != nil {
			return err
		}
		if latest, err := a.readStatus(ctx, noStore); err == nil {
			status = latest
		} else if status.Running {
			status.Running, status.Upstreams, status.Problems = false, []api.Upstream{}, []api.Problem{}
			status.Verdict = api.Verdict{Level: api.Critical, Text: "Stopped: layover is not running. These were its last figures."}
			if !errors.Is(err, admin.ErrNotRunning) {
				status.Verdict.Text = fmt.Sprintf("Out of reach: %v. These were its last figures.", err)
			}
		}
	}
}

func (a *app) drawStatus(status api.Status) error {
	if a.json {
		return api.WriteJSON(a.out, status, "")
	}
	var frame bytes.Buffer
	s := newScreen(&frame)
	s.status(status)
	if err := s.Flush(); err != nil {
		return err
	}
	text := frame.String() + "\n"
	if logging.IsTerminal(a.out) {
		// Draw over the last frame, since clearing the screen first would flicker.
		const home, clearLine, clearBelow = "\x1b[H", "\x1b[K", "\x1b[J"
		text = home + strings.ReplaceAll(frame.String(), "\n", clearLine+"\n") + clearBelow
	}
	_, err := fmt.Fprint(a.out, text)
	return err
}

func (s *screen) status(status api.Status) {
	s.row(status.Verdict.Text)
	if status.Repair != nil {
		s.row("Devices can connect when that is done. Leave layover running.")
		return
	}
	for _, up := range status.Upstreams {
		if up.State != api.Removed || up.Pending+up.Parked > 0 {
			s.row()
			s.upstream(up, status.Time)
		}
	}
	s.row()
	s.disk(status.Disk)
	s.row("Ledger", ledgerText(status.Ledger))
	if status.Sessions.Accepted > 0 {
		s.row("Sessions", ledgerText(status.Sessions))
	}
	if b := status.Broker; status.Running {
		s.row("Devices", fmt.Sprintf("%s connected; %s, %s", number(b.Devices), api.Count(b.Sessions, "persistent session"), api.Count(b.Retained, "retained message")))
		if status.Sites.Total > 0 {
			s.row("Sites", number(status.Sites.Connected)+" of "+number(status.Sites.Total)+" connected; 'layover sites' lists them")
		}
		if len(b.Refusals) > 0 {
			s.row("Turned away", countsText(b.Refusals))
		}
		for _, listener := range status.Listeners {
			if listener.OwnKey {
				s.row("Key", listener.URL+" has pin="+listener.Pin)
			}
		}
		if !status.ClockTrusted {
			s.row("Clock", "not synchronised, so receive times are marked uncertain")
		}
	}
	for _, p := range status.Problems {
		s.row()
		s.linef("%s: %s", strings.ToUpper(string(p.Level)), p.Code)
		s.paragraph(p.Message)
	}
}

func (s *screen) upstream(up api.Upstream, now time.Time) {
	since := func(then time.Time) string { return api.Span(now.Sub(then).Seconds()) }
	heading := fmt.Sprintf("Upstream %s: %s", up.Name, up.State)
	if up.Pause == api.PauseBulk {
		heading += ", paused for bulk"
	} else if up.Pause != "" && up.State != api.Paused {
		heading += ", paused"
	}
	s.row(heading)
	switch {
	case up.Connected:
		s.row("  Link", fmt.Sprintf("up for %s: %s (protocol %s)", since(up.Since), up.Address, up.Protocol))
	case up.State == api.Standby:
		s.row("  Link", "not needed while "+up.StandbyFor+" can deliver")
	case up.State == api.BetweenCalls:
		s.row("  Link", "next call in "+api.Span(up.NextCall.Sub(now).Seconds()))
	case !up.Since.IsZero():
		s.row("  Link", strings.TrimSuffix(fmt.Sprintf("down for %s: %s", since(up.Since), up.Address), ": "))
	}
	if up.Pending == 0 {
		s.row("  Waiting", "nothing")
	} else if up.Pending > up.HeldBack {
		s.row("  Waiting", fmt.Sprintf("%s (%s) in %s, the oldest for %s", api.Count(up.Pending, "message"), byteSize(up.PendingBytes), api.Count(up.Lanes, "lane"), up.Oldest))
	}
	if up.HeldBack > 0 {
		s.row("  Held back", api.Count(up.HeldBack, "message")+" of thinned topics, until due or replaced")
	}
	if up.Parked > 0 {
		s.row("  Parked", api.Count(up.Parked, "message"))
	}
	if up.Since.IsZero() {
		return
	}
	if up.DrainSeconds != nil {
		s.row("  Draining", fmt.Sprintf("%s, about %s left", progressBar(float64(up.DrainFrom-(up.Pending-up.HeldBack)), float64(up.DrainFrom)), api.Span(*up.DrainSeconds)))
	}
	delivery := "no delivery since the start"
	if !up.LastDelivery.IsZero() {
		delivery = "last delivery " + since(up.LastDelivery) + " ago"
	}
	s.row("  Rate", fmt.Sprintf("%.1f/s in, %.1f/s out; %s", up.AcceptRate, up.DeliverRate, delivery))
	wire := fmt.Sprintf("%s sent, %s received this %s", byteSize(up.Wire.Sent), byteSize(up.Wire.Received), up.Wire.Period)
	if up.Wire.Cap > 0 {
		wire += ", of a cap of " + byteSize(up.Wire.Cap)
	}
	if up.Wire.Period != "" {
		s.row("  Wire", wire)
	}
	if up.Forecast != nil && up.Forecast.CapBytes > 0 {
		s.row("  Forecast", forecastText(*up.Forecast, now))
	}
	for _, reason := range slices.Sorted(maps.Keys(up.DownlinkDropped)) {
		s.row("  Downlink", fmt.Sprintf("%s dropped: %s", api.Count(up.DownlinkDropped[reason], "message"), strings.ReplaceAll(reason, "_", " ")))
	}
	if up.LastError != "" {
		s.row("  Last error", fmt.Sprintf("%s ago: %s", since(up.LastErrorAt), up.LastError))
	}
	for _, note := range up.Notes {
		s.row("  Note", note)
	}
}

func (s *screen) disk(disk api.Disk) {
	text := fmt.Sprintf("%s of %s used", byteSize(disk.UsedBytes), byteSize(disk.BudgetBytes))
	if disk.Fullness >= 0.01 {
		text += fmt.Sprintf("; the fullest queue is at %d%%", int(100*disk.Fullness))
	}
	if disk.WrittenPerDay != nil {
		text += fmt.Sprintf("; writing %s a day", byteSize(*disk.WrittenPerDay))
	}
	s.row("Disk", text)
	if disk.Fullness == 1 {
		s.row("Room", "none: a queue is full")
	} else if days := disk.RoomDays; days != nil {
		room := api.Span(*days * 24 * 60 * 60)
		if *days > 3650 {
			room = "over ten years"
		} else if *days >= 2 {
			room = api.Count(int(*days), "day")
		}
		s.row("Room", room+" at the present rate, if nothing is delivered")
	}
}

func ledgerText(l api.Ledger) string {
	var dropped uint64
	for _, count := range l.Dropped {
		dropped += count
	}
	text := fmt.Sprintf("%s accepted = %s delivered + %s pending + %s parked + %s dropped",
		number(l.Accepted), number(l.Delivered), number(l.Pending), number(l.Parked), number(dropped))
	if dropped > 0 {
		text += " (" + countsText(l.Dropped) + ")"
	}
	if others := countsText(map[string]uint64{"refused": l.Refused, "repeated and not queued": l.Duplicates, "delivered to no subscriber": l.Unheard}); others != "" {
		text += "; " + others
	}
	return text
}

func countsText(counts map[string]uint64) string {
	var parts []string
	for _, name := range slices.Sorted(maps.Keys(counts)) {
		if counts[name] > 0 {
			parts = append(parts, number(counts[name])+" "+name)
		}
	}
	return strings.Join(parts, ", ")
}

// paragraph indents and wraps text for a terminal of the usual width.
func (s *screen) paragraph(text string) {
	const width = 79
	line := " "
	for word := range strings.FieldsSeq(text) {
		if len(line)+1+len(word) > width && line != " " {
			s.row(line)
			line = " "
		}
		line += " " + word
	}
	s.row(line)
}
