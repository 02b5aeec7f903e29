package codec

import (
	"encoding/binary"
	"math/bits"
)

const (
	hashBits = 14
	// hashedBytes is the length of the shortest match at a new distance.
	hashedBytes = 4
	// maxCandidates is how many earlier places are tried for a match.
	maxCandidates = 6
)

// matcher finds an encoder's LZ77 matches with hash chains. Positions count all text so far, modulo 1<<16. A stale
// one is harmless, since each candidate is compared with the window.
type matcher struct {
	newest    [1 << hashBits]uint16
	older     [maxDistance]uint16
	position  uint16 // of the next chunk
	sequences []sequence
}

// match splits the window from start into sequences, which last until the next call.
func (m *matcher) match(window []byte, start, lastDistance int) []sequence {
	m.sequences = m.sequences[:0]
	base := m.position - uint16(start)
	m.position += uint16(len(window) - start)
	pending, last := start, len(window)-hashedBytes
	for at := start; at <= last; {
		length, distance := m.longest(window, at, base, lastDistance)
		m.insert(window, at, base)
		if length == 0 {
			// The longer nothing has matched, the more is skipped, so that random bytes take little time.
			at += 1 + (at-pending)>>6
			continue
		}
		for i := at + 1; i < at+length && i <= last; i++ {
			m.insert(window, i, base)
		}
		for at > pending && at > distance && window[at-1] == window[at-1-distance] {
			at, length = at-1, length+1
		}
		m.sequences = append(m.sequences, sequence{at - pending, length, distance})
		at += length
		pending, lastDistance = at, distance
	}
	if pending < len(window) {
		m.sequences = append(m.sequences, sequence{literals: len(window) - pending})
	}
	return m.sequences
}

func (m *matcher) insert(window []byte, at int, base uint16) {
	position, newest := base+uint16(at), &m.newest[hashAt(window, at)]
	m.older[position%maxDistance], *newest = *newest, position
}

// longest returns the best match at a place, or a length of 0.
func (m *matcher) longest(window []byte, at int, base uint16, lastDistance int) (length, distance int) {
	toBeat := hashedBytes - 1
	if lastDistance > 0 && lastDistance <= at {
		n := commonPrefix(window[at:], window[at-lastDistance:])
		if n >= minMatch {
			// A new distance costs about two bytes more.
			length, distance, toBeat = n, lastDistance, n+2
		}
	}
	candidate, nearer := m.newest[hashAt(window, at)], 0
	for range maxCandidates {
		d := int(base + uint16(at) - candidate)
		if d <= nearer || d > min(at, maxDistance) {
			break
		}
		n := commonPrefix(window[at:], window[at-d:])
		if n > toBeat {
			length, distance, toBeat = n, d, n
		}
		candidate, nearer = m.older[candidate%maxDistance], d
	}
	return length, distance
}

func hashAt(window []byte, at int) uint32 {
	return binary.LittleEndian.Uint32(window[at:]) * 2654435761 >> (32 - hashBits)
}

// commonPrefix needs b to be at least as long as a.
func commonPrefix(a, b []byte) int {
	n := 0
	for ; n+8 <= len(a); n += 8 {
		difference := binary.LittleEndian.Uint64(a[n:]) ^ binary.LittleEndian.Uint64(b[n:])
		if difference != 0 {
			return n + bits.TrailingZeros64(difference)/8
		}
	}
	for n < len(a) && a[n] == b[n] {
		n++
	}
	return n
}

// literalsLookRandom reports whether modelling a chunk's literals would gain nothing. That is so if over a quarter of them
// are not ASCII, and pairs of equal bytes are at most about twice as common among them as in random data.
func literalsLookRandom(chunk []byte, sequences []sequence) bool {
	var counts [256]uint16
	var total, high, pairs int
	for _, s := range sequences {
		for _, b := range chunk[:s.literals] {
			pairs += int(counts[b])
			counts[b]++
			high += int(b >> 7)
		}
		total += s.literals
		chunk = chunk[s.literals+s.length:]
	}
	return high > total/4 && pairs <= total*total/256+2
}
