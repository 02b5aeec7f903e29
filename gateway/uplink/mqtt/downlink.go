package mqtt

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"layover/gateway/uplink"
	"layover/gateway/uplink/dial"
	"layover/internal/wakeup"
	"layover/mqtt/client"
	"layover/mqtt/wire"
	"layover/queue"
)

const (
	// downlinkBytes bounds the messages that wait to be stored, at arrivalOverhead each besides their size.
	downlinkBytes   = 8 << 20
	arrivalOverhead = 256
)

// dropNoRoom is for a QoS 0 message whose connection ended while it waited for room.
const dropNoRoom uplink.Drop = "no_room"

// downlink passes the upstream's messages to the receiver, and acknowledges them in order once stored.
type downlink struct {
	*settings
	clock    dial.Clock
	sessions *sessions
	drops    *uplink.Drops
	// wake is signalled when an arrival is added, and room when one is removed.
	wake, room chan struct{}
	retained   *retainedTopics // belongs to run

	mutex    sync.Mutex
	arrivals []*arrival // those being stored included
	bytes    int
}

type arrival struct {
	uplink.Incoming
	from *connection
	id   uint16
	at   time.Time
	// published is the earliest moment at which the message can have been published, or zero if that is not known.
	published queue.Moment
	// An unwanted message is not passed on, only acknowledged in its turn. fault, if set, is why the message cannot be used.
	unwanted bool
	fault    error

	// taken says that the receiver has the message, which now waits only for a save. Only the goroutine of run uses this
	// field.
	taken bool
	// These are the result of the last offer, under the downlink's mutex.
	answered bool
	result   error
}

func (a *arrival) size() int {
	return arrivalOverhead + len(a.Topic) + len(a.Payload) + len(a.Properties)
}

func newDownlink(settings *settings, upstream *uplink.Upstream, sessions *sessions) *downlink {
	return &downlink{
		settings: settings, clock: upstream.Clock, sessions: sessions, drops: upstream.NewDrops(),
		wake: make(chan struct{}, 1), room: make(chan struct{}, 1),
	}
}

// offer takes a message from a connection's reader. While too much waits to be stored it stops that reader, and
// TCP then makes the upstream wait.
func (d *downlink) offer(c *connection, m *wire.Publish, fault error) {
	a := &arrival{from: c, id: m.ID, at: time.Now(), fault: fault}
	a.Incoming = uplink.Incoming{Topic: m.Topic, QoS: m.QoS, Retain: m.Retain, Expiry: seconds(m.Expiry)}
	a.published, a.Waited = c.backlog.received(m)
	if m.ZeroExpiry {
		a.Expiry = time.Second
	}
	if errors.Is(fault, client.ErrTooLarge) || len(m.Payload) > d.Downlink.MaxPayload || len(m.Topic)+len(m.Properties) > maxHeading {
		a.fault = fmt.Errorf("it is larger than %d bytes", d.Downlink.MaxPayload)
	}
	a.unwanted = len(d.Downlink.Filters) == 0 || d.withholdsFilters(c.dialect) || a.fault == nil && (m.Topic == d.Status.Topic || d.sessions.isEcho(c, m))
	if !a.unwanted && a.fault == nil {
		a.Payload, a.Properties = m.Payload, m.Properties
	}

	for !d.add(a) {
		if !c.client.Hold(d.room) {
			if a.QoS == 0 {
				d.drops.Add(dropNoRoom, a.Topic, nil)
			}
			return
		}
	}
	wakeup.Signal(d.wake)
}

// add reports false if there is no room.
func (d *downlink) add(a *arrival) bool {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	if d.bytes >= downlinkBytes {
		return false
	}
	d.arrivals, d.bytes = append(d.arrivals, a), d.bytes+a.size()
	return true
}

func (d *downlink) idle() bool { return len(d.oldest()) == 0 }

func (d *downlink) oldest() []*arrival {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	return slices.Clone(d.arrivals[:min(len(d.arrivals), receiveMaximum)])
}

func (d *downlink) run(ctx context.Context) {
	var reporting sync.WaitGroup
	defer reporting.Wait()
	reporting.Go(func() { d.drops.Run(ctx) })
	var err error
	if d.retained, err = loadRetainedTopics(ctx, d.Queue, d.Name); err != nil && ctx.Err() == nil {
		d.Log.Warn().Str("upstream", d.Name).Err(err).Msg("cannot read the uplink's saved state")
	}
	for failures := 0; ctx.Err() == nil; {
		batch := d.oldest()
		if len(batch) == 0 {
			select {
			case <-d.wake:
			case <-ctx.Done():
			}
			continue
		}
		err := d.store(ctx, batch)
		if err == nil || ctx.Err() != nil {
			failures = 0
			continue
		}
		d.Log.Warn().Str("upstream", d.Name).Err(err).Msg("cannot store a message from the upstream")
		_ = dial.Sleep(ctx, doubled(100*time.Millisecond, failures, 5*time.Second))
		failures++
	}
}

// store offers a whole batch, so that it shares syncs, and returns the first failure.
func (d *downlink) store(ctx context.Context, batch []*arrival) (failure error) {
	answers := make(chan struct{}, len(batch))
	ages := ages{downlink: d}
	for _, a := range batch {
		done := func(err error) {
			d.answer(a, err)
			answers <- struct{}{}
		}
		switch {
		case a.taken:
			d.Queue.Submit(queue.Write{}, func(_ queue.Receipt, err error) { done(err) })
		case a.unwanted, a.QoS > 0 && a.from.ctx.Err() != nil: // the upstream resends those of a lost connection
			done(nil)
		case a.fault != nil:
			done(uplink.DropInvalid)
		default:
			d.pass(ctx, a, &ages, done)
		}
	}
	for range batch {
		select {
		case <-answers:
		case <-ctx.Done():
			return ctx.Err()
		}
	}

	d.mutex.Lock()
	defer d.mutex.Unlock()
	inOrder := true // once a message is refused, all later ones must be offered again too
	for _, a := range batch {
		inOrder = inOrder && (a.settled() || queue.AwaitsSave(a.result))
		if failure == nil && !a.settled() {
			failure = a.result
		}
		_, dropped := errors.AsType[uplink.Drop](a.result)
		a.taken, a.answered = inOrder && !dropped, false
	}
	return failure
}

// pass gives the receiver a message as it stands now, unless that has expired.
func (d *downlink) pass(ctx context.Context, a *arrival, ages *ages, done func(error)) {
	d.retained.restoreFlag(&a.Incoming, a.from.dialect)
	message, fresh := ages.withAge(ctx, a)
	switch {
	case ctx.Err() != nil:
		done(ctx.Err())
	case fresh:
		d.Downlink.Receive(ctx, message, done)
	default:
		done(uplink.DropExpired)
	}
}

// settled is true of a message that is stored or dropped.
func (a *arrival) settled() bool {
	_, dropped := errors.AsType[uplink.Drop](a.result)
	return a.answered && (a.result == nil || dropped)
}

// answer records the receiver's result for a message, and acknowledges all the settled messages at the front of arrivals. It
// does not wait for the rest of the batch, because the receiver may block on a later message for a long time.
func (d *downlink) answer(a *arrival, result error) {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	a.answered, a.result = true, result
	for len(d.arrivals) > 0 && d.arrivals[0].settled() {
		head := d.arrivals[0]
		d.arrivals[0], d.arrivals, d.bytes = nil, d.arrivals[1:], d.bytes-head.size()
		head.Payload = nil // its batch may last much longer
		if reason, dropped := errors.AsType[uplink.Drop](head.result); dropped {
			d.drops.Add(reason, head.Topic, head.fault)
		}
		if head.from.ctx.Err() == nil { // if the connection has ended, store may have skipped the message
			head.from.backlog.acknowledge(head.QoS, head.id)
		}
		wakeup.Signal(d.room)
	}
}
