package queue

import (
	"bytes"
	"reflect"
	"testing"
	"time"
)

func sampleChunk() *chunk {
	k := &chunk{lane: &lane{name: "lane", dest: &destination{id: 1}, laneRecord: laneRecord{id: 9}}, expiryDue: 5000}
	received := arrival{nonce: 1 << 63, at: Moment{Boot: 3, Run: 77}, wall: -5, basis: timeUncertain}
	k.entries = []*entry{
		{seq: 10, received: received, chunk: k, Message: Message{Topic: "lane", Payload: []byte{}}},
		{seq: 300, received: received, chunk: k, fixedID: "own", indexed: true, Message: Message{
			Topic: "other", Payload: []byte{0, 0xff}, Retain: true, Properties: []byte("p"), Note: []byte("n"),
			TTL: time.Hour, Expiry: time.Second, LatestOnly: true,
		}},
	}
	return k
}

func TestChunkKeepsEveryField(t *testing.T) {
	want := sampleChunk()
	got := &chunk{}
	if laneID, err := got.decode(want.encode(), 0); err != nil || laneID != 9 || len(got.entries) != 2 {
		t.Fatalf("lane %d, %d entries, %v", laneID, len(got.entries), err)
	}
	for i, e := range got.entries {
		if e.chunk = want; !reflect.DeepEqual(e, want.entries[i]) {
			t.Errorf("got %+v, want %+v", e, want.entries[i])
		}
	}
}

// FuzzRecords checks that no stored value can crash a decoder, and that a chunk which decodes means the same
// when it is written again.
func FuzzRecords(f *testing.F) {
	f.Add(sampleChunk().encode())
	f.Add((&laneRecord{id: 1, frozen: []frozenTimes{{1, 2}}}).encode())
	f.Add((&destination{name: "up"}).encode())
	f.Add((&parkedRecord{entry: *sampleChunk().entries[1]}).encode())
	f.Fuzz(func(t *testing.T, value []byte) {
		_, _, _ = new(laneRecord).decode(value), new(destination).decode(value), new(parkedRecord).decode(value)
		k := sampleChunk()
		if _, err := k.decode(value, 0); err != nil {
			return
		}
		written := k.encode()
		if _, err := k.decode(written, 0); err != nil || !bytes.Equal(k.encode(), written) {
			t.Fatalf("a chunk changed on being written again: %v", err)
		}
	})
}
