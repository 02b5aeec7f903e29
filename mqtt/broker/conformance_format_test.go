package broker_test

import (
	"strings"

	"layover/internal/testrig/mqtttest"
	"layover/mqtt/wire"
)

// In a body, ¶ stands where MQTT 5 has an empty block of properties.
func (s *site) body(template string) string {
	return strings.ReplaceAll(template, "¶", pick(s, "\x00", ""))
}

// badPacket must end the connection of a client that has been accepted, and no other.
func badPacket(name, v311, v5 string, reason wire.Reason, first byte, body string) rule {
	return rule{name, v311, v5, func(s *site) {
		bystander, c := s.connect("bystander").sub("#", 0), s.connect("c")
		c.SendBytes(raw(first, s.body(body)))
		c.ExpectDropped(reason)
		bystander.quiet()
		s.expectForwarded()
		s.expectLog(`"warn"`, `"client":"c"`, `"peer":"peer-2"`, "connection closed")
	}}
}

// badConnect is what follows the keepalive in a CONNECT that must be turned away.
func badConnect(name, v311, v5 string, reason wire.Reason, flags byte, rest string) rule {
	return rule{name, v311, v5, func(s *site) {
		c := s.dial()
		c.SendBytes(raw(0x10, "\x00\x04MQTT"+string([]byte{byte(s.version), flags, 0, 0})+s.body(rest)))
		if s.version == wire.V5 {
			equal(s, "the reason", mqtttest.Receive[*wire.Connack](c.Client).Reason, reason)
		}
		c.ExpectClosed()
		s.expectLog(`"warn"`, "bad CONNECT", "connection refused")
	}}
}

func formatRules() []rule {
	const malformed, protocol = wire.MalformedPacket, wire.ProtocolError
	return []rule{
		badPacket("a topic with a surrogate", "1.5.3-1 3.3.2-1 4.8.0-1", "1.5.4-1 3.3.2-1 4.13.1-1 4.13.2-1 3.14.4-1,2 3.14.2-1", malformed, 0x30, "\x00\x03\xed\xa0\x80¶"),
		badPacket("a topic with NUL", "1.5.3-2 4.7.3-2", "1.5.4-2 4.7.3-2", malformed, 0x30, "\x00\x02a\x00¶"),
		badPacket("an empty topic", "4.7.3-1", "4.7.3-1", protocol, 0x30, "\x00\x00¶"),
		badPacket("a topic with a wildcard", "3.3.2-2 4.7.1-1", "3.3.2-2 4.7.0-1", wire.TopicNameInvalid, 0x30, "\x00\x03a/+¶"),
		badPacket("a padded number", "", "1.5.5-1", malformed, 0x30, "\x00\x01a\x80\x00"),
		badPacket("a user property that is not text", "", "1.5.7-1", malformed, 0x30, "\x00\x01a\x07\x26\x00\x01k\x00\x01\xff"),
		badPacket("no length of properties", "", "2.2.2-1", malformed, 0x30, "\x00\x01a"),
		badPacket("flags on a packet that changes something", "2.2.2-1,2", "2.1.3-1", malformed, 0x83, "\x00\x01¶\x00\x01a\x00"),
		badPacket("packet id 0", "2.3.1-1", "2.2.1-3", protocol, 0x32, "\x00\x01a\x00\x00¶"),
		badPacket("a second CONNECT", "3.1.0-2", "3.1.0-2 3.2.0-2", protocol, 0x10, "\x00\x04MQTT\x04\x02\x00\x00\x00\x01c"),
		badPacket("QoS 3", "3.3.1-4", "3.3.1-4", malformed, 0x36, "\x00\x01a\x00\x01¶"),
		badPacket("topic alias 0", "", "3.3.2-8", wire.TopicAliasInvalid, 0x30, "\x00\x01a\x03\x23\x00\x00"),
		badPacket("too high a topic alias", "", "3.3.2-9 3.2.2-17", wire.TopicAliasInvalid, 0x30, "\x00\x01a\x03\x23\x00\x81"),
		badPacket("a response topic that is not text", "", "3.3.2-13", malformed, 0x30, "\x00\x01a\x04\x08\x00\x01\xff"),
		badPacket("a response topic with a wildcard", "", "3.3.2-14", protocol, 0x30, "\x00\x01a\x04\x08\x00\x01#"),
		badPacket("a content type that is not text", "", "3.3.2-19", malformed, 0x30, "\x00\x01a\x04\x03\x00\x01\xff"),
		badPacket("flags on PUBREL", "3.6.1-1", "3.6.1-1", malformed, 0x60, "\x00\x01"),
		badPacket("flags on SUBSCRIBE", "3.8.1-1", "3.8.1-1", malformed, 0x80, "\x00\x01¶\x00\x01a\x00"),
		badPacket("a filter that is not text", "3.8.3-1", "3.8.3-1", malformed, 0x82, "\x00\x01¶\x00\x01\xff\x00"),
		badPacket("SUBSCRIBE to nothing", "3.8.3-3", "3.8.3-2", protocol, 0x82, "\x00\x01¶"),
		badPacket("reserved subscription options", "3.8.3-4", "3.8.3-5", malformed, 0x82, "\x00\x01¶\x00\x01a\x40"),
		badPacket("a subscription at QoS 3", "3.8.3-4", "4.13.1-1", protocol, 0x82, "\x00\x01¶\x00\x01a\x03"),
		badPacket("flags on UNSUBSCRIBE", "3.10.1-1", "3.10.1-1", malformed, 0xA0, "\x00\x01¶\x00\x01a"),
		badPacket("UNSUBSCRIBE from what is not text", "3.10.3-1", "3.10.3-1", malformed, 0xA2, "\x00\x01¶\x00\x01\xff"),
		badPacket("UNSUBSCRIBE from nothing", "3.10.3-2", "3.10.3-2", protocol, 0xA2, "\x00\x01¶"),
		badPacket("flags on DISCONNECT", "3.14.1-1", "3.14.1-1", malformed, 0xE1, ""),
		badPacket("flags on AUTH", "", "3.15.1-1", protocol, 0xF1, ""),
		badPacket("AUTH with no method", "", "4.12.0-6,7", protocol, 0xF0, ""),

		badConnect("the reserved flag", "3.1.2-3 3.1.4-1 3.2.2-6", "3.1.2-3 3.1.4-1 3.14.0-1", malformed, 0x03, "¶\x00\x01c"),
		badConnect("a will that is announced and missing", "3.1.2-9", "3.1.2-9", malformed, 0x06, "¶\x00\x01c"),
		badConnect("a will's QoS with no will", "3.1.2-11,13", "3.1.2-11", malformed, 0x0A, "¶\x00\x01c"),
		badConnect("a will at QoS 3", "3.1.2-14", "3.1.2-12", malformed, 0x1E, "¶\x00\x01c¶\x00\x01w\x00\x00"),
		badConnect("a will's retain flag with no will", "3.1.2-15", "3.1.2-13", malformed, 0x22, "¶\x00\x01c"),
		badConnect("a user name that is not announced", "3.1.2-18", "3.1.2-16", malformed, 0x02, "¶\x00\x01c\x00\x01u"),
		badConnect("a user name that is missing", "3.1.2-19", "3.1.2-17", malformed, 0x82, "¶\x00\x01c"),
		badConnect("a password that is not announced", "3.1.2-20", "3.1.2-18", malformed, 0x82, "¶\x00\x01c\x00\x01u\x00\x01p"),
		badConnect("a password that is missing", "3.1.2-21", "3.1.2-19", malformed, 0xC2, "¶\x00\x01c\x00\x01u"),
		badConnect("a password with no user name", "3.1.2-22", "", malformed, 0x42, "¶\x00\x01c\x00\x01p"),
		badConnect("no client id", "3.1.3-3", "3.1.3-3", malformed, 0x02, "¶"),
		badConnect("a client id that is not text", "3.1.3-4", "3.1.3-4,8", malformed, 0x02, "¶\x00\x01\xff"),
		badConnect("a will topic that is not text", "3.1.3-10", "3.1.3-11", malformed, 0x06, "¶\x00\x01c¶\x00\x01\xff\x00\x00"),
		badConnect("a user name that is not text", "3.1.3-11", "3.1.3-12", malformed, 0x82, "¶\x00\x01c\x00\x01\xff"),

		{"the fields of CONNECT come in order", "3.1.3-1 3.1.4-4 3.2.0-1", "3.1.3-1 3.1.4-5 3.2.0-1 3.2.2-1 3.1.2-28", func(s *site) {
			c := s.dial()
			c.SendBytes(raw(0x10, "\x00\x04MQTT"+string([]byte{byte(s.version), 0xC6, 0, 0})+s.body("¶\x00\x01c¶\x00\x01w\x00\x01x\x00\x01u\x00\x01p")))
			connack := make([]byte, 64)
			n, err := c.Read(connack)
			s.must(err)
			equal(s, "the CONNACK", string(connack[:n]), pick(s, "\x20\x0e\x00\x00\x0b\x21\x04\x00\x27\x00\x42\x00\x00\x22\x00\x80", "\x20\x02\x00\x00"))
			c.vanish()
			s.expectForwarded("w=x")
		}},
		{"topics are taken as they are", "1.5.3-3 4.7.3-3,4", "1.5.4-3 4.7.3-3,4", func(s *site) {
			longest := strings.Repeat("t", 65535)
			c := s.connect("c").sub("\ufeffa", 0).sub("caf\u00e9", 0).sub(longest, 0)
			s.connect("p").pub("a", "", 1).pub("cafe\u0301", "", 1).pub("CAF\u00c9", "", 1).pub("\ufeffa", "1", 1).pub(longest, "2", 1)
			c.gets("\ufeffa", "1")
			c.gets(longest, "2")
		}},
	}
}
