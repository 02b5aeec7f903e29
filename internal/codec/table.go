package codec

// slot is the number of an entry in a table. A slot that is kept as a hint may since have been emptied or reused.
type slot uint16

// noSlot stands for something that is not in the table.
const noSlot slot = 0

// sized is a table entry that knows how many bytes it counts for against the table's budget. That size is part of the
// format, so it is the same on every platform. It is at least what the entry takes on a 64-bit heap.
type sized interface{ size() int }

// table is a dictionary within a budget of bytes. It evicts by the CLOCK algorithm, identically at both ends.
type table[T sized] struct {
	budget  int
	size    int
	entries []tableEntry[T] // slot n is at n-1
	free    []slot
	hand    int
}

type tableEntry[T sized] struct {
	value T
	size  int32 // 0 if the slot is free
	used  bool
}

// get returns the entry in a slot, or nil.
func (t *table[T]) get(s slot) T {
	if s == noSlot || int(s) > len(t.entries) {
		var none T
		return none
	}
	return t.entries[s-1].value
}

// add puts a value in a free slot. The table may then exceed its budget until the next trim, so that no entry disappears in
// the middle of a message.
func (t *table[T]) add(value T) slot {
	var s slot
	if len(t.free) > 0 {
		s, t.free = t.free[len(t.free)-1], t.free[:len(t.free)-1]
	} else {
		t.entries = append(t.entries, tableEntry[T]{})
		s = slot(len(t.entries))
	}
	t.entries[s-1].value = value
	t.touch(s)
	return s
}

// touch marks an entry as used, and updates the table's size with the entry's present size.
func (t *table[T]) touch(s slot) {
	e := &t.entries[s-1]
	size := e.value.size()
	t.size += size - int(e.size)
	e.size, e.used = int32(size), true
}

// trim evicts entries until the table is within its budget.
func (t *table[T]) trim() {
	for t.size > t.budget {
		e := &t.entries[t.hand]
		if e.size > 0 && !e.used {
			t.size -= int(e.size)
			*e = tableEntry[T]{}
			t.free = append(t.free, slot(t.hand+1))
		}
		e.used = false
		t.hand = (t.hand + 1) % len(t.entries)
	}
}

// allocation is how much n bytes count for against a budget. It allows for the heap rounding sizes up.
func allocation(n int) int {
	if n == 0 {
		return 0
	}
	return n + n/5 + 16
}
