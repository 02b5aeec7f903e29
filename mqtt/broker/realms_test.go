package broker_test

import (
	"net"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"layover/internal/testrig/mqtttest"
	"layover/mqtt/auth"
	"layover/mqtt/broker"
	"layover/mqtt/wire"
)

const guestACL = "user ann\ntopic public/#\n"

// withRealms gives the listener "guest" its own files. The listener "staff" has the shared ones, which allow everything.
func withRealms(s *site) {
	withAuth(guestACL, "ann")(s)
	guest := s.policy.Realm
	s.policy.Realm = auth.Realm{}
	withAuth("", "ann")(s)
	s.policy.Realms = map[string]*auth.Realm{"": nil, "staff": nil, "guest": &guest}
}

// at connects a client to a new listener that has the given realm.
func (s *site) at(realm, id string, options ...connectOption) *client {
	s.t.Helper()
	s.listenAs(realm)
	return s.connect(id, options...)
}

func (s *site) listenAs(realm string) {
	listener, b := &pipeListener{conns: make(chan net.Conn), closed: make(chan struct{})}, s.broker
	go func() { _ = b.Serve(listener, broker.ListenerOptions{RealmName: realm, AllowAnonymous: true}) }()
	synctest.Wait()
	s.listener = listener
}

func (s *site) reload() {
	s.broker.SetPolicy(s.policy)
	synctest.Wait()
}

func TestASessionGainsNoRightsByChangingListeners(t *testing.T) {
	for _, restarts := range []bool{false, true} {
		for _, way := range [][2]string{{"guest", "staff"}, {"staff", "guest"}} {
			inSite(t, wire.V5, func(s *site) {
				s.at(way[0], "c", as("ann"), persistent).sub("#", 1).Disconnect()
				if restarts {
					s.crash()
					s.start()
				}
				publisher := s.at("staff", "p").pub("secret", "old", 1).pub("public/news", "old", 1)
				back := s.at(way[1], "c", as("ann"), persistent).resumed(true)
				back.gets("public/news", "old")
				back.quiet()

				publisher.pub("secret", "new", 1)
				if way[1] == "staff" {
					back.gets("secret", "new")
				}
				back.quiet()
			}, withRealms)
		}
	}
}

func TestAMessageInFlightIsNotRepeatedOnAStricterListener(t *testing.T) {
	inSite(t, wire.V5, func(s *site) {
		first := s.at("staff", "c", as("ann"), persistent).sub("#", 1)
		s.at("staff", "p").pub("secret", "x", 1)
		equal(s, "what is left unacknowledged", mqtttest.Receive[*wire.Publish](first.Client).Topic, "secret")
		s.at("guest", "c", as("ann"), persistent).resumed(true).quiet()
	}, withRealms)
}

func TestANameInTwoPasswordFilesIsTwoUsers(t *testing.T) {
	inSite(t, wire.V5, func(s *site) {
		file := filepath.Join(s.t.TempDir(), "passwd")
		_, err := auth.SetPassword(file, "ann", []byte("another"))
		s.must(err)
		s.policy.Realms["guest"].Passwords, err = auth.LoadPasswords(file)
		s.must(err)
		s.reload()
		namesake := func(c *wire.Connect) { c.Username, c.Password = new("ann"), []byte("another") }

		owner := s.at("staff", "c", as("ann"), persistent)
		s.expectRefused(wire.BadUserNameOrPassword, "d", namesake)
		s.listenAs("guest")
		s.expectRefused(wire.BadUserNameOrPassword, "d", as("ann"))
		s.expectRefused(wire.NotAuthorized, "c", namesake)
		s.connect("d", namesake)
		owner.quiet()
		s.crash()
		s.start()
		s.listenAs("guest")
		s.expectRefused(wire.NotAuthorized, "c", namesake, persistent)
		s.at("staff", "c", as("ann"), persistent).resumed(true)
	}, withRealms)
}

func TestAWillKeepsItsListenersRules(t *testing.T) {
	remove := func(s *site) { s.policy.Realms = map[string]*auth.Realm{"": nil, "staff": nil} }
	for name, end := range map[string]func(*site){
		"a crash":                 func(s *site) { s.crash(); s.start() },
		"the listener is removed": func(s *site) { remove(s); s.reload() },
		"both":                    func(s *site) { s.crash(); remove(s); s.start() },
	} {
		t.Run(name, func(t *testing.T) {
			inSite(t, wire.V5, func(s *site) {
				s.at("guest", "c", as("ann"), withWill(offline))
				end(s)
				s.sleep(time.Minute)
				s.expectLog("will refused")
				s.expectForwarded()
			}, withRealms)
		})
	}
}

func TestASessionWhoseListenerHasGoneLosesNothing(t *testing.T) {
	inSite(t, wire.V5, func(s *site) {
		s.at("guest", "c", as("ann"), persistent).sub("#", 1).Disconnect()
		s.crash()
		s.policy.Realms = map[string]*auth.Realm{"": nil, "staff": nil, "moved": s.policy.Realms["guest"]}
		s.start()
		s.at("staff", "p").pub("secret", "x", 1).pub("public/news", "x", 1)
		back := s.at("moved", "c", as("ann"), persistent).resumed(true)
		back.gets("public/news", "x")
		back.quiet()
	}, withRealms)
}

func TestAReloadThatMovesTheACLToTheListenerLeavesNoGap(t *testing.T) {
	inSite(t, wire.V5, func(s *site) {
		c := s.connect("c", as("ann"))
		own := s.policy.Realm
		s.policy.Realm, s.policy.Realms = auth.Realm{}, map[string]*auth.Realm{"": &own}
		s.reload()
		equal(s, "the reason", c.pub("public/news", "x", 1).Publish(text("secret", "x", 1)), wire.NotAuthorized)
	}, withAuth(guestACL, "ann"))
}
