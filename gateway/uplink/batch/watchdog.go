package batch

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"layover/gateway/uplink/dial"
)

// answer is what came of one request.
type answer struct {
	err    error
	silent bool   // the watchdog ended it. The server may have processed it all the same.
	taken  []bool // Partial.Taken, if the result was a Partial; err is then Partial.Err

	bytes               int64         // of the request, on the wire
	began               time.Time     // when it had a connection
	took                time.Duration // from then to its end
	roundTrip, crossing time.Duration // what the gauge expected
}

var errSilent = errors.New("the connection went silent")

// Conn is a *dial.Conn, or several that serve one request and are judged as one.
type Conn interface {
	Progress() dial.Progress
	Discard()
	Abort()
}

// Watch tells the driver that the Ping or Send which was given ctx has a connection to itself from now on.
// The driver then judges that request by the connection's progress, and otherwise by time alone.
func Watch(ctx context.Context, conn Conn) {
	if w, ok := ctx.Value(watchdogKey{}).(*watchdog); ok {
		w.use.Store(&connUse{conn: conn, since: time.Now(), sentBefore: conn.Progress().Sent})
	}
}

type watchdogKey struct{}

// watchdog ends a request on which nothing has moved for too long.
type watchdog struct {
	*session
	flight   *flight
	began    time.Time
	size     int // of the messages
	silences int // how often the messages have timed out before; each time lengthens the timeout
	use      atomic.Pointer[connUse]
}

type connUse struct {
	conn       Conn
	since      time.Time
	sentBefore int64
}

// exchange makes one request under a watchdog.
func (s *session) exchange(ctx context.Context, size, silences int, request func(context.Context) error) *answer {
	ctx, cancel := context.WithCancelCause(ctx)
	w := &watchdog{session: s, flight: s.gauge.start(), began: time.Now(), size: size, silences: silences}
	var watching sync.WaitGroup
	watching.Go(func() { w.watch(ctx, cancel) })

	a := &answer{err: request(context.WithValue(ctx, watchdogKey{}, w)), began: w.began, bytes: int64(size)}
	if partial, ok := errors.AsType[*Partial](a.err); ok {
		a.err, a.taken = partial.Err, partial.Taken
	}
	if use := w.use.Load(); use != nil {
		a.began, a.bytes = use.since, use.conn.Progress().Sent-use.sentBefore
	}
	a.took, a.bytes = max(time.Since(a.began), time.Microsecond), max(a.bytes, 1)
	if a.err != nil && errors.Is(context.Cause(ctx), errSilent) {
		a.err, a.silent = context.Cause(ctx), true
	}
	cancel(nil)
	watching.Wait()
	w.flight.finish(size, a)
	return a
}

func (w *watchdog) watch(ctx context.Context, cancel context.CancelCauseFunc) {
	silenceTimeout := w.options.SilenceTimeout << min(w.silences, 3)
	tick := time.NewTicker(max(silenceTimeout/16, time.Millisecond))
	defer tick.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-tick.C:
		}
		// Without a connection to look at, the request may still be dialling, and then have all to send.
		quiet, handed, unreachable := time.Since(w.began), int64(w.size), false
		limit := silenceTimeout + w.Dialer.Timeout()
		use := w.use.Load()
		if use != nil {
			progress := use.conn.Progress()
			quiet, limit = min(time.Since(use.since), time.Since(progress.LastMoved)), silenceTimeout
			handed, unreachable = max(progress.Acked-use.sentBefore, 0), progress.Unreachable
		}
		if roundTrip, crossing := w.flight.expect(handed); !unreachable {
			limit += 2*roundTrip + min(2*crossing, w.LongestCrossing(handed, w.silences))
		}
		if quiet <= limit {
			continue
		}
		if use != nil {
			// What has not left yet must not arrive after its retry.
			use.conn.Discard()
			defer use.conn.Abort()
		}
		cancel(fmt.Errorf("%w for %v", errSilent, quiet.Round(100*time.Millisecond)))
		return
	}
}
