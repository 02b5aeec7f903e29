package mqtt

import (
	"cmp"
	"fmt"
	"time"

	"layover/gateway/uplink"
	"layover/internal/link"
	"layover/internal/link/tally"
	"layover/mqtt/wire"
	"layover/queue"
)

// What status and check say of an upstream that turns out to be a layover.
const (
	linkAdvice = "The upstream is a layover. With a layover:// or layovers:// url, each message would arrive exactly once, under the site's prefix, "
	linkSaving = linkAdvice + "and a backlog of typical readings would take a tenth of the bytes or less."
)

// The saving is estimated when the sample has firstEstimate messages, and again when it reaches sampleMessages or
// sampleBytes.
const (
	firstEstimate, sampleMessages = 20, 1000
	sampleBytes                   = 256 << 10
)

// linkHint estimates how many bytes a layover:// url would save, when the MQTT upstream is itself a layover. It uses the
// first messages sent as a sample.
type linkHint struct {
	sample    []link.Message
	size      int // of the sample's topics, properties and payloads
	mqttBytes int
	full      bool
	text      string // empty until there is an estimate
}

func (e *engine) noteLink(c *connection) {
	text := ""
	if c.terms.layover {
		text = cmp.Or(e.linkHint.text, linkSaving)
	}
	e.health.Note("link", text)
}

// add takes a message that was sent as this packet, and reports whether the estimate has changed.
func (h *linkHint) add(d *queue.Delivery, packet *wire.Publish) bool {
	if h.full {
		return false
	}
	h.size += d.Size()
	if h.size <= sampleBytes {
		h.mqttBytes += packet.Size(wire.V5) + wire.AckSize
		h.sample = append(h.sample, uplink.LinkMessage(d))
	}
	h.full = h.size > sampleBytes || len(h.sample) == sampleMessages
	if !h.full && len(h.sample) != firstEstimate {
		return false
	}
	h.estimate()
	if h.full {
		h.sample = nil
	}
	return true
}

// estimate replays the sample at the pace at which it was received, with the default batch_delay.
func (h *linkHint) estimate() {
	l := tally.New(time.Second)
	for i, m := range h.sample {
		l.Add(m, time.Duration(m.Time-h.sample[max(i-1, 0)].Time)*time.Millisecond)
	}
	bytes, err := l.Finish()
	if count := len(h.sample); err == nil && count > 0 {
		h.text = fmt.Sprintf(linkAdvice+"and a sample of %d would have taken %.1f bytes each in place of %d, before TLS.",
			count, float64(bytes.Plain)/float64(count), h.mqttBytes/count)
	}
}
