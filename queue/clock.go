package queue

import (
	"context"
	"time"
)

// Clock tells the time. It must be safe for concurrent use.
type Clock func() Reading

// Reading is the time as a box without a battery knows it.
type Reading struct {
	// Boot identifies the machine's current boot, and Uptime rises steadily for as long as that lasts.
	Boot   string
	Uptime time.Duration
	// Wall may be wrong by decades, and may step. Trusted says that it can be believed.
	Wall    time.Time
	Trusted bool
}

// Moment is a point in time in the form that is stored. It means the same after a reboot or a step of the
// clock. Callers may keep its fields in their own records.
type Moment struct {
	// Boot numbers the machine's boots, and Run is the milliseconds of running time over all of them.
	Boot uint64
	Run  uint64
}

// Age is how long ago a moment was. If it is not Known, at least Elapsed has passed: time powered off
// counts only when the clock was trusted at both ends.
type Age struct {
	Elapsed time.Duration
	Known   bool
}

// Now returns the present moment, without waiting for the writer.
func (q *Queue) Now() Moment {
	return q.core.time.ticker.now()
}

// Age tells how long ago a moment was. It waits for the writer only if that was in an earlier boot.
func (q *Queue) Age(ctx context.Context, then Moment) (Age, error) {
	if now := q.Now(); now.Boot == then.Boot {
		return Age{Elapsed: elapsed(then.Run, now.Run), Known: true}, nil
	}
	return ask(ctx, q, func(c *core) (Age, error) { return c.time.age(then) })
}
