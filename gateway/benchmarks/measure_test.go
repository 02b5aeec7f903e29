package benchmarks

import (
	"fmt"
	"io/fs"
	"log"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"layover/internal/load"
	"layover/internal/testrig"
	"layover/internal/testrig/gatewaytest"
	"layover/internal/testrig/mqtttest"
)

func TestMain(m *testing.M) {
	if address := os.Getenv(bareLogVariable); address != "" {
		log.Fatal(runBareLog(address))
	}
	if address := os.Getenv(probeVariable); address != "" {
		if err := runProbe(address); err != nil {
			log.Fatal(err)
		}
		return
	}
	gatewaytest.Main(m)
}

const mebibyte = 1 << 20

// field reads the number after a name in one of a process's files under /proc.
func field(b *testing.B, pid int, file, name string) float64 {
	b.Helper()
	text, err := os.ReadFile(fmt.Sprintf("/proc/%d/%s", pid, file))
	testrig.Must(b, err)
	words := strings.Fields(string(text))
	number, err := strconv.ParseFloat(words[slices.Index(words, name+":")+1], 64)
	testrig.Must(b, err)
	return number
}

func peakMiB(b *testing.B, pid int) float64 { return field(b, pid, "status", "VmHWM") / 1024 }

// cpuTime is the processor time that a process has used, which Linux counts in hundredths of a second.
func cpuTime(pid int) time.Duration {
	_, afterName, _ := strings.Cut(string(testrig.Value(os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid)))), ") ")
	const user, system = 11, 12
	fields := strings.Fields(afterName)
	return 10 * time.Millisecond * time.Duration(testrig.Value(strconv.Atoi(fields[user]))+testrig.Value(strconv.Atoi(fields[system])))
}

// reportCost reports a rate with the processor time for each message, which other work on the machine changes far less.
func reportCost(b *testing.B, name string, rate float64, cpu time.Duration, messages int) {
	b.ReportMetric(rate, name+"-msg/s")
	b.ReportMetric(float64(cpu.Microseconds())/float64(messages), name+"-cpu-µs/msg")
}

// directoryBytes leaves out files that vanish while it counts.
func directoryBytes(dir string) (total int64) {
	_ = filepath.WalkDir(dir, func(_ string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			if info, err := entry.Info(); err == nil {
				total += info.Size()
			}
		}
		return nil
	})
	return total
}

func median(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }

func milliseconds(duration time.Duration) float64 { return duration.Seconds() * 1000 }

// gatewayFor prepares a gateway with default settings and an upstream's address.
func gatewayFor(b *testing.B, upstream string) *gatewaytest.Gateway {
	return gatewaytest.New(b, gatewaytest.Upstream("mqtt://"+upstream))
}

func drive(b *testing.B, address string, options load.Options) *load.Result {
	b.Helper()
	options.Dial = load.TCP(address)
	if options.Message == nil {
		options.Message = load.Readings("site", options.Devices, 0)
	}
	result, err := load.Run(b.Context(), options)
	testrig.Must(b, err)
	return result
}

// drainRate is messages a second, from a sink's first message until it has had count.
func drainRate(b *testing.B, sink *mqtttest.Sink, count int) float64 {
	b.Helper()
	for last, moved := 0, time.Now(); sink.Received() < count; time.Sleep(2 * time.Millisecond) {
		if now := sink.Received(); now > last {
			last, moved = now, time.Now()
		} else if time.Since(moved) > mqtttest.Patience {
			b.Fatalf("the drain stopped at %d of %d", last, count)
		}
	}
	return float64(count) / time.Since(sink.First()).Seconds()
}
