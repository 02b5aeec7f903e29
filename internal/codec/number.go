package codec

import "strconv"

const (
	maxDecimalDigits = 18
	maxHexDigits     = 16
)

type notation uint8

const (
	decimal notation = iota
	lowerHex
	upperHex
)

// format is how a number is written.
type format struct {
	notation notation
	width    uint8 // the least number of digits before the point, made up with zeros
	decimals uint8 // the number of digits after the point
}

// number is a value together with the format needed to reproduce its text exactly.
type number struct {
	// value is the digits without the point. A minus sign inverts all its bits, which keeps -0 apart from 0.
	value uint64
	format
}

// token is a number as found in a payload.
type token struct {
	number       // with the least width that writes it
	digits uint8 // before the point
}

// like returns the token's number in the format closest to f that still gives the same text, so that a field's format seldom
// changes. For example, "10" keeps a width of 2 after "09", and is read as hex after "0f".
func (t token) like(f format) number {
	n := t.number
	if f.notation != decimal && n.notation == decimal && n.decimals == 0 && int64(n.value) >= 0 && t.digits <= maxHexDigits {
		n.notation, n.value = f.notation, 0
		for rest, shift := t.value, 0; rest > 0; rest, shift = rest/10, shift+4 {
			n.value |= rest % 10 << shift
		}
	}
	if n.width == 1 && f.width <= t.digits {
		n.width = f.width
	}
	return n
}

func (n number) appendTo(dst []byte) []byte {
	value, base := n.value, 16
	if n.notation == decimal {
		base = 10
		if int64(value) < 0 {
			dst, value = append(dst, '-'), ^value
		}
	}
	var buffer [20]byte
	digits := strconv.AppendUint(buffer[:0], value, base)
	for range int(n.width) + int(n.decimals) - len(digits) {
		dst = append(dst, '0')
	}
	for _, digit := range digits {
		if digit >= 'a' && n.notation == upperHex {
			digit -= 'a' - 'A'
		}
		dst = append(dst, digit)
	}
	if n.decimals > 0 {
		point := len(dst) - int(n.decimals)
		dst = append(dst, 0)
		copy(dst[point+1:], dst[point:])
		dst[point] = '.'
	}
	return dst
}

// rescale moves the point of a signed value by some decimal places. It is only for guesses, so it may overflow.
func rescale(value uint64, places int) uint64 {
	for ; places > 0; places-- {
		value *= 10
	}
	for ; places < 0; places++ {
		value = uint64(int64(value) / 10)
	}
	return value
}
