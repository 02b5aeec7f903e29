package judge

import (
	"time"

	"layover/queue"
)

const (
	// strikesToPark is how many strikes park a message that the upstream blames, or leaves unanswered on a working link.
	strikesToPark = 2
	// strikesInLane is how many strikes park a message whose cause is Failed, once the upstream has accepted a later message
	// of the same lane. Until then the whole lane may be failing for a while, so the message gets all its attempts.
	strikesInLane = 5
	// A lane looks ahead once its suspect's failures reach this total weight: weightOfUnanswered for the cause Unanswered, and
	// weightToLookAhead for Failed and Ignored. A message sent in a look ahead arrives out of order and is repeated later.
	// So it takes several failures where they may be due to chance.
	weightToLookAhead  = 3
	weightOfUnanswered = 5
	// briefOutage is how long an upstream may fail everything, as in a restart, before a lane looks ahead.
	// briefLookAhead is how long each look then lasts. Both are multiples of the backoff's first wait.
	briefOutage    = 14
	briefLookAhead = 4

	// shortestSteady is how long a connection must have lasted before its end can be blamed on a message.
	shortestSteady = 400 * time.Millisecond
	// maxMissedTrials is how many connections may end before one is steady. The suspect then goes without that proof.
	maxMissedTrials = 2
	// longestCutWait bounds the wait of a message that the link keeps cutting short.
	longestCutWait = time.Hour
)

// suspect is a message that has failed.
type suspect struct {
	firstCause, cause Cause
	reason            string
	size              int

	firstAt, lastAt time.Time // times of its first and last failures
	weightedAt      time.Time // time of its first failure that was not the link's
	accepted        uint64    // Judge.accepted at its last failure
	seenAt          time.Time

	failures int  // of any kind
	weight   int  // total weight of the failures that were not the link's
	strikes  int  // the part of weight that had a witness
	counts   bool // the try in flight has a witness, so its failure would be a strike
	// parkAs is set when it earned parking during a look ahead. It is parked when it reaches its lane's head.
	parkAs queue.Verdict

	due          time.Time
	wantsWitness bool // an acceptance makes it due
	alone        bool // it must be sent with nothing else on its connection
	hasTurn      bool // it has been given a turn to be sent alone
	lookedPast   bool // its lane has looked past it, since its last witness

	took           time.Duration // from its last sending to the hang-up
	silences, cuts int
	crashes        int  // prompt hang-ups after which the server was gone
	waited         bool // it has already waited in vain for a steady connection
	missedTrials   int  // connections that ended before they were steady enough for it
}

// record takes in a failure, and gives its weight.
func (s *suspect) record(m *queue.Delivery, f *Failure, now time.Time) (weight int, prompt bool) {
	var cut bool
	s.failures++
	s.cause, s.size, s.lastAt, s.hasTurn = f.Cause, m.Size(), now, false
	if f.Cause == Unanswered {
		prompt, cut = f.prompt(s.size), f.likeACut(s.size, s.took)
		s.took, s.waited, s.missedTrials, f.Reason = f.Took, false, 0, HungUpReason
		if prompt && f.ServerGone {
			s.crashes++
		}
		if f.Silent {
			s.silences++
			s.took, f.Reason = 0, SilentReason
		}
	}
	s.reason = f.Reason
	if cut {
		s.weight, s.strikes = 0, 0
	} else {
		weight = f.weight()
	}
	if s.size >= BigMessage && s.failures > 1 && weight == 0 && (!prompt || s.cuts > 0) {
		s.cuts++
		s.reason = CutReason
	}
	if s.weight == 0 {
		s.weightedAt = now
	}
	s.weight += weight
	if s.counts {
		s.strikes += weight
	}
	s.counts = false
	return weight, prompt
}

// witnessed reports whether a failure now would be a strike.
func (j *Judge) witnessed(s *suspect, now time.Time) bool {
	switch {
	case j.witnessAt.After(s.lastAt):
		return true
	case !j.witnessAt.After(j.newFailedAt):
		return false
	case s.firstCause != Unanswered && !j.afterOutage(s):
		return true
	}
	// The suspect's first failure may have been caused by the link or by an outage, and another outage may have begun since
	// the last acceptance. Trying a new message would reveal such an outage. So the older witness counts only after every
	// lane has had time to try one.
	return s.lookedPast && min(now.Sub(j.witnessAt), now.Sub(j.searchedAt)) >= 2*j.longestPause()
}

// mayCrashServer reports whether the server has repeatedly gone away just after this suspect was sent. Behind a proxy, a
// crash looks exactly like a failing link, so this only delays the suspect and never parks it.
func (s *suspect) mayCrashServer() bool { return s.crashes >= 2 }

// afterOutage reports whether a suspect may have first failed while the upstream refused everything.
func (j *Judge) afterOutage(s *suspect) bool { return j.runEndedAt.After(s.firstAt) }

func (j *Judge) longestPause() time.Duration { return min(j.backoff.Max, longestPause) }

func (j *Judge) witnessedInLane(m *queue.Delivery, s *suspect) bool {
	return j.lanes[m.Lane].witnessAt.After(s.firstAt)
}

// verdict is zero unless the message is to be parked.
func (j *Judge) verdict(m *queue.Delivery, s *suspect, now time.Time) queue.Verdict {
	strikes := s.strikes - j.extraStrikesNow(now)
	switch {
	case s.cause == Unanswered:
		// One failed trial gives enough strikes, unless the failures before it may have been the upstream's.
		if s.weight >= weightOfUnanswered && (strikes > strikesToPark || strikes == strikesToPark && !j.afterOutage(s)) {
			return queue.Rejected
		}
	case s.cause != Failed:
		if strikes >= strikesToPark {
			return queue.Rejected
		}
	case s.strikes >= max(m.MaxAttempts-1, 1),
		strikes >= strikesInLane && j.witnessedInLane(m, s),
		strikes >= strikesToPark && j.lanes[m.Lane].exhausted:
		return queue.Exhausted
	}
	return 0
}

// schedule sets the time of a suspect's next try.
func (j *Judge) schedule(m *queue.Delivery, s *suspect, now time.Time) {
	s.due, s.wantsWitness = now, false
	switch {
	case s.reason == CutReason:
		// Each try is paid for in airtime, so these waits outgrow a lane's backoff.
		wait := queue.Backoff{First: j.backoff.First / 2, Max: longestCutWait}.Delay(s.cuts, 1)
		s.due = now.Add(min(max(wait, 3*s.took), longestCutWait))
	case s.cause == Unanswered && s.weight == 0 && s.mayCrashServer():
		// The suspect must wait longer than the reconnect does, or it would again be the first message on the new
		// connection.
		s.due = now.Add(j.backoff.Delay(s.crashes+2, 1))
	case s.cause == Unanswered && s.weight < weightOfUnanswered && j.run.length < manyMessages:
	case !j.witnessed(s, now):
		s.due, s.wantsWitness = j.takeTurn(m, s, now), true
		if !m.BehindSuspect {
			j.wantsWitnessFrom = now
		}
	case s.cause != Failed || j.lanes[m.Lane].exhausted && !m.BehindSuspect:
	case m.BehindSuspect && !j.witnessedInLane(m, s):
		s.due = j.takeTurn(m, s, now)
	default:
		s.due = now.Add(j.backoff.Delay(s.strikes, 1))
	}
}

// turns spaces out the retries that can prove little, such as those without a witness, however many suspects there are.
// Suspects are grouped by their number of failures. A group with fewer failures gets its turns closer together, so that a
// good message does not wait behind the bad ones.
type turns struct {
	next     [6]time.Time // by the number of failures
	failedAt time.Time    // when a retry last failed
}

func (j *Judge) turnsOf(m *queue.Delivery, s *suspect) (t *turns, spacing time.Duration) {
	spacing = queue.Backoff{First: j.backoff.First, Max: j.longestPause()}.Delay(s.failures, 1)
	if m.BehindSuspect {
		return &j.behind, spacing
	}
	return &j.heads, spacing
}

func (j *Judge) takeTurn(m *queue.Delivery, s *suspect, now time.Time) time.Time {
	t, spacing := j.turnsOf(m, s)
	if s.failures > 1 {
		t.failedAt = now
	}
	next := &t.next[min(s.failures, len(t.next))-1]
	*next = now.Add(max(next.Sub(now), 0) + spacing)
	return *next
}

// limitLookAhead keeps a look ahead brief while the upstream seems to be down. The upstream is then likely to
// recover between two looks, so that it gets the lane's head first and the order holds.
func (j *Judge) limitLookAhead(m *queue.Delivery, s *suspect, now time.Time) {
	l := j.lanes[m.Lane]
	l.looked = m.BehindSuspect && (l.looked || s.failures == 1)
	if m.BehindSuspect {
		return
	}
	l.lookUntil = time.Time{}
	if s.cause == Failed && !j.witnessed(s, now) {
		l.lookUntil = now.Add(briefLookAhead * j.backoff.First)
	}
}

// wait is how long it is until a suspect is due.
func (j *Judge) wait(m *queue.Delivery, s *suspect, now time.Time) time.Duration {
	wait := s.due.Sub(now)
	switch {
	case s.wantsWitness && j.witnessed(s, now):
		return 0
	case s.wantsWitness: // a retry may take longer than its turn, and the turns must not then run together
		t, spacing := j.turnsOf(m, s)
		return max(wait, t.failedAt.Add(spacing*3/4).Sub(now))
	case s.cause == Failed && j.witnessedInLane(m, s): // good messages wait behind it
		return min(wait, s.lastAt.Add(8*j.backoff.First).Sub(now))
	}
	return wait
}

// postpone gives a suspect back to the queue. It makes the lane look ahead if that could show whether the suspect is at
// fault.
func (j *Judge) postpone(m *queue.Delivery, s *suspect, now time.Time) queue.Outcome {
	var established bool
	switch s.cause {
	case Refused:
		established = true
	case Unanswered:
		established = s.weight >= weightOfUnanswered+j.extraStrikesNow(now)
	default:
		lasting := j.witnessAt.After(s.firstAt) || s.lastAt.Sub(s.weightedAt) >= briefOutage*j.backoff.First
		established = lasting && s.weight >= weightToLookAhead+j.extraStrikesNow(now)
	}
	// With many suspects, each gets its turns far apart and gains weight slowly. So failing for long enough also establishes
	// it.
	established = established || s.weight > 0 && !j.witnessAt.After(s.firstAt) && now.Sub(s.weightedAt) >= 2*j.longestPause()
	verdict := queue.Later
	if m.BehindSuspect || established && (!j.witnessed(s, now) || s.cause == Failed && !j.witnessedInLane(m, s)) {
		verdict, s.lookedPast = queue.Suspect, true
	}
	return j.outcome(verdict, s, j.wait(m, s, now))
}

func (j *Judge) outcome(verdict queue.Verdict, s *suspect, delay time.Duration) queue.Outcome {
	// The delay is capped, so that the lane wakes during a long wait and tries the messages that have joined it. The cap
	// grows with the number of lanes that have suspects.
	longest := min(j.backoff.Max, longestPause*time.Duration(1+len(j.lanes)/100))
	schedule := &queue.Schedule{Delay: min(delay, longest), Failures: s.failures}
	if s.cause == Failed {
		schedule.Attempts = s.strikes + 1
	}
	return queue.Outcome{Verdict: verdict, Reason: s.reason, Schedule: schedule}
}
