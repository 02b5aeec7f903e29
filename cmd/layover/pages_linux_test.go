package main

import (
	"fmt"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"

	"layover/internal/testrig"
)

func TestOnlyPagesThatTheFileStillHasAreUnmapped(t *testing.T) {
	var smaps strings.Builder
	for n, m := range []struct {
		permissions            string
		inode, anonymous, swap int
	}{
		{"r-xp", 9, 0, 0}, {"r--p", 9, 0, 0},
		{"r--p", 9, 4, 0}, // relocated
		{"r--p", 9, 0, 4}, // the same, and swapped out
		{"rw-p", 9, 0, 0},
		{"r-xp", 0, 0, 0}, // no file's
	} {
		fmt.Fprintf(&smaps, "%x-%x %s 00000000 fe:00 %d  /opt/my files/layover\nRss: 8 kB\nAnonymous: %d kB\nSwap: %d kB\nSwapPss: 0 kB\nVmFlags: rd\n",
			n<<12, (n+1)<<12, m.permissions, m.inode, m.anonymous, m.swap)
	}
	if got := unchangedMappings(strings.NewReader(smaps.String())); !slices.Equal(got, []mapping{{0, 0x1000}, {0x1000, 0x2000}}) {
		t.Errorf("got %x", got)
	}
}

func TestTheKernelsListHasTheProgramsCode(t *testing.T) {
	smaps := testrig.Value(os.Open("/proc/self/smaps"))
	defer smaps.Close()
	code := reflect.ValueOf(unchangedMappings).Pointer()
	if got := unchangedMappings(smaps); !slices.ContainsFunc(got, func(m mapping) bool { return m.start <= code && code < m.end }) {
		t.Errorf("%x is not in %x", code, got)
	}
}
