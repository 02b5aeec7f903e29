package benchmarks

import (
	"errors"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"

	"layover/internal/testrig"
	"layover/internal/testrig/mqtttest"
	"layover/mqtt/wire"
)

// bareLogVariable has the test binary be a bare log, with the address that the variable gives.
const bareLogVariable = "LAYOVER_BARE_LOG"

// bareLog shows what the kernel and the sync leave for any broker. It writes what it reads to a file that is
// already there, shares its syncs, and acknowledges. It keeps no queue, and reads nothing back.
type bareLog struct {
	mutex   sync.Mutex
	packets []byte
	waiting []answer
	wake    chan struct{}
}

type answer struct {
	conn net.Conn
	acks []byte
}

// startBareLog runs it as a process of its own, as the brokers are.
func startBareLog(b *testing.B, _ string) started {
	program, err := os.Executable()
	testrig.Must(b, err)
	address, command := mqtttest.FreeAddr(b), exec.Command(program)
	command.Dir, command.Env, command.Stderr = b.TempDir(), append(os.Environ(), bareLogVariable+"="+address), os.Stderr
	kill := startPeer(b, command, address)
	return started{address: address, stop: func() {
		kill()
		os.Remove(filepath.Join(command.Dir, "log"))
	}}
}

// runBareLog returns only if it fails.
func runBareLog(address string) error {
	// The file is written round and round, so that no sync has to make it longer.
	const size = 16 * mebibyte
	file, err := vfs.Default.Create("log", vfs.WriteCategoryUnspecified)
	if err != nil {
		return err
	}
	_, err = file.Write(make([]byte, size))
	if err := errors.Join(err, file.Sync()); err != nil {
		return err
	}
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return err
	}
	l := &bareLog{wake: make(chan struct{}, 1)}
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go l.serve(conn)
		}
	}()
	var packets []byte
	var waiting []answer
	for offset := int64(0); ; offset = (offset + int64(len(packets))) % size {
		<-l.wake
		l.mutex.Lock()
		packets, l.packets, waiting, l.waiting = l.packets, packets[:0], l.waiting, waiting[:0]
		l.mutex.Unlock()
		if len(waiting) == 0 {
			continue
		}
		_, err := file.WriteAt(packets, offset)
		if err := errors.Join(err, file.SyncData()); err != nil {
			return err
		}
		for _, a := range waiting {
			_, _ = a.conn.Write(a.acks) // the device notices
		}
	}
}

func (l *bareLog) serve(conn net.Conn) {
	defer conn.Close()
	in := wire.NewReader(conn, 16<<10)
	var packets, acks []byte
	var publish wire.Publish
	for {
		header, body, err := in.Next(wire.MaxLength)
		switch {
		case err == nil && header.Type == wire.CONNECT:
			acks = (&wire.Connack{}).Append(acks, wire.V311)
		case err == nil && header.Type == wire.PUBLISH && publish.Decode(header, body, wire.V311) == nil:
			packets, acks = append(packets, body...), (&wire.Ack{Type: wire.PUBACK, ID: publish.ID}).Append(acks, wire.V311)
		default:
			return
		}
		if in.Buffered() > 0 {
			continue
		}
		l.mutex.Lock()
		l.packets, l.waiting = append(l.packets, packets...), append(l.waiting, answer{conn, acks})
		l.mutex.Unlock()
		packets, acks = packets[:0], nil
		select {
		case l.wake <- struct{}{}:
		default:
		}
	}
}
