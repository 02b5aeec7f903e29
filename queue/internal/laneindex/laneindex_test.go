package laneindex_test

import (
	"math/rand/v2"
	"slices"
	"testing"

	"layover/queue/internal/format"
	"layover/queue/internal/laneindex"
	"layover/queue/internal/turn/turntest"
)

func list(t *testing.T, index laneindex.Index) (numbers []uint64) {
	for from := uint64(0); ; from = numbers[len(numbers)-1] + 1 {
		refs, err := index.From(from)
		turntest.Check(t, err)
		if len(refs) == 0 {
			return numbers
		}
		for _, ref := range refs {
			numbers = append(numbers, ref.Number)
		}
	}
}

// Every other seed starts with a lane of format 1.
func TestTheIndexAgreesWithAList(t *testing.T) {
	for seed := range uint64(20) {
		r, random := turntest.New(t), rand.New(rand.NewPCG(seed, 0))
		lane := format.Lane{ID: 1, HeadChunk: 1}
		index := laneindex.Index{View: r.View, Lane: &lane}
		var want []uint64
		last := uint64(0)
		for ; seed%2 == 1 && last < 30; last++ {
			lane.IndexFrom, lane.IndexTo = 1, format.UnknownIndexEnd
			r.View.Put(format.LaneIndexKey(lane.ID, last+1), []byte{1, 0, 0, 0, 0})
			want = append(want, last+1)
		}
		remove := func(at int) {
			turntest.Check(t, index.Remove(want[at]))
			want = slices.Delete(want, at, at+1)
		}
		for range 400 {
			switch action := random.IntN(10); {
			case action < 2 || len(want) == 0:
				for range 1 + random.IntN(6) {
					last += 1 + random.Uint64N(3)
					index.Add(format.ChunkRef{Number: last})
					want = append(want, last)
				}
			case action < 5:
				remove(0)
			case action < 7:
				remove(random.IntN(len(want)))
			case action < 8:
				_, err := index.Reach(want[random.IntN(len(want))])
				turntest.Check(t, err)
			default:
				r.Save(index.Spill)
				var err error
				lane, err = format.DecodeLane(lane.Encode())
				turntest.Check(t, err)
				if len(lane.Chunks) >= 3*laneindex.SegmentChunks {
					t.Fatalf("seed %d: the record lists %d chunks", seed, len(lane.Chunks))
				}
			}
			if got := list(t, index); !slices.Equal(got, want) {
				t.Fatalf("seed %d: it lists %v, not %v", seed, got, want)
			}
		}
		for len(want) > 0 {
			remove(0)
		}
		r.Save()
		turntest.Equal(t, "segments left", r.Saved(format.SpaceLaneIndex), 0)
	}
}
