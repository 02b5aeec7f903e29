package broker_test

import (
	"testing"

	"layover/mqtt/broker"
	"layover/mqtt/wire"
)

func TestTrafficIsCountedToTheByte(t *testing.T) {
	inSite(t, wire.V311, func(s *site) {
		c := s.connect("c").sub("a", 0) // 15 and 8 bytes, answered with 4 and 5
		c.Send(new(text("a", "xyz", 0)))
		c.gets("a", "xyz") // 8 bytes each way
		s.broker.PublishSystem(broker.SystemMessage{Topic: "$SYS/state", Payload: "1"})
		stats := s.stats()
		equal(s, "the traffic", stats.Traffic, broker.Traffic{
			Sockets: 1, Logins: 1, PacketsReceived: 3, PacketsSent: 3, BytesReceived: 31, BytesSent: 17, PayloadReceived: 3, PayloadSent: 3,
		})
		equal(s, "the messages received, less the gateway's own", stats.Received, 1)
		equal(s, "the room that its own take", stats.RetainedBytes, 0)
	})
}
