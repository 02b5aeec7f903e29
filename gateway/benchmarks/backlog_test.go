package benchmarks

import (
	"cmp"
	"flag"
	"fmt"
	"math"
	"net"
	"strconv"
	"testing"
	"time"

	"layover/internal/load"
	"layover/internal/testrig"
	"layover/internal/testrig/gatewaytest"
	"layover/internal/testrig/mqtttest"
	"layover/mqtt/wire"
)

var (
	scale      = flag.Float64("scale", 1, "how many times their usual backlog BenchmarkBacklog, BenchmarkMillionLanes and BenchmarkDrain queue")
	drainLimit = flag.Int("drain", 0, "end BenchmarkBacklog's drains after this many messages, or 0 to drain all")
)

// scaled multiplies a backlog by -scale, to the nearest thousand so that devices and sites have equal shares.
func scaled(messages int) int { return int(math.Round(*scale*float64(messages)/1000)) * 1000 }

// BenchmarkBacklog queues a backlog in more and more lanes. If the first case is run, the others give ratios to it.
func BenchmarkBacklog(b *testing.B) {
	var intakes, drains []float64 // with 100 lanes, one for each -count
	compare := func(b *testing.B, unit string, rate float64, to []float64) {
		if len(to) > 0 {
			b.ReportMetric(rate/median(to), unit)
		}
	}
	b.Run("100-lanes", func(b *testing.B) {
		intake, drain := fillAndDrain(b, 100, false)
		intakes, drains = append(intakes, intake), append(drains, drain)
	})
	for _, c := range []struct {
		name         string
		lanes        int
		deafUpstream bool
	}{{"100k-lanes", 100_000, false}, {"1M-lanes", 1_000_000, false}, {"unacknowledged", 100_000, true}} {
		b.Run(c.name, func(b *testing.B) {
			intake, drain := fillAndDrain(b, c.lanes, c.deafUpstream)
			compare(b, "intake-ratio", intake, intakes)
			compare(b, "drain-ratio", drain, drains)
		})
	}
	b.Run("office", func(b *testing.B) { compare(b, "intake-ratio", officeIntake(b), intakes) })
}

// fillAndDrain queues readings from 100 devices, kills the gateway, starts it again and drains. It returns the two rates.
func fillAndDrain(b *testing.B, lanes int, deafUpstream bool) (intake, drain float64) {
	messages, upstream := scaled(1_000_000), mqtttest.FreeAddr(b)
	g := gatewayFor(b, upstream)
	endDeafness := func() {}
	if deafUpstream {
		endDeafness = startDeafUpstream(b, upstream)
	}
	g.Start()
	empty := directoryBytes(g.DataDir)
	filled, payloadBytes := fill(b, g, messages, lanes)
	b.ReportMetric(0, "ns/op")
	reportCost(b, "intake", filled.PerSecond(), cpuTime(g.PID()), messages)
	b.ReportMetric(milliseconds(filled.Latency.Percentile(100)), "worst-ack-ms")
	b.ReportMetric(peakMiB(b, g.PID()), "intake-peak-MiB")
	b.ReportMetric(float64(directoryBytes(g.DataDir))/float64(payloadBytes), "store/payloads")
	endDeafness()

	g.Kill()
	sink := mqtttest.StartSink(b, upstream, nil)
	g.Launch()
	timed := min(messages, cmp.Or(*drainLimit, messages))
	drain = drainRate(b, sink, timed)
	reportCost(b, "drain", drain, cpuTime(g.PID()), timed)
	b.ReportMetric(peakMiB(b, g.PID()), "drain-peak-MiB")
	if timed == messages {
		drained := time.Now()
		mqtttest.Within(b, 5*time.Minute, "the space to come back", func() bool {
			return directoryBytes(g.DataDir) < empty+32*mebibyte
		})
		b.ReportMetric(time.Since(drained).Seconds(), "space-back-s")
	}
	return filled.PerSecond(), drain
}

// BenchmarkRestart kills a gateway with 1,000,000 queued and one with 10,000,000 in turn: once with its logs
// full of new messages, and again as soon as it is back.
func BenchmarkRestart(b *testing.B) {
	const turns, eachTurn, topics = 9, 60_000, 100
	sites := []struct {
		name       string
		messages   int
		g          *gatewaytest.Gateway
		busy, idle []float64
	}{{name: "1M", messages: 1_000_000}, {name: "10M", messages: 10_000_000}}
	for i := range sites {
		site := &sites[i]
		site.g = gatewayFor(b, mqtttest.FreeAddr(b))
		site.g.Start()
		fill(b, site.g, site.messages-(turns+1)/2*eachTurn, topics) // so that the middle turn has the stated size
		site.g.Kill()
	}
	for range turns {
		for i := range sites {
			site := &sites[i]
			site.g.Start()
			fill(b, site.g, eachTurn, topics)
			for _, times := range []*[]float64{&site.busy, &site.idle} {
				site.g.Kill()
				connack, _ := timeStart(b, site.g)
				*times = append(*times, milliseconds(connack))
			}
			site.g.Kill()
		}
	}
	for _, site := range sites {
		b.ReportMetric(median(site.busy), site.name+"-busy-ms")
		b.ReportMetric(median(site.idle), site.name+"-idle-ms")
	}
}

// fill makes every reading afresh, so that the store compresses no better than it would in the field.
func fill(b *testing.B, g *gatewaytest.Gateway, messages, topics int) (result *load.Result, payloadBytes int64) {
	const devices = 100
	var prefixes [devices]string
	for device := range prefixes {
		prefixes[device] = fmt.Sprintf("site/sensor-%04d/", device)
	}
	var sent [devices]int64
	result = drive(b, g.Addr, load.Options{Devices: devices, Window: 16, Count: messages / devices, Message: func(device, n int) (string, []byte) {
		payload := load.Reading(device, n)
		sent[device] += int64(len(payload))
		return prefixes[device] + strconv.Itoa(n%(topics/devices)), payload
	}})
	for _, bytes := range sent {
		payloadBytes += bytes
	}
	return result, payloadBytes
}

// timeStart is how long after its launch a gateway answers a CONNECT, and then a PUBLISH.
func timeStart(b *testing.B, g *gatewaytest.Gateway) (connack, puback time.Duration) {
	start := time.Now()
	g.Launch()
	for !g.Listening() {
		time.Sleep(time.Millisecond)
		if !g.Running() {
			b.Fatal("layover did not start")
		}
	}
	client := mqtttest.Dial(b, g.Addr, wire.V311)
	client.Connect(wire.Connect{ClientID: "first", CleanStart: true})
	connack = time.Since(start)
	client.Publish(wire.Publish{Topic: "first", QoS: 1})
	return connack, time.Since(start)
}

// startDeafUpstream accepts connections and messages, and acknowledges only the former.
func startDeafUpstream(b *testing.B, address string) (stop func()) {
	listener, err := net.Listen("tcp", address)
	testrig.Must(b, err)
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			buffer := make([]byte, 64<<10)
			_, _ = conn.Read(buffer)
			_, err = conn.Write((&wire.Connack{}).Append(nil, wire.V5))
			for err == nil {
				_, err = conn.Read(buffer)
			}
			conn.Close()
		}
	}()
	return func() { listener.Close() }
}

// BenchmarkRecovery restarts on 1,000,000 messages in 10,000 lanes with few descriptors, after a kill in the
// middle of the previous recovery.
func BenchmarkRecovery(b *testing.B) {
	const messages = 1_000_000
	upstream := mqtttest.FreeAddr(b)
	g := gatewayFor(b, upstream)
	g.Wrapper = []string{mqtttest.Require(b, "prlimit"), "--nofile=1024:1024"}
	g.Start()
	intake, _ := fill(b, g, messages, 10_000)
	b.ReportMetric(milliseconds(intake.Latency.Percentile(100)), "worst-ack-ms")
	b.ReportMetric(peakMiB(b, g.PID()), "intake-peak-MiB")
	for _, into := range []time.Duration{10, 30, 60} {
		g.Kill()
		g.Launch()
		time.Sleep(into * time.Millisecond)
	}
	g.Kill()
	_, puback := timeStart(b, g)
	b.ReportMetric(milliseconds(puback), "first-puback-ms")
	sink := mqtttest.StartSink(b, upstream, nil)
	g.Run("flush")
	b.ReportMetric(drainRate(b, sink, messages), "drain-msg/s")
	b.ReportMetric(peakMiB(b, g.PID()), "drain-peak-MiB")
}
