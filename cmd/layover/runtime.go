package main

import (
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"time"
)

// tuneRuntime fits Go's runtime to a small box, unless its own environment variables say otherwise.
func tuneRuntime() {
	// While a drain, a compaction and a sync occupy every thread, Go polls the network only every 10 ms. With a few
	// spare threads, the kernel wakes one as soon as a device's packet arrives.
	const spareThreads = 4
	if os.Getenv("GOMAXPROCS") == "" {
		runtime.GOMAXPROCS(runtime.GOMAXPROCS(0) + spareThreads)
	}
	if os.Getenv("GOGC") == "" && os.Getenv("GOMEMLIMIT") == "" {
		go paceCollector()
	}
}

// The garbage that may gather between two collections is what a second allocates, within these bounds. So a quiet
// gateway stays small, and a busy one does not spend its time collecting.
const (
	minGarbage = 1 << 20
	// maxGarbage gives way to a third of the live heap, where that is more.
	maxGarbage = 8 << 20
)

// minMemoryLimit is the lowest soft memory limit. The program's own pages are not counted in it.
const minMemoryLimit = 48 << 20

// heapUse is in bytes.
type heapUse struct {
	live, stacks uint64
	gaps         uint64 // between objects
	perSecond    uint64 // allocated
}

// gcPercent is the garbage allowed, in the form that Go takes it.
func (h heapUse) gcPercent() int {
	const goDefault = 100
	garbage := min(max(h.perSecond, minGarbage), max(maxGarbage, h.live/3))
	return int(min(1+100*garbage/(1+h.live), goDefault))
}

// memoryLimit is a little above the live heap, so that Go returns what it has freed. Under a fixed limit, a site that
// really needs more would collect garbage without pause.
func (h heapUse) memoryLimit() int64 {
	const runtimeOverhead = 8 << 20
	// The limit also counts the gaps. Once many connections have come and gone, they alone can fill the margin.
	return int64(max(minMemoryLimit, h.live+max(h.live/2, h.gaps+h.live/6)+h.stacks+runtimeOverhead))
}

// paceCollector keeps the garbage collector's settings in step with the heap, for as long as the process runs.
func paceCollector() {
	const looksPerSecond = 5
	samples := []metrics.Sample{
		{Name: "/gc/heap/live:bytes"}, {Name: "/memory/classes/heap/stacks:bytes"},
		{Name: "/memory/classes/heap/unused:bytes"}, {Name: "/gc/heap/allocs:bytes"},
	}
	debug.SetGCPercent(50)
	debug.SetMemoryLimit(minMemoryLimit)
	var allocated uint64
	for range time.Tick(time.Second / looksPerSecond) {
		metrics.Read(samples)
		before := allocated
		allocated = samples[3].Value.Uint64()
		use := heapUse{
			live: samples[0].Value.Uint64(), stacks: samples[1].Value.Uint64(), gaps: samples[2].Value.Uint64(),
			perSecond: (allocated - before) * looksPerSecond,
		}
		debug.SetGCPercent(use.gcPercent())
		debug.SetMemoryLimit(use.memoryLimit())
	}
}
