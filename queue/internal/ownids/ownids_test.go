package ownids_test

import (
	"errors"
	"fmt"
	"testing"

	"layover/queue/internal/format"
	"layover/queue/internal/kv"
	"layover/queue/internal/ownids"
	"layover/queue/internal/turn/turntest"
)

func TestAnIDGoesOnceItHasLeftAndAged(t *testing.T) {
	index := ownids.New(turntest.New(t).Env, 3)
	keys := func(id string) [][]byte { return [][]byte{ownids.Key(1, id, "topic", nil)} }
	has := func(id string) bool {
		found, err := index.Has(keys(id)[0])
		turntest.Check(t, err)
		return found
	}
	index.Add(keys("stays"), nil)
	index.Add(keys("leaves"), nil)
	index.MessageLeft(keys("leaves")[0])
	for n := range 3 {
		index.Add(nil, keys(fmt.Sprint(n)))
	}
	turntest.Equal(t, "one that has left, after three others", has("leaves"), true)
	index.Add(nil, keys("fourth"))
	turntest.Equal(t, "one that has left, after four others", has("leaves"), false)
	turntest.Equal(t, "an old one that is queued", has("stays"), true)
	index.MessageLeft(keys("stays")[0])
	turntest.Equal(t, "an old one that has left", has("stays"), false)
}

func TestAFailedReadForgetsNoID(t *testing.T) {
	r := turntest.New(t)
	index, key := ownids.New(r.Env, 0), ownids.Key(1, "id", "topic", nil)
	index.Add([][]byte{key}, [][]byte{ownids.Key(2, "id", "topic", nil)})
	r.Save()
	r.Store.ReadError = errors.New("fault")
	index.Add(nil, [][]byte{ownids.Key(1, "next", "topic", nil)})
	index.MessageLeft(key)
	r.Store.ReadError = nil
	found, err := index.Has(key)
	turntest.Check(t, err)
	turntest.Equal(t, "found", found, true)
	turntest.Equal(t, "failures reported", len(r.ReadErrors), 2)
}

func TestForgottenIDsAreRemoved(t *testing.T) {
	const remembered, batch, writes, lag = 64, 4, 1000, 40
	r := turntest.New(t)
	index := ownids.New(r.Env, remembered)
	copies := func(n int) [][]byte {
		return [][]byte{ownids.Key(1, fmt.Sprint(n), "topic", nil), ownids.Key(2, fmt.Sprint(n), "topic", nil)}
	}
	for n := range writes {
		index.Add(copies(n), nil)
		index.MessageLeft(copies(n)[0])
		index.MessageLeft(copies(n - lag)[1])
		for age, want := range map[int]bool{remembered: n >= remembered, remembered + 1: false} {
			for _, key := range copies(n - age) {
				found, err := index.Has(key)
				turntest.Check(t, err)
				turntest.Equal(t, fmt.Sprintf("after write %d, the id from %d before", n, age), found, want)
			}
		}
		r.Save()
	}
	for _, space := range []byte{format.SpaceOwnID, format.SpaceOwnIDOrder} {
		records := 0
		turntest.Check(t, r.View.Each(format.SpaceStart(space), format.SpaceEnd(space), func(kv.Record) error {
			records++
			return nil
		}))
		if records > 2*(remembered+batch) {
			t.Errorf("%d records are left in the space %c", records, space)
		}
	}
}

func TestANewIDNeedsNoReadOnceThereAreMany(t *testing.T) {
	const before, after = 2000, 11_000
	r := turntest.New(t)
	key := func(n int) []byte { return ownids.Key(1, fmt.Sprint(n), "topic", nil) }
	index := ownids.New(r.Env, before+after)
	expect := func(n int, want bool) {
		found, err := index.Has(key(n))
		turntest.Check(t, err)
		if found != want {
			t.Fatalf("id %d: found is %t", n, found)
		}
	}
	for n := range before {
		index.Add([][]byte{key(n)}, nil)
	}
	r.Save()
	index = ownids.New(r.Env, before+after) // as after a restart
	for n := before; n < before+after; n++ {
		expect(n, false)
		expect(n%before, true)
		if n%2 == 0 {
			index.Add([][]byte{key(n)}, nil)
		} else {
			index.Add(nil, [][]byte{key(n)})
		}
	}
	for n := range before + after {
		expect(n, true)
	}
	r.View.ReadCost = 0
	expect(-1, false)
	turntest.Equal(t, "the cost of reads", r.View.ReadCost, 0)
}
