package monitor

import (
	"slices"
	"time"

	"layover/gateway/admin/api"
	"layover/gateway/uplink"
	"layover/queue"
)

const (
	// Rates are taken over rateSpan, growth over growthSpan, and room over trendSpan.
	rateSpan   = time.Minute
	growthSpan = 5 * time.Minute
	trendSpan  = 15 * time.Minute
	// A message that has been pending for less than passingTime, besides any batch delay, is no backlog.
	passingTime = 2 * time.Second
	// A flow has stopped once its rate would have brought missedMessages since the last one.
	missedMessages = 3
	// lossShownFor is how long a drop stays a problem.
	lossShownFor  = time.Hour
	secondsPerDay = 24 * 60 * 60
)

// sample is an upstream's counters at one moment.
type sample struct {
	at                           time.Time
	accepted, delivered, pending uint64
	// lost counts the messages that expired or overflowed. Other drops were asked for, or are damage, which has a
	// problem of its own.
	lost         uint64
	used, intake int64
}

func sampleOf(now time.Time, stats queue.UpstreamStatus) sample {
	return sample{
		at: now, accepted: stats.Accepted, delivered: stats.Delivered, pending: stats.InLanes(), used: stats.Used, intake: stats.Intake,
		lost: stats.Dropped[queue.DroppedExpired] + stats.Dropped[queue.DroppedOverflow],
	}
}

// trend is an upstream's recent past.
type trend struct {
	samples []sample // never empty
	// sendingSince is when the upstream was last disconnected or paused. lastProgress is when it last delivered a
	// message, had nothing to deliver, or was disconnected, paused or held to a limit.
	sendingSince, lastProgress time.Time
	// lastMoved is when it last accepted or delivered a message, and lastBacklog when it last had a backlog.
	lastMoved, lastBacklog time.Time
	lastLoss               time.Time
	peak                   uint64

	// These are read from the store.
	oldest queue.Age
	stuck  queue.LaneInfo

	// These are from before the restart.
	lastRun       lastRun
	earlierIntake intake
}

// intake is what was added to an upstream's use of its share in some time.
type intake struct{ Bytes, Seconds float64 }

func (t *trend) add(now sample) {
	t.samples = append(t.samples[t.index(now.at.Add(-trendSpan)):], now)
}

// observe updates the trend's times and its peak, without adding a sample.
func (t *trend) observe(now sample, pause queue.Pause, link uplink.State) {
	last := t.samples[len(t.samples)-1]
	if !link.Connected || pause != queue.Running {
		t.sendingSince, t.lastProgress = now.at, now.at
	}
	if now.pending == 0 || now.delivered != last.delivered || isLimited(link) {
		t.lastProgress = now.at
	}
	if now.accepted != last.accepted || now.delivered != last.delivered {
		t.lastMoved = now.at
	}
	if now.lost != last.lost {
		t.lastLoss = now.at
	}
	t.peak = max(t.peak, now.pending)
	if now.pending == 0 {
		t.peak, t.stuck = 0, queue.LaneInfo{}
	}
}

// index finds the first sample from a time on, or else the last.
func (t *trend) index(from time.Time) int {
	at, _ := slices.BinarySearchFunc(t.samples, from, func(s sample, from time.Time) int { return s.at.Compare(from) })
	return min(at, len(t.samples)-1)
}

// since returns the sample from a span ago, and the seconds since then. Those are at least one sampling interval, so
// that a rate is not inflated.
func (t *trend) since(now sample, span time.Duration) (then sample, seconds float64) {
	then = t.samples[t.index(now.at.Add(-span))]
	return then, max(now.at.Sub(then.at), sampleEvery).Seconds()
}

// fillRates sets an upstream's rates, and the estimates of drain time and room that follow from them.
func (t *trend) fillRates(up *api.Upstream, now sample, batchDelay time.Duration) {
	recently, _ := t.since(now, passingTime+batchDelay)
	backlog := now.pending > now.accepted-min(recently.accepted, now.accepted)
	if backlog {
		t.lastBacklog = now.at
	}
	up.AcceptRate, up.DeliverRate = t.rates(up, now, backlog)
	up.DrainFrom = t.peak
	sending := up.State == api.Delivering || up.State == api.Limited
	if gain := up.DeliverRate - up.AcceptRate; sending && backlog && gain > 0 {
		up.DrainSeconds = new(float64(now.pending) / gain)
	} else if up.State == api.Delivering {
		up.KeepingUp = !backlog || now.pending <= uint64(up.InFlight)
	}
	if up.Full {
		up.RoomDays = new(0.0)
	} else if in := t.intake(now); in.Bytes > 0 && up.ShareBytes > 0 {
		up.RoomDays = new(float64(max(up.ShareBytes-now.used, 0)) / in.Bytes * in.Seconds / secondsPerDay)
	}
}

// rates gives the messages a second that come in and go out. They cover only the upstream's present state, so that an outage
// does not dilute the rate of its drain, and a drain is not still claimed when it is over.
func (t *trend) rates(up *api.Upstream, now sample, backlog bool) (in, out float64) {
	from, canSend := now.at.Add(-rateSpan), up.Connected && up.State != api.Paused
	if up.Connected && up.Pause == "" {
		from = later(from, t.sendingSince)
	}
	if canSend && !backlog {
		from = later(from, t.lastBacklog.Add(sampleEvery))
	}
	then, seconds := t.since(now, now.at.Sub(from))
	in, out = (float64(now.accepted)-float64(then.accepted))/seconds, (float64(now.delivered)-float64(then.delivered))/seconds
	switch quiet := now.at.Sub(t.lastMoved); {
	case up.State == api.Idle && quiet >= sampleEvery && out*quiet.Seconds() > missedMessages:
		return 0, 0
	case !canSend || up.State == api.Stalled:
		return in, 0
	}
	return in, out
}

// intake covers trendSpan. What this run lacks of that is made up from the run before.
func (t *trend) intake(now sample) intake {
	then, seconds := t.since(now, trendSpan)
	in := intake{float64(now.intake - then.intake), seconds}
	if earlier := t.earlierIntake; earlier.Seconds > 0 {
		lacking := min(max(trendSpan-sampleEvery-now.at.Sub(then.at), 0).Seconds(), earlier.Seconds)
		in.Bytes, in.Seconds = in.Bytes+earlier.Bytes*lacking/earlier.Seconds, in.Seconds+lacking
	}
	return in
}

// growing reports whether the backlog has grown in each minute of growthSpan, to more than a minute's intake,
// although the upstream was free to send.
func (t *trend) growing(now sample) bool {
	if now.at.Sub(t.sendingSince) < growthSpan {
		return false
	}
	after := now
	for span := time.Minute; span <= growthSpan; span += time.Minute {
		earlier, _ := t.since(now, span)
		if earlier.pending >= after.pending {
			return false
		}
		after = earlier
	}
	minuteAgo, _ := t.since(now, time.Minute)
	return now.pending > now.accepted-minuteAgo.accepted
}

// secondsUntilFull extrapolates the backlog's growth. It needs growthSpan of samples, so that a burst is not taken for
// a trend.
func (t *trend) secondsUntilFull(now sample, share int64) (left float64, filling bool) {
	then, seconds := t.since(now, trendSpan)
	minuteAgo, _ := t.since(now, time.Minute)
	if seconds < growthSpan.Seconds() || now.used <= then.used || now.used <= minuteAgo.used {
		return 0, false
	}
	return float64(max(share-now.used, 0)) / float64(now.used-then.used) * seconds, true
}

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}
