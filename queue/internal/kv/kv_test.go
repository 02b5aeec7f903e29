package kv_test

import (
	"bytes"
	"testing"

	"layover/queue/internal/kv"
	"layover/queue/internal/turn/turntest"
)

func TestPrefixEndCarriesPastTheHighestByte(t *testing.T) {
	for prefix, want := range map[string]string{"l": "m", "l\x00\x01": "l\x00\x02", "l\x00\xff": "l\x01", "l\xff\xff": "m"} {
		turntest.Equal(t, "the end of "+prefix, string(kv.PrefixEnd([]byte(prefix))), want)
	}
}

func TestSuccessorLeavesItsArgumentAlone(t *testing.T) {
	buffer := []byte("abc")
	turntest.Equal(t, "successor", string(kv.Successor(buffer[:2])), "ab\x00")
	turntest.Equal(t, "buffer", string(buffer), "abc")
}

func TestABufferKeepsItsValuesApart(t *testing.T) {
	var buffer kv.Buffer
	for range 2 {
		var values [][]byte
		sizes := []int{1, 0, 300, 5, 600_000, 70_000, 9, 500_000, 20}
		for n, size := range sizes {
			values = append(values, buffer.Keep(append(buffer.Reserve(size/2), bytes.Repeat([]byte{byte(n)}, size)...)))
		}
		for n, size := range sizes {
			if !bytes.Equal(values[n], bytes.Repeat([]byte{byte(n)}, size)) {
				t.Fatalf("value %d was overwritten", n)
			}
		}
		buffer.Reset()
	}
}
