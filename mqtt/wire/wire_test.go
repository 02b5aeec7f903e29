package wire

import (
	"bytes"
	"errors"
	"reflect"
	"testing"

	paho5 "github.com/eclipse/paho.golang/packets"
	paho3 "github.com/eclipse/paho.mqtt.golang/packets"
)

var sampleProperties = MessageProperties{
	PayloadFormat: new(byte(1)), ContentType: "text/plain", ResponseTopic: "reply", CorrelationData: []byte{0, 255},
	User: []UserProperty{{"z", "1"}, {"a", ""}, {"z", "0"}},
}

// samples has every type of packet, with every field that the version has.
func samples(version Version) []Packet {
	connect := &Connect{Version: version, ClientID: "c", CleanStart: true, KeepAlive: 300, Username: new("u"), Password: []byte{0},
		Will: &Will{Topic: "w", Payload: []byte("gone"), QoS: 2, Retain: true}}
	publish := &Publish{Topic: "a/b", Payload: bytes.Repeat([]byte("x"), 200), QoS: 1, ID: 300, Retain: true, Dup: true}
	subscribe := &Subscribe{ID: 2, Subscriptions: []Subscription{{Filter: "a/#", QoS: 2}, {Filter: "+"}}}
	packets := []Packet{connect, publish, subscribe, &Publish{Topic: "a", Payload: []byte{}},
		&Connack{SessionPresent: version != V31}, &Connack{Reason: NotAuthorized}, &Unsubscribe{ID: 3, Filters: []string{"a", "b"}},
		&Suback{Type: SUBACK, ID: 2, Reasons: []Reason{2, UnspecifiedError}},
		&Ack{Type: PUBACK, ID: 1}, &Ack{Type: PUBREC, ID: 2}, &Ack{Type: PUBREL, ID: 3}, &Ack{Type: PUBCOMP, ID: 65535},
		&Ping{Type: PINGREQ}, &Ping{Type: PINGRESP}, &Disconnect{}}
	if version != V5 {
		return append(packets, &Suback{Type: UNSUBACK, ID: 3})
	}
	connect.SessionExpiry, connect.ReceiveMaximum, connect.MaximumPacketSize, connect.TopicAliasMaximum = NeverExpires, 10, 1<<20, 5
	// Paho writes no other properties of a will.
	connect.AuthMethod, connect.Will.Properties, connect.Will.Delay = new("m"), MessageProperties{User: sampleProperties.User}.Encode(), 7
	publish.Properties, publish.Expiry, publish.Alias, publish.SubscriptionIDs = sampleProperties.Encode(), 60, 4, []uint32{MaxLength}
	subscribe.SubscriptionID = 200
	subscribe.Subscriptions[1] = Subscription{Filter: "+", NoLocal: true, RetainAsPublished: true, RetainHandling: SendNoRetained}
	return append(packets, &Ack{Type: PUBREC, ID: 1, Reason: QuotaExceeded, ReasonString: "r"},
		&Publish{Topic: "a", Payload: []byte{}, ZeroExpiry: true},
		&Connack{SessionExpiry: new(uint32(0)), KeepAlive: 9, NoRetain: true, OnlyQoS0: true, Link: "1"},
		&Connect{Version: version, ClientID: "c", Link: "1", Site: "boat"},
		&Suback{Type: UNSUBACK, ID: 3, Reasons: []Reason{Success, NoSubscriptionExisted}},
		&Connack{ReasonString: "r", AssignedClientID: "id", ReceiveMaximum: 1, MaximumPacketSize: 2, TopicAliasMaximum: 3},
		&Disconnect{Reason: DisconnectWithWill, ReasonString: "r", SessionExpiry: new(uint32(0))})
}

var errIncomplete = errors.New("not a whole packet")

func decodeWhole(data []byte, version Version) (Packet, error) {
	header, size, err := ParseHeader(data)
	if err != nil {
		return nil, err
	}
	if size == 0 || size+header.Length != len(data) {
		return nil, errIncomplete
	}
	return Decode(header, data[size:], version)
}

// Paho reads each packet and writes it again, which shows that both agree on what its bytes mean.
func TestPacketsSurviveATripThroughPaho(t *testing.T) {
	for _, version := range []Version{V31, V311, V5} {
		for _, want := range samples(version) {
			ours, theirs := bytes.NewReader(want.Append(nil, version)), new(bytes.Buffer)
			var err error
			if version == V5 {
				var packet *paho5.ControlPacket
				if packet, err = paho5.ReadPacket(ours); err == nil {
					_, err = packet.WriteTo(theirs)
				}
			} else {
				var packet paho3.ControlPacket
				if packet, err = paho3.ReadPacket(ours); err == nil {
					err = packet.Write(theirs)
				}
			}
			if err != nil {
				t.Fatalf("%s %+v: %v", version, want, err)
			}
			if got, err := decodeWhole(theirs.Bytes(), version); err != nil || !reflect.DeepEqual(got, want) {
				t.Errorf("%s: %T %+v came back as %+v (%v)", version, want, want, got, err)
			}
		}
	}
}

func TestMessageProperties(t *testing.T) {
	encoded := sampleProperties.Encode()
	if got, err := DecodeMessageProperties(encoded); err != nil || !reflect.DeepEqual(got, sampleProperties) {
		t.Errorf("got %+v (%v)", got, err)
	}
	if value, found := FindUserProperty(encoded, "z"); value != "1" || !found {
		t.Errorf("found %q, wanted the first", value)
	}
	if _, found := FindUserProperty(encoded, "text/plain"); found {
		t.Error("found what is no user property")
	}
	if _, err := DecodeMessageProperties([]byte{idTopicAlias, 0, 1}); err == nil {
		t.Error("a topic alias passed as a message property")
	}
}

func TestBadProperties(t *testing.T) {
	const connect = "\x00\x04MQTT\x05\x02\x00\x00"
	for _, bad := range []struct {
		name   string
		kind   Type
		body   string
		reason Reason
	}{
		{"unknown", PUBLISH, "\x00\x01a\x02\xff\x00", MalformedPacket},
		{"out of place", PUBLISH, "\x00\x01a\x03\x21\x00\x01", MalformedPacket},
		{"twice", PUBLISH, "\x00\x01a\x04\x01\x00\x01\x00", ProtocolError},
		{"not a flag", PUBLISH, "\x00\x01a\x02\x01\x02", ProtocolError},
		{"past its block", PUBLISH, "\x00\x01a\x02\x02\x00\x00\x00\x01", MalformedPacket},
		{"a block past its packet", PUBLISH, "\x00\x01a\xff\xff\xff\x7f", MalformedPacket},
		{"subscription id 0", SUBSCRIBE, "\x00\x01\x02\x0b\x00\x00\x01a\x00", ProtocolError},
		{"two subscription ids", SUBSCRIBE, "\x00\x01\x04\x0b\x01\x0b\x02\x00\x01a\x00", ProtocolError},
		{"receive maximum 0", CONNECT, connect + "\x03\x21\x00\x00\x00\x00", ProtocolError},
		{"maximum packet size 0", CONNECT, connect + "\x05\x27\x00\x00\x00\x00\x00\x00", ProtocolError},
		{"too many filters", UNSUBSCRIBE, "\x00\x01\x00" + string(make([]byte, 2*MaxFilters+2)), QuotaExceeded},
	} {
		_, err := decodeWhole(appendPacket(nil, bad.kind, []byte(bad.body)), V5)
		if refusal, ok := errors.AsType[*Error](err); !ok || refusal.Reason != bad.reason {
			t.Errorf("%s: got %#v, wanted reason 0x%02X", bad.name, err, bad.reason)
		}
	}
}

func TestAReusedPublishAllocatesNothingAndKeepsNothing(t *testing.T) {
	data := (&Publish{Topic: "a/b", QoS: 1, ID: 1, Payload: []byte("x"), Properties: sampleProperties.Encode()}).Append(nil, V5)
	header, size, _ := ParseHeader(data)
	reused := *samples(V5)[1].(*Publish)
	allocations := testing.AllocsPerRun(10, func() {
		if err := reused.Decode(header, data[size:], V5); err != nil {
			t.Fatal(err)
		}
	})
	if allocations != 0 || !bytes.Equal(reused.Append(nil, V5), data) {
		t.Errorf("%v allocations, and got %+v", allocations, reused)
	}
}

// Whatever decodes must encode to something that decodes to the same.
func FuzzDecode(f *testing.F) {
	for version := V31; version <= V5; version++ {
		for _, packet := range samples(version) {
			data := packet.Append(nil, version)
			_, size, _ := ParseHeader(data)
			for end := size; end <= len(data); end += max(1, len(data)-end-1) {
				f.Add(byte(version-V31), data[0], data[size:end])
			}
		}
	}
	f.Fuzz(func(t *testing.T, level, first byte, body []byte) {
		if _, size, _ := ParseHeader(body); size > min(5, len(body)) {
			t.Fatalf("a header of %d bytes", size)
		}
		version := V31 + Version(level%3)
		packet, err := decodeWhole(append(appendVarint([]byte{first}, len(body)), body...), version)
		if err != nil {
			if refusal, ok := errors.AsType[*Error](err); !ok || !refusal.Reason.Failed() {
				t.Fatalf("%#v has no reason code", err)
			}
			return
		}
		if connect, ok := packet.(*Connect); ok {
			version = connect.Version
		}
		encoded := packet.Append(nil, version)
		if got, err := decodeWhole(encoded, version); err != nil || !reflect.DeepEqual(got, packet) {
			t.Fatalf("%+v came back as %+v (%v)", packet, got, err)
		}
		if publish, ok := packet.(*Publish); ok {
			if _, err := DecodeMessageProperties(publish.Properties); err != nil || publish.Size(version) != len(encoded) {
				t.Fatalf("size %d for %d bytes (%v)", publish.Size(version), len(encoded), err)
			}
		}
	})
}
