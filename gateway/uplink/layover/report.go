package layover

import (
	"context"
	"time"

	"layover/gateway/uplink"
	"layover/internal/link"
)

const (
	// lookEvery is how often a session reads the gateway's status. A new state is reported once two readings in a row agree
	// on it.
	lookEvery = 2 * time.Second
	// lastLookTimeout bounds the last reading of the status, which is taken as a session ends.
	lastLookTimeout = 250 * time.Millisecond
	// figuresEvery is the least time between reports that have only new figures.
	figuresEvery = 5 * time.Minute

	// Reports that have only new figures share an allowance of bytes with Backlog frames, so that their monthly cost does
	// not depend on how often the figures change.
	monthlyAllowance, month = 200_000, 31 * 24 * time.Hour
	// mostSaved is how many bytes of the allowance can be saved up. It is also how far a large change in the backlog may
	// overdraw the allowance.
	mostSaved = 600
	// packetCost is what a frame costs in TLS, TCP and IP, both ways, if it has no other frames to leave with.
	packetCost = 130

	// A change of state is reported at once. A site whose state flaps may send stateBurst such reports, and then one in each
	// stateEvery.
	stateBurst, stateEvery = 10, 10 * time.Minute
)

// allowance is an amount that grows back at a steady rate. It starts full, and may be overdrawn.
type allowance struct {
	most float64
	// each is the time in which one unit grows back.
	each   time.Duration
	fullAt time.Time
}

func (a *allowance) left(now time.Time) float64 {
	return a.most - float64(max(a.fullAt.Sub(now), 0))/float64(a.each)
}

func (a *allowance) spend(amount int, now time.Time) {
	a.fullAt = now.Add(max(a.fullAt.Sub(now), 0) + time.Duration(amount)*a.each)
}

// reporter decides when to tell the office of the gateway's status. It does no I/O. It outlives connections, so that a site
// which reconnects often still sends only what has changed.
type reporter struct {
	// sent is what the office has, or nil if that is not known.
	sent          *link.Status
	sentAt        time.Time
	bytes, states allowance

	// seen is the latest status read on this connection. settled says that the reading before it had the same state.
	seen    *link.Status
	settled bool
	// asked forces the next report to be sent, because the office's operator has changed something.
	asked bool
}

// look is one reading of the gateway's status. asked says that it was taken because the office's operator changed something.
type look struct {
	status link.Status
	asked  bool
}

func newReporter() reporter {
	return reporter{bytes: allowance{most: mostSaved, each: month / monthlyAllowance}, states: allowance{most: stateBurst, each: stateEvery}}
}

// connected resets the reporter for a new connection. digest is Welcome.Reported. If it does not match the status last sent,
// the next report is sent in full.
func (r *reporter) connected(digest uint32) {
	r.seen, r.settled = nil, false
	if r.sent != nil && r.sent.Digest() != digest {
		r.sent = nil
	}
}

func (r *reporter) note(l look) {
	r.settled = r.seen != nil && r.seen.SameState(&l.status)
	r.seen, r.asked = &l.status, r.asked || l.asked
}

// due gives the report to send now, if any. shared says that other frames are leaving.
func (r *reporter) due(now time.Time, shared bool) *link.Report {
	if r.seen == nil {
		return nil
	}
	report, paid := r.sent == nil || r.asked, false
	switch {
	case report, !r.settled:
	case !r.seen.SameState(r.sent) && r.states.left(now) >= 1:
		r.states.spend(1, now)
		report = true
	case muchChanged(r.sent.Pending, r.seen.Pending) || r.sent.Parked != r.seen.Parked:
		paid = r.bytes.left(now) > -mostSaved
	default:
		paid = shared && now.Sub(r.sentAt) >= figuresEvery && r.bytes.left(now) > 0
	}
	if !report && !paid {
		return nil
	}
	changes := r.seen.Since(r.sent)
	r.sent, r.sentAt, r.asked = r.seen, now, false
	if changes.Empty() {
		return nil
	}
	if paid {
		r.pay(changes, now, shared)
	}
	return changes
}

func (r *reporter) pay(frame link.Frame, now time.Time, shared bool) {
	r.bytes.spend(link.SizeOf(frame), now)
	if !shared {
		r.bytes.spend(packetCost, now)
	}
}

// muchChanged reports whether a backlog has at least doubled or halved. It ignores changes as small as a healthy site's
// usual ups and downs.
func muchChanged(a, b uint64) bool {
	low, high := min(a, b), max(a, b)
	return high-low >= max(low, 20)
}

// watchStatus reads the gateway's status until the session ends. That can wait for the disk, so it has its own goroutine.
func (s *session) watchStatus() {
	ticker := time.NewTicker(lookEvery)
	defer ticker.Stop()
	for asked := false; ; {
		status, known := s.status(s.alive)
		if known {
			select {
			case s.looks <- look{status, asked}:
			case <-s.alive.Done():
			}
		}
		select {
		case <-ticker.C:
			asked = false
		case <-s.changed:
			asked = true
		case <-s.alive.Done():
			return
		}
	}
}

func (s *session) status(ctx context.Context) (status link.Status, known bool) {
	if s.options.Operator.Status == nil {
		return status, false
	}
	status, known = s.options.Operator.Status(ctx)
	status.Manage, status.DialEvery = s.options.Manage, s.options.DialEvery
	if !status.Manage {
		status.Verdict = uplink.WithoutQuote(status.Verdict)
		for i := range status.Problems {
			status.Problems[i].Message = uplink.WithoutQuote(status.Problems[i].Message)
		}
	}
	return status, known
}

// addReport adds a report to frames that are about to be sent, if one is due.
func (s *session) addReport(frames []link.Frame, now time.Time) []link.Frame {
	report := s.reporter.due(now, len(frames) > 0)
	if report != nil {
		frames = append(frames, report)
	}
	return frames
}

// goodbye gives the last frames of a session that ends in good order. They may include a last report, so that the office
// sees a pause, or the state in which a dial_every call ended.
func (s *session) goodbye() []link.Frame {
	ctx, cancel := context.WithTimeout(context.Background(), lastLookTimeout)
	defer cancel()
	status, known := s.status(ctx)
	if known {
		s.reporter.seen, s.reporter.settled = &status, true
	}
	report := s.reporter.due(time.Now(), true)
	if report == nil {
		return []link.Frame{&link.Close{}}
	}
	return []link.Frame{report, &link.Close{}}
}
