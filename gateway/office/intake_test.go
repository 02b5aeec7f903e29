package office_test

import (
	"bytes"
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"layover/gateway/office"
	"layover/internal/linksim"
	"layover/internal/problem"
	"layover/internal/testrig"
	"layover/internal/testrig/mqtttest"
	"layover/mqtt/auth"
	"layover/mqtt/wire"
	"layover/queue"
)

// relay queues a message with an id and a receive time of the test's, as an import does.
func (s *testSite) relay(id string, at time.Time, uncertain bool, m queue.Message) {
	m.Upstream, m.Lane = s.upstream, m.Topic
	_, err := s.queue.Commit(context.Background(), queue.Write{Messages: []queue.Message{m}, ID: id, Received: at, ReceivedUncertain: uncertain})
	testrig.Must(s.t, err)
}

func TestIDsTimesAndPropertiesArriveUnchanged(t *testing.T) {
	t.Parallel()
	o := startOffice(t, database, "archive")
	subscriber := o.client("dashboard", "sites/+/wind")
	s := o.startSite("boat")
	properties := wire.MessageProperties{ContentType: "text/plain", CorrelationData: []byte{0, 1}, User: []wire.UserProperty{{Key: "unit", Value: "kn"}}}
	at := time.UnixMilli(86_400_123)
	s.relay("00000000000000aa-17", at, true, queue.Message{Topic: "wind", Payload: []byte("12.5"), Properties: properties.Encode(), Expiry: time.Hour})
	s.awaitDrained()

	for _, upstream := range o.upstreams {
		got := o.drain(upstream)
		if len(got) != 1 || got[0].ID != "00000000000000aa-17" || !got[0].Time.Equal(at) || !got[0].TimeUncertain || got[0].Topic != "sites/boat/wind" ||
			!bytes.Equal(got[0].Properties, properties.Encode()) || got[0].ExpiresIn <= 0 || got[0].ExpiresIn > time.Hour {
			t.Errorf("%s has %+v", upstream, got)
		}
	}
	properties.User = append(properties.User, wire.UserProperty{Key: "layover-id", Value: "00000000000000aa-17"},
		wire.UserProperty{Key: "layover-time", Value: "86400123"}, wire.UserProperty{Key: "layover-time-uncertain", Value: "true"})
	if got := mqtttest.Receive[*wire.Publish](subscriber); !bytes.Equal(got.Properties, properties.Encode()) || string(got.Payload) != "12.5" {
		t.Errorf("the subscriber got %+v", got)
	}
}

// A session that is in a group and also subscribes alone takes two writes for each message.
func TestASessionWithTwoCopiesOfEachMessageGetsThemInOrder(t *testing.T) {
	t.Parallel()
	o := startOffice(t)
	o.client("worker", "sites/#", "$share/workers/sites/#").Disconnect()
	s := o.newSite("boat")
	s.send("wind", "1", "2", "3")
	s.connect()
	s.awaitDrained()
	expectPayloads(t, receive(o.client("worker"), 6), "1", "1", "2", "2", "3", "3")
}

func TestWhatTheACLForbidsIsParkedAtTheSite(t *testing.T) {
	t.Parallel()
	path := filepath.Join(t.TempDir(), "acl")
	testrig.Must(t, os.WriteFile(path, []byte("topic write sites/boat/wind\n"), 0o600))
	o := newOffice(t, database)
	var err error
	o.policy.ACL, err = auth.LoadACL(path)
	testrig.Must(t, err)
	o.start()
	s := o.startSite("boat", "cmd/#")
	s.send("secret", "no")
	s.send("wind", "yes")
	s.awaitDrained()

	var reasons []string
	testrig.Must(t, s.queue.Parked(t.Context(), toOffice, func(p queue.Parked) error {
		reasons = append(reasons, p.LastError)
		return nil
	}))
	if got := o.drain(database); len(got) != 1 || got[0].Topic != "sites/boat/wind" || len(reasons) != 1 || !strings.Contains(reasons[0], "ACL") {
		t.Errorf("the office has %+v, and the site has parked for %q", got, reasons)
	}
	s.awaitProblem(problem.SubscriptionRefused, true)
}

func TestTheRetainedValueIsTheSitesNewest(t *testing.T) {
	t.Parallel()
	o := startOffice(t, database)
	noon, ids := time.Now().Add(-time.Hour), 0
	for _, step := range []struct {
		why, id       string
		minute        int
		uncertain     bool
		payload, want string
		keepsFlag     bool
	}{
		{"the first", "000000000000000a-5", 5, false, "a5", "a5", true},
		{"a lower number, whatever its time", "000000000000000a-4", 9, false, "a4", "a5", false},
		{"a higher number, whatever its time", "000000000000000a-6", 1, false, "a6", "a6", true},
		{"another start, and earlier", "000000000000000b-9", 0, false, "b9", "a6", false},
		{"another start, and later", "000000000000000b-1", 2, false, "b1", "b1", true},
		{"a clear", "000000000000000b-3", 3, false, "", "", true},
		{"older than the clear", "000000000000000b-2", 2, false, "b2", "", false},
		{"no trusted time, so by arrival", "000000000000000c-1", 0, true, "c1", "c1", true},
		{"an older clear", "000000000000000c-0", 0, true, "", "c1", false},
	} {
		ids++
		o.start()                            // so that what decides has been on disk
		s := o.newSite("boat")               // a new store, which knows of no newer value
		s.upstream = fmt.Sprint("link", ids) // as if each came by another way
		s.relay(step.id, noon.Add(time.Duration(step.minute)*time.Minute), step.uncertain, queue.Message{Topic: "door", Payload: []byte(step.payload), Retain: true})
		s.connect()
		s.awaitDrained()
		s.stop()
		retained, _ := o.broker.Retained("sites/boat/door")
		got := o.drain(database)
		if string(retained.Payload) != step.want || len(got) != 1 || got[0].Retain != step.keepsFlag {
			t.Fatalf("%s: %q is retained, and the upstream has %+v", step.why, retained.Payload, got)
		}
	}
}

func TestATimeInTheWrongUnitDoesNotDecideTheRetainedValue(t *testing.T) {
	t.Parallel()
	o := startOffice(t, database)
	now := time.Now()
	for i, step := range []struct {
		payload, want string
		stated        int64
		received      time.Time
	}{
		{"microseconds", "microseconds", now.UnixMicro(), now},
		{"later", "later", now.UnixMilli() + 1000, now.Add(time.Second)},
		{"earlier, in seconds", "later", now.Unix(), now},
		{"later, in seconds", "later, in seconds", now.Unix() + 2, now.Add(2 * time.Second)},
	} {
		properties := wire.MessageProperties{User: []wire.UserProperty{{Key: "layover-time", Value: fmt.Sprint(step.stated)}}}
		s := o.newSite("boat") // a new store, which knows of no newer value
		s.upstream = fmt.Sprint("link", i)
		s.relay(step.payload, step.received, false, queue.Message{Topic: "door", Payload: []byte(step.payload), Retain: true, Properties: properties.Encode()})
		s.connect()
		s.awaitDrained()
		s.stop()
		if retained, _ := o.broker.Retained("sites/boat/door"); string(retained.Payload) != step.want {
			t.Errorf("after %q, %q is retained", step.payload, retained.Payload)
		}
	}
}

func TestABigMessageResumesAcrossRestartsOfTheOffice(t *testing.T) {
	t.Parallel()
	o := startOffice(t, database)
	s := o.newSite("boat")
	s.link.Reshape(linksim.Options{BytesPerSecond: 2 << 20, Buffer: 16 << 10})
	payload := make([]byte, 1<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(payload)
	s.send("photo", string(payload))
	s.connect()
	var held int
	mqtttest.Eventually(t, "half of the pieces", func() bool {
		_, held = o.recordBytes("g/office/p/")
		return held > len(payload)/2 || s.pending() == 0
	})
	s.link.Down()
	o.disk.crash()
	o.start()
	_, held = o.recordBytes("g/office/p/")
	before := s.link.Counts().BytesUp
	s.link.Up()
	s.awaitDrained()

	got := o.drain(database)
	if len(got) != 1 || !bytes.Equal(got[0].Payload, payload) {
		t.Fatalf("%d messages have arrived, or the one has changed", len(got))
	}
	if sent := int(s.link.Counts().BytesUp - before); sent > len(payload)-held+len(payload)/20 {
		t.Errorf("with %d bytes at the office, %d more were sent", held, sent)
	}
	if left, _ := o.recordBytes("g/office/p/"); left > 0 {
		t.Errorf("%d records of pieces are left", left)
	}
}

func TestSitesAreListedAndForgotten(t *testing.T) {
	t.Parallel()
	o := startOffice(t, database)
	s := o.startSite("boat")
	o.startSite("barge")
	s.send("wind", "1", "2")
	s.awaitDrained()
	if got := o.site("boat"); got.Messages != 2 || got.BytesIn == 0 || got.BytesOut == 0 || got.Version != 1 || time.Since(got.LastSeen) > mqtttest.Patience {
		t.Errorf("the site is listed as %+v", got)
	}

	thaw := s.link.Freeze() // so that it does not see the end, and come back
	defer thaw()
	testrig.Must(t, o.broker.EndSiteSessions(t.Context(), "boat"))
	testrig.Must(t, o.office.Forget(t.Context(), "boat"))
	stored, err := office.StoredSites(t.Context(), o.queue, "")
	testrig.Must(t, err)
	if listed, sessions := o.office.Sites(""), o.broker.Sessions(); len(listed) != 1 || len(stored) != 1 || stored[0].Name != "barge" || len(sessions) != 1 {
		t.Errorf("the sites are %+v, on disk %+v, and the sessions %+v", listed, stored, sessions)
	}

	thaw()
	o.awaitConnected("boat", true)
	if message := o.problem(problem.OfficeRestored); message != "" {
		t.Errorf("a site that is let in again is told: %s", message)
	}
}
