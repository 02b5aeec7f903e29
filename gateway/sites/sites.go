// Package sites is the operator's view of an office: it invites, lists and removes sites, whether or not the gateway runs.
// It joins the register of invitations, what the office knows of each link, and the broker's sessions.
package sites

import (
	"context"
	"errors"
	"maps"
	"math"
	"slices"
	"time"

	"layover/gateway/admin/api"
	"layover/gateway/config"
	"layover/gateway/office"
	"layover/gateway/office/commandlog"
	"layover/gateway/office/invite"
	"layover/internal/link"
	"layover/internal/link/call"
	"layover/mqtt/broker"
	"layover/queue"
)

// Gateway is a running gateway, or the store of a stopped one.
type Gateway interface {
	// Config returns the configuration, in which each listener's URL has the port that it really has.
	Config() (*config.Config, error)
	Sessions(context.Context) ([]broker.Session, error)
	// Links describes the sites that have connected over the link, or only the one that is named.
	Links(ctx context.Context, only string) ([]office.Site, error)
	// CallSite is office.Office's Call.
	CallSite(ctx context.Context, name string, request link.Call, wait time.Duration) (*call.Response, error)
	// Recheck disconnects the clients that the register no longer admits.
	Recheck()
	// ExpectSite keeps commands for a site from now on, even if it has never connected.
	ExpectSite(ctx context.Context, name string) error
	// DropSite disconnects a site, ends its sessions, and takes it off the office's list.
	DropSite(ctx context.Context, name string) error
}

// Directory implements admin.Sites.
type Directory struct {
	Gateway  Gateway
	Queue    *queue.Queue
	Register *invite.Register
	Commands *commandlog.Log
}

// List gives every site by name, or only the one that is named. It includes those that have been removed.
func (d *Directory) List(ctx context.Context, only string) ([]api.Site, error) {
	byName := index{}
	for _, invitation := range d.Register.List() {
		byName.site(invitation.Name).Invitation = StateOf(invitation)
	}
	err := d.addLinks(ctx, byName, only)
	if err == nil && len(byName) > 0 { // a gateway with no sites skips reading its sessions at each metrics scrape
		err = d.addSessions(ctx, byName)
	}
	if err != nil {
		return nil, err
	}
	cfg, configErr := d.Gateway.Config()
	all, now := make([]api.Site, 0, len(byName)), time.Now()
	for _, name := range slices.Sorted(maps.Keys(byName)) {
		site := byName[name]
		if only != "" && site.Name != only {
			continue
		}
		site.Outcomes, site.Silent = d.Commands.Outcomes(site.Name), site.Silent && !site.Connected
		judge(site, now)
		if configErr == nil { // a half-edited file must not hide the sites
			site.Prefix = cfg.Office.Prefix.For(site.Name)
		}
		all = append(all, *site)
	}
	return all, nil
}

// FinishedCommands gives api.Commands.Finished.
func (d *Directory) FinishedCommands(ctx context.Context, name string) ([]api.Command, error) {
	return d.Commands.Latest(ctx, name)
}

// Call has a site's admin API answer a request.
func (d *Directory) Call(ctx context.Context, name string, request link.Call, wait time.Duration) (*call.Response, error) {
	return d.Gateway.CallSite(ctx, name, request, wait)
}

// Prefix is what a site's topics are put under.
func (d *Directory) Prefix(name string) (string, error) {
	cfg, err := d.Gateway.Config()
	if err != nil {
		return "", err
	}
	return cfg.Office.Prefix.For(name), nil
}

type index map[string]*api.Site

func (x index) site(name string) *api.Site {
	if x[name] == nil {
		x[name] = &api.Site{Name: name}
	}
	return x[name]
}

// StateOf gives the API's word for an invitation.
func StateOf(invitation invite.Invitation) api.InvitationState {
	switch {
	case invitation.Removed:
		return api.InvitationRemoved
	case invitation.Unused:
		return api.InvitationUnused
	}
	return api.InvitationUsed
}

func (d *Directory) addLinks(ctx context.Context, byName index, only string) error {
	links, err := d.Gateway.Links(ctx, only)
	for i := range links {
		known := &links[i]
		site := byName.site(known.Name)
		site.Connected, site.Address, site.LinkVersion, site.Waiting = known.Connected, known.Address, known.Version, known.Waiting
		site.Received, site.Rejected, site.Missing = known.Messages, known.Rejected, known.Missing
		site.Pending, site.Parked = min(known.Pending, math.MaxInt64), min(known.Parked, math.MaxInt64)
		site.BytesIn, site.BytesOut = known.BytesIn, known.BytesOut
		site.Report, site.Silent, site.SilentAfterSeconds, site.Hours = reportOf(known.Report), known.Silent, known.SilentAfter.Seconds(), known.Hours
		if known.BetweenCalls {
			site.State = api.SiteBetweenCalls
		}
		for _, contact := range known.Contacts {
			site.Contacts = append(site.Contacts, api.Contact(contact))
		}
		seenAt(site, known.LastSeen)
	}
	return err
}

// addSessions counts each site's commands. It also finds the invited sites that speak plain MQTT, which the office never sees.
func (d *Directory) addSessions(ctx context.Context, byName index) error {
	sessions, err := d.Gateway.Sessions(ctx)
	if err != nil {
		return err
	}
	now, byLane := time.Now(), map[string]*api.Site{}
	for _, session := range sessions {
		name, isSite := broker.SiteOfSession(session.ClientID)
		if !isSite {
			continue
		}
		site := byName.site(name)
		byLane[session.Lane] = site
		site.Commands += uint64(session.Buffered)
		if session.ClientID == broker.SiteSession(name) {
			continue // the link's own session, whose presence addLinks has covered
		}
		site.Connected = site.Connected || session.Connected
		if session.Connected || session.Away > 0 {
			seenAt(site, now.Add(-session.Away))
		}
	}
	return d.Queue.Lanes(ctx, queue.Local, func(lane queue.LaneInfo) error {
		if site := byLane[lane.Name]; site != nil {
			site.Commands += lane.Messages
		}
		return nil
	})
}

func seenAt(site *api.Site, at time.Time) {
	if site.LastSeen == nil || at.After(*site.LastSeen) {
		site.LastSeen = new(at.UTC().Truncate(time.Second))
	}
}

// Remove revokes a site's secrets and then disconnects the site. In that order, the site cannot reconnect in between.
func (d *Directory) Remove(ctx context.Context, site api.Site) error {
	err := d.Register.Remove(ctx, site.Name)
	d.Gateway.Recheck() // even if the save has failed, since the removal is already in force in memory
	if err != nil {
		return err
	}
	return errors.Join(d.Gateway.DropSite(ctx, site.Name), d.Commands.Forget(ctx, site.Name))
}
