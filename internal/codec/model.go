package codec

import "fmt"

// model is the state that both ends keep, and the order of a message's parts in a block.
type model struct {
	rangeCoder

	topics     table[*topic]
	series     table[*series]
	topicModel topicModel
	plans      seriesModel
	fields     fieldModel
	text       textModel
	ids        idModel
	times      residualModel
	time       uint64 // of the last message
	more       [2]probability
	parser     parser

	// Only when encoding.
	planner *planner
	matcher *matcher

	// Only when decoding.
	rendered  []byte
	bytesLeft int
	limits    Limits
}

func newModel() model {
	return model{topics: table[*topic]{budget: topicBudget}, series: table[*series]{budget: seriesBudget}}
}

// codeMore codes whether another message follows, when the block has count messages so far.
func (m *model) codeMore(count int, more bool) bool {
	return m.bit(&m.more[min(count, 1)], more)
}

// codeMessage encodes msg, or decodes into it.
func (m *model) codeMessage(msg *Message) {
	m.codeID(msg)
	var t *topic
	t, msg.Topic = m.codeTopic(msg.Topic)
	m.codeAttributes(&t.attributes, msg)

	// The order matters. The series is coded first because it predicts the time. The time is coded before the payload's
	// numbers because one of them may be a timestamp.
	plan := m.codePlan(&t.payloads, t.name, msg.Payload)
	timing := &t.arrivals
	if plan.series != noSlot {
		timing = &m.series.get(plan.series).arrivals
	}
	before := timing.last
	m.time = timing.code(&m.rangeCoder, &m.times, m.time, uint64(msg.Time))
	msg.Time = int64(m.time)
	msg.Payload = m.codeValue(&t.payloads, plan, msg.Payload, m.time-before)

	if m.topicModel.last != noSlot {
		m.topics.touch(m.topicModel.last)
	}
	m.topics.trim()
	m.series.trim()
}

// spend counts decoded bytes against the block's limit.
func (m *model) spend(n uint64) {
	switch {
	case !m.decoding || m.err != nil:
	case n > uint64(m.bytesLeft):
		m.fail(fmt.Errorf("%w: more than %d bytes", ErrTooLarge, m.limits.Bytes))
	default:
		m.bytesLeft -= int(n)
	}
}

// dropLargeScratch frees the buffers that an unusually large value has grown, so that an idle Decoder stays small.
func (m *model) dropLargeScratch() {
	const maxBytes, maxTokens = 2048, 64
	if cap(m.rendered) > maxBytes {
		m.rendered = nil
	}
	if cap(m.parser.template) > maxBytes || cap(m.parser.tokens) > maxTokens {
		m.parser = parser{}
	}
}
