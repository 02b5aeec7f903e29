package broker_test

import (
	"fmt"
	"slices"

	"layover/mqtt/topic"
	"layover/mqtt/wire"
)

var subscriptionRules = []rule{
	{"several filters at once", "2.3.1-7 3.8.4-1,2,4,5 3.9.3-1,2", "2.2.1-6 3.8.4-1,2,5..7 3.9.3-1,2", func(s *site) {
		s.policy.Limits.MaxSubscriptions = 3
		s.broker.SetPolicy(s.policy)
		c := s.connect("c")
		c.Send(&wire.Subscribe{ID: 300, Subscriptions: []wire.Subscription{{Filter: "a", QoS: 2}, {Filter: "b"}, {Filter: "c", QoS: 1}, {Filter: "d"}}})
		c.Expect(&wire.Suback{Type: wire.SUBACK, ID: 300, Reasons: []wire.Reason{2, 0, 1, wire.QuotaExceeded}})
		s.connect("p").pub("d", "", 1).pub("c", "", 1).pub("b", "", 1)
		c.gets("c", "")
		c.gets("b", "")
	}},
	{"subscribing again replaces", "3.8.4-3", "3.8.4-3,4", func(s *site) {
		p := s.connect("p").retain("a", "kept", 1)
		c := s.connect("c").sub("a", 1)
		c.gets("a", "kept")
		equal(s, "the QoS", c.sub("a", 0).gets("a", "kept").QoS, 0)
		p.pub("a", "live", 1)
		equal(s, "the QoS", c.gets("a", "live").QoS, 0)
		c.quiet()
	}},
	{"the lower QoS wins", "3.8.4-6", "3.8.4-8 4.8.2-3", func(s *site) {
		c, p := s.connect("c"), s.connect("p")
		for _, prefix := range []string{"", "$share/g/"} {
			for n := range byte(9) {
				name := fmt.Sprint(len(prefix), n)
				c.sub(prefix+name, n/3)
				p.pub(name, "", n%3)
				equal(s, "the QoS", c.gets(name, "").QoS, min(n/3, n%3))
			}
		}
	}},
	{"overlapping filters give one copy", "3.3.5-1", "3.3.4-2..4", func(s *site) {
		c := s.connect("c", persistent)
		for i, filter := range []string{"a/#", "a/+", "a/b"} {
			c.Send(&wire.Subscribe{ID: 1, SubscriptionID: uint32(i * 1000), Subscriptions: []wire.Subscription{{Filter: filter, QoS: byte(2 - i)}}})
			c.Expect(&wire.Suback{Type: wire.SUBACK, ID: 1, Reasons: []wire.Reason{wire.Reason(2 - i)}})
		}
		s.connect("p").pub("a/b", "", 2)
		got := c.gets("a/b", "")
		equal(s, "the QoS", got.QoS, 2)
		equal(s, "the subscription ids", fmt.Sprint(slices.Sorted(slices.Values(got.SubscriptionIDs))), pick(s, "[1000 2000]", "[]"))
		c.quiet()
	}},
	{"no local", "", "3.8.3-3", func(s *site) {
		c := s.connect("c").subWith(wire.Subscription{Filter: "a", NoLocal: true}).pub("a", "own", 1).quiet()
		s.connect("p").pub("a", "other", 1)
		c.gets("a", "other")
	}},
	{"unsubscribing", "3.10.4-1..6", "3.10.4-1..6 3.11.3-1,2", func(s *site) {
		c, p := s.connect("c").sub("a/+", 2).sub("b", 0).sub("c/+", 0), s.connect("p").pub("a/1", "begun", 2)
		begun := c.peek("a/1", "begun")
		c.Send(&wire.Unsubscribe{ID: 400, Filters: []string{"a/+", "c/#", "b"}}, &wire.Unsubscribe{ID: 401, Filters: []string{"b"}})
		c.Expect(&wire.Suback{Type: wire.UNSUBACK, ID: 400, Reasons: []wire.Reason{0, wire.NoSubscriptionExisted, 0}},
			&wire.Suback{Type: wire.UNSUBACK, ID: 401, Reasons: []wire.Reason{wire.NoSubscriptionExisted}})
		c.Acknowledge(begun)
		p.pub("a/1", "", 1).pub("b", "", 1).pub("c/1", "", 1)
		c.gets("c/1", "")
	}},
	{"wildcards", "3.3.2-3 4.7.2-1", "3.3.2-3 4.7.2-1", func(s *site) {
		names := []string{"$x/a", "/", "/a", "a", "a/", "a/b", "a/b/c", "ab"}
		p := s.connect("p")
		for filter, want := range map[string][]string{
			"#": names[1:], "+": {"a", "ab"}, "a/#": {"a", "a/", "a/b", "a/b/c"}, "a/+": {"a/", "a/b"}, "+/a": {"/a"},
			"+/+": {"/", "/a", "a/", "a/b"}, "$x/#": {"$x/a"}, "a/+/c": {"a/b/c"}, "/#": {"/", "/a"}, "a": {"a"},
		} {
			for _, name := range names {
				p.retain(name, "kept", 1)
			}
			c := s.connect("c").sub(filter, 0)
			for _, name := range names {
				p.pub(name, "live", 1)
			}
			for _, payload := range []string{"kept", "live"} {
				for _, name := range want {
					c.gets(name, payload)
				}
			}
			c.quiet().Disconnect()
		}
	}},
	{"bad filters", "4.7.1-2,3 4.7.3-1", "4.7.1-1,2 4.7.3-1 4.8.2-1,2", func(s *site) {
		for _, filter := range []string{"", "a#", "#/a", "a+", "+a/b", "$share//a", "$share/g", "$share/g/", "$share/+/a", "$share/g#/a"} {
			c := s.connect("c")
			c.Send(&wire.Subscribe{ID: 1, Subscriptions: []wire.Subscription{{Filter: filter}}})
			// To MQTT 3, a faulty share may be a filter like any other.
			if s.version == wire.V5 || topic.CheckFilter(filter) == nil {
				c.Expect(&wire.Suback{Type: wire.SUBACK, ID: 1, Reasons: []wire.Reason{wire.TopicFilterInvalid}})
			} else {
				c.ExpectClosed()
			}
			equal(s, "subscriptions", s.stats().Subscriptions, 0)
		}
	}},
	{"a shared QoS 2 message stays with its subscriber", "", "4.8.2-4,5", func(s *site) {
		c, other := s.connect("c", persistent).sub("$share/g/a", 2), s.connect("other").sub("$share/g/a", 2)
		p := s.connect("p").pub("a", "1", 2)
		c.peek("a", "1")
		c.vanish()
		p.pub("a", "2", 2).pub("a", "3", 2)
		other.peek("a", "2")
		other.peek("a", "3")
		c = s.connect("c", persistent)
		c.peek("a", "1")
		c.quiet().vanish()
		s.connect("c")
		other.quiet()
	}},
}
