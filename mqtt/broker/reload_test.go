package broker_test

import (
	"errors"
	"fmt"
	"path/filepath"
	"testing"
	"time"

	"layover/mqtt/auth"
	"layover/mqtt/broker"
	"layover/mqtt/wire"
)

func TestAReloadDropsOnlyThoseWhoLostTheirRights(t *testing.T) {
	inEveryVersion(t, func(s *site) {
		file := filepath.Join(s.t.TempDir(), "passwd")
		set := func(user, password string) {
			_, err := auth.SetPassword(file, user, []byte(password))
			s.must(err)
			s.policy.Passwords, err = auth.LoadPasswords(file)
			s.must(err)
		}
		for _, user := range []string{"kept", "changed", "removed"} {
			set(user, "secret-"+user)
		}
		s.broker.SetPolicy(s.policy)
		kept, changed, stranger := s.connect("1", as("kept"), withWill(offline)), s.connect("2", as("changed")), s.connect("3")
		removed := s.connect("4", as("removed"), persistent).sub("a", 1)
		kept.pub("local/b", "", 1)

		s.must(auth.DeleteUser(file, "removed"))
		set("changed", "new")
		s.broker.SetPolicy(s.policy)
		changed.ExpectDropped(wire.NotAuthorized)
		removed.ExpectDropped(wire.NotAuthorized)
		stranger.quiet()
		s.connect("4", as("kept"), persistent).resumed(false).Disconnect()

		s.broker.SetListenerOptions(s.listener, broker.ListenerOptions{})
		stranger.ExpectDropped(wire.NotAuthorized)
		s.expectRefused(wire.NotAuthorized, "3")
		kept.quiet().sub("a", 0)
		clients := s.broker.Clients()
		clients[0].Since = clients[0].Since.Round(time.Minute).UTC()
		equal(s, "the clients", fmt.Sprint(clients), fmt.Sprintf("[{1 kept peer-1 %s 2000-01-01 00:00:00 +0000 UTC 1 1}]", s.version))

		s.broker.DropListener(s.listener)
		kept.ExpectDropped(wire.ServerShuttingDown)
		s.expectForwarded("state=offline")
	})
}

func TestRetainStoresAndForwardsNothing(t *testing.T) {
	inSite(t, wire.V5, func(s *site) {
		s.connect("p").retain("local/had", "newer", 1)
		var messages []broker.Message
		for _, topic := range []string{"local/had", "new", "$SYS/broker/version"} {
			messages = append(messages, broker.Message{Topic: topic, Payload: []byte("imported"), QoS: 1})
		}
		s.must(s.broker.Retain(s.t.Context(), messages))
		for _, bad := range []broker.Message{{Topic: "#"}, {Topic: "big", Payload: []byte(bulky)}} {
			equal(s, "refused", s.broker.Retain(s.t.Context(), []broker.Message{bad}) != nil, true)
		}
		s.store.FailSaves(errDisk)
		err := s.broker.Retain(s.t.Context(), []broker.Message{{Topic: "unsaved", Payload: []byte("x")}})
		equal(s, "a failed save is reported", errors.Is(err, errDisk), true)
		s.crash()
		s.start()
		c := s.connect("c").sub("#", 1)
		c.gets("local/had", "newer")
		c.gets("new", "imported")
		equal(s, "retained", s.stats().Retained, 2)
		s.expectForwarded()
	}, withLimits(broker.Limits{MaxRetainedBytes: 5000}))
}
