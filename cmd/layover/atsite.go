package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"layover/gateway/admin"
	"layover/gateway/admin/api"
	"layover/gateway/uplink/dial"
	"layover/mqtt/auth"
)

// siteCommands are those that --site can run.
var siteCommands = []string{"status", "lanes", "sessions", "parked", "top", "pause", "resume", "flush", "purge", "reload"}

// siteWatchEvery is slow, since each status costs the site about a kilobyte.
const siteWatchEvery = 30 * time.Second

// siteFlags adds --site and --wait to the commands that take them.
func (a *app) siteFlags(root *cobra.Command) {
	for _, command := range root.Commands() {
		if slices.Contains(siteCommands, command.Name()) {
			command.PersistentFlags().DurationVar(&a.siteWait, "wait", 0, "with --site, wait for a site that is away for up to this `DURATION`")
		}
	}
	root.PersistentFlags().StringVar(&a.site, "site", "", "at an office, run the command at the site of this `NAME`")
	root.PersistentPreRunE = func(command *cobra.Command, _ []string) error {
		switch {
		case !command.Flags().Changed("site") && a.siteWait != 0:
			return errors.New("--wait needs --site")
		case !command.Flags().Changed("site") || command.LocalNonPersistentFlags().Lookup("site") != nil: // as import has
			return nil
		case !slices.Contains(siteCommands, strings.Fields(command.CommandPath())[1]):
			return fmt.Errorf("--site runs only these commands: %s", strings.Join(siteCommands, ", "))
		case a.siteWait < 0:
			return errors.New("--wait cannot be negative")
		}
		return auth.CheckSiteName(a.site)
	}
}

// withClient calls do with a client of the admin API: this gateway's, or under --site that site's. If the site does not
// answer, its last report goes to standard error.
func (a *app) withClient(ctx context.Context, use storeUse, do func(*api.Client) error) error {
	if a.site == "" {
		return a.withOwnClient(ctx, use, do)
	}
	err := a.withSiteClient(ctx, do)
	if outOfReach(err) {
		s := newScreen(a.errOut)
		site, readErr := a.readSite(ctx, a.site)
		if readErr == nil && site.Sites[0].Report != nil {
			s.report(site.Sites[0].Report, site.Time)
		}
		_ = s.Flush() // the error that follows matters more
	}
	return err
}

func (a *app) withSiteClient(ctx context.Context, do func(*api.Client) error) error {
	return a.withOwnClient(ctx, noStore, func(c *api.Client) error { return do(c.AtSite(a.site, a.siteWait)) })
}

func outOfReach(err error) bool {
	refusal, ok := errors.AsType[*api.Error](err)
	return errors.Is(err, admin.ErrNotRunning) || ok && (refusal.Status == http.StatusServiceUnavailable || refusal.Status == http.StatusGatewayTimeout)
}

func (a *app) readSite(ctx context.Context, name string) (found api.Sites, err error) {
	err = a.withOwnClient(ctx, readStore, func(c *api.Client) error {
		found, err = c.Site(ctx, name)
		return err
	})
	return found, err
}

// lastStatus is what `status --json` prints for a site that is out of reach. The report's keys are those of a status.
type lastStatus struct {
	// Live is always false, and Reason says why.
	Live   bool   `json:"live"`
	Reason string `json:"reason"`
	// Verdict is the office's.
	Verdict    api.Verdict `json:"verdict"`
	AgeSeconds *float64    `json:"age_seconds,omitempty"`
	*api.SiteReport
}

// siteStatus is `status` under --site.
func (a *app) siteStatus(ctx context.Context, watch, check bool) error {
	for {
		healthy, err := a.showSiteStatus(ctx, watch)
		switch {
		case err != nil:
			return err
		case check && !healthy:
			return errReported
		case !watch:
			return nil
		}
		err = dial.Sleep(ctx, siteWatchEvery)
		if err != nil {
			return err
		}
	}
}

func (a *app) showSiteStatus(ctx context.Context, watch bool) (healthy bool, err error) {
	var status api.Status
	reason := a.withSiteClient(ctx, func(c *api.Client) (err error) {
		status, err = c.Status(ctx)
		return err
	})
	switch {
	case reason == nil && watch:
		return true, a.drawStatus(status)
	case reason == nil:
		return len(status.Problems) == 0, show(a, status, func(s *screen) { s.status(status) })
	case !outOfReach(reason):
		return false, reason
	}
	found, err := a.readSite(ctx, a.site)
	if err != nil {
		return false, err
	}
	site := found.Sites[0]
	last := lastStatus{Reason: reason.Error(), Verdict: site.Verdict, SiteReport: site.Report}
	if site.Report != nil {
		last.AgeSeconds = new(found.Time.Sub(site.Report.Time).Seconds())
	}
	healthy = !site.Connected && site.Verdict.Level == api.OK // as between calls
	if a.json && watch {
		return healthy, api.WriteJSON(a.out, last, "")
	}
	return healthy, show(a, last, func(s *screen) {
		s.linef("Not live: %s.", last.Reason)
		if !site.Connected {
			s.paragraph(site.Verdict.Text)
		}
		s.row()
		s.report(site.Report, found.Time)
	})
}
