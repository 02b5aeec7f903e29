package service

import (
	"context"
	"fmt"
	"time"

	"github.com/coreos/go-systemd/v22/daemon"
)

const (
	// While the program starts, systemd is asked every extendEvery to wait extendBy more.
	extendEvery = 10 * time.Second
	extendBy    = 90 * time.Second
	// maxStartTime leaves room to salvage a big store on a slow card, and still ends a start that hangs.
	maxStartTime = 6 * time.Hour
)

// notifier speaks sd_notify(3).
type notifier struct {
	send func(state string)
	// watchdog is the timeout of systemd's watchdog, or zero if that is off.
	watchdog time.Duration
}

// systemdNotifier does nothing outside systemd. It drops errors: systemd's own timeouts deal with a message that is
// lost, and the next may get through.
func systemdNotifier() notifier {
	watchdog, _ := daemon.SdWatchdogEnabled(false)
	return notifier{send: func(state string) { _, _ = daemon.SdNotify(false, state) }, watchdog: watchdog}
}

// extendStart keeps systemd from timing the start out, until ctx ends.
func (n notifier) extendStart(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, maxStartTime)
	defer cancel()
	every(ctx, extendEvery, func() { n.send(fmt.Sprintf("EXTEND_TIMEOUT_USEC=%d", extendBy.Microseconds())) })
}

// feedWatchdog sends systemd's watchdog a keep-alive whenever progress has changed, until ctx ends.
func (n notifier) feedWatchdog(ctx context.Context, progress func() uint64) {
	if n.watchdog == 0 {
		return
	}
	last := progress()
	every(ctx, n.watchdog/8, func() {
		if now := progress(); now != last {
			last = now
			n.send(daemon.SdNotifyWatchdog)
		}
	})
}

// reload tells systemd when a reload starts and ends. It reports ready after a failure too, since the old configuration
// goes on serving.
func (n notifier) reload(apply func() error) {
	n.send(daemon.SdNotifyReloading + "\n" + daemon.SdNotifyMonotonicUsec())
	_ = apply() // the program logs a failure, and has it in its status
	n.send(daemon.SdNotifyReady)
}

// showStatus gives systemd the program's status whenever that has changed, until ctx ends.
func (n notifier) showStatus(ctx context.Context, status func() string) {
	shown := ""
	every(ctx, time.Second, func() {
		if now := status(); now != shown {
			shown = now
			n.send("STATUS=" + now)
		}
	})
}

func every(ctx context.Context, period time.Duration, f func()) {
	ticker := time.NewTicker(period)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
			f()
		}
	}
}
