//go:build unix

package broker_test

import (
	"io"
	"net"
	"sync/atomic"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"

	"layover/mqtt/broker"
	"layover/mqtt/mqtttest"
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
