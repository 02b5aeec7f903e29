package acceptance

import (
	"fmt"
	"strconv"
	"testing"

	"layover/gateway/admin/api"
	"layover/internal/linksim"
	"layover/internal/testrig/gatewaytest"
	"layover/internal/testrig/mqtttest"
	"layover/internal/testrig/postgrestest"
	"layover/mqtt/wire"
)

// A site sends samples by one link, and by another both current values and the history. It is killed while a sample is held back,
// and the history arrives last.
func TestAnOfficeMergesASitesCopies(t *testing.T) {
	t.Parallel()
	const readings = 20
	db := postgrestest.Start(t).Database(t, "postgres")
	office := gatewaytest.Start(t, gatewaytest.Upstream(db.URL))
	wifi := mqtttest.StartLink(t, office.Addr, linksim.Options{})
	wifi.Down()
	config := func(sample string) []string {
		return []string{
			"trust_clock = true",
			gatewaytest.Upstream("layover://boat@"+office.Addr, "name = 'iridium'", "batch_delay = '10ms'"),
			gatewaytest.Upstream("layover://boat@"+wifi.Addr(), "name = 'wifi'", "batch_delay = '10ms'"),
			route("tank", "upstream = 'iridium'", "continue = true", sample),
			route("tank", "upstream = 'wifi'", "continue = true", "keep = 'latest'", "priority = 5", "rewrite = 'now/{topic}'"),
			route("#", "upstream = 'wifi'"),
		}
	}
	boat := gatewaytest.Start(t, config("sample = '1h'")...)
	display := connect(t, boat.Addr, wire.V311, wire.Connect{ClientID: "display", CleanStart: true})
	display.Subscribe(wire.Subscription{Filter: "tank"})
	sensor := connect(t, boat.Addr, wire.V311, wire.Connect{ClientID: "sensor", CleanStart: true})
	var want []string
	for n := range readings {
		level := []byte(strconv.Itoa(n))
		sensor.Publish(wire.Publish{Topic: "tank", Payload: level, QoS: 1, Retain: true})
		display.Expect(&wire.Publish{Topic: "tank", Payload: level})
		want = append(want, fmt.Sprint("sites/boat/tank ", n))
	}
	boat.Kill()
	boat.Start()
	boat.Await("the first sample", func(s api.Status) bool { return s.Delivered == 1 && s.Dropped["thinned"] == readings-2 })

	boat.Configure(config("")...)
	boat.Reload()
	boat.Await("the last value", func(s api.Status) bool { return s.Delivered == 2 })
	watcher := connect(t, office.Addr, wire.V5, wire.Connect{ClientID: "watcher", CleanStart: true})
	watcher.Subscribe(wire.Subscription{Filter: "sites/boat/tank", RetainAsPublished: true})
	wifi.Up()
	boat.Run("flush")
	for range 1 + readings {
		if m := mqtttest.Receive[*wire.Publish](watcher); m.Retain != (string(m.Payload) == "19") {
			t.Fatalf("%s came with the retain flag %v", m.Payload, m.Retain)
		}
	}
	boat.Await("the site to drain", func(s api.Status) bool { return s.Pending == 0 })
	office.Await("the office to drain", func(s api.Status) bool { return s.Delivered == 2+1+readings })

	expectAnyOrder(t, "rows", db.Query(`SELECT topic || ' ' || convert_from(payload, 'UTF8') FROM messages`), append(want, "sites/boat/now/tank 19")...)
	expect(t, "ids and times of the last reading", db.Query(`SELECT count(DISTINCT (id, time)) FROM messages WHERE payload = '19'`), "1")
}
