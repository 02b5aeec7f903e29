package queue_test

import (
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
	"testing"

	"layover/queue"
)

// laneRules puts every message in the lane that a text with {topic} and {client} gives.
type laneRules string

func (l laneRules) Text() string { return string(l) }

func (laneRules) Parse(text string) queue.LaneFunc {
	return func(_, client, topic, _ string) (string, bool) {
		return strings.Replace(strings.Replace(text, "{topic}", topic, 1), "{client}", client, 1), true
	}
}

func routed(rules laneRules, client, topic, payload string) queue.Message {
	m := message(topic, payload)
	m.Lane, _ = rules.Parse(rules.Text())(m.Upstream, client, topic, topic)
	m.Source = queue.Source{Rules: rules, Client: client, Topic: topic, PerClient: strings.Contains(rules.Text(), "{client}")}
	return m
}

func lanesOf(batch []queue.Delivery) string {
	var lanes []string
	for _, d := range batch {
		lanes = append(lanes, d.Lane)
	}
	return strings.Join(lanes, " ")
}

// Each publish may have any of the last few rules, as when it was routed just before a reload. Priorities and
// backoffs make lanes overtake each other whenever they can.
func TestNoChangeOfRulesReordersATopic(t *testing.T) {
	for seed := range uint64(40) {
		random := rand.New(rand.NewPCG(seed, 3))
		r := newRig(t, queue.Options{Limits: queue.Limits{CachedLanes: 1 + random.IntN(8)}})
		perClient := seed%2 == 0
		forms := []string{"{topic}", "all", "%d", "%d/{topic}"}
		if perClient {
			forms = append(forms, "{client}", "%d/{client}")
		}
		rules, published, delivered, newest := []laneRules{laneRules(pick(random, forms...))}, 0, 0, map[string]int{}
		deliver := func(most int) {
			link := r.Attach("up", queue.LinkOptions{})
			batch := r.take(link, queue.Budget{Messages: most, Bytes: 1 << 30})
			for _, d := range batch {
				client, text, _ := strings.Cut(string(d.Payload), " ")
				number, _ := strconv.Atoi(text)
				order := d.Topic
				if perClient {
					order += client
				}
				if number <= newest[order] {
					t.Fatalf("seed %d: on %s, %d came after %d", seed, order, number, newest[order])
				}
				newest[order] = number
			}
			delivered += len(batch)
			r.settle(link, batch, done)
			link.Close()
			r.Step()
		}
		for step := range 600 {
			switch roll := random.IntN(100); {
			case roll < 20:
				rules = append(rules, laneRules(strings.ReplaceAll(pick(random, forms...), "%d", strconv.Itoa(step))))
			case roll < 90:
				published++
				client := pick(random, "p", "q", "r")
				m := routed(rules[max(0, len(rules)-1-random.IntN(3))], client, pick(random, "a", "b", "c", "d", "e"), fmt.Sprint(client, " ", published))
				m.Priority = random.IntN(5)
				r.publish(m)
			case roll < 98:
				deliver(1 + random.IntN(16))
			default:
				r.crash()
			}
		}
		deliver(published)
		equal(t, "delivered", delivered, published)
		r.publish(routed(laneRules("last"), "p", "a", "p"))
		equal(t, "pins left", r.keysIn('n'), 0)
	}
}

func TestATopicMovesToItsNewLaneOnceItsMessagesHaveLeftTheOld(t *testing.T) {
	r := newRig(t, queue.Options{})
	first, second, third := laneRules("1/{topic}"), laneRules("2/{topic}"), laneRules("3/{topic}")
	r.publish(routed(first, "c", "stuck", "bad"), routed(first, "c", "a", "a1"), routed(second, "c", "a", "a2"), routed(second, "c", "b", "b1"))
	r.publish(routed(third, "c", "b", "b2"))
	equal(t, "lanes", lanesOf(r.serve(refuse(queue.Later))), "1/stuck 1/a 1/a 2/b 2/b")
	r.publish(routed(third, "c", "a", "a3"), routed(third, "c", "b", "b3"))
	equal(t, "lanes while another is stuck", lanesOf(r.serve(acceptAll)), "3/a 3/b")
}

func TestClientsThatShareATopicKeepTheirOwnLanesThroughAChange(t *testing.T) {
	r := newRig(t, queue.Options{})
	r.publish(routed(laneRules("{topic}"), "p", "other", "x"))
	byClient := laneRules("{client}")
	r.publish(routed(byClient, "p", "t", "1"), routed(byClient, "q", "t", "2"), routed(byClient, "p", "t", "3"))
	equal(t, "lanes", lanesOf(r.serve(acceptAll)), "other p q p")
}

// readCounter counts the reads of single keys.
func TestPlacingAMessageCostsNothingExtraUntilRulesChangeAndNoMoreAfterManyChanges(t *testing.T) {
	r := newRig(t, queue.Options{})
	store := r.countCalls()
	cost := func(text, topic string) int {
		before := store.reads
		r.publish(routed(laneRules(text), "c", topic, "x"))
		return store.reads - before
	}
	cost("0/{topic}", "first")
	equal(t, "reads with the same rules", cost("0/{topic}", "second"), 0)
	afterOne := cost("1/{topic}", "t1")
	for n := 2; n < 200; n++ {
		equal(t, "reads", cost(fmt.Sprint(n, "/{topic}"), fmt.Sprint("t", n)), afterOne)
	}
}

func TestPinsDoNotPileUpBehindAStuckLane(t *testing.T) {
	r := newRig(t, queue.Options{})
	r.publish(routed(laneRules("{topic}"), "c", "stuck", "bad"))
	r.serve(refuse(queue.Later))
	link, rules := r.Attach("up", queue.LinkOptions{}), laneRules("all")
	for round := range 15 {
		for n := range 1000 {
			r.Submit(writeOf(routed(rules, "c", fmt.Sprint(round, "/", n), "x")), nil)
		}
		r.settle(link, r.take(link, plenty), done)
	}
	equal(t, "pending", r.ledger("up").Pending, 1)
	if pins := r.keysIn('n'); pins == 0 || pins > 6000 {
		t.Fatalf("15,000 delivered topics left %d pins", pins)
	}
}

func TestAdoptedRulesKeepTheOrderOfABacklogThatHasNoPins(t *testing.T) {
	r := newRig(t, queue.Options{})
	unrouted := func(lane, topic, payload string) queue.Message {
		m := message(lane, payload)
		m.Topic = topic
		return m
	}
	r.publish(unrouted("1/a", "a", "a1"))
	until := r.Status().Generation
	r.publish(unrouted("2/b", "b", "b1"))
	r.AdoptRules([]queue.RulePeriod{{Text: "1/{topic}", Until: until}, {Text: "2/{topic}"}})
	r.Step()
	r.crash()
	third := laneRules("3/{topic}")
	r.publish(routed(third, "c", "a", "a2"), routed(third, "c", "b", "b2"), routed(third, "c", "c", "c1"))
	equal(t, "lanes", lanesOf(r.serve(acceptAll)), "1/a 2/b 1/a 2/b 3/c")
}

// BenchmarkPlacement is the writer's cost of a message during an outage, on 64 topics and a store in memory.
func BenchmarkPlacement(b *testing.B) {
	for _, changes := range []int{-1, 0, 1, 1000} {
		name := fmt.Sprint("changes=", changes)
		if changes < 0 {
			name = "no rules"
		}
		b.Run(name, func(b *testing.B) {
			q, err := queue.OpenStepped(queue.NewMemoryStore(), queue.Options{})
			if err != nil {
				b.Fatal(err)
			}
			rules := laneRules("{topic}")
			for n := range changes {
				q.Submit(writeOf(routed(rules, "c", fmt.Sprint("earlier/", n), "x")), nil)
				rules = laneRules(fmt.Sprint(n, "/{topic}"))
			}
			var writes []queue.Write
			for n := range 64 {
				m := routed(rules, "c", fmt.Sprint("sensor/", n), "21.5")
				if changes < 0 {
					m.Source = queue.Source{}
				}
				writes = append(writes, writeOf(m))
			}
			for n := 0; b.Loop(); n++ {
				q.Submit(writes[n%len(writes)], nil)
				if n%1024 == 0 {
					q.Step()
				}
			}
		})
	}
}
