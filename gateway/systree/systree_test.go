package systree

import (
	"testing"
	"time"
)

func TestLoadsAreMovingAveragesOfTheRateInAMinute(t *testing.T) {
	var tree Tree
	var s Sample
	step := func(seconds int, packets uint64) map[string]string {
		s.Uptime += time.Duration(seconds) * time.Second
		s.Traffic.PacketsReceived += packets
		return tree.Totals(s)
	}
	want := func(values map[string]string, loads [3]string) {
		t.Helper()
		const name = prefix + "load/messages/received/"
		if got := [3]string{values[name+"1min"], values[name+"5min"], values[name+"15min"]}; got != loads {
			t.Errorf("after %s the loads are %q, want %q", values[prefix+"uptime"], got, loads)
		}
	}
	want(step(0, 0), [3]string{"0.00", "0.00", "0.00"})
	// Mosquitto 2.0.11 published these after 54 packets in its first two seconds.
	want(step(2, 54), [3]string{"53.11", "10.76", "3.60"})
	for range 2000 {
		step(10, 100)
	}
	want(step(10, 100), [3]string{"600.00", "600.00", "600.00"})
	want(step(60, 0), [3]string{"220.73", "491.24", "561.30"})
}

func TestTheMaximumOfClientsStays(t *testing.T) {
	var tree Tree
	var s Sample
	s.Clients, s.SessionsAway = 3, 2
	tree.Levels(s, "1")
	s.Clients = 0
	if got := tree.Levels(s, "1"); got[prefix+"clients/total"] != "2" || got[prefix+"clients/maximum"] != "5" {
		t.Errorf("got %v", got)
	}
}
