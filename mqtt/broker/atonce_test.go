//go:build unix

package broker_test

import (
	"bytes"
	"io"
	"net"
	"sync/atomic"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"

	"layover/internal/testrig/mqtttest"
	"layover/mqtt/broker"
	"layover/mqtt/wire"
)

func TestAckArrivesWholeHoweverLittleTheSocketTakesAtOnce(t *testing.T) {
	t.Parallel()
	const pubackSize = 4
	s := startServer(t, "data", vfs.NewMem())
	var tries atomic.Int64
	s.LimitWritesAtOnce(func() int { return int(tries.Add(1) % (pubackSize + 1)) })
	c := s.connect(t, "device")
	mqtttest.Eventually(t, "every split of an ack to be tried", func() bool {
		c.Publish(wire.Publish{Topic: "a", QoS: 1}) // fails on anything but its own PUBACK
		return tries.Load() > 3*pubackSize
	})
}

func TestAcksOfOneSaveArriveWholeAndInOrder(t *testing.T) {
	t.Parallel()
	const window = 16
	s := startServer(t, "data", vfs.NewMem())
	var tries atomic.Int64
	s.LimitWritesAtOnce(func() int { return int(tries.Add(1) * 7 % (window*wire.AckSize + 1)) })
	clients := []*mqtttest.Client{s.connect(t, "a"), s.connect(t, "b"), s.connect(t, "c")}
	publishes := make([]wire.Packet, window)
	for i := range publishes {
		publishes[i] = &wire.Publish{Topic: "a", QoS: 1, ID: uint16(i + 1)}
	}
	mqtttest.Eventually(t, "every split of the acks to be tried", func() bool {
		for _, c := range clients {
			c.Send(publishes...)
		}
		for _, c := range clients {
			for id := uint16(1); id <= window; id++ {
				if ack := mqtttest.Receive[*wire.Ack](c); *ack != (wire.Ack{Type: wire.PUBACK, ID: id}) {
					t.Fatalf("got %+v, want PUBACK %d", ack, id)
				}
			}
		}
		return tries.Load() > window*wire.AckSize
	})
}

func TestAckDoesNotCutIntoADelivery(t *testing.T) {
	t.Parallel()
	s := startServer(t, "data", vfs.NewMem())
	var tries atomic.Int64
	s.LimitWritesAtOnce(func() int { return int(tries.Add(1)) })
	c, other := s.connect(t, "device"), s.connect(t, "other")
	c.Subscribe(wire.Subscription{Filter: "local/big"})
	// It is not read until the save is over, and is more than the socket holds.
	big := bytes.Repeat([]byte("x"), 512<<10)
	for range 32 {
		other.Publish(wire.Publish{Topic: "local/big", Payload: big})
	}
	c.Send(&wire.Publish{Topic: "a", QoS: 1, ID: 7})
	mqtttest.Eventually(t, "the save", func() bool { return s.accepted() == 1 })
	for {
		packet := mqtttest.Receive[wire.Packet](c)
		if ack, ok := packet.(*wire.Ack); ok && ack.ID == 7 {
			break
		} else if delivery, ok := packet.(*wire.Publish); !ok || !bytes.Equal(delivery.Payload, big) {
			t.Fatalf("a %T that is neither the ack nor a whole delivery", packet)
		}
	}
	if tries.Load() > 0 {
		t.Fatal("the ack was tried while a writer had the socket")
	}
}

// The queue's one writer makes this call, so a client that does not read must not hold it up.
func TestWriteAtOnceGivesUpOnAFullSocket(t *testing.T) {
	t.Parallel()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	sender, err := net.Dial("tcp", listener.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	data, sent := make([]byte, 64<<10), 0
	for written := -1; written != 0; sent += written {
		written = broker.WriteAtOnce(sender, data)
	}
	sender.Close()
	receiver, err := listener.Accept()
	if err != nil {
		t.Fatal(err)
	}
	defer receiver.Close()
	if received, err := io.Copy(io.Discard, receiver); err != nil || sent == 0 || received != int64(sent) {
		t.Fatalf("%d bytes were reported as written, and %d arrived: %v", sent, received, err)
	}
}
