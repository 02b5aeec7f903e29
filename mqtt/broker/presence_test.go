package broker_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"layover/mqtt/wire"
)

func (s *site) comeOnline(id, topic string, options ...connectOption) *client {
	s.t.Helper()
	will := offline
	will.Topic = topic
	return s.connect(id, append(options, withWill(will))...).retain(topic, "online", 1)
}

func TestPresenceIsTrueAfterARestart(t *testing.T) {
	afterEitherEnd(t, func(s *site, end func()) {
		s.comeOnline("absent", "absent", persistent)
		s.comeOnline("back", "back")
		s.comeOnline("", "new id", func(c *wire.Connect) { c.ClientID = "random-1" })
		s.connect("random-2", withWill(wire.Will{Topic: "new will", Payload: []byte("gone at 1"), Retain: true}))
		s.connect("random-3", withWill(wire.Will{Topic: "died", Payload: []byte("same will")}))
		s.connect("neighbour", withWill(wire.Will{Topic: "died", Payload: []byte("neighbour")}), keepAlive(10))
		s.forwarded()
		for range 2 { // the second time within the grace
			end()
			s.sleep(time.Hour)
			s.start()
			s.sleep(14 * time.Second)
		}

		s.connect("back")
		s.comeOnline("random-4", "new id")
		s.connect("random-5").retain("new will", "online", 1)
		s.connect("random-6", withWill(wire.Will{Topic: "died", Payload: []byte("same will")}))
		s.expectForwarded("new id=online", "new will=online")
		s.sleep(time.Second)
		s.expectForwarded("died=neighbour")
		s.sleep(15 * time.Second)
		s.expectForwarded("absent=offline")
		watcher := s.connect("watcher").sub("#", 0)
		watcher.gets("absent", "offline")
		for _, topic := range []string{"back", "new id", "new will"} {
			watcher.gets(topic, "online")
		}
		equal(s, "pending wills", s.stats().PendingWills, 0)
	})
}

func TestAWillDelayRunsOnAcrossARestart(t *testing.T) {
	inSite(t, wire.V5, func(s *site) {
		s.connect("c", persistent, delayed(600)).vanish()
		s.crash()
		s.sleep(5 * time.Minute)
		s.start()
		s.sleep(290 * time.Second)
		s.expectForwarded()
		s.sleep(20 * time.Second)
		s.expectForwarded("state=offline")
	})
}

func TestAWillLandsBetweenItsConnectionAndTheNext(t *testing.T) {
	inEveryVersion(t, func(s *site) {
		old := s.comeOnline("c", "state")
		old.Send(numbered(0, "state", "last", 0))
		s.dial().Send(hello("c"), numbered(0, "state", "online", 0))
		s.sleep(time.Second)
		s.expectForwarded("state=online", "state=last", "state=offline", "state=online")
	})
}

func TestTwoClientsWithOneIDAreNamed(t *testing.T) {
	inSite(t, wire.V311, func(s *site) {
		// A device that loses its link now and then is no clash.
		for range 5 {
			s.connect("flaky")
			s.sleep(10 * time.Minute)
		}
		for range 5 {
			s.connect("hurried").Disconnect()
		}
		equal(s, "clashes", len(s.stats().Clashes), 0)

		var want []string
		for n := range 30 {
			s.connect("twin", persistent).pub("a", fmt.Sprint(n), 1)
			want = append(want, fmt.Sprint("a=", n))
			s.sleep(2 * time.Second)
		}
		s.expectForwarded(want...)
		clash := s.stats().Clashes[0]
		equal(s, "the clash", fmt.Sprint(clash.ClientID, clash.Peers, clash.Takeovers), "twin[peer-39 peer-40] 29")
		s.expectLog("one client id", `"client":"twin"`, "peer-13", "peer-14")
		equal(s, "warnings", strings.Count(s.log.String(), `"warn"`), 1)
		s.sleep(11 * time.Minute)
		equal(s, "clashes", len(s.stats().Clashes), 0)
	})
}
