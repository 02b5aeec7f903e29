package dial

import (
	"errors"
	"fmt"
	"net"
	"syscall"

	"golang.org/x/sys/unix"
)

// CanBind says whether this platform can keep a connection to one interface.
const CanBind = true

const (
	// unansweredTries is how many of TCP's own retries in a row show that the next hop is gone.
	unansweredTries = 3
	// hasTimestamps is TCPI_OPT_TIMESTAMPS.
	hasTimestamps = 1
)

// control calls use with a socket's descriptor, if it has one and is open.
func control(socket net.Conn, use func(fd int)) {
	conn, ok := socket.(syscall.Conn)
	if !ok {
		return
	}
	raw, err := conn.SyscallConn()
	if err == nil {
		_ = raw.Control(func(fd uintptr) { use(int(fd)) })
	}
}

// inspect asks the kernel how many written bytes it still holds, and whether it is trying to send them in
// vain. Both are zero if it cannot say.
func inspect(socket net.Conn) (held int64, unreachable bool) {
	control(socket, func(fd int) {
		count, _ := unix.IoctlGetInt(fd, unix.SIOCOUTQ)
		info, err := unix.GetsockoptTCPInfo(fd, unix.IPPROTO_TCP, unix.TCP_INFO)
		// A next hop whose buffer is full still answers the probes, and is not retransmitted to.
		held, unreachable = int64(count), err == nil && max(info.Retransmits, info.Probes) >= unansweredTries
	})
	return held, unreachable
}

// readCounters gives what the kernel has counted on a connected socket, or false if it does not count.
func readCounters(socket net.Conn) (counters socketCounters, ok bool) {
	control(socket, func(fd int) {
		info, err := unix.GetsockoptTCPInfo(fd, unix.IPPROTO_TCP, unix.TCP_INFO)
		if err != nil {
			return
		}
		refused := int64(0)
		if info.State != unix.BPF_TCP_CLOSE { // a closed socket no longer reports what was in flight
			refused = refusedBytes(fd, info)
		}
		sent := info.Bytes_sent
		if sent == 0 && info.Bytes_acked > 1 { // Linux before 4.19 lacks Bytes_sent
			sent = info.Bytes_acked + uint64(info.Total_retrans)*min(uint64(info.Snd_mss), info.Bytes_acked/uint64(max(info.Data_segs_out, 1)))
		}
		ok = info.Segs_out > 0 // Linux before 4.2 lacks Segs_out
		counters = socketCounters{
			segmentsOut: info.Segs_out, segmentsIn: info.Segs_in, payload: cost{int64(sent), int64(info.Bytes_received)},
			refused: refused, unsent: int64(info.Notsent_bytes), timestamps: info.Options&hasTimestamps != 0,
			peerClosed: info.State == unix.BPF_TCP_CLOSE_WAIT, ended: info.State == unix.BPF_TCP_CLOSE,
		}
	})
	return counters, ok
}

// refusedBytes is the part of Bytes_sent that never left, or zero if that cannot be told now. While its interface is down, TCP
// counts each try to send a segment, but does not move on.
func refusedBytes(fd int, info *unix.TCPInfo) int64 {
	inFlight := int64(0)
	if info.Unacked > 0 {
		if info.Notsent_bytes == 0 { // the usual case on a working link; skip the system calls below
			return 0
		}
		held, _ := unix.IoctlGetInt(fd, unix.SIOCOUTQ)
		again, err := unix.GetsockoptTCPInfo(fd, unix.IPPROTO_TCP, unix.TCP_INFO)
		if err != nil || again.Bytes_acked != info.Bytes_acked || again.Bytes_sent != info.Bytes_sent || again.Notsent_bytes != info.Notsent_bytes {
			return 0
		}
		inFlight = int64(held) - int64(info.Notsent_bytes)
	}
	const syn = 1 // it counts as a byte that was acknowledged
	return max(int64(info.Bytes_sent-info.Bytes_retrans)-(int64(info.Bytes_acked)-syn)-inFlight, 0)
}

// watchAttempt measures the cost of a failed connect. Call it before the socket connects. Go closes the socket if connecting
// fails, so watchAttempt duplicates the descriptor to keep the counters readable. finish closes the duplicate, and returns
// the cost of the attempt if it failed.
func watchAttempt(fd uintptr, ipHeader int64) (finish func() cost) {
	kept, err := unix.FcntlInt(fd, unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return func() cost { return cost{} }
	}
	return func() cost {
		defer unix.Close(kept)
		info, err := unix.GetsockoptTCPInfo(kept, unix.IPPROTO_TCP, unix.TCP_INFO)
		if err != nil || info.Bytes_acked > 0 { // an acknowledged SYN counts as a byte
			return cost{}
		}
		return cost{int64(info.Segs_out) * (ipHeader + tcpHeader + synOptions), int64(info.Segs_in) * (ipHeader + tcpHeader)}
	}
}

// bindToInterface keeps all of a socket's packets to one interface, whatever the routes say.
func bindToInterface(fd uintptr, name string) error {
	switch err := unix.BindToDevice(int(fd), name); {
	case errors.Is(err, unix.ENODEV):
		return absentInterface(name)
	case errors.Is(err, unix.EPERM):
		return fmt.Errorf("before Linux 5.7, binding to interface %s takes the capability CAP_NET_RAW: %w", name, err)
	default:
		return err
	}
}
