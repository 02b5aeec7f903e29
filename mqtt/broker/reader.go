package broker

import (
	"fmt"

	"layover/mqtt/wire"
)

// maxReadBuffer bounds a connection's buffer. Larger packets get memory of their own, from the inbound pool.
const maxReadBuffer = 8 << 10

// filterOverhead is roughly what a filter costs, beyond its text, in a decoded packet.
const filterOverhead = 32

// socketReader is what a connection's wire.Reader reads from.
type socketReader struct{ *conn }

func (r socketReader) Read(into []byte) (int, error) {
	r.midPacket.Store(r.input.Buffered() > 0)
	return r.read(into)
}

func (c *conn) read(into []byte) (int, error) {
	if c.readsStopped.Load() {
		return 0, errStopped
	}
	c.waitingSince.Store(int64(c.broker.uptime()))
	n, err := c.socket.Read(into)
	if c.waitingSince.Swap(0) == readAbandoned {
		return 0, errReadAbandoned
	}
	c.bytesRead.Add(int64(n))
	c.broker.traffic.bytesReceived.Add(uint64(n))
	if n > 0 {
		return n, nil // an error that came with bytes will come again
	}
	return 0, err
}

// nextPacket returns a body that is good until releasePacket, which must follow even after an error.
func (c *conn) nextPacket(maxSize int) (header wire.Header, body []byte, err error) {
	header, headerSize, err := c.input.Header()
	if size := headerSize + header.Length; size > maxSize {
		return header, nil, wire.Errorf(wire.PacketTooLarge, "a %s of %d bytes is over the limit of %d", header.Type, size, maxSize)
	}
	if err == nil {
		body, err = c.input.Body(header, headerSize)
	}
	switch {
	case err == nil && len(body) < header.Length:
		body, err = c.assemble(body, header.Length)
	case err != nil && c.input.Buffered() > 0:
		err = fmt.Errorf("in the middle of a packet: %w", err)
	}
	if err == nil {
		c.broker.traffic.packetsReceived.Add(1)
	}
	return header, body, err
}

// assemble reads the rest of a large body, into memory that is never more than twice what has arrived.
func (c *conn) assemble(body []byte, length int) ([]byte, error) {
	c.largePacket = true
	c.midPacket.Store(true)
	for len(body) < length {
		if len(body) == cap(body) {
			size := min(length, 2*len(body))
			spool, err := c.broker.inbound.reserve(c, size, length)
			if err != nil {
				return nil, err
			}
			if spool {
				file, err := c.broker.startSpool(body)
				if err == nil {
					return c.finishSpool(file, len(body), length)
				}
				c.describe(c.broker.log.Warn()).Err(err).Msg("cannot keep a large packet on disk, so it waits for memory")
				c.broker.inbound.giveUpSpool(c)
				continue
			}
			body = append(make([]byte, 0, size), body...)
		}
		n, err := c.read(body[len(body):cap(body)])
		if err != nil {
			return nil, fmt.Errorf("in the middle of a packet: %w", err)
		}
		body = body[:len(body)+n]
	}
	return body, nil
}

func (c *conn) releasePacket() {
	if c.largePacket {
		c.largePacket = false
		c.publish = wire.Publish{} // it may point into the body
		c.broker.inbound.release(c)
	}
}

func (c *conn) readPackets() error {
	defer c.releasePacket()
	for !c.handlingStopped.Load() {
		header, body, err := c.nextPacket(c.broker.limits().packetSize())
		if err == nil {
			err = c.handle(header, body)
		}
		if err != nil {
			return err
		}
		c.pace()
		if c.admission.busy.Load() {
			c.admission.awaitMemory(nil, c.subscriber())
		}
		c.releasePacket()
	}
	return errStopped
}

// pace holds back a client that outruns the disk. One that gives the queue no work never waits here.
func (c *conn) pace() {
	if c.submitted.Load() {
		c.submitted.Store(false)
		_ = c.broker.queue.Admit(c.broker.closeDeadline) // fails only once the connection has been abandoned
	}
}

func (c *conn) subscriber() bool {
	c.broker.mu.Lock()
	defer c.broker.mu.Unlock()
	return len(c.session.subscriptions) > 0
}

func (c *conn) handle(header wire.Header, body []byte) error {
	switch header.Type {
	case wire.PUBLISH:
		if err := c.publish.Decode(header, body, c.version); err != nil {
			return err
		}
		c.awaitReplyRoom()
		return c.handlePublish(&c.publish)
	case wire.PUBACK, wire.PUBREC, wire.PUBREL, wire.PUBCOMP:
		var ack wire.Ack
		if err := ack.Decode(header, body, c.version); err != nil {
			return err
		}
		c.awaitReplyRoom()
		if ack.Type == wire.PUBREL {
			c.admission.inTurn(func() { c.handleRelease(ack.ID) })
			return nil
		}
		return c.handleAck(ack)
	case wire.PINGRESP, wire.SUBACK, wire.UNSUBACK:
		return nil // the broker never asked for these, and Mosquitto ignores them too
	case wire.SUBSCRIBE, wire.UNSUBSCRIBE, wire.PINGREQ, wire.DISCONNECT, wire.AUTH, 0:
	default:
		return wire.Errorf(wire.ProtocolError, "a connected client may not send %s", header.Type)
	}

	packet, err := wire.Decode(header, body, c.version)
	if err != nil {
		return err
	}
	c.awaitReplyRoom()
	switch packet := packet.(type) {
	case *wire.Subscribe:
		return c.handleInTurn(len(body)+len(packet.Subscriptions)*filterOverhead, func() error { return c.handleSubscribe(packet) })
	case *wire.Unsubscribe:
		return c.handleInTurn(len(body)+len(packet.Filters)*filterOverhead, func() error { c.handleUnsubscribe(packet); return nil })
	case *wire.Disconnect:
		if err := c.admission.drain(); err != nil {
			return err
		}
		return c.handleDisconnect(packet)
	case *wire.Ping:
		c.answerPing()
	}
	return nil
}

// handleInTurn handles a packet after the publishes that are waiting, and lets the reader go on meanwhile.
func (c *conn) handleInTurn(size int, handle func() error) error {
	if c.admission.busy.Load() {
		c.admission.add(step{size: size, run: handle})
		return nil
	}
	if err := c.admission.drain(); err != nil {
		return err
	}
	return handle()
}
