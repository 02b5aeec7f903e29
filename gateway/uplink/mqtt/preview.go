package mqtt

import (
	"cmp"
	"strconv"

	"layover/gateway/uplink"
	"layover/mqtt/wire"
	"layover/queue"
)

// Preview implements uplink.Settings. With protocol "auto", it takes the upstream to speak MQTT 5.
func (s *Settings) Preview(_ uplink.Config, delivery *queue.Delivery) (uplink.Preview, error) {
	preview, version := uplink.Preview{Form: "an MQTT 5 publish at QoS 1"}, wire.V5
	if s.speaksOnly3() {
		preview.Form, version = "an MQTT "+s.Protocol+" publish at QoS 1", wire.V311
	}
	f := form{preset: new(s.service()), clientID: cmp.Or(s.ClientID, "CLIENT-ID"), version: version, retain: s.Retain, metadata: s.Metadata}
	m, properties, err := f.publish(delivery, new(scratch))
	if err != nil {
		return preview, err
	}
	preview.Add("topic", m.Topic)
	preview.Add("retain", strconv.FormatBool(m.Retain))
	if version == wire.V5 {
		for _, user := range properties.User {
			preview.Add(user.Key, user.Value)
		}
	}
	preview.AddBytes("payload", m.Payload)
	return preview, nil
}
