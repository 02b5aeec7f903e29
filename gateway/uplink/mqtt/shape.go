package mqtt

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"layover/gateway/uplink"
	"layover/gateway/uplink/mqtt/preset"
	"layover/mqtt/topic"
	"layover/mqtt/wire"
	"layover/queue"
)

var errExpired = errors.New("it expired before it could be sent")

// scratch is the memory that a packet is made in. Each packet takes the place of the last.
type scratch struct {
	packet     wire.Publish
	user       [4]wire.UserProperty // enough for those that layover adds
	properties []byte
	// timeText is unixMilli in decimal. A backlog's messages often have the same time as the one before.
	unixMilli int64
	timeText  string
}

func (s *scratch) formatTime(at time.Time) string {
	if milli := at.UnixMilli(); milli != s.unixMilli || s.timeText == "" {
		s.unixMilli, s.timeText = milli, strconv.FormatInt(milli, 10)
	}
	return s.timeText
}

// shape builds the PUBLISH packet for a message. The packet is valid until the next call. An error means that the message
// can never be sent, and says why.
func (e *engine) shape(c *connection, delivery *queue.Delivery, takenAt time.Time) (*wire.Publish, error) {
	var expiry uint32
	if delivery.ExpiresIn > 0 {
		left := delivery.ExpiresIn - e.now.Sub(takenAt)
		if left <= 0 {
			return nil, errExpired
		}
		expiry = uint32(min(math.Ceil(left.Seconds()), math.MaxUint32)) // rounded up, since zero means never
	}
	f := form{
		preset: &e.preset, clientID: c.hello.ClientID, version: c.version, metadata: !e.OmitMetadata,
		retain: delivery.Retain && !c.terms.noRetain && e.connector.mayRetain(),
	}
	m, properties, err := f.publish(delivery, &e.scratch)
	if err != nil {
		return nil, err
	}
	m.Expiry = expiry
	if c.version == wire.V5 {
		if e.canEcho(m.Topic) {
			properties.User = append(properties.User, e.connector.sessions.echoMark(c, m))
		}
		e.scratch.properties = properties.Append(e.scratch.properties[:0])
		m.Properties = e.scratch.properties
	}
	return m, c.checkSize(m)
}

// form is what decides a message's topic, flags and properties at the upstream.
type form struct {
	preset           *preset.Preset
	clientID         string
	version          wire.Version
	retain, metadata bool
}

// publish gives a message's packet, and the properties that MQTT 5 would add to it.
func (f *form) publish(delivery *queue.Delivery, s *scratch) (m *wire.Publish, properties wire.MessageProperties, err error) {
	s.packet = wire.Publish{QoS: 1, Payload: uplink.Payload(delivery)}
	m = &s.packet
	if len(delivery.Properties) > 0 {
		if properties, err = wire.DecodeMessageProperties(delivery.Properties); err != nil {
			return nil, properties, fmt.Errorf("its properties are not valid: %w", err)
		}
	}
	publish := preset.Publish{
		Topic: delivery.Topic, Payload: m.Payload, ContentType: properties.ContentType, User: properties.User,
		Retain: delivery.Retain && f.retain,
	}
	if f.metadata {
		publish.ID = delivery.ID
		publish.Time, publish.TimeUncertain = uplink.Received(delivery)
		if f.version == wire.V5 {
			properties.User = s.withMetadata(properties.User, delivery)
		}
	}
	if m.Topic, m.Retain, err = f.preset.Prepare(f.clientID, publish); err != nil {
		return nil, properties, err
	}
	if err := topic.CheckName(m.Topic); err != nil {
		return nil, properties, fmt.Errorf("its topic is not valid: %w", err)
	}
	return m, properties, nil
}

// Packet is the MQTT 5 packet that a message becomes under the default settings, without a topic alias.
func Packet(delivery *queue.Delivery) (*wire.Publish, error) {
	f := form{preset: new((&Settings{}).service()), version: wire.V5, retain: true, metadata: true}
	m, properties, err := f.publish(delivery, new(scratch))
	if err != nil {
		return nil, err
	}
	m.Properties = properties.Encode()
	return m, nil
}

func (c *connection) maxPacket() int64 {
	return min(cmp.Or(c.terms.maxPacket, wire.MaxLength), wire.MaxLength)
}

func (c *connection) checkSize(m *wire.Publish) error {
	if size := m.Size(c.version); int64(size) > c.maxPacket() {
		return fmt.Errorf("its packet has %d bytes, and the upstream takes at most %d", size, c.maxPacket())
	}
	return nil
}

// withMetadata adds the id and the time, except where the publisher gave its own.
func (s *scratch) withMetadata(user []wire.UserProperty, delivery *queue.Delivery) []wire.UserProperty {
	lacks := func(key string) bool {
		return !slices.ContainsFunc(user, func(p wire.UserProperty) bool { return p.Key == key })
	}
	if user == nil {
		user = s.user[:0]
	}
	if lacks(wire.IDProperty) {
		user = append(user, wire.UserProperty{Key: wire.IDProperty, Value: delivery.ID})
	}
	if lacks(wire.TimeProperty) {
		user = append(user, wire.UserProperty{Key: wire.TimeProperty, Value: s.formatTime(delivery.Time)})
		if delivery.TimeUncertain && lacks(wire.UncertainProperty) {
			user = append(user, wire.UserProperty{Key: wire.UncertainProperty, Value: "true"})
		}
	}
	return user
}

const (
	aliasSize = 3
	// These two bound the memory that a connection's aliases take.
	mostAliases         = 4096
	longestAliasedTopic = 512
)

// alias stands for a topic on one connection. Until a message that introduces it has been accepted, the
// topic is sent too: an upstream may refuse a message before it has looked at the alias.
type alias struct {
	number uint16
	known  bool
}

// applyAlias sets the topic alias of a message. It returns the alias if the message introduces it. An alias is never
// reassigned: sensors usually publish in rotation, so replacing aliases would only add bytes.
func (c *connection) applyAlias(m *wire.Publish) (introduced *alias) {
	a := c.aliases[m.Topic]
	if a == nil {
		if len(c.aliases) >= min(c.terms.aliases, mostAliases) || len(m.Topic) <= aliasSize || len(m.Topic) > longestAliasedTopic {
			return nil
		}
		a = &alias{number: uint16(len(c.aliases) + 1)}
		c.aliases[strings.Clone(m.Topic)] = a
	}
	m.Alias = a.number
	switch {
	case a.known:
		m.Topic = ""
	case c.checkSize(m) == nil:
		return a
	default:
		m.Alias = 0
	}
	return nil
}
