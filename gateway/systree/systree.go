// Package systree gives the topics under $SYS/broker, with Mosquitto's names and in its forms. It does no I/O.
package systree

import (
	"fmt"
	"math"
	"strconv"
	"time"

	"layover/mqtt/broker"
)

const prefix = "$SYS/broker/"

// Sample is the gateway's state at one moment.
type Sample struct {
	broker.Stats
	Uptime time.Duration
	// Queued and QueuedBytes are what waits on disk, for upstreams and for sessions.
	Queued, QueuedBytes uint64
	// Trimmed counts the messages that sessions have lost for lack of room since the start.
	Trimmed uint64
	// Heap is the bytes of memory in use.
	Heap uint64
}

// Tree remembers what depends on earlier samples: the maxima and the load averages. Its zero value is ready.
type Tree struct {
	mostClients int
	mostHeap    uint64
	// totalsAt is the uptime at the last call of Totals.
	totalsAt time.Duration
	loads    map[string]*load
}

// load is the moving averages of one counter's growth in a minute.
type load struct {
	count    uint64
	averages [len(loadMinutes)]float64
}

var loadMinutes = [...]int{1, 5, 15}

// Levels gives the topics that stay the same on a steady site, such as the number of clients.
func (t *Tree) Levels(s Sample, version string) map[string]string {
	total := s.Clients + s.SessionsAway
	t.mostClients = max(t.mostClients, total)
	values := map[string]string{prefix + "version": "layover version " + version}
	for name, value := range map[string]int{
		"clients/connected": s.Clients, "clients/active": s.Clients,
		"clients/disconnected": s.SessionsAway, "clients/inactive": s.SessionsAway,
		"clients/total": total, "clients/maximum": t.mostClients, "clients/expired": s.SessionsExpired,
		"subscriptions/count": s.Subscriptions, "shared_subscriptions/count": s.SharedSubscriptions,
		"retained messages/count": s.Retained,
	} {
		values[prefix+name] = strconv.Itoa(value)
	}
	return values
}

// Totals gives the topics that keep changing: the uptime, the counters and the load averages.
func (t *Tree) Totals(s Sample) map[string]string {
	t.mostHeap = max(t.mostHeap, s.Heap)
	traffic, stored, dropped := s.Traffic, s.Queued+uint64(s.Retained), s.Dropped+s.Trimmed
	values := map[string]string{prefix + "uptime": fmt.Sprintf("%d seconds", s.Uptime/time.Second)}
	// To Mosquitto a "message" is any packet, except under publish/ and in the store.
	for name, value := range map[string]uint64{
		"messages/received": traffic.PacketsReceived, "messages/sent": traffic.PacketsSent,
		"bytes/received": traffic.BytesReceived, "bytes/sent": traffic.BytesSent,
		"publish/messages/received": s.Received, "publish/messages/sent": s.Sent, "publish/messages/dropped": dropped,
		"publish/bytes/received": traffic.PayloadReceived, "publish/bytes/sent": traffic.PayloadSent,
		"messages/stored": stored, "store/messages/count": stored, "store/messages/bytes": s.QueuedBytes + uint64(s.RetainedBytes),
		"heap/current": s.Heap, "heap/maximum": t.mostHeap, "connections/socket/count": traffic.Sockets,
	} {
		values[prefix+name] = strconv.FormatUint(value, 10)
	}
	for name, count := range map[string]uint64{
		"messages/received": traffic.PacketsReceived, "messages/sent": traffic.PacketsSent,
		"bytes/received": traffic.BytesReceived, "bytes/sent": traffic.BytesSent,
		"publish/received": s.Received, "publish/sent": s.Sent, "publish/dropped": dropped,
		"sockets": traffic.Sockets, "connections": traffic.Logins,
	} {
		for i, average := range t.load(name).advance(count, s.Uptime-t.totalsAt) {
			values[fmt.Sprintf("%sload/%s/%dmin", prefix, name, loadMinutes[i])] = strconv.FormatFloat(average, 'f', 2, 64)
		}
	}
	t.totalsAt = s.Uptime
	return values
}

func (t *Tree) load(name string) *load {
	if t.loads == nil {
		t.loads = map[string]*load{}
	}
	if t.loads[name] == nil {
		t.loads[name] = &load{}
	}
	return t.loads[name]
}

// advance takes in the counter's value after some time, and returns the averages. Each decays exponentially over its
// period, as Unix load averages do.
func (l *load) advance(count uint64, elapsed time.Duration) [len(loadMinutes)]float64 {
	if elapsed <= 0 {
		return l.averages
	}
	rate := float64(count-l.count) / elapsed.Minutes()
	for i, minutes := range loadMinutes {
		l.averages[i] += (rate - l.averages[i]) * (1 - math.Exp(-elapsed.Minutes()/float64(minutes)))
	}
	l.count = count
	return l.averages
}
