package bytecache_test

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"layover/queue/internal/bytecache"
	"layover/queue/internal/turn/turntest"
)

func TestTheCacheAgreesWithAMap(t *testing.T) {
	for _, limit := range []int{256 << 10, 64 << 20} {
		cache, want, random := bytecache.New(limit), map[string]string{}, rand.New(rand.NewPCG(1, 2))
		keptAll, held := true, 0
		for n := range 60_000 {
			key := fmt.Sprint(random.IntN(5000))
			value, found := cache.Take([]byte(key))
			if (found || keptAll) && string(value) != want[key] {
				t.Fatalf("%s is %q, not %q", key, value, want[key])
			}
			held -= len(want[key])
			delete(want, key)
			if random.IntN(10) > 0 {
				want[key] = strings.Repeat(fmt.Sprint(n), 1+random.IntN(60))
				held += len(want[key])
				keptAll = cache.Put([]byte(key), []byte(want[key])) && keptAll
			}
		}
		turntest.Equal(t, "it kept all", keptAll, limit > held)
		if most := min(limit, held)*4/3 + 128<<10; cache.Bytes() > most {
			t.Errorf("it takes %d bytes for %d, with a limit of %d", cache.Bytes(), held, limit)
		}
		for key := range want {
			cache.Take([]byte(key))
		}
		turntest.Equal(t, "bytes when empty", cache.Bytes(), 0)
	}
}

func TestAHugeRecordIsNotKept(t *testing.T) {
	cache := bytecache.New(1 << 20)
	turntest.Equal(t, "kept", cache.Put(make([]byte, 65_536), nil), false)
	turntest.Equal(t, "bytes", cache.Bytes(), 0)
}
