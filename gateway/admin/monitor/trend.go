package monitor

import (
	"slices"
	"time"

	"layover/gateway/admin/api"
	"layover/gateway/uplink"
	"layover/queue"
)

const (
	// Message rates are measured over rateSpan, and the backlog's growth over growthSpan. The estimates of how long the
	// room will last use trendSpan.
	rateSpan   = time.Minute
	growthSpan = 5 * time.Minute
	trendSpan  = 15 * time.Minute
	// A message that has been pending for less than passingTime, besides any batch delay, is no backlog.
	passingTime = 2 * time.Second
	// Traffic counts as stopped once it has been quiet for so long that, at its recent rate, more than missedMessages would
	// have come.
	missedMessages = 3
	// lossShownFor is how long status reports dropped messages as a problem.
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

	// lastRun and earlierIntake are restored from what the previous run saved.
	lastRun       lastRun
	earlierIntake intake
}

// intake is a rate of incoming data: Bytes were added to an upstream's queue in Seconds.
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

// index returns the index of the first sample at or after from. If there is none, it returns that of the last sample.
func (t *trend) index(from time.Time) int {
	at, _ := slices.BinarySearchFunc(t.samples, from, func(s sample, from time.Time) int { return s.at.Compare(from) })
	return min(at, len(t.samples)-1)
}

// since returns the sample from span ago, and the seconds that have passed since it. The seconds are at least one sampling
// interval, so that a rate computed from them is not inflated.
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

// rates returns how many messages a second are accepted and delivered. It measures only since the upstream entered its
// present state. So an outage does not lower the rate of the drain that follows it, and a drain's rate is not reported
// after the drain has ended.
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

// intake returns the upstream's intake over the last trendSpan. If this run is shorter than that, the missing time is
// filled in at the previous run's rate.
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
