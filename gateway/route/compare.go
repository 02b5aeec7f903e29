package route

import (
	"bytes"
	"encoding/json"
	"maps"
	"math"
	"slices"
	"strconv"
	"unicode/utf8"
)

// comparison tells whether a payload is close enough to another to be left out.
type comparison struct {
	// fields lists the fields to compare. If it is empty, the whole payload is compared, and band is the deadband for every
	// number in it.
	fields []field
	band   float64
}

type field struct {
	name string
	band float64
	// anyType says that the field can be compared even if it holds no number.
	anyType bool
}

// newComparison returns nil if the settings need no look inside a payload.
func newComparison(t *Thinning) *comparison {
	names := t.Fields()
	if len(names) == 0 && t.Deadband == nil {
		return nil
	}
	c := new(comparison)
	if t.Deadband != nil {
		c.band = *t.Deadband
	}
	for _, name := range names {
		band, given := t.Deadbands[name]
		if !given {
			band = c.band
		}
		c.fields = append(c.fields, field{name, band, t.OnChange || band == 0})
	}
	return c
}

// Similar reports whether next is close enough to last to be left out. It is false for payloads that cannot be compared:
// those that are neither a number nor JSON, or hold nothing that the settings apply to.
func (c *comparison) Similar(last, next []byte) bool {
	a, okA := decodePayload(last)
	b, okB := decodePayload(next)
	if !okA || !okB {
		return false
	}
	if len(c.fields) == 0 {
		within, numbers := withinBand(a, b, c.band)
		return within && numbers
	}
	compared := false
	for _, f := range c.fields {
		x, inA := fieldOf(a, f.name)
		y, inB := fieldOf(b, f.name)
		if !inA && !inB {
			continue // one route may cover topics with different fields
		}
		within, numbers := withinBand(x, y, f.band)
		if inA != inB || !within {
			return false
		}
		compared = compared || numbers || f.anyType
	}
	return compared
}

// decodePayload reads JSON, or a bare number as firmware prints it, such as +5 or 007. Numbers stay text.
func decodePayload(payload []byte) (value any, ok bool) {
	payload = bytes.TrimSpace(payload)
	if len(payload) > 0 && payload[0] != '{' && payload[0] != '[' {
		number, err := strconv.ParseFloat(string(payload), 64)
		if err == nil && !math.IsNaN(number) && !math.IsInf(number, 0) {
			return json.Number(payload), true
		}
	}
	decoder := json.NewDecoder(bytes.NewReader(payload))
	decoder.UseNumber()
	err := decoder.Decode(&value)
	// Refuse invalid UTF-8. The decoder reads every invalid byte as the same character, so different payloads would compare
	// equal.
	return value, err == nil && decoder.InputOffset() == int64(len(payload)) && utf8.Valid(payload)
}

// fieldOf finds a field by its keys and indexes, joined with dots. A key may have dots of its own.
func fieldOf(value any, name string) (found any, ok bool) {
	if found, ok = memberOf(value, name); ok {
		return found, true
	}
	for i := range len(name) {
		if name[i] != '.' {
			continue
		}
		if member, has := memberOf(value, name[:i]); has {
			found, ok = fieldOf(member, name[i+1:])
		}
		if ok {
			break
		}
	}
	return found, ok
}

func memberOf(value any, key string) (member any, ok bool) {
	switch value := value.(type) {
	case map[string]any:
		member, ok = value[key]
	case []any:
		index, err := strconv.Atoi(key)
		if err == nil && index >= 0 && index < len(value) {
			return value[index], true
		}
	}
	return member, ok
}

// withinBand reports whether two JSON values are the same but for numbers that differ by at most band, and whether they
// hold any number.
func withinBand(a, b any, band float64) (within, numbers bool) {
	members := func(x, y any) bool {
		within, some := withinBand(x, y, band)
		numbers = numbers || some
		return within
	}
	switch a := a.(type) {
	case json.Number:
		b, ok := b.(json.Number)
		return ok && numbersWithin(a, b, band), true
	case map[string]any:
		b, ok := b.(map[string]any)
		within = ok && maps.EqualFunc(a, b, members)
	case []any:
		b, ok := b.([]any)
		within = ok && slices.EqualFunc(a, b, members)
	default:
		within = a == b
	}
	return within, numbers
}

func numbersWithin(a, b json.Number, band float64) bool {
	const (
		// rounding lets 20.1 be within 0.1 of 20, which in binary it is not.
		rounding = 1 + 1e-6
		// From this size on, different integers may be the same float.
		inexact = 1 << 53
	)
	x, errX := a.Float64()
	y, errY := b.Float64()
	size := max(math.Abs(x), math.Abs(y))
	if errX != nil || errY != nil || size >= inexact && band < size/inexact*1000 {
		return a == b
	}
	return math.Abs(x-y) <= band*rounding
}
