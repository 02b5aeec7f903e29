package queue_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"layover/queue"
)

// modelTopic is thinning as the manual describes it, for one topic, with no store and no crashes.
type modelTopic struct {
	rule           queue.Thinning
	sent           []string
	held           string // empty if there is none
	sentAt, heldAt time.Duration
	dropped        uint64
}

func (m *modelTopic) unchanged(payload string) bool {
	if len(m.sent) == 0 {
		return false
	}
	last := m.sent[len(m.sent)-1]
	return m.rule.DropRepeats && payload == last || m.rule.Comparison != nil && m.rule.Comparison.Similar([]byte(last), []byte(payload))
}

func (m *modelTopic) publish(now time.Duration, payload string) {
	if m.held != "" {
		m.dropped++
	}
	m.held, m.heldAt = payload, now
	if m.unchanged(payload) && payload == m.sent[len(m.sent)-1] {
		m.held, m.dropped = "", m.dropped+1
	}
	m.tick(now)
}

func (m *modelTopic) tick(now time.Duration) {
	silence := queue.ThinningSilence
	if m.rule.Sample > 0 {
		silence = min(silence, m.rule.Sample)
	}
	tooSoon := len(m.sent) > 0 && now-m.sentAt < m.rule.Sample
	if m.held != "" && !tooSoon && (!m.unchanged(m.held) || now-m.heldAt >= silence) {
		m.sent, m.sentAt, m.held = append(m.sent, m.held), now, ""
	}
}

func randomThinning(random *rand.Rand) *queue.Thinning {
	return &queue.Thinning{
		Sample:      pick(random, 0, 0, time.Minute, time.Hour),
		DropRepeats: random.IntN(2) == 0,
		Comparison:  pick[queue.Comparison](random, nil, band(0), band(2)),
	}
}

func randomPause(random *rand.Rand) time.Duration {
	return pick(random, 0, time.Second, 20*time.Second, time.Minute, 5*time.Minute, 30*time.Minute)
}

// cutPower abandons the queue in the middle of a save, of which nothing lands.
func (r *rig) cutPower(unacknowledged queue.Message) {
	r.store.FailSaves(errDisk)
	r.Submit(writeOf(unacknowledged), nil)
	r.Step()
	r.store.FailSaves(nil)
	r.crash()
}

func TestThinningAgreesWithAModel(t *testing.T) {
	t.Parallel()
	for seed := range uint64(40) {
		random := rand.New(rand.NewPCG(seed, 17))
		r := newRig(t, queue.Options{Limits: queue.Limits{CachedLanes: 2}})
		models, got := make([]modelTopic, 3), make([][]string, 3)
		for i := range models {
			models[i].rule = *randomThinning(random)
		}
		var now time.Duration
		pass := func(pause time.Duration) {
			now += pause
			r.pass(pause)
			for i := range models {
				models[i].tick(now)
			}
		}
		compare := func() {
			for _, d := range r.serve(acceptAll) {
				i, _ := strconv.Atoi(d.Topic)
				got[i] = append(got[i], string(d.Payload))
			}
			var dropped uint64
			for i, model := range models {
				dropped += model.dropped
				if !slices.Equal(got[i], model.sent) {
					t.Fatalf("seed %d, with %+v:\ngot  %q\nwant %q", seed, model.rule, got[i], model.sent)
				}
			}
			equal(t, fmt.Sprint("thinned with seed ", seed), r.ledger("up").Dropped[queue.DroppedThinned], dropped)
		}
		for range 150 {
			pass(randomPause(random))
			i := random.IntN(len(models))
			payload := pick(random, "0", "1", "1", "1:a", "1:b", "3", "9", "unavailable")
			m := thinned(&models[i].rule, strconv.Itoa(i), payload)
			switch random.IntN(12) {
			case 0:
				r.cutPower(m)
			case 1:
				// Running time that no save has recorded would be lost, and the model knows nothing of that.
				save := queue.Write{Records: []queue.Change{{Key: []byte("any")}}}
				_, _ = r.commit(save)
				r.reboot(time.Hour)
				_, _ = r.commit(save)
			case 2:
				compare()
			default:
				r.publish(m)
				models[i].publish(now, payload)
			}
		}
		pass(time.Hour)
		compare()
		equal(t, "pending", r.ledger("up").Pending, 0)
	}
}

// thinningRoutes are the rules in force between two reloads.
type thinningRoutes struct {
	lanes    laneRules
	thinning *queue.Thinning
}

func (t thinningRoutes) Text() string { return fmt.Sprint(t.thinning != nil, " ", t.lanes) }

func (t thinningRoutes) Parse(text string) queue.LaneFunc {
	_, lanes, _ := strings.Cut(text, " ")
	return t.lanes.Parse(lanes)
}

// Each publish may have either of the last two rules, as when it was routed just before a reload. Priorities make lanes
// overtake each other whenever they can.
func TestNoChangeOfThinningLosesOrReordersATopic(t *testing.T) {
	t.Parallel()
	for seed := range uint64(60) {
		random := rand.New(rand.NewPCG(seed, 18))
		r := newRig(t, queue.Options{Limits: queue.Limits{CachedLanes: 1 + random.IntN(4)}})
		var routes [2]thinningRoutes
		reload := func() {
			lanes := pick[laneRules](random, "{topic}", "{topic}", "all", "a/{topic}", "b/{topic}")
			routes = [2]thinningRoutes{{lanes, pick(random, nil, randomThinning(random), randomThinning(random))}, routes[0]}
			if rule := routes[0].thinning; random.IntN(2) == 0 {
				r.ReviewThinning(func(_, _, _ string) *queue.Thinning { return rule })
			}
		}
		reload()
		reload()
		// These have the numbers of the newest messages by topic, with a star for the retained ones.
		published, delivered := map[string]int{}, map[string]int{}
		deliver := func(most int) {
			link := r.Attach("up", queue.LinkOptions{})
			batch := r.take(link, queue.Budget{Messages: most, Bytes: 1 << 30})
			for _, d := range batch {
				_, text, _ := strings.Cut(string(d.Payload), ":")
				number, _ := strconv.Atoi(text)
				if number <= delivered[d.Topic] {
					t.Fatalf("seed %d: on %s, %d came after %d", seed, d.Topic, number, delivered[d.Topic])
				}
				delivered[d.Topic] = number
				if d.Retain {
					delivered[d.Topic+"*"] = number
				}
			}
			r.settle(link, batch, done)
			link.Close()
			r.Step()
		}
		for number := 1; number < 200; number++ {
			by, topic := routes[random.IntN(8)/7], pick(random, "x", "y", "z")
			m := routed(by.lanes, "device", topic, fmt.Sprint(random.IntN(5), ":", number))
			m.Source.Rules, m.Thinning, m.Priority, m.Retain = by, by.thinning, random.IntN(3), random.IntN(3) == 0
			switch random.IntN(16) {
			case 0:
				r.cutPower(m)
			case 1:
				reload()
			case 2, 3:
				deliver(1 + random.IntN(12))
			case 4:
				r.store.FailReads(errDisk)
				r.pass(randomPause(random))
				r.store.FailReads(nil)
			case 5, 6:
				r.pass(randomPause(random))
			default:
				r.publish(m)
				published[topic] = number
				if m.Retain {
					published[topic+"*"] = number
				}
			}
		}
		for range 3 {
			r.pass(time.Hour)
			deliver(1000)
		}
		equal(t, fmt.Sprint("the last values with seed ", seed), fmt.Sprint(delivered), fmt.Sprint(published))
		equal(t, "pending", r.ledger("up").Pending, 0)
	}
}
