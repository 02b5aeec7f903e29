package dial

import (
	"fmt"
	"time"

	"github.com/dustin/go-humanize"
)

// limitedGrace is how long LimitedBy keeps reporting a limit after the wait for it ends. A drain under a short window
// alternates between sending and waiting, and should be shown as limited throughout.
const limitedGrace = 3 * time.Second

// String gives a limit as it could be configured.
func (l RateLimit) String() string {
	amount := fmt.Sprint(l.Amount)
	if l.Bytes {
		amount = humanize.IBytes(uint64(l.Amount))
	}
	for _, unit := range []string{"day", "h", "min", "s"} {
		if length := spanUnits[unit]; l.Per == length {
			return amount + "/" + unit
		} else if l.Per%length == 0 {
			return fmt.Sprintf("%s/%d%s", amount, l.Per/length, unit)
		}
	}
	return fmt.Sprintf("%s/%dms", amount, l.Per.Milliseconds())
}

// LimitedBy is the rate limit that messages are waiting for, or zero if there is none.
func (p *Pacer) LimitedBy() RateLimit {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	if time.Now().After(p.limitedUntil) {
		return RateLimit{}
	}
	return p.limitedBy
}

// LimitedBy is as for a Pacer.
func (l *WireLimits) LimitedBy() RateLimit { return l.pacer.LimitedBy() }

// noteLimited records that sending has to wait, and blames the fullest window. While messages are in flight, the real cause
// may be that their answers are late. So in that case the limit is blamed only for limitedGrace. The caller must hold the
// mutex.
func (p *Pacer) noteLimited(now time.Time) {
	var most float64
	for i := range p.windows {
		w := &p.windows[i]
		if fullness := float64(w.used(now, p.out)) / float64(w.Amount); w.sum > 0 && fullness > most {
			most, p.limitedBy, p.limitedUntil = fullness, w.RateLimit, now.Add(limitedGrace)
			if p.out.messages == 0 {
				p.limitedUntil = w.nextChange(now).Add(limitedGrace)
			}
		}
	}
}
