package load

import (
	"math"
	"math/rand/v2"
	"strconv"
)

// Reading is the nth JSON reading of a sensor that reports about once a second. It has about 160 bytes,
// and is the same on every call. Its values drift and carry noise as real ones do, so that it compresses
// no better than they would. Its "seq" field is n.
//
// It avoids fmt, which would cost a good part of what a broker spends on the message.
func Reading(device, n int) []byte {
	own := rand.New(rand.NewPCG(uint64(device), 0))
	noise := rand.New(rand.NewPCG(uint64(device), uint64(n)+1))
	measure := func(middle, swing, jitter float64) float64 {
		return middle + swing*(own.Float64()-0.5+math.Sin(float64(n)/600+6*own.Float64())/2) + jitter*noise.NormFloat64()
	}
	text := appendPadded(append(make([]byte, 0, 176), `{"device":"sensor-`...), int64(device), 4)
	text = strconv.AppendInt(append(text, `","seq":`...), int64(n), 10)
	text = strconv.AppendInt(append(text, `,"time":`...), 1_790_000_000_000+int64(n)*1000+own.Int64N(1000)+noise.Int64N(40), 10)
	text = appendDecimal(append(text, `,"temperature":`...), measure(21, 8, 0.08), 2)
	text = appendDecimal(append(text, `,"humidity":`...), measure(50, 20, 0.3), 1)
	text = appendDecimal(append(text, `,"pressure":`...), measure(1010, 10, 0.15), 1)
	text = appendDecimal(append(text, `,"battery":`...), measure(3.7, 0.3, 0.005), 2)
	text = strconv.AppendInt(append(text, `,"rssi":`...), int64(math.Round(measure(-72, 15, 2))), 10)
	return append(text, `,"status":"ok","fw":"2.4.1"}`...)
}

// appendDecimal appends a positive value, rounded to some decimal places.
func appendDecimal(text []byte, value float64, places int) []byte {
	unit := math.Pow10(places)
	rounded := int64(math.Round(value * unit))
	text = append(strconv.AppendInt(text, rounded/int64(unit), 10), '.')
	return appendPadded(text, rounded%int64(unit), places)
}

// appendPadded appends a number that is not negative, with leading zeros up to a width.
func appendPadded(text []byte, number int64, width int) []byte {
	for limit := int64(10); width > 1; limit, width = limit*10, width-1 {
		if number < limit {
			text = append(text, '0')
		}
	}
	return strconv.AppendInt(text, number, 10)
}
