package layover

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"layover/internal/link"
	"layover/internal/wakeup"
)

const (
	// clockEvery is the longest time between pings on a busy link, since the two ends' clocks drift apart.
	clockEvery = time.Hour
	// driftShare allows for the two clocks drifting apart by one part in driftShare.
	driftShare = 5000
	// slowestRate is the least speed that is allowed for, in bytes a second.
	slowestRate = 200
	// backlogEvery is the least time between two reports of a backlog that has not drained.
	backlogEvery = time.Minute
	// firstLook is how soon after a refusal by the office the site checks its backlog, and reports it if it has changed.
	firstLook = 250 * time.Millisecond
)

var errSilent = errors.New("the link is silent")

// liveness is what a session knows of its connection's health.
type liveness struct {
	lastWrite, lastPing time.Time
	pingOut             bool
	// probes counts the pings that were answered while an acknowledgement was overdue.
	probes int
	clock  officeClock

	backlog   link.Backlog // as last reported
	backlogAt time.Time
	// lookAt is when to check the backlog again, or zero for never. lookWait is the wait between checks, which doubles each
	// time. The checks are needed while the office refuses messages, because few frames then leave that a Backlog frame
	// could share a packet with.
	lookAt   time.Time
	lookWait time.Duration
}

// officeClock is one reading of the office's clock, placed on the site's clock. The site asked at the time at, and the
// answer, millis, came roundTrip later, so the office took the reading somewhere in between.
type officeClock struct {
	at        time.Time
	millis    int64
	roundTrip time.Duration
}

// age is the most time that can have passed since the office's clock read millis.
func (c officeClock) age(millis int64, now time.Time) time.Duration {
	const century = 100 * 365 * 24 * 3600e3
	before := min(max(float64(c.millis)-float64(millis), -century), century)
	return max(now.Sub(c.at)+time.Duration(before)*time.Millisecond, 0)
}

func newLiveness(g *greeting) liveness {
	now := time.Now()
	return liveness{lastWrite: now, lastPing: now, backlogAt: now, clock: officeClock{at: g.askedAt, roundTrip: g.roundTrip}}
}

// answered handles a Pong, and gives the best reading of the office's clock. The new reading replaces the old one, unless
// its round trip was so long that the old one is still more exact, even allowing for drift.
func (p *liveness) answered(pong *link.Pong, now time.Time) officeClock {
	roundTrip := now.Sub(p.lastPing)
	if p.pingOut && roundTrip <= p.clock.roundTrip+now.Sub(p.clock.at)/driftShare {
		p.clock = officeClock{at: p.lastPing, millis: int64(pong.Clock), roundTrip: roundTrip}
	}
	p.pingOut = false
	return p.clock
}

// keepAlive adds what is due to the frames that are about to be sent, and gives when to look again. It fails if the
// link is silent.
func (s *session) keepAlive(frames []link.Frame, now time.Time) (_ []link.Frame, due time.Time, err error) {
	p, heard := &s.liveness, s.socket.Progress().LastRead
	if len(frames) > 0 {
		p.lastWrite = now
	}
	if !p.pingOut && !now.Before(s.pingDue(heard)) {
		frames = append(frames, &link.Ping{})
		p.probes++
		if s.lastAck.After(p.lastPing) {
			p.probes = 0
		}
		p.pingOut, p.lastPing, p.lastWrite = true, now, now
	}
	due = s.pingDue(heard)
	if p.pingOut {
		out, _ := s.sender.Out()
		crossing := min(time.Duration(out)*time.Second/slowestRate, s.LongestCrossing(int64(out), s.silences))
		due = slices.MaxFunc([]time.Time{p.lastPing, heard}, time.Time.Compare).Add(s.options.SilenceTimeout + crossing)
		if !now.Before(due) {
			return nil, due, fmt.Errorf("%w: nothing has come from the office for %v", errSilent, now.Sub(heard).Round(time.Second))
		}
	}
	frames = s.reportBacklog(s.addReport(frames, now), now)
	return frames, wakeup.Earlier(due, p.lookAt), nil
}

// pingDue is when to ping: when either direction has been quiet, or an acknowledgement is overdue.
func (s *session) pingDue(heard time.Time) time.Time {
	p, keepalive := &s.liveness, s.options.Keepalive
	due := wakeup.Earlier(wakeup.Earlier(p.lastWrite.Add(keepalive), heard.Add(keepalive)), p.lastPing.Add(clockEvery))
	out, since := s.sender.Out()
	if out == 0 {
		return due
	}
	patience := s.options.SilenceTimeout/3 + p.clock.roundTrip
	if !s.lastAck.After(p.lastPing) {
		patience <<= min(p.probes, 6)
	}
	return wakeup.Earlier(due, slices.MaxFunc([]time.Time{since, heard}, time.Time.Compare).Add(patience))
}

// watchBacklog schedules an early check of the backlog. Call it when the office has refused messages or reports a problem.
func (p *liveness) watchBacklog(now time.Time) {
	p.lookAt, p.lookWait = wakeup.Earlier(now.Add(firstLook), p.lookAt), firstLook
}

// reportBacklog adds a Backlog frame if the office's count is out of date. Usually the frame waits for others to share a
// packet with. It is sent alone in two cases: the backlog has drained, or a check that watchBacklog scheduled is due. Only
// such a check is not charged to the reporter's byte allowance.
func (s *session) reportBacklog(frames []link.Frame, now time.Time) []link.Frame {
	p, backlog := &s.liveness, s.backlog()
	drained := p.backlog.Pending > 0 && s.Ledger().InLanes() == 0
	looks := !p.lookAt.IsZero() && !now.Before(p.lookAt)
	if looks {
		p.lookAt, p.lookWait = time.Time{}, 2*p.lookWait
		if p.lookWait < s.options.Keepalive { // with longer waits, the frame can leave with a ping
			p.lookAt = now.Add(p.lookWait)
		}
	}
	shared, left := len(frames) > 0, s.reporter.bytes.left(now)
	switch {
	case backlog == p.backlog:
		return frames
	case looks:
	case drained && left > -mostSaved, shared && left > 0 && now.Sub(p.backlogAt) >= backlogEvery:
		s.reporter.pay(&backlog, now, shared)
	default:
		return frames
	}
	p.backlog, p.backlogAt = backlog, now
	return append(frames, &backlog)
}

func (s *session) backlog() link.Backlog {
	ledger := s.Ledger()
	return link.Backlog{Pending: ledger.InLanes() - min(uint64(max(ledger.InFlight, 0)), ledger.InLanes()), Parked: ledger.Parked}
}
