package codec

import "slices"

const (
	// maxDistance is how far back a match may start.
	maxDistance = 32 << 10
	// chunkBytes is how much of a text is coded at a time, which bounds the window whatever the text's length.
	chunkBytes = 16 << 10
	maxWindow  = maxDistance + chunkBytes
	minMatch   = 3
)

// The bit lengths that the integers of a text are expected to have.
const (
	expectedTextLength = 6
	expectedLiterals   = 1
	expectedMatch      = 3
	expectedDistance   = 11
)

// textModel codes any bytes by LZ77, against the texts that came before.
type textModel struct {
	window   []byte
	distance int // of the last match

	sameLength, raw probability
	toEnd           [2]probability // by whether the chunk has had a match
	sameDistance    [2]probability // by whether literals came between
	literals        [4][256]probability

	lengths, literalCounts, matchLengths, distances integerModel
}

// sequence is some literal bytes and the match that follows them. At the end of a chunk there may be no match.
type sequence struct {
	literals, length, distance int
}

// codeText codes bytes that have no series. lastLength predicts their length, and is updated to it.
func (m *model) codeText(lastLength *int, data []byte) []byte {
	t, c := &m.text, &m.rangeCoder
	length := uint64(*lastLength)
	same := c.bit(&t.sameLength, len(data) == *lastLength)
	if !same {
		length = t.lengths.code(c, uint64(len(data)), expectedTextLength)
	}
	m.spend(length)
	if c.err != nil {
		return nil
	}
	*lastLength = int(length)

	var decoded []byte
	for done := 0; done < *lastLength && c.err == nil; {
		n := min(*lastLength-done, chunkBytes)
		start := t.extend(n)
		if c.decoding {
			t.codeChunk(c, start, nil, false)
			decoded = append(decoded, t.window[start:]...)
		} else {
			copy(t.window[start:], data[done:])
			sequences := m.matcher.match(t.window, start, t.distance)
			t.codeChunk(c, start, sequences, literalsLookRandom(t.window[start:], sequences))
		}
		done += n
	}
	if c.decoding {
		return decoded
	}
	return data
}

// extend makes room for n more bytes at the end of the window, and returns where they start.
func (t *textModel) extend(n int) int {
	if len(t.window)+n > maxWindow {
		t.window = slices.Delete(t.window, 0, len(t.window)-maxDistance)
	}
	start := len(t.window)
	if start+n > cap(t.window) {
		t.window = append(make([]byte, 0, min(2*(start+n), maxWindow)), t.window...)
	}
	t.window = t.window[:start+n]
	return start
}

// codeChunk codes the window from start to its end. Raw literals take 8 bits each, and little time.
func (t *textModel) codeChunk(c *rangeCoder, start int, sequences []sequence, raw bool) {
	raw = c.bit(&t.raw, raw)
	for at, end := start, len(t.window); at < end && c.err == nil; {
		var s sequence
		if !c.decoding {
			s, sequences = sequences[0], sequences[1:]
		}
		toEnd := c.bit(&t.toEnd[boolIndex(at > start)], s.length == 0)
		if toEnd {
			t.codeLiterals(c, at, end, raw)
			return
		}
		literals := t.literalCounts.code(c, uint64(s.literals), expectedLiterals)
		extra := t.matchLengths.code(c, uint64(s.length-minMatch), expectedMatch)
		distance := uint64(t.distance)
		same := c.bit(&t.sameDistance[boolIndex(literals > 0)], s.distance == t.distance)
		if !same {
			distance = t.distances.code(c, uint64(s.distance), expectedDistance)
		}
		if max(literals, extra) > chunkBytes || int(literals+extra)+minMatch > end-at {
			c.corrupt("a match runs past the end of its text")
			return
		}
		matchAt, length := at+int(literals), int(extra)+minMatch
		if distance == 0 || distance > uint64(min(matchAt, maxDistance)) {
			c.corrupt("a match starts outside the window")
			return
		}
		t.distance = int(distance)
		t.codeLiterals(c, at, matchAt, raw)
		at = matchAt + length
		for i := matchAt; c.decoding && i < at; {
			// A match may overlap its own output, so only what is already there is copied at a time.
			i += copy(t.window[i:at], t.window[matchAt-t.distance:i])
		}
	}
}

func (t *textModel) codeLiterals(c *rangeCoder, from, to int, raw bool) {
	w := t.window
	if raw {
		for ; from+1 < to; from += 2 {
			pair := c.rawBits(uint64(w[from])<<8|uint64(w[from+1]), 16)
			w[from], w[from+1] = byte(pair>>8), byte(pair)
		}
		if from < to {
			w[from] = byte(c.rawBits(uint64(w[from]), 8))
		}
		return
	}
	for i := from; i < to; i++ {
		context := 0
		if i > 0 {
			context = literalContext(w[i-1])
		}
		w[i] = byte(c.tree(t.literals[context][:], uint64(w[i]), 8))
	}
}

func literalContext(previous byte) int {
	switch {
	case previous >= '0' && previous <= '9':
		return 1
	case previous >= 'a' && previous <= 'z':
		return 2
	case previous >= 'A' && previous <= 'Z':
		return 3
	}
	return 0
}
