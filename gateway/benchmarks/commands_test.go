//go:build linux

package benchmarks

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"layover/internal/testrig/gatewaytest"
	"layover/internal/testrig/mqtttest"
)

// BenchmarkMillionLanes has devices fill a million lanes, and times commands through the running gateway and then on its
// store. It gives the rates of export and import as ratios to that intake.
func BenchmarkMillionLanes(b *testing.B) {
	messages := scaled(1_000_000)
	g := gatewayFor(b, mqtttest.FreeAddr(b))
	g.Start()
	intake, _ := fill(b, g, messages, 1_000_000)
	intakeCPU := cpuTime(g.PID())
	b.Run("intake", func(b *testing.B) { reportCost(b, "intake", intake.PerSecond(), intakeCPU, messages) })

	file := filepath.Join(g.Dir, "backlog.ndjson")
	transfer := func(b *testing.B, g *gatewaytest.Gateway, args ...string) {
		elapsed, cpu := timeCommand(b, g, args...)
		reportCost(b, args[0], float64(messages)/elapsed.Seconds(), cpu, messages)
		b.ReportMetric(intake.Elapsed.Seconds()/elapsed.Seconds(), "ratio")
	}
	commands := func(b *testing.B) {
		b.Run("export", func(b *testing.B) { transfer(b, g, "export", "--force", file) })
		b.Run("import", func(b *testing.B) {
			if _, err := os.Stat(file); err != nil {
				g.Run("export", file)
			}
			empty := gatewayFor(b, mqtttest.FreeAddr(b))
			if g.Running() {
				empty.Start()
			}
			transfer(b, empty, "import", file)
			if got := empty.Status().Upstreams[0].Pending; got != uint64(messages) {
				b.Errorf("%d messages were imported", got)
			}
		})
		for _, line := range []string{
			"status", "lanes site/sensor-0000/7", "parked list", "pause", "resume", "lanes", "lanes --sort trouble",
			"purge --dry-run --topic site/sensor-0001/#",
		} {
			b.Run(strings.ReplaceAll(line, "/", "."), func(b *testing.B) { timeCommand(b, g, strings.Fields(line)...) })
		}
	}
	b.Run("running", commands)
	g.Stop()
	b.Run("stopped", commands)
}

// timeCommand runs a command, and reports what that took. The processor time includes a running gateway's.
func timeCommand(b *testing.B, g *gatewaytest.Gateway, args ...string) (elapsed, cpu time.Duration) {
	if g.Running() {
		cpu -= cpuTime(g.PID())
	}
	command, began := g.Command(args...), time.Now()
	if output, err := command.CombinedOutput(); err != nil {
		b.Fatalf("%q: %v\n%s", args, err, output)
	}
	elapsed = time.Since(began)
	cpu += command.ProcessState.UserTime() + command.ProcessState.SystemTime()
	if g.Running() {
		cpu += cpuTime(g.PID())
		b.ReportMetric(peakMiB(b, g.PID()), "gateway-peak-MiB")
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(elapsed.Seconds(), "s")
	b.ReportMetric(cpu.Seconds(), "cpu-s")
	b.ReportMetric(float64(command.ProcessState.SysUsage().(*syscall.Rusage).Maxrss)/1024, "peak-MiB")
	return elapsed, cpu
}
