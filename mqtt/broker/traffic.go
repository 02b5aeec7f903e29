package broker

import "sync/atomic"

// Traffic counts what has crossed the listeners since the broker's start. Bytes are those of MQTT, without TLS or
// WebSocket framing. A site's link counts only as far as its CONNECT.
type Traffic struct {
	// Sockets counts the connections that were opened, and Logins those of them that were accepted.
	Sockets, Logins              uint64
	PacketsReceived, PacketsSent uint64
	BytesReceived, BytesSent     uint64
	// PayloadReceived and PayloadSent are the bytes of the messages that Stats counts in Received and Sent.
	PayloadReceived, PayloadSent uint64
}

// traffic is a Traffic that can be added to under any lock, or none.
type traffic struct {
	sockets, logins              atomic.Uint64
	packetsReceived, packetsSent atomic.Uint64
	bytesReceived, bytesSent     atomic.Uint64
	payloadReceived, payloadSent atomic.Uint64
}

func (t *traffic) snapshot() Traffic {
	return Traffic{
		Sockets: t.sockets.Load(), Logins: t.logins.Load(),
		PacketsReceived: t.packetsReceived.Load(), PacketsSent: t.packetsSent.Load(),
		BytesReceived: t.bytesReceived.Load(), BytesSent: t.bytesSent.Load(),
		PayloadReceived: t.payloadReceived.Load(), PayloadSent: t.payloadSent.Load(),
	}
}
