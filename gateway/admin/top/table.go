package top

import (
	"cmp"
	"slices"
	"strings"

	"layover/gateway/admin/api"
)

// row is one name's traffic since it was last admitted to a table.
type row struct {
	Name     string `json:"n"`
	Messages uint64 `json:"m"`
	Bytes    uint64 `json:"b"`
	// Uncounted is an upper bound on the bytes that the name had before it was admitted, which Bytes leaves out.
	Uncounted uint64 `json:"u,omitempty"`
}

func (r row) mostBytes() uint64 { return r.Bytes + r.Uncounted }

// table holds the names with the most bytes. It is the Space-Saving summary, with names evicted in batches.
type table struct {
	Rows []row `json:"rows,omitempty"`
	// Floor is the most bytes that a name with no row can have had.
	Floor uint64 `json:"floor,omitempty"`
}

// trim cuts the table down to keep rows. It keeps those with the highest upper bound on their bytes.
func (t *table) trim(keep int) {
	if len(t.Rows) <= keep {
		return
	}
	slices.SortFunc(t.Rows, func(a, b row) int { return cmp.Compare(b.mostBytes(), a.mostBytes()) })
	t.Floor = max(t.Floor, t.Rows[keep].mostBytes())
	clear(t.Rows[keep:])
	t.Rows = t.Rows[:keep]
}

// sum adds up tables, and leaves them unchanged.
func sum(tables ...table) (total table) {
	for _, t := range tables {
		total.Floor += t.Floor
	}
	index := map[string]int{}
	for _, t := range tables {
		for _, r := range t.Rows {
			at, known := index[r.Name]
			if !known {
				at, index[r.Name] = len(total.Rows), len(total.Rows)
				total.Rows = append(total.Rows, row{Name: r.Name, Uncounted: total.Floor})
			}
			// A new row starts with the sum of all the floors as Uncounted, as if every table had missed the name. This
			// table does have the name, so replace its floor with the row's own Uncounted, which is a tighter bound.
			into := &total.Rows[at]
			into.Messages, into.Bytes, into.Uncounted = into.Messages+r.Messages, into.Bytes+r.Bytes, into.Uncounted-t.Floor+r.Uncounted
		}
	}
	return total
}

// plus returns the sum of two tables, at the size that a bucket keeps.
func (t table) plus(other table) table {
	if len(other.Rows) == 0 {
		return t
	}
	total := sum(t, other)
	total.trim(keptNames)
	total.Rows = slices.Clone(total.Rows) // without the spare capacity
	return total
}

// ranking lists up to limit rows, and puts the rest of the total in Other. It reorders the table.
func (t table) ranking(total api.Traffic, limit int) api.Ranking {
	slices.SortFunc(t.Rows, func(a, b row) int { return cmp.Or(cmp.Compare(b.Bytes, a.Bytes), strings.Compare(a.Name, b.Name)) })
	ranking := api.Ranking{Rows: []api.Ranked{}, Other: total}
	for _, r := range t.Rows[:min(limit, len(t.Rows))] {
		ranking.Rows = append(ranking.Rows, api.Ranked{Name: r.Name, Traffic: api.Traffic{Messages: r.Messages, Bytes: r.Bytes}, UncountedBytes: r.Uncounted})
		ranking.Other.Messages -= r.Messages
		ranking.Other.Bytes -= r.Bytes
	}
	return ranking
}
