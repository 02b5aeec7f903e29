package api

import (
	"context"
	"net/url"
	"time"

	"layover/internal/problem"
)

// Sites is a page of the sites that are invited or have connected, worst first.
type Sites struct {
	Time time.Time `json:"time"`
	// Total counts the sites that match the search, and Levels counts those at each level.
	Total  int           `json:"total"`
	Levels map[Level]int `json:"levels"`
	Sites  []Site        `json:"sites"`
}

// InvitationState says where a site's invitation stands. It is empty for a site that logs in some other way.
type InvitationState string

// The states of an invitation. InvitationUnused means that the newest secret has not been used yet. Any older one still
// works.
const (
	InvitationUnused  InvitationState = "unused"
	InvitationUsed    InvitationState = "used"
	InvitationRemoved InvitationState = "removed"
)

// SiteState says in a word or two whether a site is in touch.
type SiteState string

// The states of a site. A site with dial_every is SiteBetweenCalls while it is not connected, until it misses a call.
const (
	SiteConnected    SiteState = "connected"
	SiteBetweenCalls SiteState = "between calls"
	SiteAway         SiteState = "away"
	SiteSilent       SiteState = "silent"
	SiteInvited      SiteState = "invited"
	SiteRemoved      SiteState = "removed"
)

// Site is a layover that connects to this one.
type Site struct {
	Name      string    `json:"name"`
	Connected bool      `json:"connected"`
	State     SiteState `json:"state"`
	// Verdict is the office's assessment of the site, based on the site's report and on how long it has been away.
	Verdict Verdict `json:"verdict"`
	// Silent means that the site has been away for longer than SilentAfterSeconds. That threshold is derived from how long
	// the site is usually away.
	Silent             bool    `json:"silent"`
	SilentAfterSeconds float64 `json:"silent_after_seconds,omitempty"`
	// Report is nil until the site has sent one.
	Report *SiteReport `json:"report"`
	// Hours has, for each of the last 24 hours, the percentage of it in which the site was connected. The oldest is first,
	// and any contact counts for at least 1.
	Hours [24]int `json:"hours"`
	// Contacts are oldest first, and are given only for a site that is asked for by name.
	Contacts []Contact `json:"contacts,omitempty"`
	// LastSeen is nil if the site has never connected.
	LastSeen *time.Time `json:"last_seen"`
	// Pending and Parked are what the site holds for this office, as it last said.
	Pending uint64 `json:"pending"`
	Parked  uint64 `json:"parked"`
	// Commands counts the messages that wait here for the site.
	Commands uint64 `json:"commands"`
	// Outcomes counts, by state, the commands that have left the office's queue. It has only the states that have occurred.
	Outcomes   map[CommandState]uint64 `json:"command_outcomes"`
	Prefix     string                  `json:"prefix"`
	Invitation InvitationState         `json:"invitation,omitempty"`
	// Waiting is set while the office takes no readings from the site. It is the code of the problem that is the cause.
	Waiting problem.Code `json:"waiting,omitempty"`
	// Address and LinkVersion are those of its last link.
	Address     string `json:"address,omitempty"`
	LinkVersion int    `json:"link_version,omitempty"`
	// Received messages were stored, Rejected ones were refused as being at fault, and Missing ones were lost by a restore.
	Received uint64 `json:"received"`
	Rejected uint64 `json:"rejected"`
	Missing  uint64 `json:"missing"`
	// BytesIn and BytesOut are the link's frames, without TLS.
	BytesIn  uint64 `json:"bytes_in"`
	BytesOut uint64 `json:"bytes_out"`
}

// Backlog returns how many messages wait at the site. It is the larger of two counts: the report's, which covers all the
// site's upstreams, and Pending, which covers only this office but may be newer.
func (s *Site) Backlog() uint64 {
	if s.Report == nil {
		return s.Pending
	}
	return max(s.Pending, s.Report.Pending)
}

// SiteReport is what a site last said of itself. Its figures are for all the site's upstreams.
type SiteReport struct {
	// Time is when it came, by the office's clock.
	Time     time.Time `json:"time"`
	Verdict  Verdict   `json:"verdict"`
	Version  string    `json:"version"`
	Problems []Problem `json:"problems"`
	Pending  uint64    `json:"pending"`
	Parked   uint64    `json:"parked"`
	Oldest   Age       `json:"oldest"`
	// UsedPercent is how full the site's fullest queue is. RoomDays is absent while nothing comes in.
	UsedPercent int      `json:"used_percent"`
	RoomDays    *float64 `json:"room_days,omitempty"`
	// MonthBytes is what the site's upstreams have carried in their present billing periods.
	MonthBytes uint64 `json:"month_bytes"`
	// Manage says that the office may read its payloads and change its queue.
	Manage bool `json:"manage"`
	// DialEverySeconds is absent for a site that stays connected.
	DialEverySeconds float64 `json:"dial_every_seconds,omitempty"`
}

// Contact is a span in which a site was connected. Connections that are less than a minute apart are merged into one
// Contact.
type Contact struct {
	From time.Time `json:"from"`
	// To is absent while it lasts.
	To          time.Time `json:"to,omitzero"`
	Connections int       `json:"connections"`
}

// Invite asks for a new secret for a site.
type Invite struct {
	Name string `json:"name"`
	// Address is the HOST:PORT at which the site reaches this gateway.
	Address string `json:"address"`
	// ListenerPort chooses the listener, for an Address whose port is forwarded to another.
	ListenerPort int `json:"listener_port,omitempty"`
}

// Invitation is what a site connects with. The gateway cannot show its secret again.
type Invitation struct {
	Name string `json:"name"`
	URL  string `json:"url"`
	// Notes are what the operator should know before handing the URL out.
	Notes []string `json:"notes"`
}

// SiteName names the site to remove.
type SiteName struct {
	Name string `json:"name"`
}

// RemovedSite is the result of removing a site.
type RemovedSite struct {
	Name string `json:"name"`
	// Commands counts the messages that waited for it, and were dropped.
	Commands uint64 `json:"commands"`
	// LockedOut is false for a site that was never invited, since its own login still works.
	LockedOut bool `json:"locked_out"`
}

// Sites lists the sites that a search finds, less those that have been removed. An empty search finds all.
func (c *Client) Sites(ctx context.Context, search string) (Sites, error) {
	return get[Sites](ctx, c, "/sites", url.Values{"search": {search}})
}

// Site gives a list of one site, removed or not.
func (c *Client) Site(ctx context.Context, name string) (Sites, error) {
	return get[Sites](ctx, c, "/sites", url.Values{"name": {name}})
}

// Invite gives a site a new secret.
func (c *Client) Invite(ctx context.Context, invite Invite) (Invitation, error) {
	return post[Invitation](ctx, c, "/sites/invite", invite)
}

// RemoveSite disconnects a site, ends its secrets and drops its commands.
func (c *Client) RemoveSite(ctx context.Context, name string) (RemovedSite, error) {
	return post[RemovedSite](ctx, c, "/sites/remove", SiteName{name})
}
