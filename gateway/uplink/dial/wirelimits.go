package dial

import (
	"context"
	"math"
	"time"

	"layover/internal/wakeup"
	"layover/queue"
)

// leastAllowance is the fewest bytes that are worth a packet of ordinary messages.
const leastAllowance = 512

// WireLimits holds an upstream to rate limits on the bytes that it sends, for a kind that compresses and so learns what
// messages cost only as it packs them. Its windows are kept and saved as a Pacer's are. It is safe for concurrent use.
type WireLimits struct{ pacer *Pacer }

// NewWireLimits takes limits in bytes, and carries on from the windows that the queue holds for the upstream.
func NewWireLimits(q *queue.Queue, upstream string, limits []RateLimit, clock Clock) (*WireLimits, error) {
	pacer, err := newPacer(q, "u/wire-pace/"+upstream, limits, clock, nil)
	return &WireLimits{pacer}, err
}

// Allowance is how many bytes may be sent now.
type Allowance struct {
	// Ordinary is the allowance for messages of ordinary priority. Raised is the allowance for raised priorities, which may
	// use all of a long window's reserve at once.
	Ordinary, Raised int64
	// Changes is when to ask again. It is zero unless ordinary messages must wait.
	Changes time.Time
}

// Allowance gives what all the limits allow.
func (l *WireLimits) Allowance() Allowance {
	p, now := l.pacer, time.Now()
	p.mutex.Lock()
	defer p.mutex.Unlock()
	a := Allowance{Ordinary: math.MaxInt64, Raised: math.MaxInt64}
	for i := range p.windows {
		w := &p.windows[i]
		free, room, least := w.Amount-w.used(now, load{}), w.room(now, load{}), min(leastAllowance, w.Amount/4)
		if room > 0 && free >= least {
			room = max(room, least)
		} else {
			room, a.Changes = 0, wakeup.Earlier(a.Changes, w.nextChange(now))
			p.noteLimited(now)
		}
		a.Ordinary, a.Raised = min(a.Ordinary, room), min(a.Raised, max(free, 0))
	}
	return a
}

// Spend counts bytes that are about to be sent, or just have been. It may wait for a save.
func (l *WireLimits) Spend(ctx context.Context, bytes int64) {
	p, now, sending := l.pacer, time.Now(), load{bytes: bytes}
	p.mutex.Lock()
	for i := range p.windows {
		p.windows[i].send(now, load{}, sending)
		p.windows[i].answer(now, sending)
	}
	p.mutex.Unlock()
	p.reserve(ctx, sending)
}

// Save stores the windows exactly, for the next WireLimits. Call it when nothing more will be sent.
func (l *WireLimits) Save() { l.pacer.Save() }
