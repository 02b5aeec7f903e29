package client

import (
	"context"
	"errors"
	"fmt"
	"math"
	"sync"

	"layover/mqtt/wire"
)

// session5 is the session of MQTT 5.
type session5 struct {
	send func(wire.Packet)

	mutex  sync.Mutex
	lastID uint16
	inUse  idSet
	// replies has a channel for each id that is in use by a SUBSCRIBE or UNSUBSCRIBE.
	replies map[uint16]chan *wire.Suback
}

// idSet is a set of packet ids.
type idSet struct {
	bits  [(math.MaxUint16 + 1) / 8]byte
	count int
}

func (s *idSet) has(id uint16) bool { return s.bits[id/8]&(1<<(id%8)) != 0 }

func (s *idSet) add(id uint16) {
	s.bits[id/8] |= 1 << (id % 8)
	s.count++
}

func (s *idSet) remove(id uint16) {
	if s.has(id) {
		s.bits[id/8] &^= 1 << (id % 8)
		s.count--
	}
}

func newSession5(send func(wire.Packet)) *session5 {
	return &session5{send: send, replies: map[uint16]chan *wire.Suback{}}
}

func (s *session5) start(connect *wire.Connect, readConnack func() error) error {
	s.send(connect)
	return readConnack()
}

// newID allocates a packet id. It cycles through all ids before reusing one, so that a repeated acknowledgement is not
// taken for that of a newer packet.
func (s *session5) newID(reply chan *wire.Suback) (uint16, error) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if s.inUse.count >= math.MaxUint16 {
		return 0, errors.New("every packet id is in use")
	}
	s.lastID++
	for s.lastID == 0 || s.inUse.has(s.lastID) {
		s.lastID++
	}
	s.inUse.add(s.lastID)
	if reply != nil {
		s.replies[s.lastID] = reply
	}
	return s.lastID, nil
}

func (s *session5) publish(message *wire.Publish) (id uint16, err error) {
	if id, err = s.newID(nil); err == nil {
		message.QoS, message.ID = 1, id
		s.send(message)
	}
	return id, err
}

func (s *session5) subscribe(ctx context.Context, subscriptions []wire.Subscription) ([]wire.Reason, error) {
	request := &wire.Subscribe{Subscriptions: subscriptions}
	return s.request(ctx, request, &request.ID, len(subscriptions))
}

func (s *session5) unsubscribe(ctx context.Context, filters []string) ([]wire.Reason, error) {
	request := &wire.Unsubscribe{Filters: filters}
	return s.request(ctx, request, &request.ID, len(filters))
}

func (s *session5) request(ctx context.Context, packet wire.Packet, id *uint16, filters int) (_ []wire.Reason, err error) {
	reply := make(chan *wire.Suback, 1)
	if *id, err = s.newID(reply); err != nil {
		return nil, err
	}
	s.send(packet)
	select {
	case answer := <-reply:
		if len(answer.Reasons) != filters {
			return nil, fmt.Errorf("%w: %d answers for %d filters", ErrNotMQTT, len(answer.Reasons), filters)
		}
		return answer.Reasons, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// acknowledged and answered free an id only if it is in use for their kind of packet.
func (s *session5) acknowledged(acks []wire.Ack) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	for _, ack := range acks {
		if s.replies[ack.ID] == nil {
			s.inUse.remove(ack.ID)
		}
	}
}

func (s *session5) answered(answer *wire.Suback) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if reply := s.replies[answer.ID]; reply != nil {
		s.inUse.remove(answer.ID)
		delete(s.replies, answer.ID)
		reply <- answer
	}
}

func (*session5) stop() {}
