package comparison

import (
	"fmt"
	"maps"
	"net"
	"slices"
	"strings"

	"layover/internal/testrig"
	"layover/internal/testrig/mqtttest"
	"layover/mqtt/broker"
	"layover/mqtt/wire"
)

// counts says how often each thing was seen.
type counts map[string]int

func (c counts) lacks(others counts) (missing []string) {
	for key := range others {
		if c[key] == 0 {
			missing = append(missing, key)
		}
	}
	return missing
}

// traffic is a machine's clients, with one more at each upstream. Each subscribes to everything. In a round, each publishes
// on every topic, with the round's name and its own as the payload.
type traffic struct {
	*machine
	clients []*client
}

func (m *machine) traffic(clients []*client) *traffic {
	for _, u := range m.upstreams {
		mqtttest.Eventually(m.t, "the bridge "+u.name, func() bool { return loggedLogin.MatchString(u.Log()) })
		conn, err := net.Dial("tcp", u.Addr)
		testrig.Must(m.t, err)
		m.t.Cleanup(func() { conn.Close() })
		clients = append(clients, logIn(m.t, conn, wire.Connect{ClientID: "at-" + u.name}))
	}
	tr := &traffic{m, clients}
	tr.subscribe()
	return tr
}

// all has every client send, and returns when all has been answered.
func (tr *traffic) all(packets func(*client) []wire.Packet) {
	for _, c := range tr.clients {
		c.send(packets(c)...)
	}
	mqtttest.Eventually(tr.t, "the answers", func() bool {
		return !slices.ContainsFunc(tr.clients, func(c *client) bool { return !c.answered() })
	})
}

func (tr *traffic) ping() {
	tr.all(func(*client) []wire.Packet { return []wire.Packet{&wire.Ping{Type: wire.PINGREQ}} })
}

func (tr *traffic) subscribe() {
	tr.all(func(*client) []wire.Packet {
		filters := []wire.Subscription{{Filter: "#"}, {Filter: "$aws/#"}, {Filter: broker.BridgeStateTopic("+")}}
		return []wire.Packet{&wire.Subscribe{Subscriptions: filters}}
	})
	tr.ping()
}

func (tr *traffic) publish(round string, retain bool) {
	tr.all(func(c *client) (packets []wire.Packet) {
		for _, topic := range tr.topics {
			packets = append(packets, &wire.Publish{Topic: topic, Payload: []byte(round + " " + c.name + " on " + topic), QoS: 1, Retain: retain})
		}
		return packets
	})
	tr.ping()
}

func (tr *traffic) delivered(round string) counts {
	seen := counts{}
	for _, c := range tr.clients {
		for _, m := range c.messages() {
			if from, ok := strings.CutPrefix(string(m.Payload), round+" "); ok && !m.Retain {
				seen[fmt.Sprintf("to %s on %s from %s", c.name, m.Topic, from)]++
			}
		}
	}
	return seen
}

// crossed reports whether something has passed each bridge, in each direction that it has.
func (tr *traffic) crossed(seen counts) bool {
	keys := slices.Collect(maps.Keys(seen))
	passed := func(to, from string) bool {
		return slices.ContainsFunc(keys, func(key string) bool { return strings.HasPrefix(key, "to "+to) && strings.Contains(key, " from "+from) })
	}
	return !slices.ContainsFunc(tr.upstreams, func(u *upstream) bool {
		return u.sends && !passed("at-"+u.name+" ", "device-") || u.brings && !passed("device-", "at-"+u.name+" ")
	})
}

// await waits until nothing is missing, and names what was if that takes too long.
func (tr *traffic) await(what string, missing func() []string) {
	var last []string
	defer func() {
		if len(last) > 0 {
			tr.t.Logf("%d are missing, such as %q", len(last), last[:min(len(last), 8)])
		}
	}()
	mqtttest.Eventually(tr.t, what, func() bool { last = missing(); return len(last) == 0 })
}

// exchange gives the deliveries of one retained round, which should include those expected. Rounds before it wait for the
// bridges to subscribe. One after it follows the same paths, so that its arrival shows that any repeats have come.
func (tr *traffic) exchange(expected counts) counts {
	tr.await("the bridges to carry messages", func() []string {
		tr.publish("first", false)
		seen := tr.delivered("first")
		if !tr.crossed(seen) {
			return []string{"anything across a bridge"}
		}
		return seen.lacks(expected)
	})
	earlier := "first"
	for _, round := range []string{"second", "third", "measured", "last"} {
		tr.publish(round, round == "measured")
		tr.await("the "+round+" round", func() []string { return tr.delivered(round).lacks(tr.delivered(earlier)) })
		earlier = round
	}
	// An echo is a second copy, which the sets above do not show.
	tr.await("the repeats", func() (missing []string) {
		measured := tr.delivered("measured")
		for key, count := range expected {
			if measured[key] < count {
				missing = append(missing, key)
			}
		}
		return missing
	})
	return tr.delivered("measured")
}

// retained subscribes again, and gives the topics that each client is then sent, with the value of a bridge's state.
func (tr *traffic) retained(expected counts) (seen counts) {
	tr.await("the retained messages", func() []string {
		var before []int
		for _, c := range tr.clients {
			before = append(before, len(c.messages()))
		}
		tr.subscribe()
		tr.ping()
		seen = counts{}
		for i, c := range tr.clients {
			for _, m := range c.messages()[before[i]:] {
				// layover also has each upstream's state under the upstream's name.
				extra := slices.ContainsFunc(tr.upstreams, func(u *upstream) bool { return m.Topic == broker.BridgeStateTopic(u.name) })
				value, _, _ := strings.Cut(string(m.Payload), " ")
				if m.Retain && !extra && !slices.Contains(tr.differences, m.Topic) {
					seen[fmt.Sprintf("to %s on %s = %s", c.name, m.Topic, value)]++
				}
			}
		}
		return seen.lacks(expected)
	})
	return seen
}
