package link

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"strings"
)

var errTruncated = errors.New("it is cut short")

// coder reads or writes fields, so that one function describes a layout for both directions. Writing changes no
// field. After the first error, reading gives zeros.
type coder struct {
	reading bool
	data    []byte // what is left to read, or what has been written
	err     error
}

// encode appends the fields to dst.
func encode(dst []byte, fields func(*coder)) []byte {
	c := coder{data: dst}
	fields(&c)
	return c.data
}

// decode reads the fields, which must take all of data. Byte slices point into data.
func decode(data []byte, fields func(*coder)) error {
	c := coder{reading: true, data: data}
	fields(&c)
	if len(c.data) > 0 {
		return fmt.Errorf("it has %d bytes too many", len(c.data))
	}
	return c.err
}

func (c *coder) fail(err error) {
	if c.reading && c.err == nil {
		c.err, c.data = err, nil
	}
}

// take reads n bytes, or gives nil.
func (c *coder) take(n int) (taken []byte) {
	if n > len(c.data) {
		c.fail(errTruncated)
		return nil
	}
	taken, c.data = c.data[:n], c.data[n:]
	return taken
}

func (c *coder) number(v *uint64) {
	if !c.reading {
		c.data = binary.AppendUvarint(c.data, *v)
		return
	}
	value, n := binary.Uvarint(c.data)
	if n <= 0 {
		c.fail(errTruncated)
		return
	}
	*v, c.data = value, c.data[n:]
}

func (c *coder) fixed(v *uint64) {
	if !c.reading {
		c.data = binary.BigEndian.AppendUint64(c.data, *v)
		return
	}
	raw := c.take(8)
	if raw != nil {
		*v = binary.BigEndian.Uint64(raw)
	}
}

// choice reads or writes a number from zero to most. Reading a larger one is an error.
func choice[T ~uint8 | ~uint32 | ~int](c *coder, v *T, most T) {
	number := uint64(*v)
	c.number(&number)
	if number > uint64(most) {
		c.fail(fmt.Errorf("it has %d where the limit is %d", number, most))
	} else if c.reading {
		*v = T(number)
	}
}

// size is a number that fits an int on every platform.
func (c *coder) size(v *int) { choice(c, v, math.MaxInt32) }

func (c *coder) flag(v *bool) {
	var number uint8
	if *v {
		number = 1
	}
	choice(c, &number, 1)
	if c.reading {
		*v = number == 1
	}
}

func (c *coder) text(v *string, most int) {
	length := len(*v)
	choice(c, &length, most)
	if c.reading {
		*v = string(c.take(length))
	} else {
		c.data = append(c.data, *v...)
	}
}

// excerpt is text that is cut to its limit when written.
func (c *coder) excerpt(v *string, most int) {
	if !c.reading && len(*v) > most {
		v = new(strings.ToValidUTF8((*v)[:most], ""))
	}
	c.text(v, most)
}

func (c *coder) rest(v *[]byte) {
	if c.reading {
		*v = c.take(len(c.data))
	} else {
		c.data = append(c.data, *v...)
	}
}

// more reports whether a frame has its optional last part. When reading, it does if bytes are left. When writing, the caller
// decides with present.
func (c *coder) more(present bool) bool {
	if c.reading {
		return len(c.data) > 0
	}
	return present
}

// list is a count, and then each item.
func list[T any](c *coder, items *[]T, most int, item func(*T)) {
	count := len(*items)
	choice(c, &count, most)
	for i := 0; i < count && c.err == nil; i++ {
		if c.reading {
			*items = append(*items, *new(T))
		}
		item(&(*items)[i])
	}
}
