package wire

import "slices"

// NeverExpires is the session expiry that has no end.
const NeverExpires = 1<<32 - 1

// The flags of CONNECT, and the bit of its protocol level by which a Mosquitto bridge makes itself known.
const (
	flagReserved   = 0x01
	flagClean      = 0x02
	flagWill       = 0x04
	flagWillQoS    = 0x18
	flagWillRetain = 0x20
	flagPassword   = 0x40
	flagUsername   = 0x80
	LevelBridge    = 0x80
)

// The user properties by which two layovers agree to speak their own link in place of MQTT.
const linkProperty, siteProperty = "layover-link", "layover-site"

// Connect opens a connection.
type Connect struct {
	Version Version
	// Bridge is set by a 3.x broker that wants retain flags kept and its own messages not sent back.
	Bridge     bool
	ClientID   string
	CleanStart bool
	// KeepAlive and SessionExpiry are in seconds.
	KeepAlive uint16
	// Username and Password are nil when absent, which differs from empty.
	Username *string
	Password []byte
	Will     *Will

	SessionExpiry uint32
	// ReceiveMaximum and MaximumPacketSize are zero when the client sets no limit.
	ReceiveMaximum    uint16
	MaximumPacketSize uint32
	TopicAliasMaximum uint16
	AuthMethod        *string
	// Link, if set, is the version of the link between layovers that the client asks for. Site is then its name, if it
	// has no user name.
	Link, Site string
}

// Will is the message to publish for a client that vanishes.
type Will struct {
	Topic   string
	Payload []byte
	QoS     byte
	Retain  bool
	// Properties are encoded MessageProperties.
	Properties []byte
	// Expiry and Delay are in seconds.
	Expiry, Delay uint32
}

func (v Version) protocolName() string {
	if v == V31 {
		return "MQIsdp"
	}
	return "MQTT"
}

func (c *Connect) decode(d *decoder) {
	name, level := string(d.binary()), d.byte()
	version := Version(level &^ LevelBridge)
	switch {
	case name != V31.protocolName() && name != V311.protocolName():
		d.fail(MalformedPacket, "it does not name the MQTT protocol")
		return
	case version < V31 || version > V5 || name != version.protocolName():
		d.fail(UnsupportedVersion, "it asks for "+name+" "+version.String()+", and the versions are 3.1, 3.1.1 and 5")
		return
	}
	c.Version, c.Bridge, d.version = version, level&LevelBridge != 0, version
	d.checkFlags()

	flags := d.byte()
	switch {
	case flags&flagReserved != 0 && version != V31:
		d.fail(MalformedPacket, "its reserved flag is set")
	case flags&flagWill == 0 && flags&(flagWillQoS|flagWillRetain) != 0 && version != V31:
		d.fail(MalformedPacket, "it has a will's QoS or retain flag, but no will")
	case flags&flagWillQoS == flagWillQoS:
		d.fail(MalformedPacket, "its will's QoS is 3")
	case flags&(flagUsername|flagPassword) == flagPassword && version == V311:
		d.fail(MalformedPacket, "it has a password but no user name")
	}
	c.CleanStart, c.KeepAlive = flags&flagClean != 0, d.uint16()
	c.decodeProperties(d)
	c.ClientID = d.string()
	if flags&flagWill != 0 {
		c.Will = decodeWill(d, flags)
	}
	// MQTT 3.1 lets the packet end before credentials that its flags announce.
	present := func(flag byte) bool { return flags&flag != 0 && (version != V31 || len(d.rest) > 0) }
	if present(flagUsername) {
		name := d.binary()
		if version == V31 && !isText(name) { // Mosquitto takes such a client for anonymous
			d.skipRest()
			return
		}
		d.checkText(name)
		c.Username = new(string(name))
	}
	if present(flagPassword) {
		c.Password = d.binary()
	}
}

func (c *Connect) decodeProperties(d *decoder) {
	d.properties(inConnect, func(p property) {
		switch p.id {
		case idSessionExpiry:
			c.SessionExpiry = p.number
		case idReceiveMaximum:
			c.ReceiveMaximum = uint16(p.number)
		case idMaximumPacketSize:
			c.MaximumPacketSize = p.number
		case idTopicAliasMaximum:
			c.TopicAliasMaximum = uint16(p.number)
		case idAuthMethod:
			c.AuthMethod = new(string(p.data))
		case idUserProperty:
			switch string(p.name) {
			case linkProperty:
				c.Link = string(p.data)
			case siteProperty:
				c.Site = string(p.data)
			}
		}
	})
}

func decodeWill(d *decoder, flags byte) *Will {
	will := &Will{QoS: flags & flagWillQoS >> 3, Retain: flags&flagWillRetain != 0}
	will.Properties = messagePart(d.properties(inWill, func(p property) {
		switch p.id {
		case idMessageExpiry:
			will.Expiry = p.number
		case idWillDelay:
			will.Delay = p.number
		}
	}))
	will.Topic = d.topicName(d.binary())
	if will.Topic == "" {
		d.fail(TopicNameInvalid, "its will's topic is empty")
	}
	will.Payload = d.binary()
	return will
}

// Append implements Packet. The version written is the argument, not the field.
func (c *Connect) Append(dst []byte, version Version) []byte {
	flags := bit(c.CleanStart, flagClean) | bit(c.Username != nil, flagUsername) | bit(c.Password != nil, flagPassword)
	if c.Will != nil {
		flags |= flagWill | c.Will.QoS<<3 | bit(c.Will.Retain, flagWillRetain)
	}
	body := append(appendField(nil, version.protocolName()), byte(version)|bit(c.Bridge, LevelBridge), flags)
	block := propertyBlock(nil).uint32(idSessionExpiry, c.SessionExpiry).uint16(idReceiveMaximum, c.ReceiveMaximum).
		uint32(idMaximumPacketSize, c.MaximumPacketSize).uint16(idTopicAliasMaximum, c.TopicAliasMaximum).
		user(linkProperty, c.Link).user(siteProperty, c.Site)
	if c.AuthMethod != nil {
		block = appendField(append(block, idAuthMethod), *c.AuthMethod)
	}
	body = appendField(block.appendTo(appendUint16(body, c.KeepAlive), version), c.ClientID)
	if will := c.Will; will != nil {
		block := propertyBlock(slices.Clip(will.Properties)).uint32(idMessageExpiry, will.Expiry).uint32(idWillDelay, will.Delay)
		body = appendField(appendField(block.appendTo(body, version), will.Topic), will.Payload)
	}
	if c.Username != nil {
		body = appendField(body, *c.Username)
	}
	if c.Password != nil {
		body = appendField(body, c.Password)
	}
	return appendPacket(dst, CONNECT, body)
}

// Connack answers CONNECT. In 3.x its Reason travels as the nearest return code.
type Connack struct {
	SessionPresent bool
	Reason         Reason

	ReasonString      string
	AssignedClientID  string
	ReceiveMaximum    uint16
	MaximumPacketSize uint32
	TopicAliasMaximum uint16
	// SessionExpiry, if not nil, and KeepAlive, if not zero, replace those in CONNECT.
	SessionExpiry *uint32
	KeepAlive     uint16
	// NoRetain and OnlyQoS0 say what the server lacks.
	NoRetain, OnlyQoS0 bool
	// Link, if set, says that the server is a layover, and gives its version of the link between layovers.
	Link string
}

func (c *Connack) decode(d *decoder) {
	c.SessionPresent = d.byte()&1 != 0 && d.version != V31
	c.Reason = Reason(d.byte())
	if d.version != V5 {
		if int(c.Reason) >= len(returnCodes) {
			d.fail(MalformedPacket, "its return code is reserved")
			return
		}
		c.Reason = returnCodes[c.Reason]
	}
	d.properties(inConnack, func(p property) {
		switch p.id {
		case idReasonString:
			c.ReasonString = string(p.data)
		case idAssignedClientID:
			c.AssignedClientID = string(p.data)
		case idSessionExpiry:
			c.SessionExpiry = new(p.number)
		case idServerKeepAlive:
			c.KeepAlive = uint16(p.number)
		case idRetainAvailable:
			c.NoRetain = p.number == 0
		case idMaximumQoS:
			c.OnlyQoS0 = p.number == 0
		case idReceiveMaximum:
			c.ReceiveMaximum = uint16(p.number)
		case idMaximumPacketSize:
			c.MaximumPacketSize = p.number
		case idTopicAliasMaximum:
			c.TopicAliasMaximum = uint16(p.number)
		case idUserProperty:
			if string(p.name) == linkProperty {
				c.Link = string(p.data)
			}
		}
	})
}

// Append implements Packet.
func (c *Connack) Append(dst []byte, version Version) []byte {
	body := []byte{bit(c.SessionPresent && version != V31, 1), byte(c.Reason)}
	if version != V5 {
		body[1] = c.Reason.returnCode()
	}
	block := propertyBlock(nil).string(idReasonString, c.ReasonString).string(idAssignedClientID, c.AssignedClientID).
		uint16(idReceiveMaximum, c.ReceiveMaximum).uint32(idMaximumPacketSize, c.MaximumPacketSize).
		uint16(idTopicAliasMaximum, c.TopicAliasMaximum).uint16(idServerKeepAlive, c.KeepAlive).user(linkProperty, c.Link)
	if c.SessionExpiry != nil {
		block = appendUint32(append(block, idSessionExpiry), *c.SessionExpiry)
	}
	if c.NoRetain {
		block = append(block, idRetainAvailable, 0)
	}
	if c.OnlyQoS0 {
		block = append(block, idMaximumQoS, 0)
	}
	return appendPacket(dst, CONNACK, block.appendTo(body, version))
}

// Disconnect ends a connection. In 3.x it has no fields, and only a client sends it.
type Disconnect struct {
	Reason       Reason
	ReasonString string
	// SessionExpiry, if not nil, replaces the one in CONNECT.
	SessionExpiry *uint32
}

func (p *Disconnect) decode(d *decoder) {
	if d.version == V5 && len(d.rest) > 0 {
		p.Reason = Reason(d.byte())
	}
	if len(d.rest) == 0 {
		return
	}
	d.properties(inDisconnect, func(property property) {
		switch property.id {
		case idReasonString:
			p.ReasonString = string(property.data)
		case idSessionExpiry:
			p.SessionExpiry = new(property.number)
		}
	})
}

// Append implements Packet.
func (p *Disconnect) Append(dst []byte, version Version) []byte {
	if version != V5 {
		return appendPacket(dst, DISCONNECT, nil)
	}
	block := propertyBlock(nil).string(idReasonString, p.ReasonString)
	if p.SessionExpiry != nil {
		block = appendUint32(append(block, idSessionExpiry), *p.SessionExpiry)
	}
	return appendPacket(dst, DISCONNECT, block.appendTo([]byte{byte(p.Reason)}, version))
}
