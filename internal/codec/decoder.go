package codec

import (
	"errors"
	"fmt"
)

var (
	// ErrCorrupt refuses a block that is damaged, truncated or out of order.
	ErrCorrupt = errors.New("the block is damaged")
	// ErrTooLarge refuses a block that unpacks beyond the Limits. A damaged block may seem to.
	ErrTooLarge = errors.New("the block unpacks beyond the limit")
)

// Limits bounds what one block may unpack to, and so the time and memory that decoding it takes.
type Limits struct {
	// Messages is the most messages.
	Messages int
	// Bytes is the most that their Sizes may add up to.
	Bytes int
}

// Decoder turns one Encoder's blocks back into messages. It is not safe for concurrent use.
type Decoder struct {
	model model
	// expected is how many messages to make room for, since a block usually has about as many as the last.
	expected int
}

const maxExpected = 512

// NewDecoder returns a Decoder for the blocks of a new Encoder.
func NewDecoder(limits Limits) *Decoder {
	d := &Decoder{model: newModel()}
	d.model.limits = limits
	return d
}

// Decode returns the messages of the next block. They are the caller's to keep or change, and block is not kept.
// After an error it returns no messages, and every later call returns the same error.
func (d *Decoder) Decode(block []byte) ([]Message, error) {
	m := &d.model
	if m.err != nil {
		return nil, m.err
	}
	m.startDecoding(block)
	m.bytesLeft = max(m.limits.Bytes, 0)
	var messages []Message
	for m.err == nil {
		more := m.codeMore(len(messages), false)
		if !more {
			break
		}
		if len(messages) >= m.limits.Messages {
			m.fail(fmt.Errorf("%w: more than %d messages", ErrTooLarge, m.limits.Messages))
			break
		}
		if messages == nil {
			messages = make([]Message, 0, d.expected)
		}
		messages = append(messages, Message{})
		m.codeMessage(&messages[len(messages)-1])
	}
	m.dropLargeScratch()
	err := m.finishDecoding()
	if err != nil {
		return nil, err
	}
	d.expected = min(len(messages)+len(messages)/8, maxExpected)
	return messages, nil
}
