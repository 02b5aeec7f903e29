//go:build unix

package broker

import (
	"net"
	"syscall"
)

// writeAtOnce writes what a plain TCP socket takes without waiting, and says how much that was.
func writeAtOnce(socket net.Conn, data []byte) (written int) {
	tcp, plain := socket.(*net.TCPConn)
	if !plain {
		return 0
	}
	// Go's sockets never block. Any error comes again in the ordinary write of the rest.
	if raw, err := tcp.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { written, _ = syscall.Write(int(fd), data) })
	}
	return max(written, 0)
}
