package benchmarks

import (
	"context"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"layover/internal/load"
	"layover/internal/testrig"
	"layover/internal/testrig/gatewaytest"
	"layover/internal/testrig/mqtttest"
)

// BenchmarkBackup times the acknowledgements of 50 steady devices, first alone and then while backups of a backlog follow
// one another.
func BenchmarkBackup(b *testing.B) {
	for _, size := range []struct {
		name     string
		messages int
	}{{"50k", 50_000}, {"2M", 2_000_000}} {
		b.Run(size.name, func(b *testing.B) {
			g := gatewaytest.Start(b, gatewaytest.Upstream("mqtt://"+mqtttest.FreeAddr(b)), "[queue]\nmax_ack_delay = '0s'")
			fill(b, g, size.messages, 100)
			steady := load.Options{Devices: 50, Window: 1, Interval: 100 * time.Millisecond, Duration: 10 * time.Second}
			alone := drive(b, g.Addr, steady)

			file := filepath.Join(b.TempDir(), "backup")
			ctx, stop := context.WithCancel(b.Context())
			var seconds []float64
			var backups sync.WaitGroup
			backups.Go(func() {
				for ctx.Err() == nil {
					began := time.Now()
					if output, err := g.Command("backup", "--force", file).CombinedOutput(); err != nil {
						b.Errorf("%v: %s", err, output)
						stop()
					}
					seconds = append(seconds, time.Since(began).Seconds())
				}
			})
			during := drive(b, g.Addr, steady)
			stop()
			backups.Wait()
			began := time.Now()
			gatewaytest.New(b).Run("restore", file)

			b.ReportMetric(time.Since(began).Seconds(), "restore-s")
			b.ReportMetric(median(seconds), "backup-s")
			b.ReportMetric(float64(testrig.Value(os.Stat(file)).Size())/mebibyte, "file-MiB")
			b.ReportMetric(milliseconds(alone.Latency.Percentile(99)), "alone-p99-ms")
			b.ReportMetric(milliseconds(during.Latency.Percentile(99)), "during-p99-ms")
			b.ReportMetric(milliseconds(during.Latency.Percentile(100)), "during-worst-ms")
			b.ReportMetric(during.PerSecond()/alone.PerSecond(), "during/alone-msg/s")
		})
	}
}
