package main

import (
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"time"
)

// minMemoryLimit is the lowest soft memory limit that adjustMemoryLimit sets. The executable's own pages are not
// counted in it.
const minMemoryLimit = 48 << 20

// tuneRuntime fits Go's runtime to a small box, unless its own environment variables say otherwise.
func tuneRuntime() {
	// While a drain, a compaction and a sync occupy every thread, Go polls the network only every 10 ms. With a few
	// spare threads, the kernel wakes one as soon as a device's packet arrives.
	const spareThreads = 4
	if os.Getenv("GOMAXPROCS") == "" {
		runtime.GOMAXPROCS(runtime.GOMAXPROCS(0) + spareThreads)
	}
	// Most of what is live is the store's buffers, which hold no pointers, so collecting sooner costs little.
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(50)
	}
	if os.Getenv("GOMEMLIMIT") == "" {
		go adjustMemoryLimit()
	}
}

// adjustMemoryLimit keeps Go's soft memory limit a little above the live heap, for as long as the process runs, so that
// garbage does not double a busy gateway's memory. Under a fixed limit, a site that really needs more would collect
// garbage without pause.
func adjustMemoryLimit() {
	samples := []metrics.Sample{{Name: "/gc/heap/live:bytes"}, {Name: "/memory/classes/heap/stacks:bytes"}, {Name: "/memory/classes/heap/unused:bytes"}}
	for ; ; time.Sleep(200 * time.Millisecond) {
		metrics.Read(samples)
		const runtimeOverhead = 8 << 20
		// The limit also counts the gaps between objects. Once many connections have come and gone, they alone can fill the margin.
		live, stacks, gaps := samples[0].Value.Uint64(), samples[1].Value.Uint64(), samples[2].Value.Uint64()
		debug.SetMemoryLimit(int64(max(minMemoryLimit, live+max(live/2, gaps+live/6)+stacks+runtimeOverhead)))
	}
}
