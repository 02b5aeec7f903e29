package simulation

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"sync/atomic"
	"time"

	"layover/internal/testrig/mqtttest"
	"layover/mqtt/wire"
)

// publisher behaves as a client library does: it keeps a window of messages in flight, and after a reconnect sends
// again those that were not acknowledged.
type publisher struct {
	login
	// qos has the levels that it chooses among.
	qos []byte
	// It publishes on so many topics under root, each in turn.
	root   string
	topics int
	retain bool
	// ownID gives each message a layover-id, and now and then repeats an old one.
	ownID bool
	// small keeps its payloads short.
	small bool

	// It publishes until acknowledged reaches target. settled is true while it has, and nothing is in flight.
	target, acknowledged atomic.Int64
	settled              atomic.Bool

	sim       *simulation
	random    *rand.Rand
	window    int
	lastID    uint16
	published int
	flights   []*flight
	done      []*message
}

// flight is a message whose exchange has not ended.
type flight struct {
	*message
	id uint16
	// repeat says that the message had been acknowledged before, and received that its PUBREC has come.
	repeat, received bool
}

func (s *simulation) startPublisher(p *publisher) *publisher {
	p.sim, p.random, p.window = s, rand.New(rand.NewPCG(s.random.Uint64(), 0)), pick(s.random, 4, 16, 40)
	s.stayConnected(p.login, func() bool { return true }, func(c *mqtttest.Client) error {
		err := p.converse(c)
		if len(p.flights) == 0 || errors.Is(err, os.ErrDeadlineExceeded) || !s.mayRefuse.Load() {
			return err
		}
		// Any of these may have been refused. Even on MQTT 5, a kill can end the connection before the refusal is read.
		s.locked(func() {
			for _, f := range p.flights {
				f.refused = true
			}
		})
		// A refusal that cannot be told in any other way closes the connection.
		if p.version != wire.V5 || p.ownID {
			return nil
		}
		return err
	})
	return p
}

// allow lets it publish so many more.
func (p *publisher) allow(count int) { p.target.Store(p.acknowledged.Load() + int64(count)) }

func (p *publisher) left() int { return int(p.target.Load() - p.acknowledged.Load()) }

func (p *publisher) converse(c *mqtttest.Client) error {
	for _, f := range p.flights {
		if err := p.send(c, f, true); err != nil {
			return err
		}
	}
	for p.sim.running.Err() == nil {
		for len(p.flights) < min(p.window, p.left()) {
			p.settled.Store(false)
			if err := p.send(c, p.newFlight(), false); err != nil {
				return err
			}
		}
		if len(p.flights) == 0 {
			p.settled.Store(true)
			time.Sleep(pollEvery)
		} else if err := p.readAnswer(c); err != nil {
			return err
		}
	}
	return nil
}

func (p *publisher) newFlight() *flight {
	p.lastID = p.lastID%65535 + 1
	f := &flight{id: p.lastID, repeat: p.ownID && len(p.done) > 0 && p.random.IntN(8) == 0}
	if f.repeat {
		f.message = pick(p.random, p.done...)
	} else {
		f.message = &message{
			topic: fmt.Sprintf("%s/%s/%d", p.root, p.id, p.published%p.topics), size: p.payloadSize(),
			qos: pick(p.random, p.qos...), retain: p.retain, ownID: p.ownID,
		}
		p.published++
		p.sim.add(f.message)
	}
	p.flights = append(p.flights, f)
	return f
}

func (p *publisher) payloadSize() int {
	switch roll := p.random.IntN(100); {
	case roll < 85 || p.small:
		return p.random.IntN(300)
	case roll < 99 || p.retain: // the budget leaves little room for retained messages
		return 1000 + p.random.IntN(7000)
	default:
		return 30_000 + p.random.IntN(70_000)
	}
}

func (p *publisher) send(c *mqtttest.Client, f *flight, again bool) error {
	switch {
	case f.received:
		return c.TrySend(&wire.Ack{Type: wire.PUBREL, ID: f.id})
	case f.repeat:
		return c.TrySend(f.packet(f.id, repeatMark))
	}
	p.sim.locked(func() { f.sends++ })
	packet := f.packet(f.id)
	packet.Dup = again && p.persistent
	return c.TrySend(packet)
}

var errRefused = errors.New("a publish was refused")

func (p *publisher) readAnswer(c *mqtttest.Client) error {
	packet, err := c.Next()
	if err != nil {
		return err
	}
	ack, ok := packet.(*wire.Ack)
	at := slices.IndexFunc(p.flights, func(f *flight) bool { return ok && f.id == ack.ID })
	if at < 0 {
		return unexpected(packet)
	}
	switch f := p.flights[at]; {
	case ack.Type == wire.PUBCOMP:
	case ack.Reason.Failed() && (p.ownID || !p.sim.mayRefuse.Load()):
		return fmt.Errorf("%w: %v", errRefused, ack.Reason)
	case ack.Reason.Failed():
		p.sim.locked(func() { f.refused = true })
		time.Sleep(pollEvery)
	case ack.Type == wire.PUBREC:
		p.noteAcknowledged(f)
		f.received = true
		return p.send(c, f, false)
	default:
		p.noteAcknowledged(f)
	}
	p.flights = slices.Delete(p.flights, at, at+1)
	return nil
}

func (p *publisher) noteAcknowledged(f *flight) {
	if !f.repeat {
		p.sim.locked(func() { f.acknowledged = true })
		p.done = append(p.done, f.message)
		p.acknowledged.Add(1)
	}
}
