package wire

// RetainHandling says when a subscription is sent the retained messages that it matches.
type RetainHandling byte

// The choices of MQTT 5. Earlier versions have only the first.
const (
	SendRetained RetainHandling = iota
	SendRetainedIfNew
	SendNoRetained
)

// Subscription is a filter with its options. Decoding checks that the filter is text, but not its
// wildcards, since a bad filter can be refused on its own.
type Subscription struct {
	Filter            string
	QoS               byte
	NoLocal           bool
	RetainAsPublished bool
	RetainHandling    RetainHandling
}

// Subscribe asks for messages.
type Subscribe struct {
	ID uint16
	// SubscriptionID, if not zero, comes back with each message that these subscriptions match.
	SubscriptionID uint32
	Subscriptions  []Subscription
}

func (s *Subscribe) decode(d *decoder) {
	s.ID = d.packetID()
	d.properties(inSubscribe, func(p property) {
		if p.id == idSubscriptionID {
			s.SubscriptionID = p.number
		}
	})
	for d.moreFilters(len(s.Subscriptions)) {
		filter, options := d.string(), d.byte()
		next := Subscription{Filter: filter, QoS: options & 3, NoLocal: options&4 != 0,
			RetainAsPublished: options&8 != 0, RetainHandling: RetainHandling(options >> 4 & 3)}
		switch {
		case options >= 0x40 || d.version != V5 && options > 3:
			d.fail(MalformedPacket, "reserved bits are set in a subscription's options")
		case next.QoS == 3 || next.RetainHandling > SendNoRetained:
			d.fail(ProtocolError, "a subscription's QoS or retain handling is 3")
		}
		s.Subscriptions = append(s.Subscriptions, next)
	}
}

// MaxFilters is the most filters that one SUBSCRIBE or UNSUBSCRIBE may have. A filter takes several times
// more memory decoded than it does on the wire.
const MaxFilters = 20_000

func (d *decoder) moreFilters(have int) bool {
	switch {
	case have == 0 && len(d.rest) == 0 && d.version != V31:
		d.fail(ProtocolError, "it has no topic filter")
	case have == MaxFilters && len(d.rest) > 0:
		d.fail(QuotaExceeded, "it has more than 20,000 topic filters")
	}
	return len(d.rest) > 0
}

// Append implements Packet.
func (s *Subscribe) Append(dst []byte, version Version) []byte {
	var block propertyBlock
	if s.SubscriptionID != 0 {
		block = appendVarint([]byte{idSubscriptionID}, int(s.SubscriptionID))
	}
	body := block.appendTo(appendUint16(nil, s.ID), version)
	for _, each := range s.Subscriptions {
		options := each.QoS | bit(each.NoLocal, 4) | bit(each.RetainAsPublished, 8) | byte(each.RetainHandling)<<4
		body = append(appendField(body, each.Filter), options)
	}
	return appendPacket(dst, SUBSCRIBE, body)
}

// Unsubscribe ends subscriptions.
type Unsubscribe struct {
	ID      uint16
	Filters []string
}

func (u *Unsubscribe) decode(d *decoder) {
	u.ID = d.packetID()
	d.properties(inAny, nil)
	for d.moreFilters(len(u.Filters)) {
		u.Filters = append(u.Filters, d.string())
	}
}

// Append implements Packet.
func (u *Unsubscribe) Append(dst []byte, version Version) []byte {
	body := propertyBlock(nil).appendTo(appendUint16(nil, u.ID), version)
	for _, filter := range u.Filters {
		body = appendField(body, filter)
	}
	return appendPacket(dst, UNSUBSCRIBE, body)
}

// Suback is SUBACK or UNSUBACK, with a reason for each filter. In 3.x a SUBACK has one code for every
// failure, and an UNSUBACK has no reasons.
type Suback struct {
	Type    Type
	ID      uint16
	Reasons []Reason
}

func (s *Suback) decode(d *decoder) {
	s.Type, s.ID = d.header.Type, d.packetID()
	d.properties(inAck, nil)
	for len(d.rest) > 0 && (d.version == V5 || s.Type == SUBACK) {
		reason := Reason(d.byte())
		if d.version != V5 && reason > 2 && reason != UnspecifiedError {
			d.fail(MalformedPacket, "a return code is reserved")
		}
		s.Reasons = append(s.Reasons, reason)
	}
}

// Append implements Packet.
func (s *Suback) Append(dst []byte, version Version) []byte {
	body := propertyBlock(nil).appendTo(appendUint16(nil, s.ID), version)
	for _, reason := range s.Reasons {
		if version == V5 {
			body = append(body, byte(reason))
		} else if s.Type == SUBACK {
			body = append(body, byte(min(reason, UnspecifiedError)))
		}
	}
	return appendPacket(dst, s.Type, body)
}
