package admin

import (
	"cmp"
	"context"
	"net/http"
	"slices"
	"time"

	"layover/gateway/admin/api"
	"layover/gateway/admin/backlog"
	"layover/internal/link"
	"layover/internal/link/call"
)

// Sites manages the layovers that connect to this one. A refusal is an *api.Error.
type Sites interface {
	// List gives all sites by name, or only the one that is named. It includes those that have been removed.
	List(ctx context.Context, only string) ([]api.Site, error)
	// FinishedCommands returns the site's commands that have left the office, as in api.Commands.Finished.
	FinishedCommands(ctx context.Context, name string) ([]api.Command, error)
	// Call has a site's admin API answer a request, as office.Office.Call does.
	Call(ctx context.Context, name string, request link.Call, wait time.Duration) (*call.Response, error)
	// Prefix is what a site's topics are put under.
	Prefix(name string) (string, error)
	Invite(context.Context, api.Invite) (api.Invitation, error)
	Remove(context.Context, api.Site) error
}

var siteOrders = orders[*api.Site]{
	"trouble": func(a, b *api.Site) int {
		return cmp.Or(cmp.Compare(b.Verdict.Level.Rank(), a.Verdict.Level.Rank()), cmp.Compare(boolValue(b.Silent), boolValue(a.Silent)))
	},
	"name":      func(a, b *api.Site) int { return cmp.Compare(a.Name, b.Name) },
	"pending":   func(a, b *api.Site) int { return cmp.Compare(b.Backlog(), a.Backlog()) },
	"last_seen": func(a, b *api.Site) int { return lastSeen(a).Compare(lastSeen(b)) },
}

func lastSeen(site *api.Site) time.Time { return *cmp.Or(site.LastSeen, &time.Time{}) }

// searchedTexts returns the texts of a site that a search looks in. It leaves out the verdict's text and the problems'
// messages, because their figures and advice would match nearly any number or word.
func searchedTexts(site *api.Site) []string {
	texts := []string{site.Name, string(site.Verdict.Level), string(site.Waiting), string(site.State)}
	if site.Report != nil {
		texts = append(texts, site.Report.Version)
		for _, p := range site.Report.Problems {
			texts = append(texts, string(p.Code))
		}
	}
	return texts
}

func (s *Server) sites(r *http.Request, q *query) (api.Sites, error) {
	name, limited := q.optional("name"), q.values.Has("limit")
	list := listingOf(q, siteOrders, "trouble")
	err := q.check()
	if err != nil {
		return api.Sites{}, err
	}
	var all []api.Site
	if name == nil {
		all, err = s.presentSites(r.Context())
	} else {
		all = make([]api.Site, 1)
		all[0], err = s.findSite(r.Context(), *name)
	}
	result := api.Sites{Time: time.Now(), Levels: map[api.Level]int{api.OK: 0, api.Notice: 0, api.Warning: 0, api.Critical: 0}, Sites: []api.Site{}}
	var found []*api.Site
	for i := range all {
		if list.search.finds(searchedTexts(&all[i])...) {
			found = append(found, &all[i])
			result.Levels[all[i].Verdict.Level]++
		}
	}
	result.Total = len(found)
	if !limited {
		list.limit = len(found)
	}
	page := list.page(found)
	result.Sites = slices.Grow(result.Sites, len(page))
	for _, site := range page {
		result.Sites = append(result.Sites, *site)
	}
	return result, err
}

// presentSites lists the sites that have not been removed.
func (s *Server) presentSites(ctx context.Context) ([]api.Site, error) {
	all, err := s.options.Sites.List(ctx, "")
	return slices.DeleteFunc(all, func(site api.Site) bool { return site.Invitation == api.InvitationRemoved }), err
}

func (s *Server) findSite(ctx context.Context, name string) (api.Site, error) {
	found, err := s.options.Sites.List(ctx, name)
	if err != nil {
		return api.Site{}, err
	}
	if name == "" || len(found) == 0 {
		return api.Site{}, refuse(http.StatusNotFound, "there is no site named %.100q; 'layover sites' lists them", name)
	}
	return found[0], nil
}

func (s *Server) invite(r *http.Request, invite api.Invite) (api.Invitation, error) {
	invitation, err := s.options.Sites.Invite(r.Context(), invite)
	if err == nil {
		s.auditEvent(r, nil).Str("site", invite.Name).Str("address", invite.Address).Msg("invited a site")
	}
	return invitation, err
}

func (s *Server) removeSite(r *http.Request, named api.SiteName) (api.RemovedSite, error) {
	site, err := s.findSite(r.Context(), named.Name)
	if err != nil {
		return api.RemovedSite{}, err
	}
	// A caller that hangs up must not leave the site half removed.
	err = s.options.Sites.Remove(context.WithoutCancel(r.Context()), site)
	s.auditEvent(r, err).Str("site", site.Name).Uint64("commands", site.Commands).Msg("removed a site")
	return api.RemovedSite{Name: site.Name, Commands: site.Commands, LockedOut: site.Invitation != ""}, err
}

// importedSite describes the site whose export is being imported. It refuses a name that the office does not know, because
// a mistyped name would end up in every topic.
func (s *Server) importedSite(ctx context.Context, name string) (*backlog.Site, error) {
	_, err := s.findSite(ctx, name)
	if err != nil {
		return nil, err
	}
	prefix, err := s.options.Sites.Prefix(name)
	return &backlog.Site{Name: name, Prefix: prefix, Retain: s.options.Gateway.Retain}, err
}
