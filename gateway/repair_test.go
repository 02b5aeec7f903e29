//go:build unix

package gateway_test

import (
	"net"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"layover/gateway/admin"
	"layover/internal/problem"
	"layover/internal/testrig"
	"layover/internal/testrig/gatewaytest"
	"layover/internal/testrig/mqtttest"
)

func TestARepairShowsItsProgress(t *testing.T) {
	t.Parallel()
	g := gatewaytest.Start(t, gatewaytest.Upstream("mqtt://"+mqtttest.FreeAddr(t)))
	device(t, g.Addr, "engine").Publish(reading("rpm", "1800"))
	g.Stop()
	// The store awaits repair, and its last table is a pipe. The repair waits there, as on a slow card, until that is opened.
	damaged := filepath.Join(g.DataDir, "store.salvage")
	testrig.Must(t, os.Rename(filepath.Join(g.DataDir, "store"), damaged))
	slow := filepath.Join(damaged, "999999.sst")
	testrig.Must(t, syscall.Mkfifo(slow, 0o600))
	systemd := testrig.Value(net.ListenPacket("unixgram", filepath.Join(t.TempDir(), "notify")))
	defer systemd.Close()
	awaitNotice := func(prefix string) {
		t.Helper()
		testrig.Must(t, systemd.SetReadDeadline(time.Now().Add(mqtttest.Patience)))
		for notice := make([]byte, 1024); ; {
			n, _, err := systemd.ReadFrom(notice)
			testrig.Must(t, err)
			if strings.HasPrefix(string(notice[:n])+"\n", prefix) {
				return
			}
		}
	}
	g.Wrapper = []string{"env", "NOTIFY_SOCKET=" + systemd.LocalAddr().String()}
	g.Launch()

	const progress = "step 1 of 3, checking the files: "
	awaitNotice("STATUS=Repairing the store, " + progress)
	if status := g.Status(); status.Repair == nil || status.Repair.Step != 1 || !gatewaytest.HasProblem(problem.StoreRepairing)(status) {
		t.Errorf("the status is %+v", status)
	}
	for command, code := range map[string]int{"status": 0, "status --check": 1, "health": 0, "lanes": 1, "backup -": 1} {
		got := g.Try(strings.Fields(command)...)
		if got.Code != code || !strings.Contains(got.Stdout+got.Stderr, progress) || strings.Contains(got.Stdout, "Ledger") {
			t.Errorf("%s: %+v", command, got)
		}
	}

	pipe := testrig.Value(os.OpenFile(slow, os.O_RDWR, 0))
	defer pipe.Close()
	testrig.Must(t, os.Remove(slow))
	awaitNotice("STATUS=\n")
	g.Await("the repaired queue", func(status admin.Status) bool { return status.Running && status.Repair == nil && status.Pending == 1 })
	if log := g.Log(); !strings.Contains(log, "step 3 of 3") {
		t.Errorf("the log has no progress: %s", log)
	}
}
