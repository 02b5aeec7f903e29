package benchmarks

import (
	"crypto/md5"
	"encoding/binary"
	"flag"
	"fmt"
	"iter"
	"math"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"layover/internal/testrig"
	"layover/internal/testrig/postgrestest"
	"layover/queue"
)

var boatDays = flag.Int("days", 30, "how long BenchmarkMonthOnABoat lasts")

// BenchmarkMonthOnABoat runs the configuration of the guide to metered links, in simulated time. The boat leaves port six
// hours into its billing month, and is back six hours before the end. It fails if a promise of the guide is broken.
func BenchmarkMonthOnABoat(b *testing.B) {
	recordings := [][]recorded{readTelemetry(b, "weather-bare.ndjson.gz"), readTelemetry(b, "solar-json.ndjson.gz")}
	// Simulated time is only to be had with a testing.T.
	passed := testing.RunTests(func(_, _ string) (bool, error) { return true, nil }, []testing.InternalTest{{Name: b.Name(), F: func(t *testing.T) {
		for unit, value := range sail(t, recordings, time.Duration(*boatDays)*24*time.Hour) {
			b.ReportMetric(value, unit)
		}
	}}})
	if !passed {
		b.Fail()
	}
}

// TestADayOnTheBoatOfTheGuide is the benchmark in small, with made-up readings.
func TestADayOnTheBoatOfTheGuide(t *testing.T) {
	figures := sail(t, [][]recorded{{{MS: 0, Topic: "engine/rpm", Payload: "1800"}, {MS: 1000, Topic: "engine/rpm", Payload: "1810"}}}, 20*time.Hour)
	if calls := figures["calls"]; calls < 8 || calls > 14 {
		t.Errorf("eight hours at sea took %v calls", calls)
	}
}

// reading is a message, and when it is published.
type reading struct {
	at             time.Duration
	topic, payload string
}

// readingsOf plays recordings over and over, each from a whole minute, with a position every minute.
func readingsOf(recordings [][]recorded, length time.Duration) iter.Seq[reading] {
	return func(yield func(reading) bool) {
		played := make([]int, len(recordings))
		for minute := time.Duration(0); minute < length; minute += time.Minute {
			days := minute.Hours() / 24
			due := []reading{{minute, "nav/position", fmt.Sprintf(`{"lat":%.5f,"lon":%.5f,"sog":%.1f,"cog":%.0f}`,
				50.3+4*math.Sin(days/5), -4.1-days*1.7, 6+math.Sin(days*37), 250+20*math.Cos(days*11))}}
			for i, lines := range recordings {
				span := (time.Duration(lines[len(lines)-1].MS) * time.Millisecond).Truncate(time.Minute) + time.Minute
				for {
					line := lines[played[i]%len(lines)]
					at := time.Duration(played[i]/len(lines))*span + time.Duration(line.MS)*time.Millisecond
					if at >= minute+time.Minute {
						break
					}
					due, played[i] = append(due, reading{at, line.Topic, line.Payload}), played[i]+1
				}
			}
			slices.SortStableFunc(due, func(a, b reading) int { return int(a.at.Milliseconds() - b.at.Milliseconds()) })
			for _, r := range due {
				if !yield(r) {
					return
				}
			}
		}
	}
}

// checksum is of a row's topic, payload and time. rowsChecksum has the database add up the same.
func checksum(topic, payload string, at time.Time) uint64 {
	sum := md5.Sum(fmt.Append(nil, topic, " ", payload, " ", at.UnixMilli()))
	return uint64(binary.BigEndian.Uint32(sum[:]))
}

const rowsChecksum = `SELECT count(*), sum(('x' || left(md5(topic || ' ' || convert_from(payload, 'UTF8') || ' ' ||
	(extract(epoch FROM time) * 1000)::bigint), 8))::bit(32)::bigint) FROM messages`

// sail simulates a voyage, and then has the office fill a real database. It gives figures by their units.
func sail(t *testing.T, recordings [][]recorded, length time.Duration) map[string]float64 {
	const inPort = 6 * time.Hour
	db := postgrestest.Start(t).Database(t, "postgres")
	officeConfig, officeStore := loadConfig(t, fmt.Sprintf("[[upstream]]\nurl = %q", db.URL)), queue.NewMemoryStore()
	var figures map[string]float64
	var rows string
	synctest.Test(t, func(t *testing.T) {
		start := time.Date(2027, 3, 17, 0, 0, 0, 0, time.UTC)
		time.Sleep(time.Until(start))
		v := newVoyage(t, officeConfig, officeStore)
		defer v.end()
		// The Wi-Fi fades without a word, and the first alarm comes before anything has noticed.
		time.AfterFunc(inPort, v.wifi.Swallow)
		time.AfterFunc(inPort+time.Minute, v.wifi.Down)
		time.AfterFunc(length-inPort, v.wifi.Up)
		for at, n := inPort+100*time.Millisecond, 0; at < length; n++ {
			time.AfterFunc(at, func() { v.publish("alarms/bilge", fmt.Sprint("high ", n), false) })
			// Most come between calls. Every other one comes a little later in the call that the one before has brought on.
			at += [...]time.Duration{time.Duration(n%40) * 250 * time.Millisecond, 7*time.Hour + 13*time.Minute}[n%2] + time.Millisecond
		}
		for r := range readingsOf(recordings, length-time.Minute) {
			time.Sleep(time.Until(start.Add(r.at)))
			v.publish(r.topic, r.payload, true)
		}
		time.Sleep(time.Until(start.Add(length - time.Second)))
		figures, rows = v.audit(), fmt.Sprint(v.published, "|", v.checksum)
	})
	if t.Failed() {
		return figures
	}
	deliverAll(t, officeConfig.Upstreams[0], testrig.Value(queue.Open(officeStore, queue.Options{})))
	if got := db.Query(rowsChecksum)[0]; got != rows {
		t.Errorf("the database's count and checksum are %s, and those of the readings %s", got, rows)
	}
	return figures
}
