package benchmarks

import (
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"layover/internal/linksim"
	"layover/internal/load"
	"layover/internal/testrig"
	"layover/internal/testrig/gatewaytest"
	"layover/internal/testrig/mqtttest"
)

var (
	// At these rates the store compacts about every ten minutes, and a shorter count would leave that out.
	wearTime = flag.Duration("wear", 25*time.Minute, "how long BenchmarkWear counts for each site")
	idleTime = flag.Duration("idle", 10*time.Minute, "how long BenchmarkWear/idle waits")
)

// card is an ext4 file system on a block device of its own, so that all writes to it are the gateway's,
// those of the file system's journal included.
type card struct {
	b           *testing.B
	dir, device string
}

func mountCard(b *testing.B, dir string) *card {
	if os.Geteuid() != 0 {
		b.Skip("mounting a file system needs root")
	}
	run := func(program string, args ...string) string {
		output, err := exec.Command(mqtttest.Require(b, program), args...).CombinedOutput()
		if err != nil {
			b.Fatalf("%s: %v: %s", program, err, output)
		}
		return strings.TrimSpace(string(output))
	}
	image := filepath.Join(b.TempDir(), "card")
	run("mkfs.ext4", "-q", "-E", "lazy_itable_init=0,lazy_journal_init=0", image, "8G")
	testrig.Must(b, os.MkdirAll(dir, 0o700))
	run("mount", "-o", "loop", image, dir)
	b.Cleanup(func() { run("umount", "--lazy", dir) })
	return &card{b: b, dir: dir, device: filepath.Base(run("findmnt", "-no", "SOURCE", dir))}
}

// written is the bytes and the cache flushes that the device has been sent.
func (c *card) written() (bytes, flushes float64) {
	testrig.Must(c.b, exec.Command("sync", "--file-system", c.dir).Run())
	text, err := os.ReadFile("/sys/block/" + c.device + "/stat")
	testrig.Must(c.b, err)
	const sectorsWritten, flushRequests = 6, 15
	fields := strings.Fields(string(text))
	sectors, _ := strconv.ParseFloat(fields[sectorsWritten], 64)
	flushes, _ = strconv.ParseFloat(fields[flushRequests], 64)
	return 512 * sectors, flushes
}

// BenchmarkWear counts what reaches the block device while sensors report once a second.
func BenchmarkWear(b *testing.B) {
	for _, site := range []struct {
		name                   string
		devices, size, backlog int
		linkUp                 bool
	}{
		{"50-devices-link-up", 50, 0, 0, true},
		{"100-devices-link-down", 100, 200, 0, false},
		{"100-devices-link-down-1GB-backlog", 100, 200, 6_500_000, false},
	} {
		b.Run(site.name, func(b *testing.B) {
			upstream := mqtttest.NewMosquitto(b)
			if site.linkUp {
				upstream.Start()
			}
			g := gatewayFor(b, upstream.Addr)
			card := mountCard(b, g.DataDir)
			g.Start()
			defer g.Kill()
			if site.backlog > 0 {
				fill(b, g, site.backlog, 100)
			}
			// Connections are not kept waiting in their first seconds, so the count starts after those.
			warmUp, measured := 20*time.Second, *wearTime
			var result *load.Result
			var devices sync.WaitGroup
			devices.Go(func() {
				result = drive(b, g.Addr, load.Options{
					Devices: site.devices, Interval: time.Second, Duration: warmUp + measured, Message: load.Readings("site", site.devices, site.size),
				})
			})
			time.Sleep(warmUp)
			bytesBefore, flushesBefore := card.written()
			time.Sleep(measured)
			bytes, flushes := card.written()
			devices.Wait()
			messages := float64(site.devices) * measured.Seconds()
			b.ReportMetric((bytes-bytesBefore)/messages, "bytes/msg")
			b.ReportMetric((bytes-bytesBefore)/measured.Hours()*24/1e6, "MB/day")
			b.ReportMetric((flushes-flushesBefore)/measured.Seconds(), "flushes/s")
			b.ReportMetric(milliseconds(result.Latency.Percentile(99)), "p99-ms")
			b.ReportMetric(peakMiB(b, g.PID()), "peak-MiB")
		})
	}
	b.Run("idle", func(b *testing.B) {
		g := gatewayFor(b, mqtttest.FreeAddr(b))
		card := mountCard(b, g.DataDir)
		g.Start()
		defer g.Kill()
		fill(b, g, 1000, 100)
		time.Sleep(90 * time.Second) // until the outage has been logged, and the counts by topic saved
		before, _ := card.written()
		logBefore := len(g.Log())
		time.Sleep(*idleTime)
		after, _ := card.written()
		b.ReportMetric(after-before, "bytes")
		b.ReportMetric(float64(len(g.Log())-logBefore), "log-bytes")
	})
}

// BenchmarkSlowCard has strace add 20 ms to each sync, and drains over 2 Mbit/s while 64 devices publish.
func BenchmarkSlowCard(b *testing.B) {
	const linkBytesPerSecond = 2_000_000 / 8
	upstream := mqtttest.FreeAddr(b)
	mqtttest.StartSink(b, upstream, nil)
	link := mqtttest.StartLink(b, upstream, linksim.Options{BytesPerSecond: linkBytesPerSecond, RoundTrip: 100 * time.Millisecond})
	g := gatewaytest.Start(b, gatewaytest.Upstream(link.URL()))
	g.Stop()
	// With -D the gateway is our child, and the tracer ends with it.
	g.Wrapper = []string{mqtttest.Require(b, "strace"), "-D", "-f", "--seccomp-bpf", "-o", os.DevNull, "-e", "trace=fsync,fdatasync",
		"-e", fmt.Sprint("inject=fsync,fdatasync:delay_exit=", (20 * time.Millisecond).Microseconds())}
	g.Start()

	flatOut := load.Options{Devices: 64, Window: 16, Duration: 4 * time.Second}
	drive(b, g.Addr, flatOut) // the window finds its size
	flatOut.Duration = 20 * time.Second
	before, start := link.Counts().BytesUp, time.Now()
	result := drive(b, g.Addr, flatOut)
	b.ReportMetric(result.PerSecond(), "msg/s")
	b.ReportMetric(milliseconds(result.Latency.Percentile(50)), "p50-ms")
	b.ReportMetric(100*float64(link.Counts().BytesUp-before)/time.Since(start).Seconds()/linkBytesPerSecond, "%link")
}
