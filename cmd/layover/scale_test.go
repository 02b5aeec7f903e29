//go:build linux

package main

import (
	"bufio"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"layover/gateway/gatewaytest"
	"layover/mqtt/mqtttest"
)

// BenchmarkCommandsWithAMillionLanes logs each command's time and peak memory, on the store and then through a
// running gateway. It takes minutes: run it with -benchtime 1x -v.
func BenchmarkCommandsWithAMillionLanes(b *testing.B) {
	const lanes = 1_000_000
	g := gatewaytest.New(b, gatewaytest.Upstream("mqtt://"+mqtttest.FreeAddr(b)))
	backlog, err := os.Create(filepath.Join(g.Dir, "backlog"))
	if err != nil {
		b.Fatal(err)
	}
	out := bufio.NewWriter(backlog)
	for n := range lanes {
		fmt.Fprintf(out, `{"id":"00000000000000aa-%d","topic":"site/%d/%07d","payload":%q}`+"\n", n+1, n%100, n, mqtttest.Reading(n, 0))
	}
	if err := out.Flush(); err != nil {
		b.Fatal(err)
	}
	backlog.Close()

	measure := func(line string) {
		command, began := g.Command(strings.Fields(line)...), time.Now()
		command.Dir = g.Dir
		if output, err := command.CombinedOutput(); err != nil {
			b.Fatalf("%s: %v\n%s", line, err, output)
		}
		state, gateway := command.ProcessState, ""
		if g.Running() {
			status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", g.PID()))
			gateway = "; the gateway's " + strings.Join(strings.Fields(string(regexp.MustCompile(`VmHWM.*`).Find(status))), " ")
		}
		b.Logf("%-40s %7.2f s, %6.2f s of CPU, %3d MiB%s", line, time.Since(began).Seconds(),
			(state.UserTime() + state.SystemTime()).Seconds(), state.SysUsage().(*syscall.Rusage).Maxrss>>10, gateway)
	}
	measure("import backlog")
	for _, filter := range []string{"site/1/#", "site/2/#"} {
		for _, line := range []string{
			"status", "lanes site/7/0000007", "parked list", "pause", "resume", "lanes", "lanes --sort trouble", "export copy --force", "purge --yes --topic " + filter,
		} {
			measure(line)
		}
		if !g.Running() {
			g.Start()
		}
	}
	if got := g.Status().Lanes; got != lanes/100*98 {
		b.Errorf("%d lanes are left", got)
	}
}
