package acceptance

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"layover/internal/testrig/gatewaytest"
	"layover/internal/testrig/mqtttest"
	"layover/mqtt/wire"
)

// slips are packets that break a rule. In a body, ¶ stands where MQTT 5 has an empty block of properties.
var slips = []struct {
	name, versions string
	first          byte
	body           string
	passes         bool
}{
	{"DUP at QoS 0", "345", 0x38, "\x00\x04slip¶", true},
	{"a subscription id from a client", "5", 0x30, "\x00\x04slip\x02\x0b\x01", true},
	{"flags on a ping", "345", 0xC2, "", true},
	{"a ping with a body", "345", 0xC0, "\x00", true},
	{"PINGRESP", "345", 0xD0, "", true},
	{"SUBACK", "345", 0x90, "\x00\x01¶\x00", true},
	{"UNSUBACK", "345", 0xB0, "\x00\x01¶¶", true},
	{"flags on PUBACK", "345", 0x42, "\x00\x07", true},
	{"flags on PUBREC", "345", 0x58, "\x00\x07", true},
	{"flags on PUBCOMP", "345", 0x72, "\x00\x07", true},
	{"a long PUBACK", "345", 0x40, "\x00\x07\x00\x00\x00", true},
	{"a long PUBREL", "345", 0x62, "\x00\x07\x00\x00\x00", true},
	{"a share with no group", "345", 0x82, "\x00\x01¶\x00\x09$share//a\x00", true},
	{"a share with no filter", "345", 0x82, "\x00\x01¶\x00\x08$share/g\x00", true},
	{"No Local on a share", "5", 0x82, "\x00\x01¶\x00\x0a$share/g/a\x04", true},
	{"SUBSCRIBE to nothing", "3", 0x82, "\x00\x01", true},
	{"UNSUBSCRIBE from nothing", "3", 0xA2, "\x00\x01", true},
	{"flags on CONNECT", "3", 0x12, "\x00\x06MQIsdp\x03\x02\x00\x3c\x00\x01c", true},
	{"a user name that is not text", "3", 0x10, "\x00\x06MQIsdp\x03\x82\x00\x3c\x00\x01c\x00\x01\xff", true},
	{"authentication data with no method", "5", 0x10, "\x00\x04MQTT\x05\x02\x00\x3c\x04\x16\x00\x01x\x00\x01c", true},

	{"SUBSCRIBE to nothing", "45", 0x82, "\x00\x01¶", false},
	{"flags on SUBSCRIBE", "45", 0x80, "\x00\x01¶\x00\x01a\x00", false},
	{"flags on PUBREL", "45", 0x60, "\x00\x07", false},
	{"packet id 0", "345", 0x32, "\x00\x01a\x00\x00¶", false},
	{"a wildcard in a topic", "345", 0x30, "\x00\x01#¶", false},
	{"CONNACK", "345", 0x20, "\x00\x00¶", false},
}

func TestSlipsPassWhereMosquittoLetsThem(t *testing.T) {
	t.Parallel()
	mosquitto, layover := startCloud(t), gatewaytest.Start(t)
	lenient := regexp.MustCompile(`version 2\.0\.11 `).MatchString(mosquitto.Log()) // later ones refuse most slips
	for _, slip := range slips {
		for _, level := range slip.versions {
			version := wire.Version(level - '0')
			body := strings.ReplaceAll(slip.body, "¶", map[wire.Version]string{wire.V5: "\x00"}[version])
			packet := append([]byte{slip.first, byte(len(body))}, body...)
			if survives(t, layover.Addr, version, packet) != slip.passes {
				t.Errorf("%s in %s: layover does not give %t", slip.name, version, slip.passes)
			}
			if lenient && survives(t, mosquitto.Addr, version, packet) != slip.passes {
				t.Errorf("%s in %s: Mosquitto does not give %t", slip.name, version, slip.passes)
			}
		}
	}
}

// survives reports whether a client is still served after it has sent a packet.
func survives(t *testing.T, address string, version wire.Version, packet []byte) bool {
	client := mqtttest.Dial(t, address, version)
	defer client.Close()
	if wire.Type(packet[0]>>4) != wire.CONNECT {
		client.Connect(wire.Connect{ClientID: fmt.Sprint("c", client.LocalAddr()), CleanStart: true})
	}
	client.SendBytes(append(packet, client.Encode(&wire.Unsubscribe{ID: 99, Filters: []string{"x"}})...))
	for {
		answer, err := client.Next()
		if ack, ok := answer.(*wire.Suback); err != nil || ok && ack.ID == 99 {
			return err == nil
		}
	}
}

func TestASlipReachesNoSubscriber(t *testing.T) {
	t.Parallel()
	g := gatewaytest.Start(t)
	client := connect(t, g.Addr, wire.V5, wire.Connect{ClientID: "c", CleanStart: true})
	client.Subscribe(wire.Subscription{Filter: "$share/g/slip", NoLocal: true})
	client.Send(&wire.Publish{Topic: "slip", Payload: []byte("x"), Dup: true, SubscriptionIDs: []uint32{7}})
	client.Expect(&wire.Publish{Topic: "slip", Payload: []byte("x")})
}
