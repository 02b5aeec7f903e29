package backup

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"layover/gateway/admin/api"
	"layover/internal/load"
	"layover/internal/problem"
	"layover/internal/testrig"
	"layover/internal/testrig/gatewaytest"
	"layover/internal/testrig/mqtttest"
	"layover/mqtt/wire"
)

// These tests run the real binary.

func backUp(t *testing.T, g *gatewaytest.Gateway) (file string) {
	file = filepath.Join(t.TempDir(), "backup")
	g.Run("backup", file)
	return file
}

func restoreElsewhere(t *testing.T, file string, config ...string) *gatewaytest.Gateway {
	g := gatewaytest.New(t, config...)
	g.Run("restore", file)
	g.Start()
	return g
}

func nowhere(t *testing.T) string { return gatewaytest.Upstream("mqtt://" + mqtttest.FreeAddr(t)) }

func drained(status api.Status) bool { return status.Pending == 0 }

type exported struct{ ID, Topic, Payload string }

func export(t *testing.T, g *gatewaytest.Gateway) (all []exported) {
	for line := range strings.Lines(g.Run("export")) {
		var m exported
		testrig.Must(t, json.Unmarshal([]byte(line), &m))
		all = append(all, m)
	}
	return all
}

func connect(t *testing.T, g *gatewaytest.Gateway, clientID string) *mqtttest.Client {
	client := mqtttest.Dial(t, g.Addr, wire.V311)
	client.Connect(wire.Connect{ClientID: clientID})
	return client
}

func TestABackupUnderLoadHasAllThatWasAcknowledged(t *testing.T) {
	t.Parallel()
	const devices = 16
	g := gatewaytest.Start(t, nowhere(t))
	var mutex sync.Mutex
	acked := make([]int, devices)
	ackedNow := func() []int {
		mutex.Lock()
		defer mutex.Unlock()
		return slices.Clone(acked)
	}
	ctx, stop := context.WithCancel(t.Context())
	var publishing sync.WaitGroup
	publishing.Go(func() {
		_, _ = load.Run(ctx, load.Options{
			Dial: load.TCP(g.Addr), Devices: devices, Window: 8, Count: 1 << 30,
			Message: func(device, n int) (string, []byte) { return fmt.Sprint(device), load.Reading(device, n) },
			OnAck: func(device, count int) {
				mutex.Lock()
				defer mutex.Unlock()
				acked[device] = count
			},
		})
	})
	mqtttest.Eventually(t, "a backlog of several pages", func() bool { return slices.Min(ackedNow()) >= 1000 })
	before := ackedNow()
	file := backUp(t, g)
	after := ackedNow()
	stop()
	publishing.Wait()
	g.Kill()
	if slices.Equal(before, after) {
		t.Fatal("nothing was acknowledged during the backup")
	}

	cloud, arrived := mqtttest.FreeAddr(t), make([]int, devices)
	sink := mqtttest.StartSink(t, cloud, func(m *wire.Publish) {
		mutex.Lock()
		defer mutex.Unlock()
		device, _ := strconv.Atoi(m.Topic)
		if string(m.Payload) == string(load.Reading(device, arrived[device])) {
			arrived[device]++
		}
	})
	status := restoreElsewhere(t, file, gatewaytest.Upstream("mqtt://"+cloud)).Await("the backlog to drain", drained)
	mutex.Lock()
	defer mutex.Unlock()
	inOrder := 0
	for device, count := range arrived {
		inOrder += count
		if count < before[device] {
			t.Errorf("device %d: %d were acknowledged before the backup, and %d have arrived", device, before[device], count)
		}
	}
	if inOrder != sink.Received() || uint64(inOrder) != status.Accepted || len(status.Problems) > 0 {
		t.Errorf("of %d that arrived, %d were whole and in order; the ledger has %d, and the problems are %v", sink.Received(), inOrder, status.Accepted, status.Problems)
	}
}

func TestARestoredSiteTakesNothingNewForARepeat(t *testing.T) {
	t.Parallel()
	office := gatewaytest.Start(t, nowhere(t))
	upstream := gatewaytest.Upstream("layover://boat@"+office.Addr, "batch_delay = '0s'")
	site := gatewaytest.Start(t, upstream)
	site.Run("pause")
	// The backup is made between the two halves of a QoS 2 publish, whose packet id the device later uses again.
	const packetID = 7
	publish := func(meter *mqtttest.Client, payload string) {
		meter.Send(&wire.Publish{Topic: "meter", Payload: []byte(payload), QoS: 2, ID: packetID})
		testrig.Value(meter.Next())
	}
	meter := connect(t, site, "meter")
	publish(meter, "in the backup")
	file := backUp(t, site)
	connect(t, site, "other").Publish(wire.Publish{Topic: "meter", Payload: []byte("after the backup"), QoS: 1})
	site.Run("resume")
	site.Await("the original to drain", drained)
	site.Kill()

	site = restoreElsewhere(t, file, upstream)
	site.Run("resume")
	publish(connect(t, site, "meter"), "after the restore")
	site.Await("the restored site to drain", drained)
	got := export(t, office)
	if len(got) != 4 || got[0] != got[2] || got[1].Payload != "after the backup" || got[3].Payload != "after the restore" {
		t.Fatalf("the office has %q", got)
	}
	sequence := func(m exported) uint64 {
		_, digits, _ := strings.Cut(m.ID, "-")
		return testrig.Value(strconv.ParseUint(digits, 10, 64))
	}
	if sequence(got[3]) <= sequence(got[1]) {
		t.Errorf("the id %s came after %s", got[3].ID, got[1].ID)
	}
}

func TestARestoredOfficeAdmitsItsSitesAndCountsWhatItLacks(t *testing.T) {
	t.Parallel()
	address := mqtttest.FreeAddr(t)
	config := []string{nowhere(t), "[office]\n[[listener]]\nallow_anonymous = false\nurl = 'mqtts://" + address + "'"}
	office := gatewaytest.Start(t, config...)
	url := strings.TrimSpace(office.Run("invite", "boat", "--address", address))
	site := gatewaytest.Start(t, gatewaytest.Upstream(url, "batch_delay = '0s'"), "[[route]]\ntopic = 'cmd'\ndirection = 'down'")
	valve, engine := connect(t, site, "valve"), connect(t, site, "engine")
	valve.Subscribe(wire.Subscription{Filter: "cmd", QoS: 1})
	report := func(count int) {
		for range count {
			engine.Publish(wire.Publish{Topic: "rpm", QoS: 1})
		}
		site.Await("the readings to arrive", drained)
	}
	command := func(payload string) {
		connect(t, office, "operator").Publish(wire.Publish{Topic: "sites/boat/cmd", Payload: []byte(payload), QoS: 1})
	}
	expectCommand := func(want string) {
		got := mqtttest.Receive[*wire.Publish](valve)
		valve.Acknowledge(got)
		if string(got.Payload) != want {
			t.Fatalf("the valve got %q, want %q", got.Payload, want)
		}
	}
	report(3)
	site.Run("pause")
	office.Await("the site to leave", func(status api.Status) bool { return status.Sites.Connected == 0 })
	command("in the backup")
	file := backUp(t, office)
	site.Run("resume")
	command("after the backup")
	expectCommand("in the backup")
	expectCommand("after the backup")
	report(5)
	office.Kill()

	office = restoreElsewhere(t, file, config...)
	site.Run("flush")
	command("after the restore")
	expectCommand("after the restore")
	report(2)
	status := office.Await("the loss to be counted", gatewaytest.HasProblem(problem.OfficeRestored))
	if message := gatewaytest.ProblemMessage(status, problem.OfficeRestored); !strings.Contains(message, "lacks 5 of") {
		t.Errorf("the problem says %q", message)
	}
	if got := slices.DeleteFunc(export(t, office), func(m exported) bool { return m.Topic != "sites/boat/rpm" }); len(got) != 3+2 {
		t.Errorf("the office has %q", got)
	}
}

func TestThePortServesNoBackupEvenWithTheToken(t *testing.T) {
	t.Parallel()
	g := gatewaytest.Start(t)
	token := testrig.Value(os.ReadFile(filepath.Join(g.DataDir, "admin.token")))
	for path, want := range map[string]int{"/export": http.StatusOK, "/backup": http.StatusNotFound} {
		request := testrig.Value(http.NewRequest(http.MethodGet, "http://"+g.AdminAddr+api.Prefix+path, nil))
		request.Header.Set("Authorization", "Bearer "+strings.TrimSpace(string(token)))
		response, err := http.DefaultClient.Do(request)
		testrig.Must(t, err)
		response.Body.Close()
		if response.StatusCode != want {
			t.Errorf("%s: %s", path, response.Status)
		}
	}
}

func TestACopyOfADamagedStoreSaysWhatItLacks(t *testing.T) {
	t.Parallel()
	g := gatewaytest.Start(t, nowhere(t))
	connect(t, g, "engine").Publish(wire.Publish{Topic: "rpm", QoS: 1})
	g.Stop()
	commands := [][]string{{"backup", "-"}, {"export"}}
	for _, command := range commands {
		if got := g.Try(command...); got.Code != 0 || strings.Contains(got.Stderr, "damaged") {
			t.Errorf("%s of a sound store exited with %d, and said %q", command, got.Code, got.Stderr)
		}
	}
	for _, table := range testrig.Value(filepath.Glob(filepath.Join(g.DataDir, "store", "*.sst"))) {
		testrig.Must(t, os.Truncate(table, 10))
	}
	for _, command := range commands {
		if got := g.Try(command...); got.Code != 0 || !strings.Contains(got.Stderr, "a repaired copy of it, which lacks") {
			t.Errorf("%s exited with %d, and said %q", command, got.Code, got.Stderr)
		}
	}
}
