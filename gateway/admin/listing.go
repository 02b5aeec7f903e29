package admin

import (
	"cmp"
	"maps"
	"slices"
	"strings"
)

// maxDepth is how far into a sorted list a page may reach. It bounds the memory of a listing, however long the list.
const maxDepth = 10_000

// orders are the ways to sort one kind of item, by the names that the sort parameter takes.
type orders[T any] map[string]func(a, b T) int

// listing is a request for one page of a searched and sorted list.
type listing[T any] struct {
	search        search
	sort          string
	reverse       bool
	offset, limit int
	compare       func(a, b T) int
}

// listingOf reads the parameters that every list takes.
func listingOf[T any](q *query, orders orders[T], defaultSort string) listing[T] {
	l := listing[T]{
		search: searchFor(q.text("search")), sort: cmp.Or(q.text("sort"), defaultSort), reverse: q.flag("reverse"),
		offset: int(min(q.number("offset", 0), maxDepth)), limit: q.limit(),
	}
	forward := orders[l.sort]
	l.compare = forward
	if l.reverse {
		l.compare = func(a, b T) int { return forward(b, a) }
	}
	if forward == nil {
		q.err = badRequest("the sort must be one of: %s", strings.Join(slices.Sorted(maps.Keys(orders)), ", "))
	} else if q.err == nil && l.depth() > maxDepth {
		q.err = badRequest("offset and limit reach no further than %d; search, or reverse the order", maxDepth)
	}
	return l
}

// depth is how many items must be sorted to find the page.
func (l listing[T]) depth() int { return l.offset + l.limit }

// page sorts items in place, and returns the part that was asked for. It is never nil.
func (l listing[T]) page(items []T) []T {
	slices.SortStableFunc(items, l.compare)
	return append([]T{}, items[min(len(items), l.offset):min(len(items), l.depth())]...)
}

// search is text to look for, in lower case. An empty one finds everything.
type search string

func searchFor(text string) search { return search(strings.ToLower(strings.TrimSpace(text))) }

// finds reports whether any of an item's texts contains the search, in any case.
func (s search) finds(texts ...string) bool {
	return s == "" || slices.ContainsFunc(texts, func(text string) bool { return strings.Contains(strings.ToLower(text), string(s)) })
}

// firstN keeps the first n of any number of items, in one sort order, and counts them all. The sort is stable.
type firstN[T any] struct {
	n       int
	compare func(a, b T) int
	items   []T
	total   int
	trimmed bool
}

func (f *firstN[T]) add(item T) {
	f.total++
	if f.trimmed && f.compare(item, f.items[f.n-1]) >= 0 {
		return
	}
	f.items = append(f.items, item)
	if len(f.items) == 2*f.n {
		f.items, f.trimmed = f.sorted(), true
	}
}

func (f *firstN[T]) sorted() []T {
	slices.SortStableFunc(f.items, f.compare)
	return slices.Delete(f.items, min(len(f.items), f.n), len(f.items))
}
