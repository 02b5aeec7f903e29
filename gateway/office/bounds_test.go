package office_test

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"fmt"
	"io"
	"math"
	"net"
	"strings"
	"testing"
	"time"

	"layover/internal/codec"
	"layover/internal/link"
	"layover/internal/testrig"
	"layover/internal/testrig/mqtttest"
	"layover/mqtt/broker"
	"layover/mqtt/wire"
	"layover/queue"
)

// box is a site that sends only what its test says.
type box struct {
	*link.Conn
	t       *testing.T
	socket  net.Conn
	connack *wire.Connack
	welcome *link.Welcome
	encoder *codec.Encoder
}

func (o *testOffice) logIn(t *testing.T, connect wire.Connect) *box {
	client := mqtttest.Dial(t, o.address, wire.V5)
	client.Send(&connect)
	testrig.Must(t, client.SetDeadline(time.Now().Add(mqtttest.Patience)))
	reader := bufio.NewReader(client.Conn)
	start, err := reader.Peek(3)
	testrig.Must(t, err)
	header, size, err := wire.ParseHeader(start)
	testrig.Must(t, err)
	packet := make([]byte, size+header.Length)
	_, err = io.ReadFull(reader, packet)
	testrig.Must(t, err)
	connack, err := wire.Decode(header, packet[size:], wire.V5)
	testrig.Must(t, err)
	return &box{Conn: link.NewConn(reader, client.Conn, false), t: t, socket: client.Conn, connack: connack.(*wire.Connack), encoder: codec.NewEncoder()}
}

// newBox gets as far as the office's welcome.
func (o *testOffice) newBox(t *testing.T, name, upstream string) *box {
	b := o.logIn(t, wire.Connect{ClientID: upstream, Link: "1", Site: name})
	b.welcome = await[*link.Welcome](b)
	return b
}

// await passes over frames of other types.
func await[F link.Frame](b *box) F {
	b.t.Helper()
	for {
		frame, err := b.Read()
		wanted, ok := frame.(F)
		if err != nil {
			b.t.Fatalf("waiting for a %T: %v", wanted, err)
		}
		if ok {
			return wanted
		}
	}
}

func (b *box) send(frames ...link.Frame) { testrig.Must(b.t, b.Write(frames...)) }

func (b *box) sendBytes(data ...byte) {
	_, err := b.socket.Write(data)
	testrig.Must(b.t, err)
}

func (b *box) block(messages ...codec.Message) []byte {
	for _, m := range messages {
		b.encoder.Add(m)
	}
	return b.encoder.Finish(nil)
}

func reading(payload string) codec.Message {
	return codec.Message{Nonce: 1, Seq: 1, Lane: "wind", Topic: "wind", Payload: []byte(payload)}
}

func TestBadBytesAreRefused(t *testing.T) {
	t.Parallel()
	o := startOffice(t, database)
	bystander := o.startSite("bystander")
	const data = 4 // the type of a frame
	for name, test := range map[string]struct {
		says string
		send func(*box)
	}{
		"damaged":         {"damaged", func(b *box) { b.send(&link.Data{Block: b.block(reading("a long reading, and then some more"))[:9]}) }},
		"later-version":   {"later version", func(b *box) { b.sendBytes(63, 0) }},
		"long-frame":      {"longer than the limit", func(b *box) { b.sendBytes(binary.AppendUvarint([]byte{data}, 1<<40)...) }},
		"unpacks-to-much": {"beyond the limit", func(b *box) { b.send(&link.Data{Block: b.block(reading(strings.Repeat("0", 2<<20)))}) }},
		"big-beginning":   {"the limit is", func(b *box) { b.send(&link.Begin{Payload: link.Identity{Size: 1 << 30}}) }},
		"stray-piece":     {"does not fit", func(b *box) { b.send(&link.Piece{Block: b.block(reading("x"))}) }},
		"second-hello":    {"only once", func(b *box) { b.send(&link.Hello{}) }},
		"stray-ack":       {"acknowledged", func(b *box) { b.send(&link.Ack{Frames: 1}) }},
		"office-frame":    {"out of place", func(b *box) { b.send(&link.Welcome{}) }},
		"truncated": {"", func(b *box) {
			b.sendBytes(data, 100, 1, 2, 3)
			testrig.Must(t, b.socket.(*net.TCPConn).CloseWrite())
		}},
	} {
		b := o.newBox(t, name, toOffice)
		b.send(&link.Hello{Stream: 1}, &link.Data{Block: b.block(reading(name))})
		await[*link.Ack](b)
		test.send(b)
		if test.says != "" {
			if got := await[*link.Close](b); !strings.Contains(got.Text, test.says) {
				t.Errorf("%s: the office says %q", name, got.Text)
			}
		}
		_, err := io.Copy(io.Discard, b.socket)
		testrig.Must(t, err)
		b.socket.Close()

		b = o.newBox(t, name, toOffice)
		if receipts := b.welcome.Account.Receipts; len(receipts) != 1 || receipts[0].Count != 1 {
			t.Errorf("%s: the receipts are %+v", name, receipts)
		}
		b.send(&link.Ping{})
		if got := await[*link.Close](b); !strings.Contains(got.Text, "hello first") {
			t.Errorf("%s: with no hello, the office says %q", name, got.Text)
		}
		expectPayloads(t, payloadsOf(o.drain(database), "sites/"+name+"/wind"), name)
	}
	bystander.send("wind", "1")
	bystander.awaitDrained()
	if connections := bystander.link.Counts().Connections; connections != 1 {
		t.Errorf("another site has had to connect %d times", connections)
	}
}

func TestMessagesThatNoSiteWouldSendAreRejected(t *testing.T) {
	t.Parallel()
	o := startOffice(t, database)
	subscriber := o.client("dashboard", "#")
	b := o.newBox(t, "boat", toOffice)
	bad := []codec.Message{
		{Topic: ""}, {Topic: "a/#"}, {Topic: "a\x00b"}, {Topic: "\xff"}, {Topic: strings.Repeat("x", 65535)},
		{Topic: "a", Properties: []byte{0x26, 0xff}}, {Topic: "a", OwnID: "\xff"}, {Topic: "a", OwnID: strings.Repeat("x", 65536)},
		{Topic: "a", Time: math.MinInt64}, {Topic: "a", Time: math.MaxInt64}, {Topic: "a", Time: time.Date(10000, 1, 1, 0, 0, 0, 0, time.UTC).UnixMilli()},
	}
	odd := []codec.Message{
		{Topic: "../barge/a", Time: -1, Payload: []byte("1")},
		{Topic: "$SYS/a", Expiry: math.MaxUint64, Payload: []byte("2")},
	}
	b.send(&link.Hello{}, &link.Data{Block: b.block(append(bad, odd...)...)})
	rejected := 0
	for _, refusal := range await[*link.Ack](b).Refusals {
		if refusal.Verdict == link.Rejected && refusal.Reason != "" {
			rejected += refusal.Count
		}
	}
	o.start()
	got := o.drain(database)
	if rejected != len(bad) || len(got) != len(odd) || got[0].Topic != "sites/boat/../barge/a" || got[1].Topic != "sites/boat/$SYS/a" {
		t.Errorf("%d of %d were rejected, and the office has %+v", rejected, len(bad), got)
	}
	expectPayloads(t, []string{string(mqtttest.Receive[*wire.Publish](subscriber).Payload)}, "1")
}

func TestLoginsThatCannotBeASites(t *testing.T) {
	t.Parallel()
	o := newOffice(t, database)
	o.policy.Limits.MaxSessions = 2
	o.start()
	for _, test := range []struct {
		connect wire.Connect
		says    string
	}{
		{wire.Connect{Link: "1"}, "a site's name must be"},
		{wire.Connect{Link: "1", Site: "a/b"}, "a site's name must be"},
		{wire.Connect{Link: "1", Username: new("+")}, "a site's name must be"},
		{wire.Connect{Link: "0", Site: "boat"}, "not a version"},
		{wire.Connect{Link: "99", Site: "boat"}, ""},
		{wire.Connect{Link: "1", Site: "barge"}, ""},
		{wire.Connect{Link: "1", Site: "buoy"}, "max_sessions"},
	} {
		got := o.logIn(t, test.connect).connack
		if got.Reason.Failed() != (test.says != "") || !strings.Contains(got.ReasonString, test.says) || test.says == "" && got.Link != "1" {
			t.Errorf("%+v is answered with %+v", test.connect, got)
		}
	}
}

func TestASilentSiteIsDisconnected(t *testing.T) {
	t.Parallel()
	o := startOffice(t, database)
	b := o.logIn(t, wire.Connect{Link: "1", Site: "boat", KeepAlive: 1})
	_, err := io.Copy(io.Discard, b.socket)
	testrig.Must(t, err)
}

func TestASiteCannotGrowItsRecords(t *testing.T) {
	t.Parallel()
	const limit, links = 64 << 10, 4
	o := newOffice(t, database)
	o.policy.Limits.MaxMessageSize = limit
	o.start()
	piece := codec.Message{Payload: bytes.Repeat([]byte{1}, limit-1)}
	for n := range uint64(40) {
		b := o.newBox(t, "boat", fmt.Sprint("upstream ", n/5))
		b.send(&link.Hello{Stream: n + 1})
		for _, raised := range []bool{false, true, false} {
			b.send(&link.Begin{Raised: raised, Payload: link.Identity{Seq: n, Size: limit}}, &link.Piece{Raised: raised, Block: b.block(piece)})
			await[*link.Ack](b)
		}
		b.send(&link.Close{})
		o.awaitConnected("boat", false)
	}
	if count, size := o.recordBytes("g/office/"); count > 2+links*5 || size > links*(2*limit+1000) {
		t.Errorf("the site has %d records of %d bytes", count, size)
	}

	for n := range links {
		o.newBox(t, "boat", fmt.Sprint("at once ", n))
	}
	if got := o.logIn(t, wire.Connect{ClientID: "one more", Link: "1", Site: "boat"}).connack; !strings.Contains(got.ReasonString, "the most allowed") {
		t.Errorf("one more upstream is answered with %+v", got)
	}
	testrig.Must(t, o.office.Forget(t.Context(), "boat"))
	if count, _ := o.recordBytes("g/office/p/"); count > 0 {
		t.Errorf("%d records of pieces outlive the site", count)
	}
}

func TestASitesSecondLinkHidesNoAbsentSession(t *testing.T) {
	t.Parallel()
	o := startOffice(t, database)
	o.newBox(t, "barge", toOffice).send(&link.Close{})
	o.newBox(t, "boat", "satellite")
	o.newBox(t, "boat", "cellular")
	var stats broker.Stats
	mqtttest.Eventually(t, "only the boat's links are left", func() bool {
		stats = o.broker.Stats()
		return stats.SiteLinks == 2
	})
	if stats.SessionsAway != 1 {
		t.Errorf("%d sessions are away, and the barge's is", stats.SessionsAway)
	}
}

func TestASiteCannotFillTheRoomWithItsRetainedMessages(t *testing.T) {
	t.Parallel()
	o := newOffice(t, database)
	o.policies = map[string]queue.Policy{queue.Local: {MaxBytes: smallRoom}}
	o.start()
	operator := o.client("operator")
	for n := range 10 {
		operator.Publish(wire.Publish{Topic: fmt.Sprint("sites/boat/cmd/", n), Payload: make([]byte, 1000), QoS: 1, Retain: true})
	}
	for range 20 {
		b := o.newBox(t, "boat", toOffice)
		b.send(&link.Hello{Filters: []string{"#", "cmd/#", "+/+"}}, &link.Ping{}) // and no credit
		await[*link.Pong](b)
	}
	if used := o.ledger(queue.Local).Used; used == 0 || used > smallRoom/8 {
		t.Errorf("the site's commands take %d bytes of %d", used, smallRoom)
	}
}

func TestAnIdleSiteHoldsNoEncoder(t *testing.T) {
	t.Parallel()
	o := startOffice(t, database)
	b, operator := o.newBox(t, "boat", toOffice), o.client("operator")
	b.send(&link.Hello{Filters: []string{commandTopic}, Intake: link.Intake{MaxPayload: 100}}, &link.Credit{Level: link.TakeAll})
	await[*link.Credit](b)
	o.awaitConnected("boat", true)
	mqtttest.Eventually(t, "a command from a new encoder", func() bool {
		operator.Publish(wire.Publish{Topic: "sites/boat/" + commandTopic, QoS: 1})
		frame, err := b.Read()
		testrig.Must(t, err)
		_, reset := frame.(*link.Reset)
		if !reset {
			b.send(&link.Ack{Frames: 1})
		}
		return reset
	})
}
