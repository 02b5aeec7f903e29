package office

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"layover/internal/problem"
	"layover/queue"
)

var errRemoved = &closeReason{problem.UpstreamLoginRefused, "the site has been removed"}

// Site describes a site that has connected.
type Site struct {
	Name      string
	Connected bool
	// Address and Version are from the site's latest connection. Version is that of the link protocol.
	Address  string
	Version  int
	LastSeen time.Time
	Counts
	Backlog
	// Waiting is the problem for which its readings wait at the site, if any.
	Waiting problem.Code

	// Report is nil until it has sent one, and must not be changed.
	Report *Report
	// Silent says that it has been away for longer than SilentAfter, while the office ran.
	Silent      bool
	SilentAfter time.Duration
	// BetweenCalls says that it has dial_every, and has not missed a call.
	BetweenCalls bool
	// Hours gives, for each of the last 24 hours, the percentage of it in which the site was connected.
	Hours [24]int
	// Contacts are oldest first, and are given only for a site that is asked for by name.
	Contacts []Contact
}

// Backlog is what a site last said that it holds for this office. What has been stored since is taken off Pending.
type Backlog struct {
	Pending uint64 `json:"pending"`
	Parked  uint64 `json:"parked,omitzero"`
}

// Counts are totals for a site. They are saved once a minute, so a crash can lose recent increases, except in Missing.
type Counts struct {
	// Messages counts the messages that were stored. Rejected counts those that were refused because the message was at
	// fault.
	Messages uint64 `json:"messages"`
	Rejected uint64 `json:"rejected,omitzero"`
	// Missing counts the messages that the office acknowledged and then lost in a restore.
	Missing uint64 `json:"missing,omitzero"`
	// BytesIn and BytesOut are the link's frames, without TLS.
	BytesIn  uint64 `json:"bytes_in"`
	BytesOut uint64 `json:"bytes_out"`
}

// Sites lists the sites by name, or only the one that is named. It never waits for the disk.
func (o *Office) Sites(only string) []Site {
	o.mutex.Lock()
	defer o.mutex.Unlock()
	return describe(o.sites, only, o.uptime())
}

// Count gives how many sites there are, how many are connected, and how many others are not due to call yet.
func (o *Office) Count() (total, connected, betweenCalls int) {
	o.mutex.Lock()
	defer o.mutex.Unlock()
	uptime := o.uptime()
	for _, s := range o.sites {
		if s.connected() {
			connected++
		} else if s.betweenCalls(uptime) {
			betweenCalls++
		}
	}
	return len(o.sites), connected, betweenCalls
}

// StoredSites is Sites for a queue that no office is using, and changes nothing.
func StoredSites(ctx context.Context, q *queue.Queue, only string) ([]Site, error) {
	sites, uptime, err := loadSites(ctx, q)
	return describe(sites, only, uptime), err
}

func describe(sites map[string]*site, only string, uptime time.Duration) (all []Site) {
	now := time.Now()
	if s := sites[only]; s != nil {
		described := s.describe(now, uptime)
		described.Contacts = s.presence.contacts(s.connected())
		return []Site{described}
	}
	if only == "" {
		all = make([]Site, 0, len(sites))
		for _, name := range slices.Sorted(maps.Keys(sites)) {
			all = append(all, sites[name].describe(now, uptime))
		}
	}
	return all
}

func (s *site) describe(now time.Time, uptime time.Duration) Site {
	s.addCounts()
	described := Site{
		Name: s.name, Connected: s.connected(), Address: s.Address, Version: s.Version, LastSeen: s.LastSeen, Counts: s.Counts, Backlog: s.Backlog,
		Report: s.report, Silent: s.silent(now, uptime), SilentAfter: s.presence.silentAfter(now, s.dialEvery()),
		BetweenCalls: s.betweenCalls(uptime), Hours: s.presence.percentages(now, s.connected()),
	}
	for _, c := range s.connections {
		described.Waiting = cmp.Or(c.shown.code(), described.Waiting)
	}
	return described
}

// Forget disconnects a site, takes it off the list, and drops its half-received messages. It returns once that is on disk.
// Its receipts stay, so that nothing comes twice if it is let in again.
func (o *Office) Forget(ctx context.Context, name string) error {
	var leaving []*connection
	o.locked(func() {
		if s := o.sites[name]; s != nil {
			leaving = slices.Clone(s.connections)
		}
	})
	for _, c := range leaving {
		c.cancel(errRemoved)
		select {
		case <-c.left:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	back := false // the site may have reconnected, if it has a login other than an invitation
	o.locked(func() {
		s := o.sites[name]
		back = s != nil && len(s.connections) > 0
		if !back {
			delete(o.sites, name)
		}
	})
	if back {
		return nil
	}
	o.room.forget(name)
	return ForgetStored(ctx, o.Queue, name)
}

// ForgetStored is Forget for a queue that no office is using.
func ForgetStored(ctx context.Context, q *queue.Queue, name string) error {
	changes, err := deletionsUnder(ctx, q, piecesPrefix+name+"/")
	if err != nil {
		return err
	}
	changes = append(changes, queue.Change{Key: []byte(sitePrefix + name), Delete: true}, queue.Change{Key: []byte(historyPrefix + name), Delete: true})
	_, err = q.Commit(ctx, queue.Write{Records: changes})
	return err
}
