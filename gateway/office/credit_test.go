package office_test

import (
	"math/rand/v2"
	"strings"
	"testing"

	"layover/internal/problem"
	"layover/internal/testrig"
	"layover/internal/testrig/mqtttest"
	"layover/mqtt/wire"
	"layover/queue"
)

const smallRoom = 200 << 10

func (o *testOffice) expectNoDrops(upstream string) {
	o.t.Helper()
	for reason, count := range o.ledger(upstream).Dropped {
		if count > 0 {
			o.t.Errorf("%s has dropped %d messages as %v", upstream, count, queue.DropReason(reason))
		}
	}
}

func TestAFullOfficeMakesItsSitesWait(t *testing.T) {
	t.Parallel()
	readings := numbered(0, 600, 1000)
	fill := func(t *testing.T, o *testOffice, holder string) *testSite {
		s := o.startSite("boat", "cmd/#")
		s.send("wind", readings...)
		o.awaitProblem(problem.OfficeFull, holder)
		s.awaitProblem(problem.OfficeFull, true)
		if said := messageOf(s.uplink.State().Problems, problem.OfficeFull); strings.Contains(said, holder) {
			t.Errorf("the site is told of the office's affairs: %s", said)
		}

		s.send("alarm", "fire")
		o.client("operator").Publish(wire.Publish{Topic: "sites/boat/" + commandTopic, Payload: []byte("open"), QoS: 1})
		mqtttest.Eventually(t, "the alarm and the command", func() bool {
			alarms, err := s.queue.Lane(t.Context(), toOffice, "alarm")
			return err == nil && alarms.Messages == 0 && s.ledger(devices).Pending == 1
		})
		if ledger := s.ledger(toOffice); ledger.Pending < 400 || ledger.Parked > 0 {
			t.Fatalf("the site's ledger is %+v", ledger)
		}
		return s
	}
	finish := func(t *testing.T, o *testOffice, s *testSite, got []string) {
		expectPayloads(t, got, readings...)
		s.awaitDrained()
		s.awaitProblem(problem.OfficeFull, false)
		for _, name := range append(o.upstreams, queue.Local) {
			o.expectNoDrops(name)
		}
		if connections := s.link.Counts().Connections; connections != 1 || o.problem(problem.OfficeFull) != "" {
			t.Errorf("it took %d connections, and the office says %q", connections, o.problem(problem.OfficeFull))
		}
	}

	t.Run("one of two upstreams", func(t *testing.T) {
		t.Parallel()
		o := newOffice(t, "roomy", database)
		o.policies = map[string]queue.Policy{database: {MaxBytes: smallRoom, DropOldest: true}}
		o.start()
		s := fill(t, o, `upstream "database"`)
		var got []string
		mqtttest.Eventually(t, "all the readings", func() bool {
			got = append(got, payloadsOf(o.drain(database), "sites/boat/wind")...)
			return len(got) >= len(readings)
		})
		expectPayloads(t, payloadsOf(o.drain("roomy"), "sites/boat/wind"), readings...)
		finish(t, o, s, got)
	})
	t.Run("a session that is away", func(t *testing.T) {
		t.Parallel()
		o := newOffice(t)
		o.policies = map[string]queue.Policy{queue.Local: {MaxBytes: smallRoom}}
		o.start()
		o.client("logger", "sites/+/wind").Disconnect()
		o.client("pager", "sites/+/alarm").Disconnect()
		s := fill(t, o, `session "logger"`)
		finish(t, o, s, receive(o.client("logger"), len(readings)))
	})
}

func TestOneSiteCannotStarveTheOthers(t *testing.T) {
	t.Parallel()
	o := startWithSmallDatabase(t)
	flooder := o.startSite("flooder")
	flooder.send("alarm", numbered(0, 400, 1000)...)
	flooder.awaitProblem(problem.OfficeFull, true)

	quiet := o.startSite("quiet")
	quiet.send("wind", numbered(0, 20, 10)...)
	quiet.send("alarm", "fire")
	quiet.awaitDrained()
	if flooder.pending() < 200 || o.site("flooder").Waiting != problem.OfficeFull || o.site("quiet").Waiting != "" {
		t.Errorf("the flooder has %d pending, and the sites are %+v", flooder.pending(), o.office.Sites(""))
	}
}

func TestAMessageThatCanNeverFitIsParkedAtTheSite(t *testing.T) {
	t.Parallel()
	o := startWithSmallDatabase(t)
	s := o.startSite("boat")
	s.send("photo", strings.Repeat("x", smallRoom), "small")
	s.awaitDrained()
	expectPayloads(t, payloadsOf(o.drain(database), "sites/boat/photo"), "small")
	if parked := s.ledger(toOffice).Parked; parked != 1 {
		t.Errorf("%d messages are parked", parked)
	}
}

func TestAFullDiskTakesNothingUntilItHasRoom(t *testing.T) {
	t.Parallel()
	o := newOffice(t, database)
	o.policies = map[string]queue.Policy{database: {MaxBytes: smallRoom, NoRoom: true}}
	o.start()
	s := o.startSite("boat")
	s.send("alarm", "fire")
	s.awaitProblem(problem.OfficeFull, true)
	if pending := s.pending(); pending != 1 {
		t.Fatalf("%d messages are pending", pending)
	}
	o.queue.Reconfigure(nil, 0)
	s.awaitDrained()
	expectPayloads(t, payloadsOf(o.drain(database), "sites/boat/alarm"), "fire")
}

func TestWhatNobodyTakesWaitsAtTheSite(t *testing.T) {
	t.Parallel()
	o := startOffice(t)
	o.client("elsewhere", "sites/barge/#", "$SYS/#")
	s := o.startSite("boat", "cmd/#")
	s.send("wind", "1", "2")
	s.send("depth", "3", "4")
	o.awaitProblem(problem.OfficeNotTaking, `nothing subscribes to "sites/boat/#"`)
	s.awaitProblem(problem.OfficeNotTaking, true)

	// A look at one topic must not throw away the backlog of the others.
	expectPayloads(t, receive(o.client("first", "sites/+/wind"), 2), "1", "2")
	o.awaitProblem(problem.OfficeNotTaking, `nothing subscribes to "sites/boat/depth"`)
	mqtttest.Eventually(t, "only the depths to wait", func() bool { return s.pending() == 2 })

	expectPayloads(t, receive(o.client("second", "+/boat/depth"), 2), "3", "4")
	s.awaitDrained()
	s.awaitProblem(problem.OfficeNotTaking, false)
	if message := o.problem(problem.OfficeNotTaking); message != "" {
		t.Errorf("the office still says: %s", message)
	}
}

func TestTheOfficeLearnsWhatWaitsAtASite(t *testing.T) {
	t.Parallel()
	o := startWithSmallDatabase(t)
	s := o.startSite("boat")
	s.send("photo", strings.Repeat("x", smallRoom))
	mqtttest.Eventually(t, "the parked message to be reported", func() bool { return o.site("boat").Parked == 1 })
	s.send("wind", numbered(0, 400, 1000)...)
	s.awaitProblem(problem.OfficeFull, true)
	mqtttest.Eventually(t, "the backlog to be reported", func() bool { return o.site("boat").Pending == s.pending() })
}

func TestASiteThatHadNoRoomIsToldSoWhenItConnects(t *testing.T) {
	t.Parallel()
	o := startWithSmallDatabase(t)
	s := o.startSite("boat")
	s.send("wind", numbered(0, 400, 1000)...)
	s.awaitProblem(problem.OfficeFull, true)
	s.stop()
	o.awaitConnected("boat", false)
	s.store = queue.NewMemoryStore() // it has nothing to be refused, like "check --connect"
	s.restart()
	s.awaitProblem(problem.OfficeFull, true)
}

func TestBigMessagesThatNobodyTakesAreNotSentAgain(t *testing.T) {
	t.Parallel()
	const size = 60_000
	o := startOffice(t)
	o.client("logger", "sites/+/wind")
	s, photos := o.newSite("boat"), map[string]string{}
	for i, topic := range []string{"bow", "stern"} {
		photo := make([]byte, size)
		_, _ = rand.NewChaCha8([32]byte{byte(i)}).Read(photo)
		photos[topic] = string(photo)
		s.send(topic, photos[topic])
	}
	flush := func() {
		_, err := s.queue.Flush(t.Context(), toOffice)
		testrig.Must(t, err)
	}
	retry := func() {
		for range 4 {
			flush()
			mqtttest.Eventually(t, "both lanes to back off", func() bool { return s.ledger(toOffice).WaitingLanes == 2 })
		}
	}
	s.connect()
	retry()
	s.restart()
	retry()
	if sent := s.link.Counts().BytesUp; sent > 5*size/2 {
		t.Errorf("%d bytes were sent for two messages of %d", sent, size)
	}
	bow, stern := o.client("bow", "sites/boat/bow"), o.client("stern", "sites/boat/stern")
	flush()
	expectPayloads(t, receive(bow, 1), photos["bow"])
	expectPayloads(t, receive(stern, 1), photos["stern"])
	s.awaitDrained()
}
