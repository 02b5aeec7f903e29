package gatewaytest

import (
	"bytes"
	"context"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"testing"

	"layover/internal/load"
)

// Fleet is devices that number their readings and carry on from their last acknowledgement, together with
// an audit of what reaches the other end. It is safe for concurrent use.
type Fleet struct {
	mutex sync.Mutex
	// For each device: how many were acknowledged, how many have arrived, and the last to arrive, counted from one.
	acked, arrived, last []int
	repeats              int
	faults               []string
}

// NewFleet has so many devices, each with a topic of its own.
func NewFleet(devices int) *Fleet {
	return &Fleet{acked: make([]int, devices), arrived: make([]int, devices), last: make([]int, devices)}
}

// Publish connects the devices to an address, and runs them as options say, or until they are cut off.
func (f *Fleet) Publish(ctx context.Context, address string, options load.Options) (*load.Result, error) {
	f.mutex.Lock()
	from := append([]int{}, f.acked...)
	f.mutex.Unlock()
	options.Dial, options.Devices = load.TCP(address), len(from)
	options.Message = func(device, n int) (string, []byte) {
		return fmt.Sprintf("site/sensor-%04d/reading", device), load.Reading(device, from[device]+n)
	}
	options.OnAck = func(device, count int) {
		f.mutex.Lock()
		defer f.mutex.Unlock()
		f.acked[device] = from[device] + count
	}
	return load.Run(ctx, options)
}

// See audits a message as it arrives. It passes over those that are not the fleet's.
func (f *Fleet) See(topic string, payload []byte) {
	name, ours := strings.CutPrefix(topic, "site/sensor-")
	if !ours {
		return
	}
	device, _ := strconv.Atoi(strings.TrimSuffix(name, "/reading"))
	_, rest, _ := bytes.Cut(payload, []byte(`"seq":`))
	digits, _, _ := bytes.Cut(rest, []byte(","))
	n, _ := strconv.Atoi(string(digits))
	whole := bytes.Equal(payload, load.Reading(device, n))

	f.mutex.Lock()
	defer f.mutex.Unlock()
	if (!whole || n > f.arrived[device]) && len(f.faults) < 10 {
		f.faults = append(f.faults, fmt.Sprintf("after %d readings of device %d came %s", f.arrived[device], device, payload))
	}
	if n < f.arrived[device] {
		f.repeats++
	}
	f.arrived[device], f.last[device] = max(f.arrived[device], n+1), n+1
}

// ForgetArrivals starts the audit again, for another receiver of the same readings.
func (f *Fleet) ForgetArrivals() {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	clear(f.arrived)
	clear(f.last)
	f.repeats, f.faults = 0, nil
}

// Counts gives the totals so far. missing is what was acknowledged and has not arrived.
func (f *Fleet) Counts() (acked, missing, repeats int) {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	for device, count := range f.acked {
		acked += count
		missing += max(0, count-f.arrived[device])
	}
	return acked, missing, f.repeats
}

// Check fails unless all that was acknowledged has arrived unaltered, first arrivals were in order with no
// gap, and each device's last to arrive was its newest.
func (f *Fleet) Check(t testing.TB) {
	t.Helper()
	f.mutex.Lock()
	defer f.mutex.Unlock()
	for _, fault := range f.faults {
		t.Error(fault)
	}
	for device, acked := range f.acked {
		if acked == 0 || f.arrived[device] < acked || f.last[device] != f.arrived[device] {
			t.Errorf("device %d: %d acknowledged, %d arrived, and the last was number %d", device, acked, f.arrived[device], f.last[device])
		}
	}
}
