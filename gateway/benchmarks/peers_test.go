package benchmarks

import (
	"flag"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"text/tabwriter"
	"time"

	"layover/internal/load"
	"layover/internal/testrig"
	"layover/internal/testrig/gatewaytest"
	"layover/internal/testrig/mqtttest"
	"layover/mqtt/wire"
)

var (
	rounds    = flag.Int("rounds", 5, "how many rounds the comparisons take their medians over")
	roundTime = flag.Duration("round", 2*time.Second, "how long each broker is driven in a round")
	baseline  = flag.String("baseline", "", "the absolute path of another layover binary, for BenchmarkBaseline")
)

// peer is a broker with an empty store and its upstream down. stop must be called, and frees its disk.
type peer func(b *testing.B, upstream string) (address string, stop func())

func startLayover(b *testing.B, upstream string) (string, func()) {
	return startProgram(b, gatewaytest.Binary(b), upstream)
}

func startProgram(b *testing.B, program, upstream string) (string, func()) {
	g := gatewayFor(b, upstream)
	g.Program = program
	g.Start()
	return g.Addr, func() {
		g.Kill()
		os.RemoveAll(g.DataDir)
	}
}

// startMosquitto runs it as a bridge that queues without limit, and acknowledges from RAM.
func startMosquitto(b *testing.B, upstream string) (string, func()) {
	m := mqtttest.StartMosquitto(b, "persistence true", "max_queued_messages 0", "connection_messages false",
		"connection up", "address "+upstream, "topic # out 1", "cleansession false", "try_private false",
		"notifications false", "restart_timeout 1")
	return m.Addr, m.Kill
}

// startPeer returns once a program listens.
func startPeer(b *testing.B, program *exec.Cmd, address string) (stop func()) {
	testrig.Must(b, program.Start())
	stop = func() {
		_ = program.Process.Kill()
		_ = program.Wait()
	}
	b.Cleanup(stop)
	mqtttest.Eventually(b, program.Path+" to listen", func() bool {
		conn, err := net.Dial("tcp", address)
		return err == nil && conn.Close() == nil
	})
	return stop
}

// startNATS runs it syncing every write, with a sleeping subscriber for which it must keep the messages.
func startNATS(b *testing.B, _ string) (string, func()) {
	dir, address := b.TempDir(), mqtttest.FreeAddr(b)
	config := fmt.Sprintf("server_name: bench\nlisten: %q\njetstream { store_dir: %q, sync_interval: always }\nmqtt { listen: %q }\n",
		mqtttest.FreeAddr(b), dir, address)
	testrig.Must(b, os.WriteFile(filepath.Join(dir, "nats.conf"), []byte(config), 0o600))
	stop := startPeer(b, exec.Command(mqtttest.Require(b, "nats-server"), "-c", filepath.Join(dir, "nats.conf")), address)
	sleeper := mqtttest.Dial(b, address, wire.V311)
	sleeper.Connect(wire.Connect{ClientID: "sleeper"})
	sleeper.Subscribe(wire.Subscription{Filter: "site/#", QoS: 1})
	sleeper.Disconnect()
	return address, stop
}

// BenchmarkCompare drives the three brokers and a bare log in interleaved rounds, and prints the medians.
func BenchmarkCompare(b *testing.B) {
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', tabwriter.AlignRight)
	fmt.Fprintln(table, "\ndevices x in flight\tMosquitto, RAM\tNATS, synced\tbare log\tlayover, synced\tx Mosquitto\tx NATS\tlayover's p99 (ms)\t")
	peers := []peer{startMosquitto, startNATS, startBareLog, startLayover}
	for _, shape := range [][2]int{{64, 16}, {1, 64}, {64, 1}, {1, 1}} {
		rates, p99 := make([][]float64, len(peers)), []float64(nil)
		for range *rounds {
			for i, start := range peers {
				address, stop := start(b, mqtttest.FreeAddr(b))
				result := drive(b, address, load.Options{Devices: shape[0], Window: shape[1], Duration: *roundTime})
				stop()
				rates[i] = append(rates[i], result.PerSecond())
				if i == len(peers)-1 {
					p99 = append(p99, milliseconds(result.Latency.Percentile(99)))
				}
			}
		}
		mosquitto, nats, bare, layover := median(rates[0]), median(rates[1]), median(rates[2]), median(rates[3])
		fmt.Fprintf(table, "%d x %d\t%.0f\t%.0f\t%.0f\t%.0f\t%.2f\t%.2f\t%.1f\t\n",
			shape[0], shape[1], mosquitto, nats, bare, layover, layover/mosquitto, layover/nats, median(p99))
	}
	testrig.Must(b, table.Flush())
}

// BenchmarkBaseline compares the intake from 64 devices, each with 16 in flight, and the drain with those of another build.
func BenchmarkBaseline(b *testing.B) {
	if *baseline == "" {
		b.Skip("name the other binary with -baseline")
	}
	b.Run("intake", func(b *testing.B) { compareWithBaseline(b, intakeOf) })
	b.Run("drain", func(b *testing.B) { compareWithBaseline(b, drainOf) })
}

// compareWithBaseline has the two builds take turns at going first. The ratio is the median of the rounds' own.
func compareWithBaseline(b *testing.B, rateOf func(*testing.B, peer) float64) {
	programs := [2]string{*baseline, gatewaytest.Binary(b)}
	var rates [2][]float64
	var ratios []float64
	for round := range *rounds {
		for _, i := range []int{round % 2, 1 - round%2} {
			start := func(b *testing.B, upstream string) (string, func()) { return startProgram(b, programs[i], upstream) }
			rates[i] = append(rates[i], rateOf(b, start))
		}
		ratios = append(ratios, rates[1][round]/rates[0][round])
	}
	b.Logf("the rounds' ratios: %.2f", ratios)
	b.ReportMetric(median(rates[0]), "baseline-msg/s")
	b.ReportMetric(median(rates[1]), "layover-msg/s")
	b.ReportMetric(median(ratios), "ratio")
}

func intakeOf(b *testing.B, start peer) float64 {
	address, stop := start(b, mqtttest.FreeAddr(b))
	defer stop()
	return drive(b, address, load.Options{Devices: 64, Window: 16, Duration: *roundTime}).PerSecond()
}

// drainOf drains a backlog of 200,000 over loopback, into an upstream that sets no limits.
func drainOf(b *testing.B, start peer) float64 {
	const devices = 100
	backlog := scaled(200_000)
	upstream := mqtttest.FreeAddr(b)
	address, stop := start(b, upstream)
	defer stop()
	drive(b, address, load.Options{Devices: devices, Window: 16, Count: backlog / devices})
	return drainRate(b, mqtttest.StartSink(b, upstream, nil), backlog)
}

// BenchmarkDrain compares the drain with Mosquitto's.
func BenchmarkDrain(b *testing.B) {
	peers := []peer{startMosquitto, startLayover}
	rates := make([][]float64, len(peers))
	for range *rounds {
		for i, start := range peers {
			rates[i] = append(rates[i], drainOf(b, start))
		}
	}
	b.ReportMetric(median(rates[0]), "mosquitto-msg/s")
	b.ReportMetric(median(rates[1]), "layover-msg/s")
	b.ReportMetric(median(rates[1])/median(rates[0]), "ratio")
}
