package rebuild_test

import (
	"testing"

	"layover/queue/internal/attempt"
	"layover/queue/internal/format"
	"layover/queue/internal/lanes"
	"layover/queue/internal/lanes/lanestest"
	"layover/queue/internal/rebuild"
	"layover/queue/internal/turn/turntest"
)

// threeChunks saves a lane whose messages 1, 2 and 3 are in the chunks of those numbers.
func threeChunks(t *testing.T) *lanestest.Rig {
	r := lanestest.New(t)
	for _, payload := range []string{"1", "2", "3"} {
		r.Queue("a", payload)
		r.Save()
	}
	return r
}

// run rebuilds the rig's store, and opens it again.
func run(t *testing.T, r *lanestest.Rig) (damaged uint64) {
	damaged, err := rebuild.Run(r.Store, true)
	turntest.Check(t, err)
	r.Crash()
	return damaged
}

func TestAMissingChunkIsCountedAndTheRestIndexed(t *testing.T) {
	r := threeChunks(t)
	nextSeq := r.Meta.NextSeq
	r.View.Delete(format.ChunkKey(2))
	r.View.Delete(r.Up.ID.LaneKey("a"))
	r.Save()
	turntest.Equal(t, "damaged", run(t, r), 1)
	turntest.Equal(t, "damaged after a second run", run(t, r), 1)
	turntest.Equal(t, "numbers have moved on", r.Meta.NextSeq > nextSeq, true)
	turntest.Equal(t, "ready lanes", r.Saved(format.SpaceReady), 1)
	turntest.Equal(t, "delivered", r.Drain("a"), "13")
}

func TestAChunkBelowTheFloorIsDeleted(t *testing.T) {
	r := threeChunks(t)
	first, _, err := r.Store.Get(format.ChunkKey(1))
	turntest.Check(t, err)
	var h lanes.Holder
	e := r.Send(&h, r.Lane("a"))
	r.Lane("a").Settle(&h, e, e.Send.Number, attempt.Outcome{Verdict: attempt.Done})
	r.View.Put(format.ChunkKey(1), first) // its deletion is lost
	r.Save()
	turntest.Equal(t, "damaged", run(t, r), 0)
	turntest.Equal(t, "chunks", r.Saved(format.SpaceChunk), 2)
	turntest.Equal(t, "delivered", r.Drain("a"), "23")
}
