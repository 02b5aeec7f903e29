package client

import (
	"context"
	"errors"
	"io"
	"net"
	"slices"
	"testing"
	"time"

	"layover/internal/testrig/mqtttest"
	"layover/mqtt/wire"
)

// replay is a connection on which a broker says these bytes, whatever it is sent, and then closes.
func replay(t testing.TB, data []byte) net.Conn {
	near, far := net.Pipe()
	t.Cleanup(func() { far.Close() })
	go func() { _, _ = io.Copy(io.Discard, far) }()
	go func() {
		_, _ = far.Write(data)
		far.Close()
	}()
	return near
}

func pipelineOn(conn net.Conn, version wire.Version, received func(*wire.Publish, error)) *Pipeline {
	return NewPipeline(conn, version, Options{
		Abort: func() { conn.Close() }, MaxPacket: 100, Received: received, Acknowledged: func([]wire.Ack) {},
		Disconnected: func(*wire.Disconnect) error { return errors.New("dismissed") },
	})
}

func TestAnswersToConnect(t *testing.T) {
	t.Parallel()
	for answer, want := range map[string]string{
		"\x20\x03\x00\x00\x00":                  "",
		"\x20\x02\x00\x00":                      "refused: unsupported protocol version (0x84)",
		"\x20\x02\x00\x01":                      "refused: unsupported protocol version (0x84)",
		"\x20\x02\x00\x84":                      "refused: unsupported protocol version (0x84)",
		"\x20\x02\x00\x05":                      "refused: not authorised (0x87)",
		"\x20\x08\x00\x8a\x05\x1f\x00\x02\x1bc": `refused: banned (0x8A): "\x1bc"`,
		"HTTP/1.1 400 Bad Request\r\n":          ErrNotMQTT.Error(),
		"\x20\x03\x00":                          ErrHungUp.Error(),
		"":                                      ErrHungUp.Error(),
	} {
		var got string
		if _, err := Connect(t.Context(), replay(t, []byte(answer)), wire.Connect{Version: wire.V5}, mqtttest.Patience); err != nil {
			got = err.Error()
		}
		if got != want {
			t.Errorf("%q gave %q, want %q", answer, got, want)
		}
	}
}

// Those that are read together must not wait for a packet that is cut short, or be lost with one that is not valid.
func TestAcksComeInOrderWithWhatIsBetweenThem(t *testing.T) {
	t.Parallel()
	for _, ending := range []string{"", "\x40", "\x40\x02\x00", "\x40\x02\x00\x00", "\x40\xff\xff\xff\xff"} {
		data := []byte("\x20\x03\x00\x00\x00")
		var got, want []uint16
		for id := uint16(1); id <= 8*maxAcks; id++ {
			packet := wire.Packet(&wire.Ack{Type: wire.PUBACK, ID: id})
			if id%1000 == 0 {
				packet = &wire.Publish{Topic: "a", QoS: 1, ID: id}
			}
			data, want = packet.Append(data, wire.V5), append(want, id)
		}
		p := pipelineOn(replay(t, append(data, ending...)), wire.V5, func(m *wire.Publish, _ error) { got = append(got, m.ID) })
		p.options.Acknowledged = func(acks []wire.Ack) {
			for _, ack := range acks {
				got = append(got, ack.ID)
			}
		}
		if _, err := p.Connect(t.Context(), wire.Connect{ClientID: "c"}); err != nil {
			t.Fatal(err)
		}
		p.Start()
		<-p.Context().Done()
		p.Abort()
		if !slices.Equal(got, want) {
			t.Errorf("before %q: %d of %d packets came, or out of order", ending, len(got), len(want))
		}
	}
}

// MQTT 3 has the will published by closing without DISCONNECT. What was sent just before must still arrive,
// although the broker is slow to read it and has more to send.
func TestLeavingWithTheWillLosesNoAcknowledgement(t *testing.T) {
	t.Parallel()
	upstream := mqtttest.StartUpstream(t, mqtttest.Script{Connect: func(p *mqtttest.Peer) {
		p.Welcome()
		p.PauseReading(200 * time.Millisecond)
	}})
	conn, err := net.Dial("tcp", upstream.Addr)
	if err != nil {
		t.Fatal(err)
	}
	p := pipelineOn(conn, wire.V311, func(*wire.Publish, error) {})
	if _, err := p.Connect(t.Context(), wire.Connect{ClientID: "c"}); err != nil {
		t.Fatal(err)
	}
	p.Start()
	p.Acknowledge(1, 7)
	upstream.Peers()[0].Send(&wire.Publish{Topic: "more"})
	p.Disconnect(t.Context(), true)
	got := upstream.Peers()[0].Others()
	if len(got) == 0 || *got[0].(*wire.Ack) != (wire.Ack{Type: wire.PUBACK, ID: 7}) {
		t.Fatalf("the broker had read %+v", got)
	}
	if _, disconnected := got[len(got)-1].(*wire.Disconnect); disconnected {
		t.Error("the will was discarded")
	}
}

// Whatever a broker sends, a pipeline passes on only what is within its limit, and all its goroutines end.
func FuzzPipeline(f *testing.F) {
	big := &wire.Publish{Topic: "a", QoS: 2, ID: 1, Payload: make([]byte, 300)}
	f.Add(big.Append([]byte{0x20, 2, 0, 0, 0x40, 2, 0, 1, 0xd0, 0, 0x62, 2, 0, 1}, wire.V311), false)
	f.Add(big.Append([]byte{0x20, 3, 0, 0, 0, 0x90, 4, 0, 1, 0, 1, 0xe0, 0}, wire.V5), true)
	f.Add([]byte{0x20, 2, 0, 0, 0x90, 4, 0, 1, 1, 1, 0x30, 0xff, 0xff, 0xff, 0x7f, 0}, false)
	f.Fuzz(func(t *testing.T, data []byte, five bool) {
		version := wire.V311
		if five {
			version = wire.V5
		}
		p := pipelineOn(replay(t, data), version, func(m *wire.Publish, fault error) {
			if fault == nil && len(m.Payload) > 100 {
				t.Errorf("it passed on %d bytes", len(m.Payload))
			}
		})
		if _, err := p.Connect(context.Background(), wire.Connect{ClientID: "c"}); err != nil {
			return
		}
		if _, err := p.Publish(&wire.Publish{Topic: "a"}); err != nil {
			t.Error(err)
		}
		p.Start()
		<-p.Context().Done()
		p.Abort()
	})
}
