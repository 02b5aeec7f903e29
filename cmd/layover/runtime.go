package main

import (
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"time"
)

// usualMemory is what Go may take while little of it is live. The program's own pages come on top.
const usualMemory = 48 << 20

// tuneRuntime fits Go's runtime to a small box, unless its own environment variables say otherwise.
func tuneRuntime() {
	// While a drain, a compaction and a sync hold every thread, Go looks at the network only every 10 ms.
	// With a few to spare, the kernel wakes one for a device's packet at once.
	const spareThreads = 4
	if os.Getenv("GOMAXPROCS") == "" {
		runtime.GOMAXPROCS(runtime.GOMAXPROCS(0) + spareThreads)
	}
	// Most of what is live is the store's buffers, which hold no pointers, so collecting sooner costs little.
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(50)
	}
	if os.Getenv("GOMEMLIMIT") == "" {
		go paceMemory()
	}
}

// paceMemory keeps garbage from doubling a busy gateway's footprint, for as long as the process runs. A fixed limit
// would make a site that really needs more collect without pause, so this one follows what is live.
func paceMemory() {
	samples := []metrics.Sample{{Name: "/gc/heap/live:bytes"}, {Name: "/memory/classes/heap/stacks:bytes"}}
	for ; ; time.Sleep(200 * time.Millisecond) {
		metrics.Read(samples)
		const runtimeOwn = 8 << 20
		live, stacks := samples[0].Value.Uint64(), samples[1].Value.Uint64()
		debug.SetMemoryLimit(int64(max(usualMemory, live+live/2+stacks+runtimeOwn)))
	}
}
