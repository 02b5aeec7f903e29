package benchmarks

import (
	"fmt"
	"testing"

	"layover/internal/testrig/gatewaytest"
	"layover/internal/testrig/mqtttest"
)

// BenchmarkThinning fills a gateway's queue through a route with each sort of thinning, and through a plain one. Each of many
// topics gets two messages, so that under a sample one of them is held back.
func BenchmarkThinning(b *testing.B) {
	messages := 1_000_000
	if testing.Short() {
		messages = 4000
	}
	for _, topics := range []int{100, messages / 2} {
		b.Run(fmt.Sprint(topics, "-topics"), func(b *testing.B) {
			var plainRate, plainPeak float64
			for _, route := range []struct{ name, key string }{
				{"plain", ""}, {"sample", "sample = '1h'"}, {"on_change", "on_change = true"}, {"deadband", "deadband = { seq = 1e9 }"},
			} {
				g := gatewaytest.Start(b, gatewaytest.Upstream("mqtt://"+mqtttest.FreeAddr(b)), "[[route]]", "topic = '#'", route.key)
				intake, _ := fill(b, g, messages, topics)
				rate, peak := intake.PerSecond(), peakMiB(b, g.PID())
				g.Stop()
				if route.key == "" {
					plainRate, plainPeak = rate, peak
					b.ReportMetric(rate, "plain-msg/s")
					b.ReportMetric(peak, "plain-peak-MiB")
					continue
				}
				b.ReportMetric(rate/plainRate, route.name+"-rate-ratio")
				b.ReportMetric(peak/plainPeak, route.name+"-peak-ratio")
			}
		})
	}
}
