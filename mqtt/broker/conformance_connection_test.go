package broker_test

import (
	"time"

	"layover/internal/testrig/mqtttest"
	"layover/mqtt/wire"
)

func maxPacket(size uint32) connectOption {
	return func(c *wire.Connect) { c.MaximumPacketSize = size }
}

var connectionRules = []rule{
	{"CONNECT comes first", "3.1.0-1", "3.1.0-1", func(s *site) {
		c := s.dial()
		c.Send(new(text("a", "x", 0)))
		c.ExpectClosed()
		s.expectForwarded()
	}},
	{"another protocol", "3.1.2-1", "3.1.2-1", func(s *site) {
		c := s.dial()
		c.SendBytes(raw(0x10, "\x00\x04AMQP\x04\x02\x00\x00\x00\x01c"))
		c.ExpectClosed()
	}},
	{"another version", "3.1.2-2", "3.1.2-2", func(s *site) {
		c := s.dial()
		c.Version = wire.V311
		c.SendBytes(raw(0x10, "\x00\x04MQTT\x06\x02\x00\x00\x00\x01c"))
		c.Expect(&wire.Connack{Reason: wire.UnsupportedVersion})
		c.ExpectClosed()
	}},
	{"a session is kept and resumed", "3.1.2-4,5 3.1.3-2,5 3.2.2-2,3 4.5.0-1", "3.1.2-5,6,23 3.1.3-2,5 3.2.2-3 4.5.0-1", func(s *site) {
		const id = "09azAZ01234567890123456"
		s.connect(id, persistent).resumed(false).sub("a", 2).Disconnect()
		s.connect("p").pub("a", "0", 0).pub("a", "1", 1).pub("a", "2", 2)
		s.connect("other", persistent).resumed(false).quiet()
		c := s.connect(id, persistent).resumed(true)
		c.gets("a", "1")
		c.gets("a", "2")
		c.quiet()
	}},
	{"a clean start discards the session, but not what it retained", "3.1.2-6,7 3.1.4-3 3.2.2-1", "3.1.2-4 3.1.4-4 3.2.2-2", func(s *site) {
		s.connect("c", persistent).sub("a", 1).retain("r", "kept", 1).Disconnect()
		p := s.connect("p").pub("a", "1", 1)
		c := s.connect("c").resumed(false)
		p.pub("a", "2", 1)
		c.quiet().sub("r", 0).gets("r", "kept")
		c.Disconnect()
		s.connect("c", persistent).resumed(false).quiet()
	}},
	{"a session lasts while connected", "4.1.0-1,2", "4.1.0-1", func(s *site) {
		c := s.connect("c", expiring(10)).sub("a", 1)
		s.sleep(time.Hour)
		s.connect("p").pub("a", "1", 1)
		c.gets("a", "1")
	}},
	{"a session expires", "", "4.1.0-2", func(s *site) {
		s.connect("c", expiring(10)).Disconnect()
		s.sleep(9 * time.Second)
		c := s.connect("c", expiring(10)).resumed(true)
		s.sleep(5 * time.Second)
		c.Send(&wire.Disconnect{SessionExpiry: new(uint32(100))})
		s.sleep(99 * time.Second)
		s.connect("c", expiring(10)).resumed(true).Disconnect()
		s.sleep(10 * time.Second)
		c = s.connect("c", expiring(0)).resumed(false)
		c.Send(&wire.Disconnect{SessionExpiry: new(uint32(100))})
		c.ExpectDropped(wire.ProtocolError)
	}},
	{"keepalive", "3.1.2-24 3.12.4-1", "3.1.2-22 3.2.2-22 3.12.4-1", func(s *site) {
		c, never := s.connect("c", keepAlive(100), withWill(offline)), s.connect("never")
		for range 3 {
			s.sleep(149 * time.Second)
			c.Ping()
		}
		s.sleep(149 * time.Second)
		equal(s, "clients", s.stats().Clients, 2)
		began := time.Now()
		c.ExpectDropped(wire.KeepAliveTimeout)
		equal(s, "closed promptly", time.Since(began) < 2*time.Second, true)
		s.expectForwarded("state=offline")
		never.Ping()
	}},
	{"an empty client id gets one of its own", "3.1.3-6", "3.1.3-6,7 3.2.2-16", func(s *site) {
		first, second := s.connect(""), s.connect("")
		first.quiet()
		if s.version == wire.V5 {
			equal(s, "the ids differ", first.connack.AssignedClientID != second.connack.AssignedClientID, true)
			s.connect(first.connack.AssignedClientID)
			first.ExpectDropped(wire.SessionTakenOver)
		}
	}},
	{"an empty client id needs a clean session", "3.1.3-7..9 3.2.2-4,5", "", func(s *site) {
		s.expectRefused(wire.ClientIDNotValid, "", persistent)
	}},
	{"takeover", "3.1.4-2", "3.1.4-3 3.14.2-2", func(s *site) {
		old := s.connect("c", persistent).sub("a", 1)
		c := s.connect("c", persistent).resumed(true)
		if s.version == wire.V5 {
			bye := mqtttest.Receive[*wire.Disconnect](old.Client)
			equal(s, "the reason", bye.Reason, wire.SessionTakenOver)
			equal(s, "session expiry", bye.SessionExpiry, nil)
		}
		old.ExpectClosed()
		s.connect("p").pub("a", "1", 1)
		c.gets("a", "1")
	}},
	{"nothing behind a refused CONNECT counts", "3.1.4-5", "3.1.4-2,6 3.2.2-6..8", func(s *site) {
		s.connect("c", persistent).Disconnect()
		withAuth("", "ann")(s)
		s.broker.SetPolicy(s.policy)
		c := s.dial()
		c.Send(hello("c", persistent, as("bob"), withWill(offline)), numbered(1, "a", "x", 1))
		connack := mqtttest.Receive[*wire.Connack](c.Client)
		equal(s, "the reason", connack.Reason, wire.BadUserNameOrPassword)
		equal(s, "session present", connack.SessionPresent, false)
		c.ExpectClosed()
		s.expectForwarded()
	}},
	{"an authentication method", "", "4.12.0-1", func(s *site) {
		s.expectRefused(wire.BadAuthenticationMethod, "c", func(c *wire.Connect) { c.AuthMethod = new("SCRAM-SHA-1") })
	}},
	{"a failed save ends only its connection", "4.8.0-2", "4.13.2-1", func(s *site) {
		c, bystander := s.connect("c"), s.connect("bystander")
		s.store.FailSaves(errDisk)
		c.Send(numbered(1, "a", "x", 1))
		c.ExpectDropped(wire.UnspecifiedError)
		bystander.quiet()
	}},
	{"the client's maximum packet size", "", "3.1.2-24,25", func(s *site) {
		p := s.connect("p")
		for _, kind := range []connectOption{persistent, expiring(0)} {
			c := s.connect("c", kind, maxPacket(20)).sub("a", 1)
			p.pub("a", "thirteen long", 1).pub("a", "twelve long!", 1)
			c.gets("a", "twelve long!")
			c.Disconnect()
			s.connect("c", expiring(0)).quiet().Disconnect()
		}
	}},
	{"reason strings give way to the maximum packet size", "", "3.2.2-19,20 3.14.2-3,4", func(s *site) {
		connack := s.expectRefused(wire.BadAuthenticationMethod, "c", maxPacket(20), func(c *wire.Connect) { c.AuthMethod = new("x") })
		equal(s, "the reason string", connack.ReasonString, "")
		c := s.connect("c", maxPacket(20))
		c.SendBytes(raw(0xE1, ""))
		c.Expect(&wire.Disconnect{Reason: wire.MalformedPacket})
	}},
	{"acknowledgements have a reason code and no properties", "", "3.1.2-29 3.4.2-1..3 3.5.2-1..3 3.6.2-1..3 3.7.2-1..3 3.9.2-1,2 3.11.2-1,2", func(s *site) {
		c := s.connect("c")
		for _, exchange := range []struct {
			send wire.Packet
			want string
		}{
			{numbered(1, "local/a", "", 1), "\x40\x03\x00\x01\x10"},
			{numbered(2, "$SYS/a", "", 2), "\x50\x03\x00\x02\x87"},
			{ack(wire.PUBREC, 3), "\x62\x03\x00\x03\x92"},
			{ack(wire.PUBREL, 4), "\x70\x03\x00\x04\x92"},
			{&wire.Subscribe{ID: 5, Subscriptions: []wire.Subscription{{Filter: "a#"}}}, "\x90\x04\x00\x05\x00\x8f"},
			{&wire.Unsubscribe{ID: 6, Filters: []string{"a"}}, "\xb0\x04\x00\x06\x00\x11"},
		} {
			c.Send(exchange.send)
			got := make([]byte, 64)
			n, err := c.Read(got)
			s.must(err)
			equal(s, "the answer", string(got[:n]), exchange.want)
		}
	}},
}

func delayed(seconds uint32) connectOption {
	will := offline
	will.Delay = seconds
	return withWill(will)
}

var willRules = []rule{
	{"a will is published once", "3.1.2-8,10,12,16,17", "3.1.2-7,8,10,14,15", func(s *site) {
		watcher := s.connect("watcher").sub("#", 2)
		s.connect("c", persistent, withWill(offline)).vanish()
		equal(s, "the QoS", watcher.gets("state", "offline").QoS, 1)
		s.connect("c", persistent).vanish()
		s.connect("c", withWill(wire.Will{Topic: "gone", Payload: []byte("c")})).vanish()
		watcher.gets("gone", "c")
		watcher.quiet()
		late := s.connect("late").sub("#", 0)
		late.gets("state", "offline")
		late.quiet()
	}},
	{"DISCONNECT discards the will", "3.1.2-10 3.14.4-3", "3.1.2-10 3.14.4-3", func(s *site) {
		s.connect("c", withWill(offline)).Disconnect()
		s.crash()
		s.start()
		s.sleep(time.Hour)
		s.expectForwarded()
	}},
	{"DISCONNECT can ask for the will, which keeps its properties", "", "3.1.2-8 3.1.3-10", func(s *site) {
		watcher, will := s.connect("watcher").sub("#", 0), offline
		will.Properties, will.Expiry = everyProperty.Encode(), 60
		c := s.connect("c", withWill(will))
		s.sleep(time.Hour)
		c.Send(&wire.Disconnect{Reason: wire.DisconnectWithWill})
		watcher.Expect(&wire.Publish{Topic: "state", Payload: will.Payload, Properties: will.Properties, Expiry: 60})
	}},
	{"a will waits for its delay or the end of its session", "", "3.1.2-8", func(s *site) {
		for _, times := range []struct{ delay, expiry uint32 }{{10, 100}, {100, 10}} {
			s.connect("c", expiring(times.expiry), delayed(times.delay)).vanish()
			s.sleep(9 * time.Second)
			s.expectForwarded()
			s.sleep(time.Second)
			s.expectForwarded("state=offline")
		}
		s.connect("c", persistent, delayed(10)).vanish()
		s.connect("c")
		s.expectForwarded("state=offline")
	}},
	{"coming back in time cancels a will", "", "3.1.3-9", func(s *site) {
		s.connect("c", persistent, delayed(10)).vanish()
		s.sleep(9 * time.Second)
		s.connect("c", persistent, delayed(10))
		s.connect("c", persistent)
		s.sleep(time.Hour)
		s.expectForwarded()
	}},
}
