package wire

import "bytes"

// Publish carries a message.
type Publish struct {
	Topic   string
	Payload []byte
	// StreamedSize is the length of a payload that is not in Payload, and that the caller sends after AppendHead.
	StreamedSize int
	// StreamedProperties is the length of properties that are not in Properties. In MQTT 5 the caller sends them after
	// AppendHead and before the payload.
	StreamedProperties int

	QoS    byte
	Retain bool
	Dup    bool
	// ID is set from QoS 1 up.
	ID uint16

	// Properties are encoded MessageProperties.
	Properties []byte
	// Expiry is in seconds. Zero means no expiry, unless ZeroExpiry is set: then the packet carries an explicit zero,
	// as a broker sends in a message's last second.
	Expiry          uint32
	ZeroExpiry      bool
	Alias           uint16
	SubscriptionIDs []uint32
}

// Decode is the package's Decode for a caller that reuses one Publish. It allocates nothing while the
// topic stays the same and there are only message properties.
func (p *Publish) Decode(header Header, body []byte, version Version) error {
	d := newDecoder(header, body, version)
	p.decode(&d)
	return d.finish()
}

func (p *Publish) decode(d *decoder) {
	flags := d.header.Flags
	*p = Publish{Topic: p.Topic, QoS: flags >> 1 & 3, Retain: flags&1 != 0, Dup: flags&8 != 0}
	if p.QoS == 3 {
		d.fail(MalformedPacket, "its QoS is 3")
	}
	name := d.binary()
	if p.QoS > 0 {
		p.ID = d.packetID() // before the topic is checked, so that a message with a bad one can be answered
	}
	if string(name) != p.Topic {
		p.Topic = d.topicName(name)
	}
	mixed := false
	p.Properties = d.properties(inPublish, func(property property) {
		mixed = mixed || !inMessage.has(property.id)
		switch property.id {
		case idMessageExpiry:
			p.Expiry, p.ZeroExpiry = property.number, property.number == 0
		case idSubscriptionID:
			p.SubscriptionIDs = append(p.SubscriptionIDs, property.number)
		case idTopicAlias:
			p.Alias = uint16(property.number)
			if p.Alias == 0 {
				d.fail(TopicAliasInvalid, "its topic alias is 0")
			}
		}
	})
	if mixed || len(p.Properties) == 0 {
		p.Properties = messagePart(p.Properties)
	}
	if p.Topic == "" && p.Alias == 0 {
		d.fail(ProtocolError, "its topic is empty")
	}
	p.Payload = d.take(len(d.rest))
}

func (d *decoder) topicName(name []byte) string {
	d.checkText(name)
	if bytes.ContainsAny(name, "+#") {
		d.fail(TopicNameInvalid, "its topic has a wildcard (+ or #)")
	}
	if d.err != nil {
		return ""
	}
	return string(name)
}

func (p *Publish) lengths(version Version) (body, properties int) {
	body = 2 + len(p.Topic) + len(p.Payload) + p.StreamedSize
	if p.QoS > 0 {
		body += 2
	}
	if version != V5 {
		return body, 0
	}
	properties = len(p.Properties) + p.StreamedProperties + int(bit(p.Expiry != 0 || p.ZeroExpiry, 5)+bit(p.Alias != 0, 3))
	for _, id := range p.SubscriptionIDs {
		properties += 1 + varintSize(int(id))
	}
	return body + varintSize(properties) + properties, properties
}

// Size is the length of the whole packet, which is what a maximum packet size limits.
func (p *Publish) Size(version Version) int {
	body, _ := p.lengths(version)
	return 1 + varintSize(body) + body
}

// AppendHead encodes all but the payload, so that a large one need not be copied.
func (p *Publish) AppendHead(dst []byte, version Version) []byte {
	body, properties := p.lengths(version)
	dst = append(dst, byte(PUBLISH)<<4|bit(p.Dup, 8)|p.QoS<<1|bit(p.Retain, 1))
	dst = appendField(appendVarint(dst, body), p.Topic)
	if p.QoS > 0 {
		dst = appendUint16(dst, p.ID)
	}
	if version != V5 {
		return dst
	}
	dst = propertyBlock(appendVarint(dst, properties)).uint32(idMessageExpiry, p.Expiry).uint16(idTopicAlias, p.Alias)
	if p.ZeroExpiry && p.Expiry == 0 {
		dst = appendUint32(append(dst, idMessageExpiry), 0)
	}
	for _, id := range p.SubscriptionIDs {
		dst = appendVarint(append(dst, idSubscriptionID), int(id))
	}
	return append(dst, p.Properties...)
}

// Append implements Packet.
func (p *Publish) Append(dst []byte, version Version) []byte {
	return append(p.AppendHead(dst, version), p.Payload...)
}

// AckSize is the size of an Ack that reports success, in every version.
const AckSize = 4

// Ack is PUBACK, PUBREC, PUBREL or PUBCOMP.
type Ack struct {
	Type   Type
	ID     uint16
	Reason Reason
	// ReasonString goes only with a Reason other than Success.
	ReasonString string
}

// Decode is the package's Decode without the allocation.
func (a *Ack) Decode(header Header, body []byte, version Version) error {
	d := newDecoder(header, body, version)
	a.decode(&d)
	return d.finish()
}

func (a *Ack) decode(d *decoder) {
	*a = Ack{Type: d.header.Type, ID: d.packetID()}
	if d.version == V5 && len(d.rest) > 0 {
		a.Reason = Reason(d.byte())
	}
	if len(d.rest) > 0 {
		d.properties(inAck, func(p property) {
			if p.id == idReasonString && a.Reason != Success {
				a.ReasonString = string(p.data)
			}
		})
	}
	d.skipRest()
}

// Append implements Packet.
func (a *Ack) Append(dst []byte, version Version) []byte {
	body := []byte{byte(a.ID >> 8), byte(a.ID), byte(a.Reason)}
	if version != V5 || a.Reason == Success {
		body = body[:2]
	} else if a.ReasonString != "" {
		body = propertyBlock(nil).string(idReasonString, a.ReasonString).appendTo(body, version)
	}
	return appendPacket(dst, a.Type, body)
}
