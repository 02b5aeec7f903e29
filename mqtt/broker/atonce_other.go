//go:build !unix

package broker

import "net"

// writeAtOnce writes nothing, because this platform has no non-blocking write. The connection's writer sends everything.
func writeAtOnce(net.Conn, []byte) (written int) { return 0 }
