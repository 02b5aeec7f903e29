package office

import (
	"slices"
	"time"

	"layover/internal/link"
	"layover/internal/problem"
	"layover/internal/wakeup"
	"layover/queue"
)

const (
	// maxLinks is how many upstreams of one site have records here. Another replaces the one that has been away longest.
	maxLinks = 4
	// rememberedInstances is how many starts of a site are told apart.
	rememberedInstances = 8
	// clashMemory is how long a name clash lasts after two sites last displaced each other. It is far longer than a
	// site's backoff, so the problem does not come and go between their attempts.
	clashMemory = 10 * time.Minute
)

var (
	errReplaced     = &closeReason{problem.SiteNameClash, "a newer connection has this site's name"}
	errTooManyLinks = &closeReason{problem.UpstreamLoginRefused, "four upstreams of this site are connected already, which is the most allowed"}
	errOwnSite      = &closeReason{problem.UpstreamLoginRefused, "the url leads back to this same layover, so each message would go round for ever"}
)

// site is what the office knows of a name. It is under the office's mutex.
type site struct {
	name string
	siteRecord
	// report is nil until the site has sent one. What it points to never changes.
	report   *Report
	presence presence
	// unsaved says that report or presence has changed since it was saved. promptlySaved counts the saves by savePromptly
	// since the last sweep.
	unsaved       bool
	promptlySaved int

	// ready counts the connections whose hello has been acted on.
	ready int
	// calls are the calls under way. callsChanged, unless it is nil, is closed when a call ends or a connection becomes
	// ready.
	calls        []*pendingCall
	callsChanged chan struct{}

	// connections are oldest first, and include those that are ending.
	connections []*connection
	// instances are the starts of the site that have said hello, the latest first.
	instances []instance
	clash     clash
	// wasFull says that the last Credit told the site that there is no room.
	wasFull bool
}

type instance struct {
	id      uint64
	address string
}

// clash is the last time that two running sites took turns with a name.
type clash struct {
	at        time.Time
	addresses [2]string
}

func (c clash) left() time.Duration {
	if c.at.IsZero() {
		return 0
	}
	return max(0, clashMemory-time.Since(c.at))
}

// join adds a connection to its site, and ends the older connections of the same link, which it returns. If the site already
// had maxLinks other links, evicted names the one whose records must be deleted.
func (o *Office) join(c *connection) (older []*connection, evicted string, err error) {
	o.mutex.Lock()
	defer o.mutex.Unlock()
	s := o.sites[c.peer.Name]
	if s == nil {
		s = &site{name: c.peer.Name, siteRecord: siteRecord{SeenUptime: o.uptime()}}
		o.sites[s.name] = s
	}
	if len(s.Links) >= maxLinks && !slices.Contains(s.Links, c.linkID) {
		evicted = s.longestAway()
		if evicted == "" {
			return nil, "", errTooManyLinks
		}
	}
	s.Links = slices.DeleteFunc(s.Links, func(id string) bool { return id == c.linkID || id == evicted })
	s.Links = slices.Insert(s.Links, 0, c.linkID)
	for _, other := range s.connections {
		if other.linkID == c.linkID {
			other.cancel(errReplaced)
			older = append(older, other)
		}
	}
	s.connections, c.site = append(s.connections, c), s
	s.Address, s.Version, s.LastSeen = c.address, c.version, time.Now()
	c.reported = s.lastStatus()
	o.save(s)
	return older, evicted, nil
}

// longestAway gives a link that has no connection, or "" if all have one.
func (s *site) longestAway() string {
	for _, id := range slices.Backward(s.Links) {
		if !slices.ContainsFunc(s.connections, func(c *connection) bool { return c.linkID == id }) {
			return id
		}
	}
	return ""
}

// save submits a site's record, with any other changes, and does not wait. The queue reports a failure itself, and tries
// again.
func (o *Office) save(s *site, with ...queue.Change) {
	o.Queue.Submit(queue.Write{Records: append(with, s.change())}, nil)
}

// greet acts on a site's Hello, and saves the link's account together with the site's record. It reports whether the site's
// session must drop its subscriptions. That is so if the Hello has no filters, and the subscriptions belong to no other
// link.
func (o *Office) greet(c *connection, hello *link.Hello, account queue.Change) (unsubscribes bool) {
	o.mutex.Lock()
	defer o.mutex.Unlock()
	s := c.site
	c.hello = hello
	s.noteInstance(c)
	if hello.Missing > 0 {
		s.Counts.Missing, s.Restored = s.Counts.Missing+hello.Missing, time.Now()
		c.log.Error().Uint64("messages", hello.Missing).Msg("this store lacks messages that it once acknowledged to the site, as after a restore")
	}
	unsubscribes = len(hello.Filters) == 0 && (s.Subscriber == c.linkID || s.Subscriber == "")
	if unsubscribes {
		s.Subscriber = ""
	}
	o.save(s, account)
	s.wakeAll()
	return unsubscribes
}

// noteInstance ends the connections of the site's other instances, and detects a name clash. A new instance may be a restart
// or a second site with the same name. If an earlier instance then comes back, there must be two sites.
func (s *site) noteInstance(c *connection) {
	id := c.hello.Instance
	for _, other := range s.connections {
		if other.hello != nil && other.hello.Instance != id {
			other.cancel(errReplaced)
		}
	}
	at := slices.IndexFunc(s.instances, func(known instance) bool { return known.id == id })
	if at > 0 {
		if s.clash.left() == 0 {
			c.log.Warn().Str("other_peer", s.instances[0].address).Msg("two sites are using one name")
		}
		s.clash = clash{time.Now(), [2]string{s.instances[0].address, c.address}}
	}
	if at >= 0 {
		s.instances = slices.Delete(s.instances, at, at+1)
	}
	s.instances = slices.Insert(s.instances[:min(len(s.instances), rememberedInstances-1)], 0, instance{id, c.address})
}

// role is what a connection has to do for its site.
type role struct {
	// subscribes is set for the newest connection that has filters. It gets the commands, unless there is a clash.
	subscribes bool
	// clashLeft is how much longer two sites count as sharing the name.
	clashLeft time.Duration
}

func (o *Office) roleOf(c *connection) role {
	o.mutex.Lock()
	defer o.mutex.Unlock()
	s := c.site
	r := role{clashLeft: s.clash.left()}
	for _, other := range s.connections {
		if other.hello != nil && len(other.hello.Filters) > 0 {
			r.subscribes = other == c
		}
	}
	if r.subscribes && s.Subscriber != c.linkID {
		s.Subscriber = c.linkID
		o.save(s)
	}
	return r
}

func (o *Office) leave(c *connection) {
	o.mutex.Lock()
	defer o.mutex.Unlock()
	s := c.site
	c.addCounts()
	if c.ready {
		o.noteGone(c)
	}
	s.connections = slices.DeleteFunc(s.connections, func(other *connection) bool { return other == c })
	o.save(s)
	s.wakeAll()
}

func (s *site) wakeAll() {
	for _, c := range s.connections {
		wakeup.Signal(c.roleChanged)
	}
}
