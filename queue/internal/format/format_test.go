package format_test

import (
	"bytes"
	"encoding/hex"
	"errors"
	"fmt"
	"reflect"
	"testing"
	"time"

	"layover/queue/internal/format"
	"layover/queue/internal/ledger"
	"layover/queue/internal/turn/turntest"
)

var (
	received = format.Arrival{Nonce: 1 << 63, At: format.Moment{Boot: 3, Run: 77}, Wall: -5, Basis: format.TimeUncertain}
	header   = format.ChunkHeader{Dest: 1, LaneID: 9, Lane: "lane", ExpiryDue: 5000, Entries: 2}
	entries  = []format.Entry{
		{Seq: 10, Received: received, Topic: "lane", Payload: []byte{}},
		{
			Seq: 300, Received: received, Topic: "other", Payload: []byte{0, 0xff}, Properties: []byte("p"), Note: []byte("n"),
			TTL: time.Hour, Expiry: time.Second, Retain: true, LatestOnly: true, Live: true,
			Indexed: true, FixedID: "own", FixedSerial: 6, Blob: format.Blob{ID: 4, Size: 5000}, ParkedFor: "why",
		},
	}
	lane = format.Lane{
		ID: 1, Priority: -2, Floor: 3, HeadChunk: 4, Oldest: format.Moment{Boot: 5, Run: 6}, Count: 7, Bytes: 8, Producer: 9,
		Started: format.Moment{Boot: 10, Run: 11}, Mark: 12, SentGuesses: []format.SentGuess{{Boot: 13, Through: 14}}, Due: 15,
		Retry:  format.Retry{Seq: 16, Failures: 17, Attempts: 18, AcksSeen: 19, Delay: 20, LastError: "e"},
		Chunks: refs, IndexFrom: 21, IndexTo: 22,
	}
	refs        = []format.ChunkRef{{Number: 4, First: 2, Last: 9, Began: format.Moment{Boot: 4, Run: 1}}, {Number: 300, First: 10, Last: 10, Began: format.Moment{Boot: 6, Run: 70}}}
	destination = format.Destination{Name: "up", Pause: format.Paused, Acks: 1, SharedBytes: 2, Ledger: ledger.Ledger{
		Accepted: 3, Delivered: 4, Pending: 5, Parked: 6, Refused: 7, Duplicates: 8, Unheard: 9,
		PendingBytes: 10, ParkedBytes: 11, Lanes: 12, WaitingLanes: 13, Dropped: [len(ledger.Ledger{}.Dropped)]uint64{14, 8: 15}, HeldBack: 1,
	}}
	thinned = format.Thinned{
		Topic: "t", Name: "other", Timer: 1, Sample: 2, Recall: format.RecallPayload, Changed: true,
		Sent: format.Sent{At: format.Moment{Boot: 3, Run: 4}, Seq: 5, Lane: "l", Retain: true, Losses: 6, Digest: []byte("d"), Payload: []byte("p")},
		Held: []format.Held{{Entry: entries[1], Lane: "a", EarlierLane: "b", Priority: -7, Client: "c", Generation: 8}, {Entry: entries[0]}},
	}
	thinning = format.Thinning{Rules: format.HashRules("rules"), Since: 1, HeldBefore: 2, IdleBytes: 3}
	parked   = format.Parked{Entry: entries[1], Lane: "lane", Priority: 1, Reason: format.ParkedRejected, LastError: "e"}
	meta     = format.Meta{NextSeq: 1, NextChunk: 2, OwnIDs: 3, Boot: 4, BootID: "b", Offset: -5, Run: 6, TimeFloor: 7, LeastEpoch: 8}
	retained = format.Retained{
		Newest: format.Newest{Seq: 1, Chunk: 2, Lane: "l"}, ID: "i", Imported: true, Source: "s", SentIn: 3, Digest: 4,
		Received: format.Arrival{At: format.Moment{Boot: 5, Run: 6}, Wall: 7, Basis: format.TimeCertain},
	}
)

func encodeChunk(header format.ChunkHeader, entries []format.Entry) []byte {
	writer := format.NewChunkWriter(header, nil)
	for i := range entries {
		writer.Add(&entries[i])
	}
	return writer.Bytes()
}

func decodeChunk(value []byte) (format.ChunkHeader, []format.Entry, error) {
	reader := format.NewChunkReader(value)
	entries := make([]format.Entry, reader.Entries)
	for i := range entries {
		reader.Next(&entries[i])
	}
	return reader.ChunkHeader, entries, reader.Err()
}

func decodesTo[T any](t *testing.T, want T, decode func([]byte) (T, error), value []byte) {
	t.Helper()
	if got, err := decode(value); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v (%v), want %+v", got, err, want)
	}
	if _, err := decode(value[:len(value)/2]); !errors.Is(err, format.ErrMalformed) {
		t.Errorf("half of a %T gave %v", want, err)
	}
	if _, err := decode(append([]byte{format.Version + 1}, value[1:]...)); !errors.Is(err, format.ErrNewer) {
		t.Errorf("a %T of a later version gave %v", want, err)
	}
}

func TestRecordsKeepEveryField(t *testing.T) {
	decodesTo(t, lane, format.DecodeLane, lane.Encode())
	decodesTo(t, destination, format.DecodeDestination, destination.Encode())
	decodesTo(t, &parked, format.DecodeParked, parked.Encode())
	decodesTo(t, thinned, format.DecodeThinned, thinned.Encode())
	decodesTo(t, thinning, format.DecodeThinning, thinning.Encode())
	decodesTo(t, meta, format.DecodeMeta, meta.Encode())
	decodesTo(t, retained, format.DecodeRetained, retained.Encode())
	decodesTo(t, entries, func(value []byte) ([]format.Entry, error) {
		got, entries, err := decodeChunk(value)
		if err == nil {
			turntest.Equal(t, "header", got, header)
		}
		return entries, err
	}, encodeChunk(header, entries))
}

func TestALaneOfFormat1HasItsChunksInTheIndex(t *testing.T) {
	value, _ := hex.DecodeString("010301030407080a0b0c0f101112130000050609280165010d0e")
	want := lane
	want.Chunks, want.IndexFrom, want.IndexTo = nil, lane.HeadChunk, format.UnknownIndexEnd
	decodesTo(t, want, format.DecodeLane, value)
	key := format.LaneIndexKey(1, 4)
	turntest.Equal(t, "its index", fmt.Sprint(format.DecodeSegment(key, []byte{1, 2, 7, 4, 1})), fmt.Sprint(refs[:1]))
	turntest.Equal(t, "a segment", fmt.Sprint(format.DecodeSegment(key, format.EncodeSegment(refs))), fmt.Sprint(refs))
}

// A failure here means that existing stores would be misread.
func TestStoredBytesDoNotChange(t *testing.T) {
	const dest format.DestID = 0x102
	ready := format.Position{Space: format.SpaceReady, Priority: -2, Order: 3, LaneID: 1}
	for _, stored := range []struct {
		name  string
		bytes []byte
		want  string
	}{
		{"chunk", encodeChunk(header, entries), "0201098827046c616e6502010a8080808080808080800103024da30100fe3fa202056f746865720170016e8080c58bc6d10180a8d6b907036f776e04882703776879060200ff"},
		{"lane", lane.Encode(), "020301030407080a0b0c0f101112130000050609280165010d0e1501020001070109d004bf0400048a01"},
		{"segment", format.EncodeSegment(refs), "02020704010401d004bf0400048a01"},
		{"destination", destination.Encode(), "020275700201030405060708090a0b0c0d090e000000000000000f0401"},
		{"parked", parked.Encode(), "02046c616e65020872656a65637465640165ff3fac028080808080808080800103024da301056f746865720170016e8080c58bc6d10180a8d6b907036f776e04882703776879060200ff"},
		{"meta", meta.Encode(), "020102030406090e016210"},
		{"retained", retained.Encode(), "020102016c016901730103040506010e"},
		{"ready key", ready.Key(dest), "7201020700000000000000030000000000000001"},
		{"waiting key", lane.Position().Key(dest), "770102000000000000000f0000000000000001"},
		{"pin key", dest.PinKey("topic", "client"), "6e0102ebb5f4e5afa28b9a5826c05937b80ef1"},
		{"own id key", dest.OwnIDKey(format.FingerprintOf("id", "topic", []byte("payload"))), "6401029773ed54d5b749c40ad3d8c0874f2bad"},
	} {
		if got := hex.EncodeToString(stored.bytes); got != stored.want {
			t.Errorf("%s: got %s, want %s", stored.name, got, stored.want)
		}
	}
}

// FuzzRecords checks that no stored value can crash a decoder, and that a chunk which decodes means the same
// when it is written again.
func FuzzRecords(f *testing.F) {
	for _, value := range [][]byte{encodeChunk(header, entries), lane.Encode(), format.EncodeSegment(refs), destination.Encode(), parked.Encode(), retained.Encode(), thinned.Encode()} {
		f.Add(value)
	}
	f.Fuzz(func(t *testing.T, value []byte) {
		_, _ = format.DecodeLane(value)
		_, _ = format.DecodeDestination(value)
		_, _ = format.DecodeParked(value)
		_, _ = format.DecodeThinned(value)
		_, _ = format.DecodeThinning(value)
		_, _ = format.DecodeMeta(value)
		_, _ = format.DecodeRetained(value)
		_, _ = format.DecodeRetainedState(value)
		_, _ = format.DecodeSummary(value)
		_, _ = format.DecodeRulePeriods(value)
		_, _ = format.DecodeGarbage(value)
		_, _ = format.DecodeLaneAddress(value)
		_, _ = format.DecodeEpochs(value)
		_, _ = format.DecodeOwnID(value)
		_, _, _, _ = format.DecodeOwnIDKeys(value), format.DecodeBlobChanges(value), format.DecodePin(value), format.DecodeSegment(format.LaneIndexKey(1, 2), value)
		header, entries, err := decodeChunk(value)
		if err != nil {
			return
		}
		written := encodeChunk(header, entries)
		header, entries, err = decodeChunk(written)
		if err != nil || !bytes.Equal(encodeChunk(header, entries), written) {
			t.Fatalf("a chunk changed on being written again: %v", err)
		}
	})
}
