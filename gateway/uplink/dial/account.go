package dial

import (
	"net"
	"sync"
)

// socketCounters is what the kernel has counted on a TCP socket.
type socketCounters struct {
	// The segment counts include bare acknowledgements and resends. They wrap around.
	segmentsOut, segmentsIn uint32
	// payload includes what was sent again, but not what arrived twice.
	payload cost
	// refused is the part of payload.sent that never left, because the interface was down; zero if that is not known. unsent
	// is what the kernel has not yet tried to send.
	refused, unsent int64
	// timestamps says that each segment carries the TCP timestamp option. ended says that no more packets will leave, as
	// after a reset.
	timestamps, peerClosed, ended bool
}

// account charges one TCP socket's packets to a meter. It is safe for concurrent use.
type account struct {
	socket   net.Conn
	meter    *Meter
	ipHeader int64

	mutex sync.Mutex
	// counted says that the kernel keeps counters for the socket. Otherwise the headers are estimated.
	counted            bool
	last               socketCounters
	discarding, closed bool
	// overcharged is how many sent bytes were charged in excess. It is deducted from later charges, so that the meter never
	// goes down.
	overcharged int64
}

// openAccount gives nil for a nil meter, and a nil account counts nothing.
func openAccount(socket net.Conn, meter *Meter) *account {
	if meter == nil {
		return nil
	}
	a := &account{socket: socket, meter: meter, ipHeader: ipHeader(socket.RemoteAddr().String())}
	counters, counted := readCounters(socket)
	if !counted {
		meter.charge(estimateOpening(a.header()))
		return a
	}
	a.counted, a.last.timestamps = true, counters.timestamps
	extra := a.ipHeader + tcpHeader + synOptions - a.header()
	meter.charge(cost{extra, extra})
	a.update()
	meter.accounts.Store(a, nil)
	return a
}

// header is the size of a segment with no payload.
func (a *account) header() int64 {
	if a.counted && !a.last.timestamps {
		return a.ipHeader + tcpHeader
	}
	return a.ipHeader + tcpHeader + timestampOption
}

// moved charges the meter after a write or a read of so many bytes.
func (a *account) moved(written, read int) {
	if a == nil {
		return
	}
	a.meter.written.Add(int64(written))
	a.meter.read.Add(int64(read))
	if a.counted {
		a.update()
		return
	}
	sent, acksIn := estimateTransfer(a.header(), written)
	received, acksOut := estimateTransfer(a.header(), read)
	a.meter.charge(cost{sent + acksOut, received + acksIn})
}

// update charges what the kernel has counted since the last time.
func (a *account) update() {
	a.mutex.Lock()
	defer a.mutex.Unlock()
	a.updateLocked()
}

func (a *account) updateLocked() {
	now, ok := readCounters(a.socket)
	if !ok || a.closed {
		return
	}
	now.refused = max(now.refused, a.last.refused)
	tried, refused := now.payload.sent-a.last.payload.sent, now.refused-a.last.refused
	headers := int64(now.segmentsOut-a.last.segmentsOut) * a.header()
	if refused > 0 && tried > 0 {
		headers -= headers * min(refused, tried) / tried
	}
	sent := tried - refused + headers - a.overcharged
	a.overcharged = max(-sent, 0)
	a.meter.charge(cost{
		sent:     max(sent, 0),
		received: now.payload.received - a.last.payload.received + int64(now.segmentsIn-a.last.segmentsIn)*a.header(),
	})
	a.last = now
}

// discard notes that the close will be a reset.
func (a *account) discard() {
	if a == nil {
		return
	}
	a.mutex.Lock()
	defer a.mutex.Unlock()
	a.discarding = true
}

// close charges the last packets. Call it before closing the socket, while the kernel's counters can still be read.
func (a *account) close() {
	if a == nil {
		return
	}
	a.mutex.Lock()
	defer a.mutex.Unlock()
	a.updateLocked()
	if !a.closed && !a.last.ended {
		a.meter.charge(estimateClosing(a.header(), a.last.unsent, a.discarding, a.last.peerClosed))
	}
	a.closed = true
	a.meter.accounts.Delete(a)
}
