package top

import (
	"sync"

	"layover/gateway/admin/api"
	"layover/internal/printable"
)

const (
	// keptNames is how many topics, and how many devices, a bucket has rows for.
	keptNames = 200
	// A Counter tracks up to countedNames topics, and as many devices. When one more arrives, it evicts half of them.
	countedNames = 1024
	// Names that agree in their first maxNameBytes share a row.
	maxNameBytes = 200
)

// Counter counts one flow's latest messages. It is safe for concurrent use.
type Counter struct {
	mutex           sync.Mutex
	total           api.Traffic
	topics, devices tally
}

// Add counts a message.
func (c *Counter) Add(topic, device string, bytes int) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	c.total.Messages++
	c.total.Bytes += uint64(bytes)
	c.topics.add(topic, uint64(bytes))
	c.devices.add(device, uint64(bytes))
}

// take returns the counts, and starts afresh.
func (c *Counter) take() counts {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	taken := counts{Traffic: c.total, Topics: c.topics.table, Devices: c.devices.table}
	c.total, c.topics, c.devices = api.Traffic{}, tally{}, tally{}
	return taken
}

// tally is a table that takes one message at a time.
type tally struct {
	table
	index map[string]int
	last  int // the row of the last message, which is often that of the next
}

func (t *tally) add(name string, bytes uint64) {
	if t.last >= len(t.Rows) || t.Rows[t.last].Name != name {
		t.last = t.find(name)
	}
	t.Rows[t.last].Messages++
	t.Rows[t.last].Bytes += bytes
}

// find gives a name's row, and admits the name if it has none.
func (t *tally) find(name string) int {
	name = printable.Clip(name, maxNameBytes)
	if at, known := t.index[name]; known {
		return at
	}
	if t.index == nil {
		t.index = map[string]int{}
	}
	if len(t.Rows) == countedNames {
		t.trim(countedNames / 2)
		clear(t.index)
		for at, r := range t.Rows {
			t.index[r.Name] = at
		}
	}
	t.index[name] = len(t.Rows)
	t.Rows = append(t.Rows, row{Name: name, Uncounted: t.Floor})
	return len(t.Rows) - 1
}
