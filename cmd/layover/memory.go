package main

import (
	"os"
	"runtime/debug"
	"runtime/metrics"
	"time"
)

// usualMemory is what Go may take while little of it is live. The program's own pages come on top.
const usualMemory = 48 << 20

// paceMemory keeps garbage from doubling a busy gateway's footprint, for as long as the process runs. A fixed limit
// would make a site that really needs more collect without pause, so this one follows what is live.
func paceMemory() {
	if os.Getenv("GOMEMLIMIT") != "" {
		return
	}
	samples := []metrics.Sample{{Name: "/gc/heap/live:bytes"}, {Name: "/memory/classes/heap/stacks:bytes"}}
	for ; ; time.Sleep(200 * time.Millisecond) {
		metrics.Read(samples)
		const runtimeOwn = 8 << 20
		live, stacks := samples[0].Value.Uint64(), samples[1].Value.Uint64()
		debug.SetMemoryLimit(int64(max(usualMemory, live+live/2+stacks+runtimeOwn)))
	}
}
