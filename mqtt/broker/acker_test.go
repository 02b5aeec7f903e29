package broker

import (
	"net"
	"slices"
	"testing"
)

func TestAClientThatAlwaysHasAReplyHoldsUpNoOther(t *testing.T) {
	t.Parallel()
	b := &Broker{}
	busy, quiet := newConn(b, &net.TCPConn{}, nil), newConn(b, &net.TCPConn{}, nil)
	busyWrites, writesAhead := 0, 0
	b.writeAtOnce = func(socket net.Conn, data []byte) int {
		if socket == quiet.socket {
			writesAhead = busyWrites
			return len(data)
		}
		busyWrites++
		if busyWrites < 100 {
			busy.answerPing()
		}
		return len(data)
	}
	conns := []*conn{busy, quiet}
	for _, c := range conns {
		c.mu.Lock()
		c.connackSent, c.pings = true, 1
		b.acker.add(c)
	}
	for _, c := range slices.Backward(conns) {
		c.mu.Unlock()
	}
	for _, c := range conns {
		c.finishReplies()
		c.helpers.Wait()
	}
	if writesAhead != 1 || busyWrites != 100 {
		t.Errorf("%d of the busy client's %d writes came before the other's", writesAhead, busyWrites)
	}
}
