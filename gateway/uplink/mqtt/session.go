package mqtt

import (
	"context"
	"crypto/rand"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"sync"
	"time"

	"layover/gateway/uplink"
	"layover/internal/problem"
	"layover/mqtt/wire"
	"layover/queue"
)

const (
	// sessionLostFor is how long a lost session stays a problem.
	sessionLostFor = time.Hour
	// A broker that keeps no sessions seems to lose its state at each connection. So after mostLosses in a
	// row, a loss is believed only once in lossInterval.
	mostLosses, lossInterval = 3, 24 * time.Hour
	// saveForExpiry is how often a connection's progress is saved where only the session's expiry depends on it.
	saveForExpiry = 10 * time.Minute
)

// sessions follows the persistent session at each of an upstream's addresses, across restarts. It is safe for
// concurrent use.
type sessions struct {
	*settings
	health *uplink.Health
	key    []byte

	mutex sync.Mutex
	saved savedSessions
	// lostProblem ends the problem of a lost session.
	lostProblem *time.Timer
}

// savedSessions is the stored form of sessions.
type savedSessions struct {
	// Secret is part of the mark on messages that can echo. It never changes.
	Secret    string              `json:"secret"`
	ByAddress map[string]*session `json:"sessions"`
}

func sessionsKey(upstream string) []byte { return []byte("u/sessions/" + upstream) }

// session is what is known of the session at one address.
type session struct {
	ClientID string `json:"client_id"`
	// Expiry is what the upstream granted, in seconds.
	Expiry uint32 `json:"expiry"`
	// Heard is when the upstream was last heard from. Every message published before CaughtUp has been received. CaughtUp is
	// zero if no such time is known.
	Heard    queue.Moment `json:"heard"`
	CaughtUp queue.Moment `json:"caught_up"`
	// Losses counts the connections in a row that found no session. Lost is when such a loss was last believed: see
	// mostLosses.
	Losses int          `json:"losses,omitempty"`
	Lost   queue.Moment `json:"lost,omitzero"`
	// Foreign says that the session was left by an earlier client, with subscriptions that no route wants.
	Foreign bool `json:"foreign,omitempty"`
}

func newSessions(settings *settings, health *uplink.Health) *sessions {
	return &sessions{settings: settings, health: health, key: sessionsKey(settings.Name)}
}

func (s *sessions) load(ctx context.Context) {
	uplink.LoadRecord(ctx, &s.Options.Options, s.key, &s.saved)
	if s.saved.ByAddress == nil {
		s.saved.Secret, s.saved.ByAddress = rand.Text(), map[string]*session{}
	}
	maps.DeleteFunc(s.saved.ByAddress, func(address string, known *session) bool {
		return known == nil || !slices.ContainsFunc(s.URLs, func(u *url.URL) bool { return uplink.Address(u) == address })
	})
}

// persistent says whether to ask for a session that outlives the connection. With no subscriptions, its only
// use is to show when the upstream has lost what it retained.
func (s *settings) persistent(version wire.Version) bool {
	return len(s.Downlink.Filters) > 0 || s.OnStateLost != nil && !s.StripRetain && !s.preset.RetainsNothing && version != wire.V31
}

// foreign reports whether the session at an address should be discarded.
func (s *sessions) foreign(target *url.URL) bool {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	known := s.saved.ByAddress[uplink.Address(target)]
	return known != nil && known.Foreign && len(s.Downlink.Filters) == 0
}

// begin takes in a first connection's CONNACK, before anything more is read.
func (s *sessions) begin(c *connection, connack wire.Connack) {
	shared := s.sharedCatchUp(c.running, c.hello.ClientID)
	s.mutex.Lock()
	defer s.mutex.Unlock()
	address, now := uplink.Address(c.target), s.Queue.Now()
	known := s.saved.ByAddress[address]
	if !c.hello.persistent {
		if known != nil {
			delete(s.saved.ByAddress, address)
			uplink.SaveRecord(s.Queue, s.key, s.saved)
		}
		s.health.Note("session", "")
		return
	}
	first := known == nil || known.ClientID != c.hello.ClientID
	resumed := connack.SessionPresent || c.version == wire.V31 // 3.1 has no session-present flag
	switch {
	case first:
		known = &session{ClientID: c.hello.ClientID, Foreign: resumed && len(s.Downlink.Filters) == 0}
		if !resumed {
			known.CaughtUp = now
		}
		s.saved.ByAddress[address] = known
	case resumed:
		known.Losses = 0
	default:
		s.lost(c.running, known)
	}
	if resumed && shared.Run > known.CaughtUp.Run {
		known.CaughtUp = shared
	}
	if len(s.Downlink.Filters) > 0 && (resumed || !first) {
		c.backlog.afterOutage(known.CaughtUp, resumed)
	}
	known.Heard, known.Expiry = now, s.granted(c.version, connack)
	c.session = known
	uplink.SaveRecord(s.Queue, s.key, s.saved)

	var note string
	if len(s.Downlink.Filters) > 0 && known.Expiry != wire.NeverExpires {
		note = fmt.Sprintf("The upstream keeps layover's session for %v. What is published for the site is lost in a longer outage.", seconds(known.Expiry))
	}
	s.health.Note("session", note)
}

// granted is the session's expiry. MQTT 3 does not state it, so there it is a service's default, if that is known.
func (s *sessions) granted(version wire.Version, connack wire.Connack) uint32 {
	switch {
	case connack.SessionExpiry != nil:
		return *connack.SessionExpiry
	case version != wire.V5 && s.preset.SessionExpiry > 0:
		return uint32(s.preset.SessionExpiry / time.Second)
	}
	return wire.NeverExpires
}

func seconds(count uint32) time.Duration { return time.Duration(count) * time.Second }

// lost reports a session that the upstream no longer has.
func (s *sessions) lost(ctx context.Context, known *session) {
	// An age that cannot be read is not Known.
	outage, _ := s.Queue.Age(ctx, known.Heard)
	sinceLast, _ := s.Queue.Age(ctx, known.Lost)
	early := known.Expiry == wire.NeverExpires || outage.Known && outage.Elapsed < seconds(known.Expiry)
	why := fmt.Sprintf("which it keeps for only %v. Raise the session expiry there", seconds(known.Expiry))
	if early {
		why = "although it had not expired. Turn on persistence there, and check its limits on sessions"
		known.Losses++
	}
	if early && (known.Losses <= mostLosses || sinceLast.Elapsed >= lossInterval) {
		known.Lost = s.Queue.Now()
		if s.OnStateLost != nil {
			s.OnStateLost()
		}
	}
	if len(s.Downlink.Filters) == 0 {
		return
	}
	s.health.Raise(problem.Problem{Code: problem.UpstreamSessionLost, Message: fmt.Sprintf(
		"what was published for the site during the last outage is lost, because the upstream no longer had layover's session, %s.", why)})
	if s.lostProblem != nil {
		s.lostProblem.Stop()
	}
	s.lostProblem = time.AfterFunc(sessionLostFor, func() { s.health.Clear(problem.UpstreamSessionLost) })
}

// follow saves a connection's progress until it has closed, so that the next outage can be measured.
func (s *sessions) follow(c *connection) {
	var tick <-chan time.Time
	s.mutex.Lock()
	expires := c.session.Expiry != wire.NeverExpires
	s.mutex.Unlock()
	switch {
	case s.Downlink.TTL != nil:
		tick = time.Tick(s.timing.saveForTTL)
	case expires:
		tick = time.Tick(saveForExpiry)
	}
	for {
		select {
		case <-tick:
			s.save(c)
		case <-c.client.Context().Done():
			s.save(c)
			return
		}
	}
}

func (s *sessions) save(c *connection) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	c.session.Heard = momentOf(s.Queue, c.client.LastRead())
	c.session.CaughtUp = c.backlog.caughtUp()
	uplink.SaveRecord(s.Queue, s.key, s.saved)
}

// momentOf gives a time in this run in the form that is stored.
func momentOf(q *queue.Queue, then time.Time) queue.Moment {
	moment := q.Now()
	moment.Run -= min(uint64(time.Since(then).Milliseconds()), moment.Run)
	return moment
}
