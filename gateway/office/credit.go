package office

import (
	"cmp"
	"slices"
	"time"

	"layover/internal/link"
	"layover/internal/problem"
	"layover/queue"
)

const (
	// holdReview is how often a connection checks whether its site's messages must still wait.
	holdReview = 100 * time.Millisecond
	// unwantedMemory is how long a topic that nobody takes is reported after the site last tried it. It is twice a lane's
	// longest backoff.
	unwantedMemory = 10 * time.Minute
)

// hold is why a site's messages wait at the site.
type hold struct {
	// full names the destination that has no room, and fullForRaised says that it has none for raised priorities either.
	full          string
	fullForRaised bool
	// nobodyTakes is set while the office has no upstream, and no subscription to any of the site's topics.
	nobodyTakes bool
	// unwanted is otherwise a topic that no subscription matches.
	unwanted string
}

func (h hold) level() link.Level {
	switch {
	case h.nobodyTakes, h.fullForRaised:
		return link.TakeNone
	case h.full != "":
		return link.TakeRaised
	}
	return link.TakeAll
}

func (h hold) allows(raised bool) bool {
	return h.level() == link.TakeAll || raised && h.level() == link.TakeRaised
}

func (h hold) code() problem.Code {
	switch {
	case h.full != "":
		return problem.OfficeFull
	case h.nobodyTakes, h.unwanted != "":
		return problem.OfficeNotTaking
	}
	return ""
}

// credit is the part of a connection that decides what the site may send.
type credit struct {
	hold
	// ordinary and raised are the room that was needed and not found, for a message of each priority class.
	ordinary, raised need
	unwantedAt       time.Time
	reviewAt         time.Time
	// sent is what the site was last told.
	sent *link.Credit
	// told is the state from which the last Credit was computed.
	told creditSource
}

type creditSource struct {
	hold
	clash   bool
	refusal string
}

// holdAtStart works out the hold for the first Credit, so that a site does not send messages that would only be deferred.
func (c *connection) holdAtStart() {
	c.credit.nobodyTakes = c.nobodyTakes()
	var margin int64
	c.office.locked(func() {
		if c.site.wasFull { // reconnecting must not get a site round resumeMargin
			margin = resumeMargin
		}
	})
	c.holdUnlessRoomFor(&link.Begin{}, margin)
}

func (c *connection) nobodyTakes() bool {
	return len(c.office.Upstreams()) == 0 && !c.peer.AnySubscribed()
}

// holdUnlessRoomFor withdraws credit if the payload that begin announces would not fit. The payload's topic is not known
// yet, so it is assumed to go to every upstream, or to a local session if there is no upstream.
func (c *connection) holdUnlessRoomFor(begin *link.Begin, margin int64) {
	n, destinations := need{raised: begin.Raised}, c.office.Upstreams()
	if len(destinations) == 0 {
		destinations = []string{queue.Local}
	}
	for _, name := range destinations {
		n.claims = append(n.claims, claim{name, int64(begin.Payload.Size + queue.Overhead)})
	}
	lacking := c.office.room.lacks(n, c.peer.Name, margin)
	if lacking != "" {
		c.holdForRoom(n, lacking)
	}
}

// holdForRoom withdraws credit until there is room for a need.
func (c *connection) holdForRoom(n need, lacking string) {
	cr, kept := &c.credit, slices.Clone(n.claims)
	if cr.full == "" {
		cr.full, cr.ordinary = lacking, need{claims: kept}
	}
	if n.raised {
		cr.fullForRaised, cr.raised = true, need{claims: kept, raised: true}
	}
}

func (c *connection) holdUnwanted(topic string) {
	cr := &c.credit
	cr.nobodyTakes, cr.unwanted, cr.unwantedAt = c.nobodyTakes(), topic, time.Now()
}

// reviewHold lifts each part of the hold whose cause has gone, and returns when it must next be called.
func (c *connection) reviewHold(now time.Time) time.Time {
	cr := &c.credit
	if cr.hold != (hold{}) && !now.Before(cr.reviewAt) {
		cr.reviewAt = now.Add(holdReview)
		c.reviewRoom()
		cr.nobodyTakes = (cr.nobodyTakes || cr.unwanted != "") && c.nobodyTakes()
		if cr.unwanted != "" && (now.Sub(cr.unwantedAt) > unwantedMemory || len(c.office.Upstreams()) > 0 || c.peer.Subscribed(cr.unwanted)) {
			cr.unwanted = ""
		}
	}
	if cr.hold == (hold{}) {
		return time.Time{}
	}
	return cr.reviewAt
}

func (c *connection) reviewRoom() {
	cr, upstreams := &c.credit, c.office.Upstreams()
	lacks := func(n need) string {
		n.claims = slices.DeleteFunc(slices.Clone(n.claims), func(c claim) bool { // a reload may have removed an upstream
			return c.destination != queue.Local && !slices.Contains(upstreams, c.destination)
		})
		return c.office.room.lacks(n, c.peer.Name, resumeMargin)
	}
	forRaised := ""
	if cr.fullForRaised {
		forRaised = lacks(cr.raised)
	}
	if cr.full != "" {
		cr.full, cr.fullForRaised = cmp.Or(forRaised, lacks(cr.ordinary)), forRaised != ""
	}
}

// changedCredit gives the Credit that the site must be sent, or nil if the site is up to date. The problem texts reveal no
// names that belong to other sites or to the office.
func (c *connection) changedCredit() *link.Credit {
	cr := &c.credit
	now := creditSource{cr.hold, c.role.clashLeft > 0, c.commands.refusal}
	if cr.sent != nil && now == cr.told {
		return nil
	}
	cr.told = now
	c.office.locked(func() { c.shown, c.site.wasFull = cr.hold, cr.full != "" })

	frame := &link.Credit{Level: now.level()}
	add := func(holds bool, code problem.Code, text string) {
		if holds {
			frame.Problems = append(frame.Problems, link.Problem{Code: code, Text: text})
		}
	}
	add(now.full != "", problem.OfficeFull, "the office has no room, so readings wait here")
	add(now.nobodyTakes, problem.OfficeNotTaking, "the office has no upstream, and nothing there subscribes to this site's topics, so readings wait here")
	add(!now.nobodyTakes && now.unwanted != "", problem.OfficeNotTaking,
		"the office has no upstream, and nothing there subscribes to some of this site's topics, so their readings wait here")
	add(now.clash, problem.SiteNameClash, "another running site has this one's name, so commands wait at the office")
	add(now.refusal != "", problem.SubscriptionRefused, now.refusal)
	if cr.sent != nil && cr.sent.Level == frame.Level && slices.Equal(cr.sent.Problems, frame.Problems) {
		return nil
	}
	cr.sent = frame
	return frame
}
