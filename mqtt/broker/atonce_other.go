//go:build !unix

package broker

import "net"

// writeAtOnce leaves everything to the connection's writer, where a write cannot be kept from waiting.
func writeAtOnce(net.Conn, []byte) (written int) { return 0 }
