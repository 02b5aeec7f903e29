// Package judge decides whether a failure is the message's, the upstream's or the link's, for every kind
// of upstream. It does no I/O and reads no clock. For any number of bad messages, in any places:
//
//   - If the upstream would accept a waiting message, that is tried soon, and healthy lanes keep flowing.
//   - A bad message is parked in bounded time, once the upstream has rejected it by name or accepted another.
//   - A good message is not parked, by a bad link or by an upstream that refuses everything for a while.
//
// The terms are these:
//
//   - A suspect is a message that has failed.
//   - A failure's weight is zero if the link may have caused it, and otherwise one or two.
//   - A witness is another message, sent after the suspect last failed, that the upstream accepted. An older
//     one will do if it followed the first failure and no new message has failed since.
//   - A strike is a unit of weight from a failure that had a witness. Enough strikes park the suspect.
//   - A lane looks ahead when it sends a message from behind its suspect, to get a witness.
//
// When a suspect is accepted after all, those that failed together with it are cleared, and for an hour more
// strikes are needed.
//
// uplinktest.Simulate checks the three rules.
package judge

import (
	"maps"
	"math"
	"strings"
	"time"

	"layover/queue"
)

const (
	// manyMessages is how many different messages must fail, with none accepted, before the upstream is the likelier cause.
	manyMessages = 8
	// pauseDoubling sets how fast the pause after each further failed message grows: it doubles every pauseDoubling
	// messages.
	pauseDoubling = 256
	// longestPause is the longest pause in sending to an upstream that accepts nothing.
	longestPause = 30 * time.Second
	// refusalGrace is how long an upstream may refuse, and accept nothing, before that is reported.
	refusalGrace = 10 * time.Second
	// nearby is the distance, in accepted messages, within which one failure makes another likely.
	nearby = 256
	// farApart is a distance at which failures no longer limit what may be sent at once.
	farApart = 1 << 20
	// memory is how long the judge remembers a suspect that it has not seen again. It remembers a false alarm, which is a
	// suspect that was accepted after all, for as long.
	memory = time.Hour
	// maxSuspects bounds what is remembered. Forgetting a suspect only gives it more tries.
	maxSuspects = 16 << 10
	// maxExtraStrikes bounds the further strikes that false alarms call for.
	maxExtraStrikes = 16
)

// Judge holds what is known of one upstream. It is not safe for concurrent use.
type Judge struct {
	backoff  queue.Backoff
	suspects map[key]*suspect
	lanes    map[string]*lane // those that have had a suspect lately
	sweptAt  time.Time

	accepted    uint64
	witnessAt   time.Time // when the latest accepted message was sent
	newFailedAt time.Time // when a message last failed for the first time
	linkLostAt  time.Time
	searchedAt  time.Time // when a suspect last failed without a witness, before its lane had looked past it
	runEndedAt  time.Time // when an acceptance last followed the failures of several messages

	run           run
	refusingSince time.Time // time of the run's first failure that was not the link's
	refusal       Failure   // the latest failure that was not the link's

	// Retries of suspects that have no witness are spaced out in turns. heads has the turns of suspects at the head of a
	// lane, and behind has those of suspects behind another suspect. trials has the turns of suspects that wait to be sent
	// alone.
	heads, behind    turns
	trials           trials
	wantsWitnessFrom time.Time // zero if no lane waits for an acceptance

	// These count accepted messages. gap is the count between the last two new failures, sinceNew is the count since the
	// last new failure, and sinceAny is the count since the last failure of any kind.
	gap, sinceNew, sinceAny int

	extraStrikes   int // strikes that are needed beyond the usual
	extraStrikesAt time.Time
}

// key identifies a message. It includes the topic, because a message's copies share an id and may share a lane.
type key struct{ lane, id, topic string }

func keyOf(m *queue.Delivery) key { return key{m.Lane, m.ID, m.Topic} }

// lane is what is known of a lane beyond its suspects.
type lane struct {
	seenAt    time.Time
	witnessAt time.Time // when its latest accepted message was sent
	run       run
	// lookUntil, if set, is when the lane stops looking ahead and returns to its head. It applies only once looked is set,
	// which says that the look ahead has tried a new message.
	lookUntil time.Time
	looked    bool
	// exhausted says that a message here has used up its attempts. The next ones that fail are parked without the waits.
	exhausted bool
}

// run counts the different messages that have failed since the last acceptance. However long the run gets, the judge keeps
// trying messages to find a good one. It tries them more and more slowly, because each try costs airtime.
type run struct {
	length      int
	pausedUntil time.Time
}

func (r *run) extend(backoff queue.Backoff, now time.Time) {
	r.length++
	if r.length < manyMessages {
		return
	}
	longest := min(backoff.Max, longestPause)
	pause := min(float64(backoff.First/16)*math.Exp2(float64(r.length)/pauseDoubling), float64(longest))
	r.pausedUntil = now.Add(min(max(r.pausedUntil.Sub(now), 0)+time.Duration(pause), longest))
}

// New takes the backoff of the queue's lanes, which sets the pace of all retries.
func New(backoff queue.Backoff) *Judge {
	return &Judge{
		backoff: backoff, suspects: map[key]*suspect{}, lanes: map[string]*lane{},
		gap: farApart, sinceNew: farApart, sinceAny: farApart,
	}
}

// Accepted records an acknowledgement. It reports whether waiting lanes now deserve another try.
func (j *Judge) Accepted(m *queue.Delivery, sentAt, now time.Time) (wake bool) {
	j.accepted++
	j.sinceNew, j.sinceAny = min(j.sinceNew+1, farApart), min(j.sinceAny+1, farApart)
	if j.run.length > 1 {
		j.runEndedAt = now
	}
	j.run, j.refusingSince = run{}, time.Time{}
	if sentAt.After(j.witnessAt) {
		j.witnessAt = sentAt
	}
	if l := j.lanes[m.Lane]; l != nil {
		l.witnessAt, l.run = sentAt, run{}
		if s := j.suspects[keyOf(m)]; s != nil {
			l.exhausted = false
			wake = j.clearAccepted(s, now)
		}
		j.sweep(now)
	}
	if !j.wantsWitnessFrom.IsZero() && sentAt.After(j.wantsWitnessFrom) {
		j.wantsWitnessFrom, j.heads, j.behind, wake = time.Time{}, turns{}, turns{}, true
	}
	return wake
}

// clearAccepted forgets a suspect that was accepted after all. It also forgets the suspects that last failed between the
// same two acceptances, because good messages were evidently failing at that time. It reports whether there were any such
// others.
func (j *Judge) clearAccepted(s *suspect, now time.Time) (others bool) {
	if s.weight > 0 {
		j.extraStrikes, j.extraStrikesAt = min(max(j.extraStrikesNow(now), 2*(s.strikes+1)), maxExtraStrikes), now
	}
	before := len(j.suspects)
	maps.DeleteFunc(j.suspects, func(_ key, other *suspect) bool {
		return other == s || other.accepted == s.accepted && other.cuts == 0
	})
	return before-len(j.suspects) > 1
}

func (j *Judge) extraStrikesNow(now time.Time) int {
	if now.Sub(j.extraStrikesAt) > memory {
		return 0
	}
	return j.extraStrikes
}

// Ruling is the judge's answer to a failure.
type Ruling struct {
	queue.Outcome
	// Explained says that the message is the likely cause, so that a lost connection calls for no backoff.
	Explained bool
}

// Failed records that a message failed, and rules on what becomes of it. The message must be one that was sent alone, one
// that the answer named, or the oldest of those that a lost connection left unanswered.
func (j *Judge) Failed(m *queue.Delivery, f Failure, now time.Time) Ruling {
	j.sinceAny = 0
	if f.Cause == Rejected {
		return j.park(m, &f, queue.Rejected)
	}
	if f.Cause == Unanswered && f.Proof == NoProof {
		if f.SentAt.Before(j.linkLostAt) { // one loss of the link shows on every connection
			return Ruling{Outcome: queue.Outcome{Verdict: queue.Unsent}}
		}
		j.linkLostAt = now
	}
	s, isNew := j.suspect(m, f.Cause, now)
	witnessed := s.counts
	s.lookedPast = s.lookedPast && !j.witnessAt.After(s.lastAt)
	weight, prompt := s.record(m, &f, now)
	if !witnessed && !s.lookedPast {
		j.searchedAt = now
	}
	s.accepted = j.accepted
	if weight > 0 && sameRefusal(m, f.Reason) {
		return j.park(m, &f, queue.Rejected)
	}
	j.observe(m, &f, isNew, weight, now)
	if verdict := j.verdict(m, s, now); verdict != 0 && witnessed && weight > 0 {
		j.lanes[m.Lane].exhausted = verdict == queue.Exhausted
		return j.park(m, &f, verdict)
	}

	wasAlone := s.alone
	// A link fails at any time, so one loss is no reason to single a message out, unless losses are frequent.
	s.alone = !f.Named && (weight > 0 || s.failures > 1 || j.Limit() <= 2 || sameRefusal(m, f.Reason))
	explained := weight > 0 || prompt && s.failures <= 2 && !wasAlone
	if isNew && f.Cause == Refused && !m.BehindSuspect && j.witnessAt.After(f.SentAt) {
		// The upstream has accepted a later one, so it may have been mended since it gave this answer.
		return Ruling{j.outcome(queue.Later, s, 0), true}
	}
	j.schedule(m, s, now)
	j.limitLookAhead(m, s, now)
	if !s.alone && weight == 0 && !m.BehindSuspect {
		return Ruling{queue.Outcome{Verdict: queue.Unsent}, explained}
	}
	return Ruling{j.postpone(m, s, now), explained}
}

// sameRefusal reports whether a message that was retried from parking has failed for the same reason that parked it.
func sameRefusal(m *queue.Delivery, reason string) bool {
	gist, _, _ := strings.Cut(reason, ": ")
	return m.ParkedFor != "" && m.ParkedFor == gist
}

// observe notes what a failure says about the upstream as a whole.
func (j *Judge) observe(m *queue.Delivery, f *Failure, isNew bool, weight int, now time.Time) {
	if isNew {
		j.newFailedAt = now
		j.run.extend(j.backoff, now)
		j.lanes[m.Lane].run.extend(j.backoff, now)
	}
	if isNew || weight == 0 {
		j.narrow(m, f)
	}
	if weight > 0 {
		j.refusal = *f
		if j.refusingSince.IsZero() {
			j.refusingSince = now
		}
	}
}

// narrow updates the distance between failures, from which Limit is computed. It counts only failures that also affect the
// other messages in flight, such as a refused batch or a lost connection.
func (j *Judge) narrow(m *queue.Delivery, f *Failure) {
	if !f.Named && !m.BehindSuspect {
		j.gap, j.sinceNew = j.sinceNew, 0
	}
}

func (j *Judge) park(m *queue.Delivery, f *Failure, verdict queue.Verdict) Ruling {
	s := j.suspects[keyOf(m)]
	if s == nil || s.failures == 1 {
		j.narrow(m, f)
	}
	if s != nil && m.BehindSuspect {
		s.parkAs, s.reason = verdict, f.Reason // the queue will offer it again
	} else {
		delete(j.suspects, keyOf(m))
	}
	if f.Cause == Unanswered && s.failures > 2 && len(j.suspects) == 0 {
		j.gap = farApart // the losses were all this message's
	}
	return Ruling{queue.Outcome{Verdict: verdict, Reason: f.Reason}, true}
}

// LinkFailed records that an idle connection ended while a suspect was waiting to be sent. That shows that the link fails by
// itself. It may have caused the suspect's earlier failures too, so they no longer count against the suspect.
func (j *Judge) LinkFailed(waiting *queue.Delivery) {
	s := j.suspects[keyOf(waiting)]
	if s == nil || s.cause != Unanswered {
		return
	}
	s.weight, s.strikes, s.waited = 0, 0, true
	s.alone = s.size >= BigMessage || s.mayCrashServer()
	s.missedTrials++ // one that is still to go alone must not wait for ever on a link that is never steady
}

// TrialMissed records that a connection ended with other messages in flight, while a suspect was waiting for the connection
// to become steady. That does not clear the suspect. The misses are counted so that the suspect does not wait for ever on a
// link that is always busy and never steady.
func (j *Judge) TrialMissed(waiting *queue.Delivery) {
	if s := j.suspects[keyOf(waiting)]; s != nil {
		s.missedTrials++
	}
}

// Flush makes every retry due.
func (j *Judge) Flush() {
	j.run.pausedUntil, j.heads, j.behind, j.trials = time.Time{}, turns{}, turns{}, trials{}
	for _, s := range j.suspects {
		s.due = time.Time{}
	}
	for _, l := range j.lanes {
		l.run.pausedUntil = time.Time{}
	}
}

// PausedUntil is the time before which nothing should be sent.
func (j *Judge) PausedUntil() time.Time { return j.run.pausedUntil }

// Limit is how many messages should be in flight at once. It is small while failures come close together, and grows with
// each acceptance.
func (j *Judge) Limit() int {
	if j.run.length >= manyMessages {
		return 1
	}
	return j.gap/2 + j.sinceNew + 1
}

// PreferAcceptedLanes reports whether bad messages are about, so that lanes which are known to be good should go first.
func (j *Judge) PreferAcceptedLanes() bool {
	return j.Limit() < nearby || j.sinceAny < nearby && len(j.suspects) > 1
}

// Refusing gives the last failure, if the upstream seems to refuse everything.
func (j *Judge) Refusing(now time.Time) (last Failure, refusing bool) {
	return j.refusal, !j.refusingSince.IsZero() && (j.run.length >= manyMessages || now.Sub(j.refusingSince) > refusalGrace)
}

// Oversize describes a message that the link keeps cutting short.
type Oversize struct {
	Lane           string
	Size, Failures int
}

// Oversize gives the message that has been cut short most often, if any has.
func (j *Judge) Oversize(now time.Time) (worst Oversize, found bool) {
	for key, s := range j.suspects {
		// A suspect that is still in the queue is seen at least once in memory/4, so an older one has left the queue.
		if s.cuts > 0 && s.weight == 0 && s.failures > worst.Failures && now.Sub(s.seenAt) < memory/4 {
			worst, found = Oversize{key.lane, s.size, s.failures}, true
		}
	}
	return worst, found
}

func (j *Judge) suspect(m *queue.Delivery, cause Cause, now time.Time) (s *suspect, isNew bool) {
	j.sweep(now)
	s = j.suspects[keyOf(m)]
	isNew = s == nil
	if isNew {
		s = &suspect{firstAt: now, firstCause: cause, strikes: max(m.Attempts-1, 0)}
		j.suspects[key{strings.Clone(m.Lane), strings.Clone(m.ID), strings.Clone(m.Topic)}] = s
	}
	if j.lanes[m.Lane] == nil {
		j.lanes[strings.Clone(m.Lane)] = &lane{}
	}
	s.seenAt, j.lanes[m.Lane].seenAt = now, now
	return s, isNew
}

// sweep forgets messages that have left the queue some other way.
func (j *Judge) sweep(now time.Time) {
	if max(len(j.suspects), len(j.lanes)) >= maxSuspects {
		clear(j.suspects)
		clear(j.lanes)
	}
	if now.Sub(j.sweptAt) >= time.Minute {
		j.sweptAt = now
		maps.DeleteFunc(j.suspects, func(_ key, s *suspect) bool { return now.Sub(s.seenAt) > memory })
		maps.DeleteFunc(j.lanes, func(_ string, l *lane) bool { return now.Sub(l.seenAt) > memory })
	}
}
