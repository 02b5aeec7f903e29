package route

import (
	"testing"
	"time"
)

func TestSparkplugNodeHasOneWholeLane(t *testing.T) {
	general := Rule{Topic: "#", Lane: "{client}", LatestOnly: true, TTL: time.Hour, Stamp: "ts"}
	for _, rules := range [][]Rule{nil, {{Topic: "spBv1.0/#", Priority: 2}}, {general}} {
		table := newTable(t, one, rules...)
		for _, name := range nodeTopics("plant", "edge", []string{"pump", "valve"}) {
			m := table.Up(Publish{ClientID: "me", Topic: name})[0]
			if m.Lane != "spBv1.0/plant/edge" || m.Topic != name || m.LatestOnly || m.TTL != 0 || m.Note != nil {
				t.Errorf("%+v: got %+v", rules, m)
			}
		}
		wantUp(t, table, "", map[string]string{
			"spBv1.0/plant/NDATA/other": "cloud spBv1.0/plant/other spBv1.0/plant/NDATA/other",
			"spBv1.0/STATE/scada":       "cloud spBv1.0/STATE/scada spBv1.0/STATE/scada",
		})
	}
}

func TestSparkplugLaneMayBeWidened(t *testing.T) {
	wantUp(t, newTable(t, one, Rule{Topic: "spBv1.0/#", Lane: "{2}"}), "", map[string]string{
		"spBv1.0/plant/DDATA/edge/pump": "cloud plant spBv1.0/plant/DDATA/edge/pump",
		"spBv1.0/STATE/scada":           "cloud spBv1.0/STATE/scada spBv1.0/STATE/scada",
	})
}

func TestRoutesThatHarmSparkplugAreRefused(t *testing.T) {
	for _, lane := range []string{"{topic}", "{client}", "{2}/{3}", "{4}/{5}"} {
		wantRefusal(t, one, "lane", "split", 0, Rule{Topic: "spBv1.0/#", Lane: lane})
	}
	wantRefusal(t, one, "keep", "gaps", 0, Rule{Topic: "spBv1.0/#", LatestOnly: true})
	wantRefusal(t, one, "ttl", "gaps", 0, Rule{Topic: "spBv1.0/plant/#", TTL: time.Hour})
	wantRefusal(t, one, "stamp", "binary", 0, Rule{Topic: "spBv1.0/#", Stamp: "ts"})
	for _, rule := range []Rule{
		{Topic: "spBv1.0/+/NDEATH/+", Priority: 5},
		{Topic: "spBv1.0/+/NBIRTH/+", Priority: 5},
		{Topic: "spBv1.0/+/NCMD/+", Priority: 5},
		{Topic: "spBv1.0/+/DDATA/#", Direction: Local},
		{Topic: "spBv1.0/+/DDATA/#", Lane: "{4}"},
		{Topic: "spBv1.0/plant/+/edge/pump", Direction: Local},
		{Topic: "spBv1.0/plant/+/edge", Priority: 1},
		{Topic: "+/+/+/+/pump", Priority: 1},
	} {
		wantRefusal(t, one, "topic", "stay together", 0, rule)
	}
	wantRefusal(t, two, "topic", "stay together", 0, Rule{Topic: "spBv1.0/+/DDATA/#", Upstreams: plc}, allUp)
	wantRefusal(t, two, "topic", "stay together", 1,
		Rule{Topic: "spBv1.0/#", Direction: Down, Upstreams: plc}, Rule{Topic: "spBv1.0/+/DDATA/#", Upstreams: cloud}, allUp)
}

func TestOrdinarySparkplugRoutesPass(t *testing.T) {
	for _, rules := range [][]Rule{
		{{Topic: "spBv1.0/+/NCMD/#", Direction: Down}, {Topic: "spBv1.0/+/DCMD/#", Direction: Down, TTL: time.Minute}},
		{{Topic: "spBv1.0/STATE/#", Direction: Both, LatestOnly: true, Priority: 9}},
		{{Topic: "spBv1.0/plant/+/edge/#", Priority: 5}, {Topic: "spBv1.0/test/#", Direction: Local}},
		{{Topic: "+/+/alarm", Priority: 5}, {Topic: "+/status", LatestOnly: true}},
		{{Topic: "spBv1.0/#"}, {Topic: "+/+/+/+/pump", Priority: 1}},
	} {
		newTable(t, one, rules...)
	}
}
