package codec

import "math/bits"

// integerModel codes an integer as its bit length, counted up or down from an expected length, and then its bits.
type integerModel struct {
	expected, longer probability
	stop             [2][12]probability // by direction, and distance from the expected length
	leading          [7][4]probability  // the two bits after the leading 1, by length minus the expected length
	negative         [4]probability     // by the last two signs
}

func (m *integerModel) code(c *rangeCoder, value uint64, expected int) uint64 {
	length := m.codeLength(c, bits.Len64(value), expected)
	if length < 2 {
		return uint64(length)
	}
	modelled := min(length-1, 2)
	raw := length - 1 - modelled
	context := min(max(length-expected+3, 0), len(m.leading)-1)
	leading := 1<<modelled | c.tree(m.leading[context][:], value>>raw, modelled)
	return leading<<raw | c.rawBits(value, raw)
}

func (m *integerModel) codeLength(c *rangeCoder, length, expected int) int {
	asExpected := c.bit(&m.expected, length == expected)
	if asExpected {
		return expected
	}
	longer := expected == 0
	if expected > 0 && expected < 64 {
		longer = c.bit(&m.longer, length > expected)
	}
	step, end := -1, 0
	if longer {
		step, end = 1, 64
	}
	stop := &m.stop[boolIndex(longer)]
	for n, distance := expected+step, 0; n != end; n, distance = n+step, distance+1 {
		found := c.bit(&stop[min(distance, len(stop)-1)], n == length)
		if found {
			return n
		}
	}
	return end
}

// codeSigned codes a difference in two's complement as its magnitude and its sign.
func (m *integerModel) codeSigned(c *rangeCoder, difference uint64, expected int, signs *history) uint64 {
	size := m.code(c, magnitude(difference), expected)
	if size == 0 {
		return 0
	}
	negative := c.bit(&m.negative[*signs&3], int64(difference) < 0)
	signs.add(negative)
	if negative {
		return -size
	}
	return size
}

func magnitude(difference uint64) uint64 {
	if int64(difference) < 0 {
		return -difference
	}
	return difference
}
