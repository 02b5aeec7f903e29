package dial

import (
	"net"
	"net/netip"
)

// Sizes of headers, in bytes. Those of the link layer are left out, as carriers leave them out.
const (
	ipv4Header = 20
	ipv6Header = 40
	udpHeader  = 8
	tcpHeader  = 20
	// timestampOption is in every segment once both ends have agreed on it. synOptions are in the first segment each way.
	timestampOption = 12
	synOptions      = 20
	// usualSegment is the payload of a full segment, for estimates.
	usualSegment = 1400
)

// cost is what a carrier counts: whole IP packets, in bytes.
type cost struct{ sent, received int64 }

func (c cost) plus(other cost) cost { return cost{c.sent + other.sent, c.received + other.received} }

// ipHeader is the size of the header on packets to or from an address.
func ipHeader(address string) int64 {
	parsed, err := netip.ParseAddrPort(address)
	if err == nil && parsed.Addr().Unmap().Is6() {
		return ipv6Header
	}
	return ipv4Header
}

// The estimates below are used where the kernel has no counters, and for the packets after a close, which the kernel no
// longer reports. In each, header is the size of a segment with no payload.

func estimateOpening(header int64) cost {
	syn := header - timestampOption + synOptions
	return cost{sent: syn + header, received: syn}
}

// estimateTransfer assumes an acknowledgement for every second segment, and no resends.
func estimateTransfer(header int64, bytes int) (forward, back int64) {
	segments := (int64(bytes) + usualSegment - 1) / usualSegment
	return int64(bytes) + segments*header, (segments + 1) / 2 * header
}

// estimateClosing is for a socket that is about to be closed, with so many bytes that it has not sent yet.
func estimateClosing(header, unsent int64, discarding, peerClosed bool) cost {
	if discarding {
		return cost{sent: header} // a reset
	}
	forward, back := estimateTransfer(header, int(unsent))
	if peerClosed {
		return cost{forward + header, back + header}
	}
	return cost{forward + 2*header, back + header}
}

// countedPackets counts the datagrams of a DNS query. It must be a net.PacketConn, because that is how Go's resolver
// recognises UDP.
type countedPackets struct {
	*net.UDPConn
	meter *Meter
}

func (p countedPackets) onTheWire(payload int) int {
	return payload + udpHeader + int(ipHeader(p.RemoteAddr().String()))
}

func (p countedPackets) Read(buffer []byte) (int, error) {
	n, err := p.UDPConn.Read(buffer)
	if err == nil {
		p.meter.Add(0, p.onTheWire(n))
	}
	return n, err
}

func (p countedPackets) Write(data []byte) (int, error) {
	n, err := p.UDPConn.Write(data)
	if err == nil {
		p.meter.Add(p.onTheWire(n), 0)
	}
	return n, err
}
