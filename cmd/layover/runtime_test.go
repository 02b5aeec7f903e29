package main

import "testing"

func TestTheCollectorFollowsTheHeap(t *testing.T) {
	const MiB = 1 << 20
	for _, c := range []struct {
		name    string
		use     heapUse
		percent int
		limit   int64
	}{
		{"before the first collection", heapUse{}, 100, 48 * MiB},
		{"quiet", heapUse{live: 10 * MiB}, 10, 48 * MiB},
		{"busy", heapUse{live: 16 * MiB, perSecond: 200 * MiB}, 50, 48 * MiB},
		{"busy and big", heapUse{live: 300 * MiB, perSecond: 200 * MiB}, 34, 458 * MiB},
		{"quiet and big", heapUse{live: 300 * MiB}, 1, 458 * MiB},
		{"after many connections", heapUse{live: 60 * MiB, gaps: 90 * MiB, stacks: 2 * MiB}, 2, 170 * MiB},
	} {
		if percent, limit := c.use.gcPercent(), c.use.memoryLimit(); percent != c.percent || limit != c.limit {
			t.Errorf("%s: %d%% and %d bytes, want %d%% and %d", c.name, percent, limit, c.percent, c.limit)
		}
	}
}
