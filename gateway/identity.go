package gateway

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"io/fs"
	"os"
	"path"
	"strings"

	"layover/queue"
)

var identityKey = []byte("g/identity")

// identity is what default client ids are made from: a random number that is stored with the data, and an id of the
// hardware. So a client id survives restarts and changes of address, and a cloned SD card in another box gets a
// different one.
type identity struct {
	random   []byte
	hardware string
}

func loadIdentity(ctx context.Context, q *queue.Queue) (identity, error) {
	random, found, err := q.Record(ctx, identityKey)
	if err == nil && !found {
		random = []byte(rand.Text())
		q.Submit(queue.Write{Records: []queue.Change{{Key: identityKey, Value: random}}}, nil)
	}
	return identity{random: random, hardware: hardwareID(os.DirFS("/sys"))}, err
}

// clientID returns the default client id for an upstream. It leaves room for a parallel connection's suffix within the
// 23 characters that every broker accepts.
func (id identity) clientID(upstream string) string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%q %q %q", id.random, id.hardware, upstream))
	return fmt.Sprintf("layover%x", sum[:7])
}

// officeID is the id by which sites recognise this office's store. It does not depend on the hardware, so that sites still
// recognise a backup that is restored on another machine.
func (id identity) officeID() uint64 {
	sum := sha256.Sum256(fmt.Appendf(nil, "office %q", id.random))
	return binary.BigEndian.Uint64(sum[:])
}

// hardwareID is the board's serial number, or else the address of its first built-in network interface.
// Interfaces on USB are passed over: modems come and go, and many share one address.
func hardwareID(sys fs.FS) string {
	read := func(name string) string {
		data, _ := fs.ReadFile(sys, name)
		return strings.Trim(string(data), "\x00\n")
	}
	if serial := read("firmware/devicetree/base/serial-number"); serial != "" {
		return serial
	}
	devices, _ := fs.Glob(sys, "class/net/*/device")
	for _, device := range devices {
		const permanent = "0"
		dir := path.Dir(device)
		if read(dir+"/addr_assign_type") == permanent && !strings.HasPrefix(read(device+"/modalias"), "usb:") {
			return read(dir + "/address")
		}
	}
	return ""
}
