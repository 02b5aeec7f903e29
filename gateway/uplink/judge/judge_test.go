package judge_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"layover/gateway/uplink/judge"
	"layover/queue"
)

// driver calls a judge as an uplink would, one message at a time.
type driver struct {
	*judge.Judge
	now time.Time
}

func newDriver() *driver {
	return &driver{judge.New(queue.Backoff{First: time.Second, Max: 5 * time.Minute}), time.Unix(1e9, 0)}
}

func message(name string) *queue.Delivery {
	lane, _, _ := strings.Cut(name, ".")
	m := &queue.Delivery{ID: name, MaxAttempts: 20}
	m.Lane = lane
	return m
}

func (c *driver) tick() time.Time {
	c.now = c.now.Add(10 * time.Millisecond)
	return c.now
}

// await passes time until a message may be sent.
func (c *driver) await(m *queue.Delivery) {
	for {
		plan := c.Plan(m, judge.Connection{}, c.tick())
		if plan.Action != judge.Settle {
			return
		}
		c.now = c.now.Add(plan.Outcome.Schedule.Delay)
	}
}

func (c *driver) fail(m *queue.Delivery, f judge.Failure) (parked bool) {
	c.await(m)
	f.SentAt = c.tick()
	verdict := c.Failed(m, f, c.tick()).Verdict
	return verdict == queue.Rejected || verdict == queue.Exhausted
}

func (c *driver) accept(m *queue.Delivery) {
	c.await(m)
	c.Accepted(m, c.tick(), c.tick())
}

// In a script, "+a" accepts the message a, and "a" fails it. "a*3" is three times. a.1 is in the lane of a.
func TestWhatParksAMessage(t *testing.T) {
	refused, failed := judge.Failure{Cause: judge.Refused}, judge.Failure{Cause: judge.Failed}
	trial, cut := judge.Failure{Cause: judge.Unanswered, Proof: judge.Steady}, judge.Failure{Cause: judge.Unanswered}
	for name, test := range map[string]struct {
		failure judge.Failure
		script  string
		parked  bool // by the last step, and by no other
	}{
		"rejected by name":                         {judge.Failure{Cause: judge.Rejected}, "x", true},
		"refused around an acceptance":             {refused, "x +a x x", true},
		"refused after the last acceptance":        {refused, "+a x*50", false},
		"refused while new messages are too":       {refused, "x +a y x*50", false},
		"refused between acceptances":              {refused, "x +a y x +b z x", true},
		"cleared with those that failed with it":   {refused, "x y +a +y x*50", false},
		"refused after a false alarm":              {refused, "y +y x +a x*4", true},
		"failed while other lanes flow":            {failed, "x +a x*19", true},
		"failed while its own lane flows":          {failed, "x +x.1 x*5", true},
		"failed with all else":                     {failed, "x y x*50", false},
		"unanswered on a steady link":              {trial, "x x +a x", true},
		"unanswered in an outage, and in the next": {trial, "x*3 y +a x", false},
		"unanswered with no proof of the link":     {cut, "x +a x +b x +c x +d x +e x +f x", false},
	} {
		c, parked := newDriver(), false
		for step := range strings.FieldsSeq(test.script) {
			who, repeat, _ := strings.Cut(step, "*")
			times := 1
			_, _ = fmt.Sscan(repeat, &times)
			for range times {
				if parked {
					t.Errorf("%s: parked before the end, at %s", name, step)
				}
				if accepted, ok := strings.CutPrefix(who, "+"); ok {
					c.accept(message(accepted))
				} else {
					parked = c.fail(message(who), test.failure)
				}
			}
		}
		if parked != test.parked {
			t.Errorf("%s: parked is %v", name, parked)
		}
	}
}

func TestARetriedMessageGoesStraightBackOnlyOnTheSameRefusal(t *testing.T) {
	for reason, want := range map[string]bool{"HTTP 400 Bad Request: line 7": true, "HTTP 500 Internal Server Error": false} {
		m := message("x")
		m.ParkedFor = "HTTP 400 Bad Request"
		if parked := newDriver().fail(m, judge.Failure{Cause: judge.Refused, Reason: reason}); parked != want {
			t.Errorf("%s: parked is %v", reason, parked)
		}
	}
}

// An upstream that hangs up on a big message keeps time, and a link that cuts it does not.
func TestABigMessageIsBlamedOnlyForHangUpsThatKeepTime(t *testing.T) {
	for name, test := range map[string]struct {
		took     []time.Duration // in milliseconds
		crossing time.Duration
		parked   bool
	}{
		"at once":                      {[]time.Duration{50, 50, 50}, 0, true},
		"always after the same time":   {[]time.Duration{3000, 3000, 3100, 2900}, 0, true},
		"at any time":                  {[]time.Duration{3000, 1000, 1000, 4000, 4000, 4000, 900}, 0, false},
		"before it could have arrived": {[]time.Duration{3000, 3000, 3000, 3000, 3000, 3000}, time.Minute, false},
	} {
		c, m, parked := newDriver(), message("x"), false
		m.Payload = make([]byte, 100_000)
		for _, took := range test.took {
			c.accept(message("other"))
			parked = parked || c.fail(m, judge.Failure{
				Cause: judge.Unanswered, Proof: judge.Steady, Took: took * time.Millisecond, RoundTrip: 50 * time.Millisecond, Crossing: test.crossing,
			})
		}
		if _, oversize := c.Oversize(c.now); parked != test.parked || oversize == parked {
			t.Errorf("%s: parked is %v, and too big for the link %v", name, parked, oversize)
		}
	}
}

// The table in docs/failures.md.
func TestTheSearchForAGoodMessageSlowsAndNeverStops(t *testing.T) {
	c := newDriver()
	var paused time.Duration
	reached := map[int][2]time.Duration{100: {6 * time.Second, 8 * time.Second}, 1000: {4 * time.Minute, 6 * time.Minute}, 2300: {150 * time.Minute, 4 * time.Hour}}
	for n := 1; n <= 3000; n++ {
		c.fail(message(fmt.Sprint(n)), judge.Failure{Cause: judge.Refused})
		pause := max(c.PausedUntil().Sub(c.now), 0)
		paused, c.now = paused+pause, c.now.Add(pause)
		if bounds, listed := reached[n]; pause > 30*time.Second || listed && (paused < bounds[0] || paused > bounds[1]) {
			t.Fatalf("after %d messages it has paused for %v, last for %v", n, paused, pause)
		}
	}
	c.fail(message("last"), judge.Failure{Cause: judge.Refused})
	c.accept(message("good"))
	if c.PausedUntil().After(c.now) {
		t.Error("an acceptance did not end the pause")
	}
}

func TestMessageAtWhichTheServerKeepsGoingAwayWaitsAndIsNotParked(t *testing.T) {
	for _, serverGone := range []bool{false, true} {
		j, now := judge.New(queue.Backoff{First: time.Second, Max: 5 * time.Minute}), time.Unix(1e9, 0)
		var m queue.Delivery
		m.Lane, m.ID = "bad", "1"
		for range 20 {
			now = now.Add(time.Second)
			ruling := j.Failed(&m, judge.Failure{Cause: judge.Unanswered, ServerGone: serverGone, SentAt: now}, now)
			if ruling.Verdict != queue.Unsent && ruling.Verdict != queue.Later {
				t.Fatalf("the ruling is %+v", ruling)
			}
			j.LinkFailed(&m)
		}
		if waits := j.Plan(&m, judge.Connection{}, now.Add(time.Minute)).Action == judge.Settle; waits != serverGone {
			t.Errorf("with the server gone: %v, it waits: %v", serverGone, waits)
		}
	}
}

func TestOneHangUpAtTheEndOfALongOutageKeepsTheLanesOrder(t *testing.T) {
	c, m := newDriver(), message("x")
	c.fail(m, judge.Failure{Cause: judge.Unanswered})
	c.now = c.now.Add(10 * time.Minute)
	c.await(m)
	// The link came back between this try and the ping that followed it.
	ruling := c.Failed(m, judge.Failure{Cause: judge.Unanswered, Proof: judge.Pinged, SentAt: c.tick()}, c.tick())
	if ruling.Verdict == queue.Suspect {
		t.Error("the lane looks ahead")
	}
}

func TestABigSuspectDoesNotWaitForEverOnAnIdleLinkThatIsNeverSteady(t *testing.T) {
	c, m := newDriver(), message("x")
	m.Payload = make([]byte, judge.BigMessage)
	for range 2 {
		c.fail(m, judge.Failure{Cause: judge.Unanswered, Took: 300 * time.Millisecond})
	}
	c.await(m)
	plan := func() judge.Plan {
		return c.Plan(m, judge.Connection{Age: time.Millisecond, RoundTrip: 600 * time.Millisecond}, c.tick())
	}
	for range 2 {
		if got := plan(); got.Action != judge.Trial || got.Steady == 0 {
			t.Fatalf("it does not wait for a steady connection: %+v", got)
		}
		c.LinkFailed(m)
	}
	if got := plan(); got.Action != judge.Trial || got.Steady != 0 {
		t.Errorf("it is not sent at once: %+v", got)
	}
}

func TestASuspectDoesNotWaitForEverOnABusyLinkThatIsNeverSteady(t *testing.T) {
	c, m := newDriver(), message("x")
	for range 2 {
		c.fail(m, judge.Failure{Cause: judge.Unanswered, Took: 20 * time.Second})
	}
	steady := func() time.Duration { return c.Plan(m, judge.Connection{Age: time.Second}, c.tick()).Steady }
	for range 2 {
		if steady() < time.Minute {
			t.Fatalf("it asks for a connection of only %v", steady())
		}
		c.TrialMissed(m)
	}
	if steady() != 0 {
		t.Errorf("it still waits for a connection of %v", steady())
	}
}
