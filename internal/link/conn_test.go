package link

import (
	"bytes"
	"context"
	"encoding/hex"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"reflect"
	"strings"
	"testing"
	"time"

	"layover/internal/codec"
	"layover/internal/problem"
	"layover/internal/testrig"
)

const conversationPath = "testdata/conversation-1.txt"

var record = flag.Bool("record", false, "rewrite "+conversationPath+", which is right only for a version that is not released")

// conversation has every kind of frame. The site writes checksums, and the office does not.
type conversation struct {
	fromSite []bool
	frames   []Frame
}

func (c *conversation) say(fromSite bool, frames ...Frame) {
	for _, frame := range frames {
		c.fromSite, c.frames = append(c.fromSite, fromSite), append(c.frames, frame)
	}
}

func recordedMessages() []Message {
	refused, alarm, big := reading(2, "forbidden"), reading(3, "alarm"), reading(4, "log")
	alarm.Raised, alarm.Retain, alarm.OwnID, alarm.Expiry, alarm.TimeUncertain, alarm.Properties = true, true, "a-1", time.Minute, true, []byte{1, 1}
	big.Payload = bytes.Repeat([]byte("all is well\n"), 1400)
	return []Message{alarm, reading(1, "tank/level"), refused, big, reading(5, "tank/level")}
}

func refuseForbidden(m *Message) Outcome {
	if m.Topic == "forbidden" {
		return Outcome{Rejected, "not allowed"}
	}
	return Outcome{}
}

func converse(t testing.TB) (c conversation) {
	half := Partial{Identity{Nonce: 7, Seq: 99, Size: 70_000, Sum: 0xCAFE}, 4096}
	receipt := Receipt{Stream: 0xA1, Count: 300, Confirmed: 280, Refusals: []Refusal{{290, 2, Outcome{Later, "nobody subscribes"}}, {295, 1, Outcome{Verdict: Again}}}}
	c.say(false, &Welcome{Office: 0x0FF1CE, Account: Account{Total: 1000, Receipts: []Receipt{receipt}}, Intake: Intake{testMaxPayload, [2]Partial{half}}, Reported: new(Status).Digest()},
		&Credit{Level: TakeRaised, Problems: []Problem{{problem.OfficeFull, "no room"}}})
	c.say(true, &Hello{Stream: 0xA2, Replaces: 0xA1, Instance: 7, Missing: 3, Filters: []string{"cmd/#"}, Intake: Intake{MaxPayload: 4 << 20}},
		&Credit{Level: TakeAll}, &Backlog{Pending: 5, Parked: 1})
	c.say(false, &Credit{Level: TakeAll})

	p, messages := newPair(t), recordedMessages()
	p.judge, p.sender.window.size = refuseForbidden, maxWindow
	for _, some := range [][]Message{messages[:4], messages[4:]} {
		p.add(some...)
		c.say(true, p.send().Frames...)
		p.deliver(len(p.onTheWay))
		c.say(false, new(p.receiver.ack))
		p.acknowledge()
		p.sender.Rest()
	}
	c.frames[len(c.frames)-2].(*Data).Lazy = true
	earlier, later := recordedStatuses()
	c.say(true, earlier.Since(nil), later.Since(&earlier), &Reached{[]CommandReach{{1042, ReachSubscriber}, {1045, ReachNobody}}})
	c.say(true, &Ended{[]CommandReach{{998, ReachSubscriber}, {1040, ReachExpiredWhileHeld}}})
	c.say(false, &Noted{})
	c.say(false, &Call{ID: 0xCA11, Method: "POST", Target: "/flush", By: "command", Body: []byte("{}")})
	c.say(true, &Answer{ID: 0xCA11, Status: 200, Managed: true, Size: 4, Piece: []byte{0x8b, 0x8e}})
	c.say(false, &Fetch{ID: 0xCA11, Offset: 2})
	c.say(true, &Answer{ID: 0xCA11, Status: 200, Managed: true, Size: 4, Offset: 2, Piece: []byte{0x05, 0x00}}, &Ping{})
	c.say(false, &Pong{Clock: 180_000}, &Close{Problem{problem.SiteNameClash, "another site has this name"}})
	return c
}

// written gives each frame's bytes.
func (c conversation) written(t testing.TB) (all [][]byte) {
	var wire bytes.Buffer
	conns := map[bool]*Conn{true: NewConn(nil, &wire, true), false: NewConn(nil, &wire, false)}
	for i, frame := range c.frames {
		testrig.Must(t, conns[c.fromSite[i]].Write(frame))
		all = append(all, bytes.Clone(wire.Next(wire.Len())))
	}
	return all
}

// readRecording gives the bytes that each end sent.
func readRecording(t testing.TB) (site, office []byte) {
	text, err := os.ReadFile(conversationPath)
	testrig.Must(t, err)
	for line := range strings.Lines(string(text)) {
		words := strings.Fields(line)
		raw, err := hex.DecodeString(words[2])
		testrig.Must(t, err)
		if words[0] == "site" {
			site = append(site, raw...)
		} else {
			office = append(office, raw...)
		}
	}
	return site, office
}

func readAll(data []byte) (frames []Frame, err error) {
	conn := NewConn(bytes.NewReader(data), nil, false)
	for {
		frame, err := conn.Read()
		if err != nil {
			return frames, err
		}
		frames = append(frames, frame)
	}
}

// An encoder may choose other blocks in a later release, so those are held only to what they decode to.
func TestRecordedConversation(t *testing.T) {
	c := converse(t)
	if *record {
		var text strings.Builder
		for i, raw := range c.written(t) {
			fmt.Fprintf(&text, "%-6s %-7s %x\n", map[bool]string{true: "site", false: "office"}[c.fromSite[i]], reflect.TypeOf(c.frames[i]).Elem().Name(), raw)
		}
		testrig.Must(t, os.WriteFile(conversationPath, []byte(text.String()), 0o644))
	}
	site, office := readRecording(t)
	p := newPair(t)
	p.judge = refuseForbidden
	for fromSite, recorded := range map[bool][]byte{true: site, false: office} {
		frames, err := readAll(recorded)
		if err != io.EOF { //nolint:errorlint // the end must come between frames
			t.Fatal(err)
		}
		var again bytes.Buffer
		testrig.Must(t, NewConn(nil, &again, fromSite).Write(frames...))
		if !bytes.Equal(again.Bytes(), recorded) {
			t.Errorf("the frames are now written as %x", again.Bytes())
		}
		for i, want := range c.frames {
			if c.fromSite[i] != fromSite {
				continue
			}
			got := frames[0]
			frames = frames[1:]
			switch got.(type) {
			case *Data, *Piece, *Begin, *Reset, *Confirm:
				testrig.Must(t, p.receive(got))
			default:
				if !reflect.DeepEqual(got, want) {
					t.Errorf("got %+v, want %+v", got, want)
				}
			}
		}
	}
	messages := recordedMessages()
	if !reflect.DeepEqual(p.stored, append(messages[:2], messages[3:]...)) {
		t.Errorf("the messages are %v", p.storedSeqs())
	}
}

func TestNoDamagedOrTruncatedFrameIsTakenWithChecksums(t *testing.T) {
	t.Parallel()
	site, _ := readRecording(t)
	intact, _ := readAll(site)
	check := func(what string, data []byte) error {
		frames, err := readAll(data)
		if len(frames) > 0 && !reflect.DeepEqual(frames, intact[:len(frames)]) {
			t.Fatalf("%s gave wrong frames", what)
		}
		return err
	}
	for bit := range 8 * len(site) {
		damaged := bytes.Clone(site)
		damaged[bit/8] ^= 1 << (bit % 8)
		err := check(fmt.Sprint("flipping bit ", bit), damaged)
		if !errors.Is(err, ErrProtocol) && !errors.Is(err, io.ErrUnexpectedEOF) {
			t.Fatalf("flipping bit %d gave %v", bit, err)
		}
		_ = check(fmt.Sprint("cutting at ", bit/8), site[:bit/8])
	}
}

func TestConnRefuses(t *testing.T) {
	t.Parallel()
	for input, want := range map[string]string{
		"3f00":             "unknown type 63",
		"04818010":         "longer than the limit",
		"04ffffffff":       "longer than the limit",
		"030103":           "3 where the limit is 2",
		"0b0100":           "1 bytes too many",
		"0a00":             "cut short",
		"8b0000000000":     "checksum is wrong",
		"0906010001000001": "refusal of nothing",
	} {
		raw, _ := hex.DecodeString(input)
		_, err := readAll(raw)
		if !errors.Is(err, ErrProtocol) || !strings.Contains(err.Error(), want) {
			t.Errorf("%s gave %v", input, err)
		}
	}
}

func TestOptionalFramesAreSkipped(t *testing.T) {
	t.Parallel()
	frames, _ := readAll([]byte{127, 2, 1, 2, byte(kindPing), 0})
	if !reflect.DeepEqual(frames, []Frame{&Ping{}}) {
		t.Errorf("got %v", frames)
	}
}

func TestReceiverRefuses(t *testing.T) {
	t.Parallel()
	var encoder *codec.Encoder
	block := func(count int, m codec.Message) []byte {
		for range count {
			encoder.Add(m)
		}
		return encoder.Finish(nil)
	}
	piece := func(size int) Frame { return &Piece{Block: block(1, codec.Message{Payload: make([]byte, size)})} }
	begin := func(size int) Frame { return &Begin{Payload: Identity{Size: size}} }
	for want, frames := range map[string]func() []Frame{
		"out of place":     func() []Frame { return []Frame{&Welcome{}} },
		"damaged":          func() []Frame { return []Frame{&Data{Block: block(9, codec.Message{Topic: "abcdef"})[:3]}} },
		"empty":            func() []Frame { return []Frame{&Data{Block: block(0, codec.Message{})}} },
		"beyond the limit": func() []Frame { return []Frame{&Data{Block: block(maxBlockMessages+1, codec.Message{})}} },
		"unpacks beyond":   func() []Frame { return []Frame{piece(maxBlockBytes + 1)} },
		"unknown flags":    func() []Frame { return []Frame{&Data{Block: block(1, codec.Message{Flags: 0x80})}} },
		"without its pieces": func() []Frame {
			return []Frame{begin(900), piece(300), &Data{Block: block(1, codec.Message{Flags: flagPieces})}}
		},
		"come without": func() []Frame {
			return []Frame{begin(1), piece(1), &Data{Block: block(2, codec.Message{Flags: flagPieces})}}
		},
		"and the limit is":    func() []Frame { return []Frame{begin(testMaxPayload + 1)} },
		"that lacks 0":        func() []Frame { return []Frame{piece(300)} },
		"301 bytes does not":  func() []Frame { return []Frame{begin(300), piece(301)} },
		"1 bytes does not":    func() []Frame { return []Frame{begin(300), piece(1)} },
		"are confirmed, of 0": func() []Frame { return []Frame{&Confirm{1}} },
		"not confirmed": func() (frames []Frame) {
			for range MaxInFlight/maxBlockMessages + 1 {
				frames = append(frames, &Data{Block: block(maxBlockMessages, codec.Message{Flags: flagTooLarge})})
			}
			return frames
		},
	} {
		encoder = codec.NewEncoder()
		p := newPair(t)
		var err error
		for _, frame := range frames() {
			testrig.Must(t, err)
			err = p.receive(frame)
		}
		if !errors.Is(err, ErrProtocol) || !strings.Contains(err.Error(), want) {
			t.Errorf("wanted %q, and got %v", want, err)
		}
	}
}

// FuzzFrames gives any bytes to a Conn, and what it reads to a Receiver and a Sender.
func FuzzFrames(f *testing.F) {
	site, office := readRecording(f)
	frames, _ := readAll(site)
	var unchecked bytes.Buffer
	testrig.Must(f, NewConn(nil, &unchecked, false).Write(frames...))
	for _, seed := range [][]byte{site, office, unchecked.Bytes()} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		p := newPair(t)
		p.add(reading(1, "a"), reading(2, "b"))
		frames, _ := readAll(data)
		for _, frame := range frames {
			var again bytes.Buffer
			testrig.Must(t, NewConn(nil, &again, false).Write(frame))
			same, _ := readAll(again.Bytes())
			if len(same) != 1 || !bytes.Equal(encode(nil, same[0].fields), encode(nil, frame.fields)) {
				t.Fatalf("%+v came back as %+v", frame, same)
			}
			var err error
			switch f := frame.(type) {
			case *Data, *Piece, *Begin, *Reset, *Confirm:
				err = p.receive(frame)
			case *Ack:
				p.sender.Next(p.now)
				_, err = p.sender.Acknowledge(f, p.now)
			case *Welcome:
				p.sender = NewSender[uint64](SenderOptions{Intake: f.Intake})
				p.sender.SetLevel(TakeAll)
				p.add(reading(1, "a"))
			}
			if err != nil && !errors.Is(err, ErrProtocol) {
				t.Fatal(err)
			}
			if err != nil {
				break
			}
		}
		_, err := NewReceiver(context.Background(), p.store, "half/", testMaxPayload)
		testrig.Must(t, err)
	})
}
