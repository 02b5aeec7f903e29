//go:build !linux

package dial

import (
	"errors"
	"net"
)

// CanBind says whether this platform can keep a connection to one interface.
const CanBind = false

func inspect(net.Conn) (held int64, unreachable bool) { return 0, false }

func readCounters(net.Conn) (counters socketCounters, ok bool) { return counters, false }

// watchAttempt estimates nothing, since most attempts that fail on a dead link send nothing.
func watchAttempt(uintptr, int64) (finish func() cost) { return func() cost { return cost{} } }

func bindToInterface(uintptr, string) error { return errors.ErrUnsupported }
