// Package storetest checks storage adapters against queue.Store's contract, and helps tests to make a
// store fail.
package storetest

import (
	"bytes"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	"layover/queue"
)

// Factory makes an empty store. reopen closes the store and opens what it left; one that keeps nothing
// on disk returns itself.
type Factory func(t *testing.T) (store queue.Store, reopen func() queue.Store)

// Run checks the whole contract.
func Run(t *testing.T, factory Factory) {
	for name, check := range map[string]func(*testing.T, queue.Store, func() queue.Store){
		"a missing key is not an error":     missingKey,
		"an empty value is a value":         emptyValue,
		"the last change to a key wins":     lastChangeWins,
		"the caller owns the bytes":         callerOwnsBytes,
		"a page ends on either limit":       pageLimits,
		"a big value is kept whole":         bigValue,
		"it agrees with a map when shaken":  agreesWithMap,
		"a queue's backlog outlives a stop": carriesQueue,
	} {
		t.Run(name, func(t *testing.T) {
			store, reopen := factory(t)
			check(t, store, reopen)
		})
	}
}

func put(key, value string) queue.Change { return queue.Change{Key: []byte(key), Value: []byte(value)} }
func remove(key string) queue.Change     { return queue.Change{Key: []byte(key), Delete: true} }

func save(t *testing.T, store queue.Store, changes ...queue.Change) {
	t.Helper()
	if err := store.Save(changes); err != nil {
		t.Fatalf("Save: %v", err)
	}
}

func expect(t *testing.T, store queue.Store, key, want string, wantFound bool) {
	t.Helper()
	value, found, err := store.Get([]byte(key))
	if err != nil || found != wantFound || string(value) != want {
		t.Fatalf("Get(%q) = %.40q, %v, %v; want %.40q, %v", key, value, found, err, want, wantFound)
	}
}

func scan(t *testing.T, store queue.Store, span queue.Span) queue.Page {
	t.Helper()
	page, err := store.Scan(span)
	if err != nil {
		t.Fatalf("Scan: %v", err)
	}
	return page
}

func missingKey(t *testing.T, store queue.Store, _ func() queue.Store) {
	save(t, store, remove("never there"))
	expect(t, store, "never there", "", false)
}

func emptyValue(t *testing.T, store queue.Store, reopen func() queue.Store) {
	save(t, store, queue.Change{Key: []byte("flag")})
	expect(t, reopen(), "flag", "", true)
}

func lastChangeWins(t *testing.T, store queue.Store, reopen func() queue.Store) {
	changes := []queue.Change{put("a", "1"), remove("a"), remove("b"), put("b", "1"), put("b", "2")}
	save(t, store, changes...)
	save(t, store, changes...) // as after a save that failed, but had landed
	store = reopen()
	expect(t, store, "a", "", false)
	expect(t, store, "b", "2", true)
}

func callerOwnsBytes(t *testing.T, store queue.Store, _ func() queue.Store) {
	change := put("key", "value")
	save(t, store, change)
	clear(change.Key)
	clear(change.Value)
	value, _, _ := store.Get([]byte("key"))
	clear(value)
	for _, record := range scan(t, store, queue.Span{From: []byte("a"), To: []byte("z"), MaxRecords: 9, MaxBytes: 99}).Records {
		clear(record.Key)
		clear(record.Value)
	}
	expect(t, store, "key", "value", true)
}

func pageLimits(t *testing.T, store queue.Store, _ func() queue.Store) {
	save(t, store, put("a", "123"), put("b", "123"), put("c", "123"), put("d", "123"))
	for _, c := range []struct {
		maxRecords, maxBytes int
		keys                 string
		more                 bool
	}{{9, 99, "abc", false}, {2, 99, "ab", true}, {9, 5, "ab", true}, {9, 1, "a", true}} {
		page := scan(t, store, queue.Span{From: []byte("a"), To: []byte("d"), MaxRecords: c.maxRecords, MaxBytes: c.maxBytes})
		keys := ""
		for _, record := range page.Records {
			keys += string(record.Key)
		}
		if keys != c.keys || page.More != c.more {
			t.Errorf("%+v: got keys %q, more %v", c, keys, page.More)
		}
	}
}

func bigValue(t *testing.T, store queue.Store, reopen func() queue.Store) {
	value := make([]byte, 5<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(value)
	save(t, store, queue.Change{Key: []byte("big"), Value: value})
	expect(t, reopen(), "big", string(value), true)
}

func agreesWithMap(t *testing.T, store queue.Store, reopen func() queue.Store) {
	random := rand.New(rand.NewPCG(1, 2))
	someKey := func() []byte {
		key := make([]byte, 1+random.IntN(3))
		for i := range key {
			key[i] = []byte{0, 1, 'k', 0xff}[random.IntN(4)]
		}
		return key
	}
	model := map[string][]byte{}
	for round := range 200 {
		var changes []queue.Change
		for range 1 + random.IntN(8) {
			change := queue.Change{Key: someKey(), Delete: random.IntN(3) == 0}
			if change.Delete {
				change.Freed = random.IntN(2) * 100
				delete(model, string(change.Key))
			} else {
				change.Value = someKey()
				model[string(change.Key)] = change.Value
			}
			changes = append(changes, change)
		}
		save(t, store, changes...)
		if round%50 == 49 {
			store = reopen()
		}
		from, to := someKey(), someKey()
		if bytes.Compare(from, to) > 0 {
			from, to = to, from
		}
		var want []queue.Record
		for _, key := range slices.Sorted(maps.Keys(model)) {
			if key >= string(from) && key < string(to) {
				want = append(want, queue.Record{Key: []byte(key), Value: model[key]})
			}
		}
		got := scan(t, store, queue.Span{From: from, To: to, MaxRecords: 999, MaxBytes: 99999}).Records
		if !slices.EqualFunc(got, want, func(a, b queue.Record) bool { return bytes.Equal(a.Key, b.Key) && bytes.Equal(a.Value, b.Value) }) {
			t.Fatalf("round %d, %q to %q: got %q, want %q", round, from, to, got, want)
		}
	}
}

func carriesQueue(t *testing.T, store queue.Store, reopen func() queue.Store) {
	q, err := queue.Open(store, queue.Options{})
	if err != nil {
		t.Fatal(err)
	}
	const sent = "abcdef"
	for _, letter := range []byte(sent) {
		q.Submit(queue.Write{Messages: []queue.Message{{Upstream: "up", Lane: "lane", Topic: "t", Payload: []byte{letter}}}}, nil)
	}
	if err := q.Close(); err != nil {
		t.Fatal(err)
	}
	if q, err = queue.Open(reopen(), queue.Options{}); err != nil {
		t.Fatal(err)
	}
	defer q.Close()
	batch, err := q.Attach("up", queue.LinkOptions{}).Take(t.Context(), queue.Budget{Messages: 99, Bytes: 999})
	var got []byte
	for _, delivery := range batch {
		got = append(got, delivery.Payload...)
	}
	if err != nil || string(got) != sent {
		t.Fatalf("got %q, %v; want %q", got, err, sent)
	}
}
