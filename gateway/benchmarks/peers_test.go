package benchmarks

import (
	"cmp"
	"flag"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"

	"layover/internal/testrig"
	"layover/internal/testrig/mqtttest"
	"layover/mqtt/wire"
)

var (
	newMosquitto = flag.String("mosquitto21", "", "the absolute path of a Mosquitto 2.1, to compare with beside the installed one")
	sqlitePlugin = flag.String("sqlite", "", "the absolute path of that Mosquitto's mosquitto_persist_sqlite.so")
)

// peer is a broker to compare with.
type peer struct {
	name  string
	start starter
}

// starter runs a broker with an empty store and its upstream down.
type starter func(b *testing.B, upstream string) started

type started struct {
	address string
	// stop must be called, and frees its disk.
	stop func()
	// reconnect, if set, ends its wait before it tries the upstream again.
	reconnect func()
}

func layoverBuild(program string) starter {
	return func(b *testing.B, upstream string) started {
		g := gatewayFor(b, upstream)
		g.Program = program
		g.Start()
		return started{address: g.Addr, reconnect: func() { g.Run("flush") }, stop: func() {
			g.Kill()
			os.RemoveAll(g.DataDir)
		}}
	}
}

// mosquittos are the installed Mosquitto and those that the flags name, with the settings that were fastest for devices that
// have so many messages in flight. None of them waits for the disk before it acknowledges.
func mosquittos(window int) []peer {
	// Mosquitto writes each acknowledgement alone. Where a device has several in flight, Nagle's algorithm saves it packets.
	noDelay := fmt.Sprint("set_tcp_nodelay ", window == 1)
	peers := []peer{{"mosquitto", mosquitto("", noDelay, "max_inflight_messages 1000", "persistence true")}}
	version21 := func(store ...string) starter {
		return mosquitto(*newMosquitto, append([]string{noDelay, "max_inflight_messages 0"}, store...)...)
	}
	if *newMosquitto != "" {
		peers = append(peers, peer{"mosquitto21", version21("persistence true")})
	}
	if *sqlitePlugin != "" {
		plugin := "global_plugin " + *sqlitePlugin
		peers = append(peers, peer{"sqlite", version21(plugin)},
			// This is as near as it comes to keeping what it has acknowledged: it syncs in the next turn of its loop.
			peer{"sqlite-synced", version21(plugin, "plugin_opt_sync full", "plugin_opt_flush_period 0")})
	}
	return peers
}

// mosquitto runs a bridge that queues without limit, and logs nothing for a message or a connection.
func mosquitto(program string, settings ...string) starter {
	return func(b *testing.B, upstream string) started {
		dir := b.TempDir()
		m := mqtttest.NewMosquitto(b, slices.Concat(
			[]string{"max_queued_messages 0", "connection_messages false", "sys_interval 0", "persistence_location " + dir + "/"},
			settings,
			[]string{"connection up", "address " + upstream, "topic # out 1", "cleansession false", "try_private false", "notifications false", "restart_timeout 1"},
		)...)
		m.Program = cmp.Or(program, m.Program)
		m.Start()
		return started{address: m.Addr, stop: func() {
			m.Kill()
			os.RemoveAll(dir)
		}}
	}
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
func startNATS(b *testing.B, _ string) started {
	dir, address := b.TempDir(), mqtttest.FreeAddr(b)
	config := fmt.Sprintf("server_name: bench\nlisten: %q\njetstream { store_dir: %q, sync_interval: always }\nmqtt { listen: %q }\n",
		mqtttest.FreeAddr(b), dir, address)
	testrig.Must(b, os.WriteFile(filepath.Join(dir, "nats.conf"), []byte(config), 0o600))
	stop := startPeer(b, exec.Command(mqtttest.Require(b, "nats-server"), "-c", filepath.Join(dir, "nats.conf")), address)
	sleeper := mqtttest.Dial(b, address, wire.V311)
	sleeper.Connect(wire.Connect{ClientID: "sleeper"})
	sleeper.Subscribe(wire.Subscription{Filter: "site/#", QoS: 1})
	sleeper.Disconnect()
	return started{address: address, stop: stop}
}
