package kafka

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"net/url"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"layover/gateway/uplink/dial"
)

// cluster is how a cluster is reached through one of its seeds.
type cluster struct {
	options *Options
	seed    *url.URL
	dialer  *dial.Dialer
}

// conns are one producer's connections, to any number of brokers. The driver's watchdog sees them as one batch.Conn. They
// also record the connection errors that franz-go retries, because franz-go does not report those when it gives up.
type conns struct {
	cluster

	mutex    sync.Mutex
	open     map[*conn]bool
	closed   dial.Progress // the sum over those that are no longer open
	dialling int
	aborted  bool
	trouble  trouble
	onBreak  func() // if set, is called when a connection breaks during a produce request
}

// trouble is what has gone wrong with connections during one request.
type trouble struct {
	opening error // the last error in dialling or logging in
	broken  error // the last error that ended a connection during a request
}

// conn is a connection to one broker. It tracks whether it is waiting for an answer, and removes itself from its set when it
// is closed.
type conn struct {
	*dial.Conn
	set    *conns
	asking atomic.Bool // nothing has been read since the last write
}

func (c *conn) Write(data []byte) (int, error) {
	c.asking.Store(true)
	return c.Conn.Write(data)
}

func (c *conn) Read(buffer []byte) (int, error) {
	n, err := c.Conn.Read(buffer)
	if n > 0 {
		c.asking.Store(false)
	}
	return n, err
}

func (c *conn) Close() error {
	c.set.mutex.Lock()
	if c.set.open[c] {
		delete(c.set.open, c)
		last := c.Progress()
		last.Acked, last.Unreachable = last.Sent, false
		c.set.closed = sum(c.set.closed, last)
	}
	c.set.mutex.Unlock()
	return c.Conn.Close()
}

// dial reaches a broker as it would the seed: with the same TLS, proxy and meter.
func (c *conns) dial(ctx context.Context, _, address string) (net.Conn, error) {
	c.mutex.Lock()
	c.dialling++
	c.mutex.Unlock()
	broker := *c.seed
	broker.Host = address
	dialled, err := c.dialer.Dial(ctx, &broker)

	c.mutex.Lock()
	defer c.mutex.Unlock()
	c.dialling--
	if err != nil {
		return nil, err
	}
	if c.aborted {
		dialled.Abort()
		return nil, net.ErrClosed
	}
	opened := &conn{Conn: dialled, set: c}
	c.open[opened] = true
	return opened, nil
}

// OnBrokerConnect implements kgo.HookBrokerConnect. Its error covers the login too.
func (c *conns) OnBrokerConnect(broker kgo.BrokerMetadata, _ time.Duration, _ net.Conn, err error) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	if err != nil && !c.aborted {
		c.trouble.opening = fmt.Errorf("%s: %w", nameOf(broker), err)
	}
}

// OnBrokerE2E implements kgo.HookBrokerE2E.
func (c *conns) OnBrokerE2E(broker kgo.BrokerMetadata, key int16, exchange kgo.BrokerE2E) {
	err := exchange.Err()
	if err == nil || key == kmsg.ApiVersions.Int16() {
		return
	}
	c.mutex.Lock()
	defer c.mutex.Unlock()
	c.trouble.broken = fmt.Errorf("the connection to %s ended without an answer: %w", nameOf(broker), err)
	if c.onBreak != nil && key == kmsg.Produce.Int16() {
		c.onBreak()
	}
}

func nameOf(broker kgo.BrokerMetadata) string {
	return "the broker at " + net.JoinHostPort(broker.Host, fmt.Sprint(broker.Port))
}

func (c *conns) setOnBreak(onBreak func()) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	c.onBreak = onBreak
}

func (c *conns) isAborted() bool {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	return c.aborted
}

// takeTrouble gives what has gone wrong since it was last called.
func (c *conns) takeTrouble() trouble {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	taken := c.trouble
	c.trouble = trouble{}
	return taken
}

// Progress implements batch.Conn. While some connections wait for an answer, only their traffic counts as progress.
// Otherwise each refresh of metadata on another connection would hide a silent one. A dial in progress has its own time
// limit, so it counts as progress, unless an earlier dial or login has failed.
func (c *conns) Progress() dial.Progress {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	total, asking := c.closed, dial.Progress{}
	for open := range c.open {
		progress := open.Progress()
		total = sum(total, progress)
		if open.asking.Load() {
			asking = sum(asking, progress)
		}
	}
	total.LastMoved = cmp.Or(asking.LastMoved, total.LastMoved)
	if c.dialling > 0 && c.trouble.opening == nil {
		total.LastMoved = time.Now()
	}
	return total
}

func sum(a, b dial.Progress) dial.Progress {
	a.Sent, a.Received, a.Acked = a.Sent+b.Sent, a.Received+b.Received, a.Acked+b.Acked
	a.Unreachable = a.Unreachable || b.Unreachable
	if b.LastMoved.After(a.LastMoved) {
		a.LastMoved = b.LastMoved
	}
	return a
}

// Discard implements batch.Conn.
func (c *conns) Discard() {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	for open := range c.open {
		open.Discard()
	}
}

// Abort implements batch.Conn. No connection opens afterwards.
func (c *conns) Abort() {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	c.aborted = true
	for open := range c.open {
		open.Abort()
	}
}
