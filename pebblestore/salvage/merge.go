package salvage

import (
	"bytes"
	"cmp"
	"container/heap"
	"encoding/binary"
	"math"
	"slices"

	"layover/pebblestore/internal/raw"
)

// source gives entries in key order: a table's, a block at a time, or those of the logs.
type source struct {
	name    string
	table   *raw.Table // nil for the logs
	next    int        // its next block
	entries []raw.Entry
	// key is that of its next entry. It is known before the first block is loaded.
	key []byte
}

// load reads on until there is an entry, or nothing is left.
func (s *source) load() (err error) {
	for ; err == nil && len(s.entries) == 0 && s.table != nil && s.next < s.table.Blocks(); s.next++ {
		s.entries, err = s.table.Block(s.next)
	}
	if len(s.entries) > 0 {
		s.key = s.entries[0].Key
	}
	return err
}

// merge yields the newest version of each key. It needs no manifest, since every version has its sequence
// number, and holds a block only of the tables that span the current key.
type merge struct {
	sources  sourceHeap
	finished []*source // those that have nothing more
}

func (m *merge) next() (newest raw.Entry, ok bool, err error) {
	for len(m.sources) > 0 && (!ok || bytes.Equal(m.sources[0].key, newest.Key)) {
		s := m.sources[0]
		if len(s.entries) > 0 {
			// Entries in Pebble's bottom level all have the sequence number zero. In such a tie the newer file wins,
			// because the heap yields it later.
			if !ok || s.entries[0].Seq >= newest.Seq {
				newest, ok = s.entries[0], true
			}
			s.entries = s.entries[1:]
		}
		if err := s.load(); err != nil {
			return raw.Entry{}, false, err
		}
		if len(s.entries) > 0 {
			heap.Fix(&m.sources, 0)
		} else {
			m.finished = append(m.finished, heap.Pop(&m.sources).(*source))
		}
	}
	return newest, ok, nil
}

type sourceHeap []*source

func (h sourceHeap) Len() int      { return len(h) }
func (h sourceHeap) Swap(i, j int) { h[i], h[j] = h[j], h[i] }
func (h *sourceHeap) Push(s any)   { *h = append(*h, s.(*source)) }

func (h sourceHeap) Less(i, j int) bool {
	return cmp.Or(bytes.Compare(h[i].key, h[j].key), cmp.Compare(h[i].name, h[j].name)) < 0
}

func (h *sourceHeap) Pop() any {
	last := (*h)[len(*h)-1]
	*h = (*h)[:len(*h)-1]
	return last
}

// survey is what a first reading of all the files finds.
type survey struct {
	merge
	damaged   []string
	lostBytes int64
	// exact says that the mirror is as new as anything else.
	exact bool
}

func (r *repair) survey() (*survey, error) {
	names, err := r.files.List(r.salvageDir)
	if err != nil {
		return nil, err
	}
	slices.Sort(names)
	found, flushed := &survey{}, uint64(0)
	tables := slices.DeleteFunc(slices.Clone(names), func(name string) bool { return !raw.IsTable(name) })
	for i, name := range tables {
		r.report(stepCheck, int64(i), int64(len(tables)))
		table, err := raw.OpenTable(r.files, r.files.PathJoin(r.salvageDir, name))
		if err != nil {
			return nil, err
		}
		first := source{table: table}
		saves, err := savesIn(table)
		if err := cmp.Or(err, first.load()); err != nil {
			return nil, err
		}
		heap.Push(&found.sources, &source{name: name, table: table, key: first.key})
		if !raw.IsAdopted(name) {
			flushed = max(flushed, saves)
		}
		if table.Damaged {
			found.damaged = append(found.damaged, name)
			found.lostBytes += table.LostBytes
		}
	}
	return found, r.surveyLogs(found, names, flushed)
}

// savesIn is the number of the latest save that a table records, or zero. Its key sorts last.
func savesIn(table *raw.Table) (saves uint64, err error) {
	var entries []raw.Entry
	for index := table.Blocks() - 1; index >= 0 && len(entries) == 0 && err == nil; index-- {
		entries, err = table.Block(index)
	}
	if at := slices.IndexFunc(entries, func(e raw.Entry) bool { return string(e.Key) == raw.SavesKey }); at >= 0 {
		saves, _ = binary.Uvarint(entries[at].Value)
	}
	return saves, err
}

// surveyLogs adds the mirror, and the saves that are only in the logs, to the merge. last is the number of the latest save that
// the tables have.
func (r *repair) surveyLogs(found *survey, names []string, last uint64) error {
	// Adopted files come from a repair that was given up (see startOver). They have save numbers of their own, which cannot be
	// compared with those of the old store's logs.
	own := slices.DeleteFunc(slices.Clone(names), raw.IsAdopted)
	adopted := slices.DeleteFunc(slices.Clone(names), func(name string) bool { return !raw.IsAdopted(name) })
	copied, err := raw.ReadLogs(r.files, r.salvageDir, adopted)
	if err != nil {
		return err
	}
	saves, err := raw.ReadLogs(r.files, r.salvageDir, own)
	if err != nil {
		return err
	}
	mirror, err := raw.ReadMirror(r.files, r.salvageDir)
	if err != nil {
		return err
	}
	recent := &source{}
	for _, save := range copied {
		recent.entries = append(recent.entries, save.Entries()...)
	}
	for _, save := range saves {
		if save.Number > last {
			recent.entries, last = append(recent.entries, save.Entries()...), save.Number
		}
	}
	// An up-to-date mirror outranks every other version of its records. One that is behind is used only where there is
	// no other version.
	rank := uint64(0)
	found.exact = mirror.Saves >= max(last, 1)
	if found.exact {
		rank = math.MaxUint64
	}
	for key, value := range mirror.Records {
		recent.entries = append(recent.entries, raw.Entry{Key: []byte(key), Value: value, Seq: rank})
	}
	slices.SortFunc(recent.entries, func(a, b raw.Entry) int { return bytes.Compare(a.Key, b.Key) })
	err = recent.load()
	heap.Push(&found.sources, recent)
	return err
}
