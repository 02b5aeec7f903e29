package benchmarks

import (
	"bufio"
	"crypto/tls"
	"fmt"
	"math/rand/v2"
	"strconv"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"layover/internal/codec"
	"layover/internal/link"
	"layover/internal/load"
	"layover/internal/testrig"
	"layover/internal/testrig/gatewaytest"
	"layover/internal/testrig/mqtttest"
	"layover/mqtt/wire"
)

// officeIntake is the rate at which an office, with its upstream down, acknowledges a backlog from 1,000 sites with 100 lanes each.
// The sites share its cores, so they encode their frames and log in before the clock starts.
func officeIntake(b *testing.B) float64 {
	const sites, lanes = 1000, 100
	address := mqtttest.FreeAddr(b)
	office := gatewaytest.Start(b, gatewaytest.Upstream("mqtt://"+mqtttest.FreeAddr(b)), "[[listener]]\nallow_anonymous = true\nurl = 'mqtts://"+address+"'")
	all := make([]recordedSite, sites)
	everySite := func(atOnce int, do func(site *recordedSite, number int) error) {
		var group errgroup.Group
		group.SetLimit(atOnce)
		for number := range all {
			group.Go(func() error { return do(&all[number], number) })
		}
		testrig.Must(b, group.Wait())
	}
	messages := scaled(1_000_000)
	everySite(4, func(site *recordedSite, number int) error {
		site.record(number, lanes, messages/sites)
		return nil
	})
	everySite(4, func(site *recordedSite, number int) error { return site.logIn(b, address, number) })

	began, cpuBefore := time.Now(), cpuTime(office.PID())
	everySite(sites, func(site *recordedSite, _ int) error { return site.send() })
	rate := float64(messages) / time.Since(began).Seconds()
	b.ReportMetric(0, "ns/op")
	reportCost(b, "intake", rate, cpuTime(office.PID())-cpuBefore, messages)
	b.ReportMetric(peakMiB(b, office.PID()), "intake-peak-MiB")
	if status := office.Status(); status.Upstreams[0].Pending != uint64(messages) || status.Lanes != uint64(min(sites*lanes, messages)) {
		b.Errorf("the office has %d messages in %d lanes", status.Upstreams[0].Pending, status.Lanes)
	}
	return rate
}

// recordedSite is a site's end of the link, with its frames made beforehand.
type recordedSite struct {
	frames []link.Frame
	conn   *link.Conn
}

// record puts one reading of each lane in a frame. That makes frames of about the size that a real site begins with.
func (s *recordedSite) record(number, lanes, messages int) {
	encoder, nonce, began := codec.NewEncoder(), rand.Uint64(), time.Now().Add(-24*time.Hour).UnixMilli()
	for n := range messages {
		topic := "sensor/" + strconv.Itoa(n%lanes)
		encoder.Add(codec.Message{
			Nonce: nonce, Seq: uint64(n + 1), Time: began + int64(n*1000/lanes), Lane: topic, Topic: topic,
			Payload: load.Reading(number*lanes+n%lanes, n/lanes),
		})
		if (n+1)%lanes == 0 || n+1 == messages {
			s.frames = append(s.frames, &link.Data{Block: encoder.Finish(nil)})
		}
	}
}

func (s *recordedSite) logIn(b *testing.B, address string, number int) error {
	socket, err := tls.Dial("tcp", address, &tls.Config{InsecureSkipVerify: true}) // the office has made its own key
	if err != nil {
		return err
	}
	b.Cleanup(func() { socket.Close() })
	connect := wire.Connect{
		Version: wire.V5, ClientID: "office", CleanStart: true, KeepAlive: 600, Link: strconv.Itoa(link.Version), Site: fmt.Sprint("site-", number),
	}
	if _, err := socket.Write(connect.Append(nil, wire.V5)); err != nil {
		return err
	}
	reader := bufio.NewReader(socket)
	header, err := reader.Peek(2)
	if err != nil {
		return err
	}
	if _, err := reader.Discard(len(header) + int(header[1])); err != nil { // the CONNACK
		return err
	}
	s.conn = link.NewConn(reader, socket, false)
	if _, err := s.conn.Read(); err != nil { // the welcome
		return err
	}
	return s.conn.Write(&link.Hello{Stream: rand.Uint64(), Instance: rand.Uint64()})
}

// send returns once all frames are acknowledged. It keeps as many in flight as a real site does.
func (s *recordedSite) send() error {
	const window = 8
	for sent, acknowledged := 0, 0; acknowledged < len(s.frames); {
		next := min(acknowledged+window, len(s.frames))
		if err := s.conn.Write(s.frames[sent:next]...); err != nil {
			return err
		}
		sent = next
		frame, err := s.conn.Read()
		if err != nil {
			return err
		}
		if ack, ok := frame.(*link.Ack); ok {
			if len(ack.Refusals) > 0 {
				return fmt.Errorf("the office refused messages: %+v", ack.Refusals[0])
			}
			acknowledged += ack.Frames
		}
	}
	return nil
}
