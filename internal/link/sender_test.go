package link

import (
	"bytes"
	"fmt"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"layover/internal/testrig"
	"layover/queue"
)

func wantSeqs(t *testing.T, got []uint64, want ...uint64) {
	t.Helper()
	if !slices.Equal(got, want) {
		t.Fatalf("got messages %v, want %v", got, want)
	}
}

func TestEveryFieldArrives(t *testing.T) {
	t.Parallel()
	p := newPair(t)
	full := Message{
		Nonce: 1 << 63, Seq: 9, OwnID: "mine", FixedSerial: 4, Time: -5, TimeUncertain: true, Lane: "lane", Topic: "a/b", Payload: []byte("x"),
		Properties: []byte{1, 1}, Expiry: time.Minute, Retain: true, Raised: true, ExtraCopy: true,
	}
	want := []Message{full, reading(10, "t"), noise(11, "t", 100_000)}
	p.add(want...)
	p.finish()
	if !reflect.DeepEqual(p.stored, want) || p.records() != 0 || p.account.Total != 3 {
		t.Errorf("stored %v with %d records left, and a total of %d", p.storedSeqs(), p.records(), p.account.Total)
	}
	if p.stored[0].ID() != "mine" || p.stored[1].ID() != "0000000000000007-10" {
		t.Errorf("the ids are %s and %s", p.stored[0].ID(), p.stored[1].ID())
	}
}

func TestADeferredLaneKeepsItsOrder(t *testing.T) {
	t.Parallel()
	p := newPair(t)
	p.judge = func(m *Message) Outcome {
		if m.Seq == 2 {
			p.judge = nil
			return Outcome{Later, "not yet"}
		}
		return Outcome{}
	}
	p.add(reading(1, "a"), reading(2, "a"), reading(3, "b"), reading(4, "a"))
	p.send()
	p.add(reading(5, "a"), reading(6, "b"))
	p.send()
	p.add(reading(7, "a"))
	p.deliver(1)
	p.acknowledge()
	p.finish() // the first Confirm does not cover message 5
	wantSeqs(t, p.storedSeqs(), 1, 3, 6)
	later := Outcome{Later, "not yet"}
	want := []Settled[uint64]{
		{1, Outcome{}, true}, {2, later, true}, {3, Outcome{}, true}, {4, later, true}, {7, Outcome{Verdict: Again}, false},
		{5, later, true}, {6, Outcome{}, true},
	}
	if !slices.Equal(p.settled, want) {
		t.Fatalf("the outcomes are %v", p.settled)
	}
	p.add(reading(2, "a"), reading(4, "a"), reading(5, "a"), reading(7, "a"))
	p.finish()
	wantSeqs(t, p.storedSeqs(), 1, 3, 6, 2, 4, 5, 7)
	if receipt := p.account.Receipts[0]; len(receipt.Refusals) > 0 || receipt.Count != 10 || p.account.Total != 7 {
		t.Errorf("the account is %+v", p.account)
	}
}

func TestABigMessageResumes(t *testing.T) {
	t.Parallel()
	const size, cutEvery = 600_000, 60_000
	p, big := newPair(t), noise(1, "camera", size)
	p.add(big)
	for cutAt := cutEvery; len(p.stored) == 0 && p.sent < 3*size; {
		p.send()
		if p.sent < cutAt {
			p.round()
			continue
		}
		cutAt = p.sent + cutEvery
		p.connect(p.sender.Delivered())
		p.add(big)
	}
	if len(p.stored) != 1 || !bytes.Equal(p.stored[0].Payload, big.Payload) || p.sent > size*12/10 || p.records() != 0 {
		t.Errorf("%d arrived for %d bytes, and %d records are left", len(p.stored), p.sent, p.records())
	}
}

func TestAMiddlingMessageDoesNotDisplaceHalfOfABigOne(t *testing.T) {
	t.Parallel()
	p, big := newPair(t), noise(1, "camera", 500_000)
	p.add(big)
	p.round()
	p.connect(0)
	half := p.receiver.Intake().Partials[0]
	p.add(noise(2, "log", maxWholePayload))
	p.finish()
	wantSeqs(t, p.storedSeqs(), 2)
	if now := p.receiver.Intake().Partials[0]; now != half || half.Have == 0 {
		t.Errorf("the half was %+v, and is %+v", half, now)
	}
}

func TestHalvesAreNeverMixed(t *testing.T) {
	t.Parallel()
	p, first, second := newPair(t), noise(1, "camera", 50_000), noise(2, "camera", 50_000)
	second.Seq = first.Seq // as after a restore
	p.add(first)
	p.round()
	p.connect(0)
	p.add(second)
	p.finish()
	if len(p.stored) != 1 || !bytes.Equal(p.stored[0].Payload, second.Payload) || p.records() != 0 {
		t.Errorf("%d arrived, and %d records are left", len(p.stored), p.records())
	}
}

func TestDamagedPiecesAreSentAgain(t *testing.T) {
	t.Parallel()
	p, big := newPair(t), noise(1, "camera", 50_000)
	p.add(big)
	p.round()
	p.store.Submit(queue.Write{Records: []queue.Change{{Key: p.receiver.partials[0].pieceKey(0), Value: make([]byte, 1024)}}}, nil)
	p.finish()
	if len(p.stored) > 0 || p.settled[0].Verdict != Later {
		t.Fatalf("the outcome is %v", p.settled)
	}
	p.add(big)
	p.finish()
	if len(p.stored) != 1 || !bytes.Equal(p.stored[0].Payload, big.Payload) {
		t.Errorf("%d arrived", len(p.stored))
	}
}

func TestADeferredBigMessageIsNotPaidForTwice(t *testing.T) {
	t.Parallel()
	p, big := newPair(t), noise(1, "camera", 50_000)
	p.judge = func(*Message) Outcome { return Outcome{Verdict: Later} }
	p.add(big)
	p.finish()
	p.judge, p.sent = nil, 0
	p.add(big)
	p.finish()
	if len(p.stored) != 1 || !bytes.Equal(p.stored[0].Payload, big.Payload) || p.sent > 100 {
		t.Errorf("%d arrived, and the second try cost %d bytes", len(p.stored), p.sent)
	}
}

func TestAnAlarmGoesBetweenPieces(t *testing.T) {
	t.Parallel()
	p := newPair(t)
	p.add(noise(1, "camera", 500_000), reading(2, "camera"))
	p.send()
	if budget, _ := p.sender.Wants(); !slices.Equal(budget.Except, []string{"camera"}) || budget.Busy {
		t.Errorf("it wants %+v", budget)
	}
	alarm := reading(3, "alarm")
	alarm.Raised = true
	p.add(alarm, reading(4, "other"))
	p.send() // the window is full
	p.deliver(len(p.onTheWay))
	wantSeqs(t, p.storedSeqs(), 3)
	p.finish()
	wantSeqs(t, p.storedSeqs(), 3, 4, 1, 2)
}

func TestRaisingALanesPriorityReordersNothing(t *testing.T) {
	t.Parallel()
	p, second := newPair(t), reading(2, "a")
	second.Raised = true
	p.add(reading(1, "a"), second)
	p.finish()
	wantSeqs(t, p.storedSeqs(), 1, 2)
}

func TestWhatIsTooLargeIsRejectedUnsent(t *testing.T) {
	t.Parallel()
	p, wordy := newPair(t), reading(3, "a")
	wordy.Properties = make([]byte, maxHeading+1)
	p.add(reading(1, "a"), noise(2, "a", testMaxPayload+1), wordy, reading(4, "a"))
	p.finish()
	wantSeqs(t, p.storedSeqs(), 1, 4)
	for _, s := range p.settled[1:3] {
		if s.Verdict != Rejected || !strings.Contains(s.Reason, fmt.Sprint(testMaxPayload)) || p.sent > 200 {
			t.Errorf("the outcome is %v, after %d bytes", s, p.sent)
		}
	}
}

func TestTheLargestHeadingFitsAFrame(t *testing.T) {
	t.Parallel()
	p := newPair(t)
	p.sender.window.size = maxWindow
	p.sender.classes[0].partial.Size = 100_000 // so that the largest goes whole
	largest := noise(2, "a", maxWholePayload)
	largest.Properties = noise(3, "", maxHeading-2).Payload
	p.add(noise(0, "a", BigPayload), noise(1, "a", BigPayload-100), largest)
	p.finish()
	wantSeqs(t, p.storedSeqs(), 0, 1, 2)
}

func TestCreditLevels(t *testing.T) {
	t.Parallel()
	p, alarm := newPair(t), reading(2, "alarm")
	alarm.Raised = true
	p.add(reading(1, "a"), alarm)
	back := p.sender.SetLevel(TakeRaised)
	p.finish()
	wantSeqs(t, p.storedSeqs(), 2)
	if budget, wanted := p.sender.Wants(); !wanted || !budget.RaisedOnly || len(back) != 1 || back[0].Verdict != Again {
		t.Errorf("it wants %+v, and gave back %v", budget, back)
	}
	p.sender.SetLevel(TakeNone)
	if _, wanted := p.sender.Wants(); wanted {
		t.Error("it wants more with no credit")
	}
}

func TestMessagesWaitForTheirDelayAndMayExpire(t *testing.T) {
	t.Parallel()
	p, brief, lasting := newPair(t), reading(1, "a"), reading(2, "a")
	brief.Expiry, lasting.Expiry = time.Second, time.Minute
	p.sender.Add(brief, 1, p.now, 10*time.Second)
	p.sender.Add(lasting, 2, p.now, 10*time.Second)
	out := p.send()
	if len(out.Frames) > 0 || !out.Due.Equal(p.now.Add(10*time.Second)) {
		t.Fatalf("it gave %+v", out)
	}
	p.now = out.Due
	p.finish()
	if len(p.stored) != 1 || p.stored[0].Expiry != 50*time.Second || p.settled[0].Verdict != Expired {
		t.Errorf("stored %+v, with outcomes %v", p.stored, p.settled)
	}
}

func TestSteadyTrafficIsAcknowledgedSparingly(t *testing.T) {
	t.Parallel()
	p, acks := newPair(t), 0
	for seq := range uint64(60) {
		p.sender.Add(reading(seq, "a"), seq, p.now, 0)
		p.send()
		p.deliver(1)
		if p.acknowledge() {
			acks++
		}
		p.now = p.now.Add(time.Second)
	}
	p.receiver.Hurry(p.now)
	p.acknowledge()
	if acks > 16 || len(p.settled) != 60 {
		t.Errorf("60 blocks drew %d acknowledgements, and %d are settled", acks, len(p.settled))
	}
}

func TestARestedSenderStartsANewEncoder(t *testing.T) {
	t.Parallel()
	p := newPair(t)
	for seq := range uint64(3) {
		p.add(reading(seq, "a"))
		p.finish()
		p.sender.Rest()
	}
	wantSeqs(t, p.storedSeqs(), 0, 1, 2)
}

// The link has a deep buffer. Each row is simulated for two minutes, and the second one counts.
func TestTheWindowFillsALinkAndKeepsItsQueueShort(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		rate      int
		roundTrip time.Duration
	}{{32_000, 600 * time.Millisecond}, {2000, 2 * time.Second}, {250_000, 50 * time.Millisecond}, {250_000, 1500 * time.Millisecond}} {
		type ack struct {
			departure
			at time.Time
		}
		w, start := window{size: firstWindow}, time.Unix(0, 0)
		now, busyUntil, carried, longest := start, start, 0, time.Duration(0)
		for acks := []ack(nil); now.Sub(start) < 2*time.Minute; acks = acks[1:] {
			for w.out < w.size {
				d := w.send(w.frameTarget(), now)
				busyUntil = slices.MaxFunc([]time.Time{now, busyUntil}, time.Time.Compare).Add(time.Duration(d.bytes) * time.Second / time.Duration(c.rate))
				acks = append(acks, ack{d, busyUntil.Add(c.roundTrip)})
			}
			now = acks[0].at
			w.acknowledge(acks[0].departure)
			w.measure(acks[0].departure, now)
			if now.Sub(start) > time.Minute {
				carried, longest = carried+acks[0].bytes, max(longest, busyUntil.Sub(now))
			}
		}
		if carried < 57*c.rate || longest > 1300*time.Millisecond {
			t.Errorf("%+v: it carried %d bytes a second, and up to %v were queued", c, carried/60, longest)
		}
	}
}

func TestAnAccountKeepsTheReceiptsOfClonesWithinABound(t *testing.T) {
	t.Parallel()
	var a Account
	for stream := range uint64(10) {
		a = a.Greet(&Hello{Stream: stream + 1})
	}
	a = a.Greet(&Hello{Stream: 11, Replaces: 9, Missing: 5})
	decoded, err := DecodeAccount(a.Encode())
	testrig.Must(t, err)
	want := Account{Total: 5, Receipts: []Receipt{{Stream: 11}, {Stream: 10}, {Stream: 8}, {Stream: 7}}}
	if !reflect.DeepEqual(decoded, want) {
		t.Errorf("it is %+v", decoded)
	}
}

func TestTheWorstRefusalsFitAWelcome(t *testing.T) {
	t.Parallel()
	receipt := Receipt{Count: MaxInFlight}
	for i := range uint64(MaxInFlight) {
		receipt.Refusals = append(receipt.Refusals, Refusal{i, 1, Outcome{Rejected, fmt.Sprint(i%maxReasons, strings.Repeat("x", 500))}})
	}
	var wire bytes.Buffer
	conn := NewConn(&wire, &wire, false)
	testrig.Must(t, conn.Write(&Welcome{Account: Account{Receipts: slices.Repeat([]Receipt{receipt}, maxReceipts)}}))
	frame, err := conn.Read()
	testrig.Must(t, err)
	outcome, arrived := frame.(*Welcome).Account.Receipts[3].Outcome(MaxInFlight - 1)
	if !arrived || outcome.Verdict != Rejected {
		t.Errorf("the last message has %v", outcome)
	}
}

// BenchmarkMemory gives what one end keeps for compression, both ways, after 200,000 messages that are all different.
func BenchmarkMemory(b *testing.B) {
	heap := func() float64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return float64(stats.HeapAlloc) / (1 << 20)
	}
	p := newPair(b)
	before := heap()
	for seq := range uint64(200_000) {
		m := reading(seq, fmt.Sprint("devices/", seq/2, "/state"))
		m.Payload = fmt.Appendf(nil, `{"%s":%d}`, strings.Map(func(r rune) rune { return r + 'g' - '0' }, fmt.Sprint(seq/2)), seq)
		p.add(m)
		if seq%1000 == 999 {
			p.finish()
			p.stored, p.settled = nil, nil
		}
	}
	b.ReportMetric(heap()-before, "MiB")
	runtime.KeepAlive(p)
}

func TestAShortDelayIsNotHeldUpByALongOne(t *testing.T) {
	t.Parallel()
	p := newPair(t)
	brief := reading(3, "c")
	brief.Expiry = time.Minute
	p.sender.Add(reading(1, "a"), 1, p.now, time.Hour)
	p.sender.Add(reading(2, "b"), 2, p.now, time.Hour)
	p.sender.Add(brief, 3, p.now, brief.Expiry/2)
	p.sender.Add(reading(4, "a"), 4, p.now, time.Hour)
	p.now = p.send().Due
	p.finish()
	wantSeqs(t, p.storedSeqs(), 1, 2, 3, 4)
}
