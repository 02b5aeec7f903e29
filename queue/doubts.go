package queue

import (
	"math/bits"
	"slices"
	"time"
)

const (
	// manyRefusals in a row, of different messages, say more about the upstream than about them.
	manyRefusals = 8
	// longestHold is the most that an upstream which refuses everything is left alone.
	longestHold = 30 * time.Second
	// Probing goes up to manyRefusals << deepestProbe messages deep.
	deepestProbe = 9
)

// doubts is what an upstream has refused, without saying whose fault it is, since it last accepted
// anything. A message is parked only on evidence that the upstream takes others.
type doubts struct {
	lanes     []*lane // those with a suspect in their window
	refusals  int     // since the last hold
	different int     // messages refused for the first time
	holds     int
	heldUntil uint64
	reason    string // set from the first hold on
}

func (c *core) suspect(l *lane, e *entry) {
	dest, doubts := l.dest, &l.dest.doubts
	if e.seq <= l.suspectThrough && dest.acks > l.suspectAcks {
		e.outcome.Verdict = Rejected // refused, then another accepted, then refused again
		return
	}
	if e.seq > l.suspectThrough {
		l.suspectThrough = e.seq
		doubts.different++
	}
	l.suspectAcks, l.width = dest.acks, 1
	c.touch(l)
	if !slices.Contains(doubts.lanes, l) {
		doubts.lanes = append(doubts.lanes, l)
	}
	if doubts.refusals++; doubts.different < manyRefusals || doubts.refusals < doubts.patience() {
		return
	}
	doubts.holds++
	pause := Backoff{First: c.options.Backoff.First, Max: min(c.options.Backoff.Max, longestHold)}
	doubts.heldUntil = c.time.after(pause.Delay(doubts.holds, c.options.Random.Float64()))
	doubts.refusals, doubts.reason = 0, e.outcome.Reason
	for _, doubted := range slices.Clone(doubts.lanes) {
		c.advance(doubted)
	}
}

// patience is how many refusals end this round. It grows, so that a long run of bad messages is crossed
// in the end, but after the first rounds only now and then, because each probe costs airtime.
func (d *doubts) patience() int {
	depth := d.holds
	if depth > 6 {
		depth = min(bits.TrailingZeros(uint(d.holds)), deepestProbe)
	}
	return manyRefusals << depth
}

func (c *core) onHold(dest *destination) bool {
	if dest.doubts.heldUntil <= c.time.now.Run {
		return false
	}
	c.wakeBy(dest.doubts.heldUntil)
	return true
}

// resolveDoubts follows an acknowledgement. After a few refusals it convicts them. After many, it may
// just as well mean that the upstream was mended, so each suspect gets one more try.
func (c *core) resolveDoubts(dest *destination) {
	doubts := dest.doubts
	if doubts.refusals == 0 && doubts.holds == 0 {
		return
	}
	dest.doubts = noDoubts
	verdict := Rejected
	if doubts.holds > 0 || doubts.refusals >= manyRefusals {
		verdict = Unsent
	}
	for _, l := range doubts.lanes {
		for _, e := range l.window {
			if e.outcome.Verdict == Suspect {
				e.outcome.Verdict = verdict
				l.halted = l.halted || verdict == Unsent
			}
		}
		c.advance(l)
	}
}

var noDoubts doubts
