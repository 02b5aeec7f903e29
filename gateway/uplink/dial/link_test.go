package dial

import (
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"layover/internal/testrig"
)

func TestAMonthRunsFromOneBillingDayToTheNext(t *testing.T) {
	for _, c := range []struct {
		day            int
		at, start, end string
	}{
		{0, "2027-03-10", "2027-03-01", "2027-04-01"},
		{17, "2027-03-16", "2027-02-17", "2027-03-17"},
		{17, "2027-03-17", "2027-03-17", "2027-04-17"},
		{17, "2027-01-02", "2026-12-17", "2027-01-17"},
		{31, "2027-02-27", "2027-01-31", "2027-02-28"},
		{31, "2027-02-28", "2027-02-28", "2027-03-31"},
		{30, "2028-03-01", "2028-02-29", "2028-03-30"},
	} {
		start, end := DataCap{Per: Month, BillingDay: c.day}.Bounds(testrig.Value(time.Parse(time.DateOnly, c.at)))
		if start.Format(time.DateOnly) != c.start || end.Format(time.DateOnly) != c.end {
			t.Errorf("%+v: got %v to %v", c, start, end)
		}
	}
}

func TestNameServersOnThisMachineAreLeftOut(t *testing.T) {
	stub, behind := filepath.Join(t.TempDir(), "stub"), filepath.Join(t.TempDir(), "behind")
	testrig.Must(t, os.WriteFile(stub, []byte("nameserver 127.0.0.53\nnameserver ::1\nnameserver 0.0.0.0\n# nameserver 198.51.100.9\nsearch lan\n"), 0o600))
	testrig.Must(t, os.WriteFile(behind, []byte("nameserver\t198.51.100.1 # wlan0\r\nnameserver\nnameserver 2001:db8::1\nnameserver 198.51.100.1"), 0o600))
	got := remoteNameServers([]string{stub, "absent", behind})
	if !slices.Equal(got, []netip.AddrPort{netip.MustParseAddrPort("198.51.100.1:53"), netip.MustParseAddrPort("[2001:db8::1]:53")}) {
		t.Errorf("got %v", got)
	}
}
