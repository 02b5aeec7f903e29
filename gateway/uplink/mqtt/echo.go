package mqtt

import (
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"slices"

	"layover/mqtt/topic"
	"layover/mqtt/wire"
)

// echoProperty marks a message that matches one of the uplink's own subscriptions, because some brokers ignore
// No Local and send it back. The mark needs no memory of what was sent, so it works after a restart too.
const echoProperty = "layover-echo"

func (s *settings) canEcho(name string) bool {
	return s.Downlink.CanEcho && slices.ContainsFunc(s.Downlink.Filters, func(filter string) bool { return topic.Match(filter, name) })
}

// echoMark returns the echoProperty for a message. Its value depends on the topic and payload, so that a reply which copies
// a request's properties is not mistaken for an echo of the request.
func (s *sessions) echoMark(c *connection, m *wire.Publish) wire.UserProperty {
	hash := sha256.New()
	fmt.Fprintf(hash, "%s\x00%s\x00%s\x00", s.saved.Secret, c.hello.ClientID, m.Topic)
	hash.Write(m.Payload)
	return wire.UserProperty{Key: echoProperty, Value: base64.RawURLEncoding.EncodeToString(hash.Sum(nil)[:6])}
}

func (s *sessions) isEcho(c *connection, m *wire.Publish) bool {
	if _, marked := wire.FindUserProperty(m.Properties, echoProperty); !marked {
		return false
	}
	properties, _ := wire.DecodeMessageProperties(m.Properties) // they were checked with the packet
	return slices.Contains(properties.User, s.echoMark(c, m))
}
