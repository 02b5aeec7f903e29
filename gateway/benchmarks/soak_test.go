package benchmarks

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"layover/gateway/admin/api"
	"layover/internal/linksim"
	"layover/internal/load"
	"layover/internal/testrig"
	"layover/internal/testrig/gatewaytest"
	"layover/internal/testrig/mqtttest"
	"layover/internal/testrig/postgrestest"
	"layover/mqtt/wire"
	"layover/queue"
)

var soakTime = flag.Duration("soak", 20*time.Minute, "how long BenchmarkSoak runs")

// BenchmarkSoak runs 100 devices that reconnect every few seconds, and visitors that come once. Their site sends all to an MQTT
// upstream and to an office, which fills PostgreSQL. Each of the three links fails again and again, and the database crashes.
// The site and the office are killed too, but only in the first third, so that a leak would show in the rest.
func BenchmarkSoak(b *testing.B) {
	s := startSoak(b)
	ctx, stop := context.WithTimeout(b.Context(), *soakTime)
	var devices sync.WaitGroup
	defer devices.Wait()
	defer stop()
	devices.Go(func() {
		for ctx.Err() == nil {
			if _, err := s.fleet.Publish(ctx, s.site.Addr, load.Options{Interval: 100 * time.Millisecond, Duration: 7 * time.Second}); err != nil {
				time.Sleep(100 * time.Millisecond)
			}
		}
	})

	site, office := &usageLog{name: "site", gateway: s.site}, &usageLog{name: "office", gateway: s.office}
	visitors := 0
	for start, minute := time.Now(), 0; ctx.Err() == nil; time.Sleep(time.Second) {
		progress := time.Since(start).Seconds() / soakTime.Seconds()
		s.injectFaults(progress < 1.0/3)
		for range 10 {
			visitors++
			visit(b, s.site.Addr, visitors)
		}
		atSite, atOffice := site.sample(b, progress), office.sample(b, progress)
		if now := int(time.Since(start).Minutes()); now > minute {
			minute = now
			fmt.Printf("minute %2d: site %v, %d pending; office %v, %d pending\n", minute, atSite, s.site.PollStatus().Pending, atOffice, s.office.PollStatus().Pending)
		}
	}
	devices.Wait()
	fmt.Printf("%d kills of the site and %d of the office, %d crashes of the database, %d link faults, %d visitors\n",
		(s.kills+1)/2, s.kills/2, s.crashes, s.linkFaults, visitors)
	if s.kills < 2 || s.crashes == 0 || s.linkFaults < len(s.links) {
		b.Error("the run was too short for a fault at each stage")
	}
	s.audit()
	site.checkLevel(b)
	office.checkLevel(b)
}

// soak is a site, an office and a database, with the links between them.
type soak struct {
	b            *testing.B
	random       *rand.Rand
	fleet        *gatewaytest.Fleet
	site, office *gatewaytest.Gateway
	server       *postgrestest.Server
	database     postgrestest.Database
	links        []*linksim.Link

	kills, crashes, linkFaults int
}

func startSoak(b *testing.B) *soak {
	s := &soak{b: b, random: rand.New(rand.NewPCG(1, 2)), fleet: gatewaytest.NewFleet(100), server: postgrestest.Start(b)}
	linkTo := func(address string) string {
		link := mqtttest.StartLink(b, address, linksim.Options{RoundTrip: 50 * time.Millisecond, BytesPerSecond: 2 << 20})
		s.links = append(s.links, link)
		return link.Addr()
	}
	s.database = s.server.Database(b, "postgres")
	s.database.Query(`CREATE TABLE messages (arrival bigserial, id text, time timestamptz, topic text, payload bytea,
		time_uncertain boolean, hash uuid, PRIMARY KEY (time, hash))`)

	broker, listener := mqtttest.FreeAddr(b), mqtttest.FreeAddr(b)
	mqtttest.StartSink(b, broker, func(message *wire.Publish) { s.fleet.See(message.Topic, message.Payload) })
	s.office = gatewaytest.Start(b, gatewaytest.Upstream(strings.Replace(s.database.URL, s.server.Addr, linkTo(s.server.Addr), 1)),
		"[office]\n[[listener]]\nurl = 'mqtts://"+listener+"'")
	invitation := strings.TrimSpace(s.office.Run("invite", "boat", "--address", linkTo(listener)))
	s.site = gatewaytest.Start(b, gatewaytest.Upstream(invitation, "name = 'office'"), gatewaytest.Upstream("mqtt://"+linkTo(broker), "name = 'broker'"),
		"[[route]]\ntopic = '#'\nupstream = ['office', 'broker']")
	return s
}

// injectFaults makes one second's faults. The stages take turns, so that a short run has some at each.
func (s *soak) injectFaults(mayKill bool) {
	for _, link := range s.links {
		if s.random.IntN(100) < 25 {
			link.Up()
		}
	}
	if s.random.IntN(100) < 15 {
		link := s.links[s.linkFaults%len(s.links)]
		[]func(){link.Cut, link.Down, link.Stall, link.Swallow}[s.random.IntN(4)]()
		s.linkFaults++
	}
	if s.random.IntN(100) < 3 {
		s.server.Crash()
		s.server.Start()
		s.crashes++
	}
	if s.random.IntN(100) < 15 && mayKill {
		victim := []*gatewaytest.Gateway{s.site, s.office}[s.kills%2]
		victim.Kill()
		victim.Start()
		s.kills++
	}
}

// visit is a client with a new id, topic, subscription and will, which vanishes without a goodbye.
func visit(b *testing.B, address string, number int) {
	client, id := mqtttest.Dial(b, address, wire.V5), fmt.Sprint("visitor", number)
	defer client.Close()
	client.Connect(wire.Connect{ClientID: id, SessionExpiry: 5, Will: &wire.Will{Topic: "visitors/" + id, QoS: 1}})
	client.Subscribe(wire.Subscription{Filter: "visitors/" + id, QoS: 1})
}

// drain mends the links, and gives the ledgers and the table as they stand when nothing is on its way.
func (s *soak) drain() (site, office api.Status, rows []string) {
	for _, link := range s.links {
		link.Up()
		link.Cut() // or a connection that has lost bytes would first have to time out
	}
	mqtttest.Within(s.b, 5*time.Minute, "the drain", func() bool {
		time.Sleep(time.Second)
		s.site.Run("flush")
		s.office.Run("flush")
		site, office = s.site.Status(), s.office.Status()
		if site.Pending+office.Pending > 0 {
			return false
		}
		rows = s.database.Query("SELECT id, topic, convert_from(payload, 'UTF8') FROM messages ORDER BY arrival")
		return s.site.Status().Accepted == site.Accepted // a visitor's will may come late
	})
	return site, office, rows
}

// audit checks that the MQTT upstream has every reading at least once, and the database every message exactly once, both in order.
func (s *soak) audit() {
	b := s.b
	site, office, rows := s.drain()
	s.fleet.Check(b)
	acked, _, repeats := s.fleet.Counts()
	fmt.Printf("%d acknowledged, and %d repeats over MQTT\n", acked, repeats)
	for _, upstream := range append(site.Upstreams, office.Upstreams...) {
		if upstream.Delivered != upstream.Accepted {
			b.Errorf("%s did not deliver all that it accepted: %+v", upstream.Name, upstream.Ledger)
		}
	}
	// The table's key would hide a repeat on the link, but the office's ledger does not.
	queued, stored := site.Upstreams[0].Accepted, office.Upstreams[0].Accepted
	if stored != queued || uint64(len(rows)) != queued {
		b.Errorf("the site queued %d messages, the office stored %d, and the table has %d", queued, stored, len(rows))
	}

	s.fleet.ForgetArrivals()
	latest, misplaced := map[string]uint64{}, 0
	for _, row := range rows {
		columns := strings.SplitN(row, "|", 3)
		id, topic, payload := columns[0], strings.TrimPrefix(columns[1], "sites/boat/"), columns[2]
		_, sequence, ok := queue.SplitID(id)
		if last, seen := latest[topic]; !ok || seen && sequence <= last {
			misplaced++
		}
		latest[topic] = sequence
		s.fleet.See(topic, []byte(payload))
	}
	s.fleet.Check(b)
	_, _, resent := s.fleet.Counts()
	fmt.Printf("%d rows, with the wills and %d readings that devices sent again\n", len(rows), resent)
	if misplaced > 0 {
		b.Errorf("%d rows repeat an id, or come after a later one of their topic", misplaced)
	}
}

// usage is what a process holds. Its memory leaves out the program's own pages, which the kernel drops and reads as it likes.
type usage struct{ mebibytes, goroutines, descriptors float64 }

func (u usage) String() string {
	return fmt.Sprintf("%.1f MiB, %.0f goroutines, %.0f descriptors", u.mebibytes, u.goroutines, u.descriptors)
}

// usageLog has a gateway's usage in two parts of a run: from 50% to 70% of it, and from 80% to the end.
type usageLog struct {
	name        string
	gateway     *gatewaytest.Gateway
	early, late []usage
}

func (l *usageLog) sample(b *testing.B, progress float64) usage {
	_, rest, _ := strings.Cut(l.gateway.Metrics(), "\ngo_goroutines ")
	goroutines, _, _ := strings.Cut(rest, "\n")
	now := usage{
		mebibytes:   field(b, l.gateway.PID(), "status", "RssAnon") / 1024,
		goroutines:  testrig.Value(strconv.ParseFloat(goroutines, 64)),
		descriptors: float64(len(testrig.Value(os.ReadDir(fmt.Sprintf("/proc/%d/fd", l.gateway.PID()))))),
	}
	switch {
	case progress >= 0.8:
		l.late = append(l.late, now)
	case progress >= 0.5 && progress < 0.7:
		l.early = append(l.early, now)
	}
	return now
}

// checkLevel compares the medians of the two parts. The margins are for the connections and backlogs that faults make come and go.
func (l *usageLog) checkLevel(b *testing.B) {
	if len(l.early) == 0 || len(l.late) == 0 {
		b.Fatal("the run was too short to show a leak")
	}
	early, late := medianUsage(l.early), medianUsage(l.late)
	fmt.Printf("the %s went from %v to %v\n", l.name, early, late)
	if late.mebibytes > early.mebibytes+8 || late.goroutines > early.goroutines+15 || late.descriptors > early.descriptors+10 {
		b.Errorf("the %s's usage is not level", l.name)
	}
}

func medianUsage(samples []usage) usage {
	var mebibytes, goroutines, descriptors []float64
	for _, u := range samples {
		mebibytes, goroutines, descriptors = append(mebibytes, u.mebibytes), append(goroutines, u.goroutines), append(descriptors, u.descriptors)
	}
	return usage{median(mebibytes), median(goroutines), median(descriptors)}
}
