package benchmarks

import (
	"flag"
	"fmt"
	"regexp"
	"slices"
	"testing"
	"time"

	"layover/internal/load"
	"layover/internal/testrig"
	"layover/internal/testrig/gatewaytest"
	"layover/internal/testrig/mqtttest"
)

var (
	rounds    = flag.Int("rounds", 5, "how many rounds the comparisons take their medians over")
	roundTime = flag.Duration("round", 2*time.Second, "how long each broker is driven in a round")
	onlyPeers = flag.String("peers", "", "compare only with the brokers whose names match this regular expression")
	baseline  = flag.String("baseline", "", "the absolute path of another layover binary, to compare with as well")
)

// BenchmarkCompare compares the intake with that of other brokers and of a bare log, for so many devices with so many in flight.
func BenchmarkCompare(b *testing.B) {
	for _, shape := range []struct{ devices, window int }{{64, 16}, {1, 64}, {64, 1}, {1, 1}} {
		b.Run(fmt.Sprintf("%dx%d", shape.devices, shape.window), func(b *testing.B) {
			options := load.Options{Devices: shape.devices, Window: shape.window, Duration: *roundTime, Message: load.Readings("site", shape.devices, 0)}
			peers := append(mosquittos(shape.window), peer{"nats", startNATS}, peer{"barelog", startBareLog})
			var p99 []float64
			compare(b, peers, func(p peer) float64 {
				broker := p.start(b, mqtttest.FreeAddr(b))
				defer broker.stop()
				result := drive(b, broker.address, options)
				if p.name == ownName {
					p99 = append(p99, milliseconds(result.Latency.Percentile(99)))
				}
				return result.PerSecond()
			})
			b.ReportMetric(median(p99), ownName+"-p99-ms")
		})
	}
}

// BenchmarkDrain compares the drain of a backlog with Mosquitto's, over loopback and into an upstream that sets no limits.
func BenchmarkDrain(b *testing.B) {
	const devices = 100
	backlog := scaled(200_000)
	options := load.Options{Devices: devices, Window: 16, Count: backlog / devices, Message: load.Readings("site", devices, 0)}
	compare(b, mosquittos(options.Window), func(p peer) float64 {
		upstream := mqtttest.FreeAddr(b)
		broker := p.start(b, upstream)
		defer broker.stop()
		drive(b, broker.address, options)
		sink := mqtttest.StartSink(b, upstream, nil)
		if broker.reconnect != nil {
			broker.reconnect()
		}
		return drainRate(b, sink, backlog)
	})
}

const ownName = "layover"

// compare measures layover and its peers in rounds, each in the reverse order of the last. It reports the median rates, and
// for each peer the median of layover's ratios to it.
func compare(b *testing.B, peers []peer, rateOf func(peer) float64) {
	if *baseline != "" {
		peers = append(peers, peer{"baseline", layoverBuild(*baseline)})
	}
	wanted, err := regexp.Compile(*onlyPeers)
	testrig.Must(b, err)
	peers = slices.DeleteFunc(peers, func(p peer) bool { return !wanted.MatchString(p.name) })
	peers = append(peers, peer{ownName, layoverBuild(gatewaytest.Binary(b))})
	rates := map[string][]float64{}
	for range *rounds {
		for _, p := range peers {
			rates[p.name] = append(rates[p.name], rateOf(p))
		}
		slices.Reverse(peers)
	}
	b.ReportMetric(0, "ns/op")
	for name, theirs := range rates {
		b.ReportMetric(median(theirs), name+"-msg/s")
		if name == ownName {
			continue
		}
		ratios := make([]float64, len(theirs))
		for round, own := range rates[ownName] {
			ratios[round] = own / theirs[round]
		}
		b.ReportMetric(median(ratios), "x-"+name)
	}
}
