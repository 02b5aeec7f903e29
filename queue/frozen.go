package queue

import "slices"

// A receive time that was guessed is corrected once the clock is set, but not after it has been sent: a
// repeat must have the same bytes. So a lane notes how far it has sent each boot's guesses.
type frozenTimes struct {
	boot, through uint64
}

func (l *lane) frozenIn(boot uint64) int {
	return slices.IndexFunc(l.frozen, func(f frozenTimes) bool { return f.boot == boot })
}

// timeOf is the time that a message would be sent with now.
func (c *core) timeOf(l *lane, e *entry) (arrival, error) {
	received := e.received
	if received.basis != timeGuessed {
		return received, nil
	}
	if at := l.frozenIn(received.at.Boot); at >= 0 && l.frozen[at].through >= e.seq {
		received.basis = timeUncertain
		return received, nil
	}
	return c.time.corrected(received)
}

// freezeTime settles the time that a message is sent with.
func (c *core) freezeTime(link *Link, l *lane, e *entry) (err error) {
	if e.sent, err = c.timeOf(l, e); err != nil || e.sent.basis != timeGuessed {
		return err
	}
	e.sent.basis = timeUncertain
	// An earlier boot that was not mapped never will be, so only this one needs a note.
	if boot := e.received.at.Boot; boot == c.time.now.Boot {
		at := l.frozenIn(boot)
		if at < 0 {
			at, l.frozen = len(l.frozen), append(l.frozen, frozenTimes{boot: boot})
		}
		l.frozen[at].through, link.needsSave = e.seq, true
		c.touch(l)
	}
	return nil
}
