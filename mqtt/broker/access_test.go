package broker_test

import (
	"strings"
	"testing"
	"time"

	"layover/mqtt/broker"
	"layover/mqtt/wire"
	"layover/queue"
)

const siteACL = `
topic read public/#
user admin
topic #
user ann
topic public/#
topic deny public/secret
pattern write own/%c
`

func closedToStrangers(s *site) { s.anonymous = false }

func TestLogins(t *testing.T) {
	inEveryVersion(t, func(s *site) {
		s.connect("c", as("ann"))
		s.expectRefused(wire.NotAuthorized, "c")
		s.expectLog("allow_anonymous = true", "peer-2")
		unknown := s.expectRefused(wire.BadUserNameOrPassword, "c", as("nobody"))
		s.expectLog("no such user", `"user":"nobody"`, "peer-3")
		wrong := s.expectRefused(wire.BadUserNameOrPassword, "c", as("ann"), func(c *wire.Connect) { c.Password = []byte("secret-guess") })
		s.expectLog("wrong password", `"user":"ann"`, "peer-4")
		equal(s, "what an unknown user is told", *unknown, *wrong)
		equal(s, "a password is in the log", strings.Contains(s.log.String(), "secret-"), false)
		equal(s, "refused logins", s.stats().Refusals[broker.RefusedLogin], 3)
		equal(s, "clients", s.stats().Clients, 1)
	}, withAuth("", "ann"), closedToStrangers)
}

func TestANameWithNoPasswordFileProvesNothing(t *testing.T) {
	inSite(t, wire.V5, func(s *site) {
		equal(s, "the reason", s.connect("c", as("admin")).Publish(text("a", "", 1)), wire.NotAuthorized)
	}, withAuth(siteACL))
	inSite(t, wire.V5, func(s *site) { s.expectRefused(wire.NotAuthorized, "c", as("admin")) }, closedToStrangers)
}

func TestASessionBelongsToItsUser(t *testing.T) {
	inEveryVersion(t, func(s *site) {
		s.connect("c", persistent).sub("a", 1).Disconnect()
		owner := s.connect("c", persistent, as("ann")).resumed(true)
		s.expectRefused(wire.NotAuthorized, "c", as("bob"))
		s.expectRefused(wire.NotAuthorized, "c")
		owner.quiet()
		s.crash()
		s.start()
		s.expectRefused(wire.NotAuthorized, "c", as("bob"))
		s.expectLog("another user", `"user":"bob"`)
		s.connect("c", persistent, as("ann")).resumed(true)
	}, withAuth("", "ann", "bob"))
}

func TestAnotherUserCannotCancelAWill(t *testing.T) {
	inSite(t, wire.V311, func(s *site) {
		s.connect("c", as("ann"), withWill(offline))
		s.crash()
		s.start()
		s.connect("c", as("bob"))
		s.expectForwarded("state=offline")
	}, withAuth("", "ann", "bob"))
}

func TestTheACLCoversEveryWayInAndOut(t *testing.T) {
	inEveryVersion(t, func(s *site) {
		admin := s.connect("admin", as("admin")).retain("public/secret", "x", 1).retain("public/news", "x", 1).retain("private", "x", 1)
		ann := s.connect("phone", as("ann"), withWill(offline)).sub("#", 0)
		ann.gets("public/news", "x")
		equal(s, "the reason", ann.Subscribe(wire.Subscription{Filter: "private"})[0], pick(s, wire.NotAuthorized, wire.Success))
		ann.sub("$share/g/public/secret", 0)
		member := s.connect("member").sub("$share/g/public/secret", 0)
		admin.pub("private", "y", 1).pub("public/secret", "1", 1).pub("public/secret", "2", 1)
		member.gets("public/secret", "1")
		member.gets("public/secret", "2")
		ann.quiet()
		s.forwarded()

		for _, topic := range []string{"private", "public/secret", "own/other", "$SYS/x"} {
			forged := wire.Publish{Topic: topic, QoS: 1, Retain: true}
			equal(s, "the reason", ann.Publish(forged), pick(s, wire.NotAuthorized, wire.Success))
			s.expectLog("publish refused", topic, `"user":"ann"`, "peer-2")
		}
		ann.pub("own/phone", "x", 1).vanish()
		s.expectLog("will refused", `"user":"ann"`)
		s.expectForwarded("own/phone=x")
		equal(s, "retained", s.stats().Retained, 3)
	}, withAuth(siteACL, "ann", "admin"))
}

func TestANewACLAppliesToWhatIsAlreadyWaiting(t *testing.T) {
	inSite(t, wire.V5, func(s *site) {
		s.connect("sleeper", persistent).sub("#", 1).Disconnect()
		c := s.connect("c").pub("private", "x", 1).pub("public/news", "x", 1).sub("#", 0)
		withAuth(siteACL)(s)
		s.broker.SetPolicy(s.policy)
		equal(s, "the reason", c.Publish(text("private", "y", 1)), wire.NotAuthorized)
		s.connect("sleeper", persistent).gets("public/news", "x")
		s.sleep(time.Second)
		local := s.ledger(queue.Local)
		equal(s, "delivered and dropped", [2]uint64{local.Delivered, local.Dropped[queue.DroppedAbandoned]}, [2]uint64{1, 1})
	})
}
