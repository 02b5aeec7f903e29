package uplinktest

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"net/url"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"layover/internal/testrig/mqtttest"
	"layover/queue"
)

var (
	firstSeed = flag.Uint64("seed", 1, "the first seed of the simulation")
	seedCount = flag.Uint64("seeds", 12, "how many seeds the simulation runs")
)

// badCounts are taken in turn, so that a few seeds cover them all.
var badCounts = []int{0, 1, 2, 3, 10, 30, 1, 2, 10, 100, 300, 1000}

const (
	// A live lane publishes this often. Once the link is good and the backoffs are over, none of its
	// messages may take longer than healthyWait, besides the time that a silent upstream costs.
	liveEvery   = 5 * time.Second
	healthyWait = 10 * time.Second
	recovery    = 3 * time.Minute
)

// Simulate checks the judge's rules, at the default timings, for 0 to 1,000 bad messages among good ones.
// The flags -seed and -seeds choose the runs. A seed fixes the messages and the faults, but not the order
// of goroutines or the jitter.
func Simulate(t *testing.T, subject Subject) {
	for seed := *firstSeed; seed < *firstSeed+*seedCount; seed++ {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) { simulate(t, subject, seed) })
		})
	}
}

type simulation struct {
	*site
	random  *rand.Rand
	network *network
	answers []Answer // that its bad messages draw
}

func pick[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

func simulate(t *testing.T, subject Subject, seed uint64) {
	random := rand.New(rand.NewPCG(seed, 0))
	s := &simulation{
		site: newSite(t, subject, queue.Backoff{}, mqtttest.Boot(time.Now(), true).Read), random: random,
		network: newNetwork(pick[time.Duration](random, 1, 10, 50, 300) * time.Millisecond),
	}
	t.Cleanup(func() {
		s.network.set(down)
		time.Sleep(time.Minute) // for the server to learn of it, and close its ends
		s.network.carrying.Wait()
	})
	subject.Serve(t, s.network, s.receiver)
	t.Cleanup(s.close)
	s.options.URLs, s.options.Dial.Connect = []*url.URL{{Scheme: subject.Scheme, Host: "upstream:1"}}, s.network.dial

	bad := min(badCounts[(seed-1)%uint64(len(badCounts))], mostBad)
	s.answers = slices.DeleteFunc(slices.Clone(subject.Refusals), func(a Answer) bool { return a == Lie || a == Silence && bad > 10 })
	if random.IntN(3) > 0 {
		s.answers = []Answer{pick(random, s.answers...)}
	}
	lanes, goodShare, quiet := pick(random, 1, 1, 5, max(bad, 1)), pick(random, 0, 1, 5), random.IntN(3) == 0
	t.Logf("%d bad %v in %d lanes, %d good each, latency %v, quiet %v", bad, s.answers, lanes, goodShare, s.network.latency, quiet)
	for i := range bad {
		s.fill(lanes, random.IntN(2*goodShare+1))
		s.publishBad(fmt.Sprint("lane/", i%lanes), pick(random, s.answers...))
	}
	s.publish(fmt.Sprint("lane/", max(bad-1, 0)%lanes))
	s.start()
	if quiet {
		s.reachesTheLastMessage()
	} else {
		s.faults()
	}
	// The faults may leave the live lane's head one suspect among many, each of which has its turn.
	s.settles(recovery + time.Duration(bad)*(2*time.Second+16*s.network.latency))

	// Now that the link has been good for a while, more bad messages must cost the live lane little.
	s.live(recovery)
	for i := range min(bad, 20) {
		s.publishBad(fmt.Sprint("lane/", i%lanes), pick(random, s.answers...))
		s.publish(fmt.Sprint("lane/", i%lanes))
	}
	s.settles(0)
	s.noticesSilenceInsideABigMessage()
}

// eachBad is the time that one bad message may cost the search for a good one.
func (s *simulation) eachBad() time.Duration {
	cost := 2*time.Second + 40*s.network.latency
	if slices.Contains(s.answers, Silence) {
		return cost + 5*time.Minute
	}
	if slices.Contains(s.answers, Fail) {
		return cost + 30*time.Second
	}
	return 5 * cost
}

// reachesTheLastMessage checks that the uplink gets past the bad messages to a good one, when there is no other traffic to
// show that the upstream works.
func (s *simulation) reachesTheLastMessage() {
	began, limit := time.Now(), 2*time.Minute+time.Duration(s.bad)*s.eachBad()
	for {
		if _, accepted := s.receiver.tally(); len(accepted) > 0 {
			s.Logf("a good message was reached after %v", time.Since(began))
			return
		}
		if time.Since(began) > limit {
			s.Fatalf("no good message was reached in %v", limit)
		}
		time.Sleep(time.Second)
	}
}

// faults runs five minutes of a link that cuts, stalls and lies, and an upstream that refuses everything.
func (s *simulation) faults() {
	for end := time.Now().Add(5 * time.Minute); time.Now().Before(end); {
		s.live(time.Duration(2000+s.random.IntN(20_000)) * time.Millisecond)
		span := time.Duration(s.random.IntN(40_000)) * time.Millisecond
		switch s.random.IntN(5) {
		case 0:
			s.network.set(down)
			s.live(span)
		case 1:
			s.network.set(swallowing)
			s.live(span)
		case 2:
			for life := pick(s.random, 0.1, 0.5, 3) * float64(time.Second); span > 0; {
				lasts := time.Duration(s.random.ExpFloat64() * life)
				s.fill(3, s.random.IntN(2))
				time.Sleep(lasts)
				s.network.set(down)
				s.network.set(up)
				span -= lasts
			}
		case 3:
			answer := pick(s.random, s.subject.Refusals...)
			if answer == Reject && !s.subject.RejectsBatches {
				continue // such an upstream would park every message by name
			}
			s.receiver.refuseAll(answer)
			s.live(pick(s.random, span, 20*span))
		case 4:
			pick(s.random, s.start, s.restart)()
		}
		s.network.set(up)
		s.receiver.refuseAll("")
	}
}

// live passes time, while a lane publishes.
func (s *simulation) live(span time.Duration) {
	for ; span > 0; span -= liveEvery {
		s.publish("live")
		time.Sleep(min(span, liveEvery))
	}
}

// settles waits on a good link until nothing is pending, and checks the rules. The live lane is
// timed once the grace has passed.
func (s *simulation) settles(grace time.Duration) {
	// A message that fails with nothing behind it has all its attempts, which take over an hour.
	healed, limit := time.Now(), 2*time.Hour+time.Duration(s.bad)*s.eachBad()
	for s.ledger().Pending > 0 {
		if time.Since(healed) > limit {
			s.Fatalf("%d messages are still pending after %v", s.ledger().Pending, limit)
		}
		s.live(liveEvery)
	}
	allowed, longest := healthyWait, time.Duration(0)
	if slices.Contains(s.answers, Silence) {
		allowed += time.Minute
		if grace > 0 { // the faults may have made a suspect of the live lane's head, which then waits its turn
			allowed += time.Duration(s.bad) * time.Minute / 2
		}
	}
	for m, took := range s.audit() {
		if m.Topic == "live" && !s.published[m].Before(healed.Add(grace)) {
			longest = max(longest, took)
		}
	}
	seen, _ := s.receiver.tally()
	s.Logf("settled after %v, %d sendings and %d connections; the live lane waited %v", time.Since(healed), seen, s.network.dials.Load(), longest)
	if longest > allowed {
		s.Errorf("the live lane waited longer than %v", allowed)
	}
}

// noticesSilenceInsideABigMessage checks that a link which dies in the middle of a big message is noticed, even with no
// socket counters from a kernel and no measurement of the link's speed.
func (s *simulation) noticesSilenceInsideABigMessage() {
	s.live(time.Minute)
	s.network.swallowBig.Store(true)
	s.submit("camera", strings.Repeat("x", 1<<20))
	time.Sleep(75 * time.Second)
	if state := s.uplink.State(); !strings.Contains(state.LastError, "silent") || time.Since(state.LastErrorAt) > 75*time.Second {
		s.Errorf("a link that died inside a big message was not noticed")
	}
}
