package postgres

import (
	"encoding/binary"
	"math"
	"time"

	"github.com/jackc/pgx/v5/pgtype"
)

// elementType is a type of the server's that arrays are sent in.
type elementType struct {
	name string
	oid  uint32
}

var (
	boolType     = elementType{"boolean", pgtype.BoolOID}
	bytesType    = elementType{"bytea", pgtype.ByteaOID}
	smallintType = elementType{"smallint", pgtype.Int2OID}
	textType     = elementType{"text", pgtype.TextOID}
	timeType     = elementType{"timestamptz", pgtype.TimestamptzOID}
	uuidType     = elementType{"uuid", pgtype.UUIDOID}
)

// array is a parameter in PostgreSQL's binary form: a header, and then each element behind its length. pgtype could write
// that too, but would bring all its codecs into a binary that has to fit in a router.
type array []byte

// newArray starts an array in buffer's spare capacity. If the array outgrows that, append moves it as usual.
func newArray(buffer []byte, of elementType, length int) array {
	const dimensions, mayHaveNulls, firstIndex = 1, 1, 1
	a := array(buffer[len(buffer):])
	for _, word := range [...]uint32{dimensions, mayHaveNulls, of.oid, uint32(length), firstIndex} {
		a = binary.BigEndian.AppendUint32(a, word)
	}
	return a
}

func (a *array) withLength(length int) []byte {
	return binary.BigEndian.AppendUint32(*a, uint32(length))
}

func (a *array) addNull()              { *a = binary.BigEndian.AppendUint32(*a, math.MaxUint32) }
func (a *array) addBytes(value []byte) { *a = append(a.withLength(len(value)), value...) }
func (a *array) addText(value string)  { *a = append(a.withLength(len(value)), value...) }
func (a *array) addSmallint(n uint16)  { *a = binary.BigEndian.AppendUint16(a.withLength(2), n) }

func (a *array) addBool(value bool) {
	if value {
		*a = append(a.withLength(1), 1)
	} else {
		*a = append(a.withLength(1), 0)
	}
}

// addTime writes microseconds since 2000.
func (a *array) addTime(value time.Time) {
	const startOf2000 = 946_684_800_000_000
	*a = binary.BigEndian.AppendUint64(a.withLength(8), uint64(value.UnixMicro()-startOf2000))
}
