// Package tally counts the bytes that messages would take on the link. It runs the link's own Sender and Receiver against
// each other in simulated time, with no network.
//
// It counts the frames of both directions, and leaves out the opening of the connection and its pings.
package tally

import (
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"layover/internal/link"
	"layover/internal/wakeup"
)

// Bytes is what some writes take on a plain connection, and on one with TLS.
type Bytes struct{ Plain, TLS int64 }

// WithTLS is the size of one write once TLS 1.3 has put it into records.
func WithTLS(bytes int) int64 {
	const overhead, largestRecord = 22, 16 << 10
	return int64(bytes + overhead*((bytes+largestRecord-1)/largestRecord))
}

type countingWriter func(bytes int)

func (count countingWriter) Write(data []byte) (int, error) {
	count(len(data))
	return len(data), nil
}

// Link is a site and an office, with no delay between them. It is not safe for concurrent use.
type Link struct {
	batchDelay time.Duration
	sender     *link.Sender[struct{}]
	receiver   *link.Receiver
	pieces     memoryStore
	// Frames have a checksum only without TLS, so each is written both ways.
	plain, secure *link.Conn
	bytes         Bytes

	now, sendDue, ackDue time.Time
	acks                 []*link.Ack // on their way to the sender
	added, received      int
	err                  error
}

// New makes a link whose site has this batch_delay.
func New(batchDelay time.Duration) *Link {
	l := &Link{batchDelay: batchDelay, pieces: memoryStore{}, now: time.Unix(0, 0)}
	l.plain = link.NewConn(nil, countingWriter(func(bytes int) { l.bytes.Plain += int64(bytes) }), true)
	l.secure = link.NewConn(nil, countingWriter(func(bytes int) { l.bytes.TLS += WithTLS(bytes) }), false)
	l.receiver, _ = link.NewReceiver(context.Background(), l.pieces, "", math.MaxInt32) // this store cannot fail
	l.sender = link.NewSender[struct{}](link.SenderOptions{Intake: l.receiver.Intake()})
	l.sender.SetLevel(link.TakeAll)
	return l
}

// Add lets the time after pass, and then sends a message. Messages with no time between them are sent as a backlog is.
func (l *Link) Add(message link.Message, after time.Duration) {
	if after > 0 {
		l.wait(after)
	}
	l.added++
	l.sender.Add(message, struct{}{}, l.now, l.batchDelay)
	l.send()
	// Acknowledgements are taken only when they must be, so that a backlog fills the window as it does on a real link.
	for len(l.acks) > 0 && l.senderIsFull() {
		l.takeAck()
	}
}

// Finish sends what is left, and gives the total.
func (l *Link) Finish() (Bytes, error) {
	l.wait(l.batchDelay + 2*link.AckDelay)
	if l.err == nil && l.received != l.added {
		l.err = fmt.Errorf("the link took only %d of %d messages", l.received, l.added)
	}
	return l.bytes, l.err
}

func (l *Link) senderIsFull() bool {
	budget, wants := l.sender.Wants()
	return !wants || budget.Busy
}

// wait lets time pass, and does all that falls due in it.
func (l *Link) wait(duration time.Duration) {
	end := l.now.Add(duration)
	for l.now.Before(end) && l.err == nil {
		for len(l.acks) > 0 {
			l.takeAck()
		}
		l.now = wakeup.Earlier(end, wakeup.Earlier(l.sendDue, l.ackDue))
		l.send()
		l.acknowledge()
	}
}

func (l *Link) fail(err error) {
	if l.err == nil {
		l.err = err
	}
}

func (l *Link) write(frames ...link.Frame) {
	l.fail(errors.Join(l.plain.Write(frames...), l.secure.Write(frames...)))
}

func (l *Link) send() {
	out := l.sender.Next(l.now)
	l.sendDue = out.Due
	l.write(out.Frames...)
	for _, frame := range out.Frames {
		batch, err := l.receiver.Unpack(context.Background(), frame)
		l.fail(err)
		if batch != nil {
			l.store(batch)
		}
	}
}

func (l *Link) store(batch *link.Batch) {
	for i := range batch.Messages {
		if !batch.Refused(i) {
			l.received++
		}
	}
	batch.Seal()
	l.pieces.apply(batch.Changes)
	l.receiver.Stored(batch, l.now)
	l.acknowledge()
}

func (l *Link) acknowledge() {
	ack, due := l.receiver.Ack(l.now)
	l.ackDue = due
	if ack != nil {
		l.write(ack)
		l.acks = append(l.acks, ack)
	}
}

func (l *Link) takeAck() {
	_, err := l.sender.Acknowledge(l.acks[0], l.now)
	l.fail(err)
	l.acks = l.acks[1:]
	l.send()
}
