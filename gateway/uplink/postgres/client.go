package postgres

import (
	"context"
	"net/url"
	"sync"
	"sync/atomic"
	"time"

	"layover/gateway/uplink"
	"layover/gateway/uplink/batch"
	"layover/queue"
)

// staleAfter is how long a connection must have been idle for its failure to be put down to the idleness, and not to the
// request. The request is then tried again on a new connection.
const staleAfter = 10 * time.Second

const fsyncOff = "the server runs with fsync = off, so a power cut there can lose rows that it has confirmed"

// client is the batch.Client for one URL.
type client struct {
	options *Options
	target  *url.URL
	dial    batch.Dial
	health  *uplink.Health
	table   atomic.Pointer[table] // the table as last checked; nil if it must be checked again

	mutex sync.Mutex
	idle  []*connection
}

// Ping also makes the table ready, so that a fault shows before there is a message to send.
func (c *client) Ping(ctx context.Context) error {
	return upstreamFault(c.use(ctx, func(conn *connection) error {
		if _, err := c.readyTable(ctx, conn, nil); err != nil {
			return err
		}
		batch.Watch(ctx, conn.socket) // the driver times the ping from here, as one round trip
		return conn.Ping(ctx)
	}))
}

func (c *client) Send(ctx context.Context, messages []queue.Delivery) error {
	rows, err := rowsOf(messages)
	if err != nil {
		return err
	}
	return c.use(ctx, func(conn *connection) error {
		err := c.insert(ctx, conn, rows)
		if changedTable.has(err) && !conn.IsClosed() {
			c.table.Store(nil)
			err = c.insert(ctx, conn, rows)
		}
		return outcome(err)
	})
}

func (c *client) insert(ctx context.Context, conn *connection, rows []row) error {
	tags := tagNamesOf(rows)
	t, err := c.readyTable(ctx, conn, tags)
	if err != nil {
		return err
	}
	statement, parameters := t.insert(rows, tags)
	batch.Watch(ctx, conn.socket)
	return conn.write(ctx, t.key.Name, statement, parameters)
}

// readyTable gives a table that is fit, and has a column for each tag.
func (c *client) readyTable(ctx context.Context, conn *connection, tags []string) (*table, error) {
	if t := c.table.Load(); t != nil && t.takes(tags) {
		return t, nil
	}
	t, _, err := conn.prepareTable(ctx, c.options.Table, union(c.options.TagNames, tags))
	if err != nil {
		return nil, upstreamFault(err)
	}
	if t.Fsync {
		c.health.Note("fsync", "")
	} else {
		c.health.Note("fsync", fsyncOff)
	}
	c.table.Store(t)
	return t, nil
}

// use lends a connection to a request. A server or a pooler may have closed one that was idle, so the request is then made
// again on a new one. That is harmless, since an insert may be repeated.
func (c *client) use(ctx context.Context, request func(*connection) error) error {
	if conn := c.takeIdle(); conn != nil {
		stale := time.Since(conn.idleSince) > staleAfter
		batch.Watch(ctx, conn.socket)
		err := request(conn)
		if kept := c.release(conn); kept || !stale || ctx.Err() != nil {
			return err
		}
	}
	socket, err := c.dial()
	if err != nil {
		return err
	}
	batch.Watch(ctx, socket)
	conn, err := c.options.logIn(ctx, socket, c.target)
	if err != nil {
		return loginOutcome(err)
	}
	defer c.release(conn)
	return request(conn)
}

// takeIdle gives the connection that was used last, or nil.
func (c *client) takeIdle() *connection {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	for len(c.idle) > 0 && time.Since(c.idle[0].idleSince) > batch.IdleLimit {
		c.idle[0].close()
		c.idle = c.idle[1:]
	}
	if len(c.idle) == 0 {
		return nil
	}
	conn := c.idle[len(c.idle)-1]
	c.idle = c.idle[:len(c.idle)-1]
	return conn
}

// release keeps a connection for the next request, unless it has failed.
func (c *client) release(conn *connection) (kept bool) {
	if conn.IsClosed() {
		conn.close()
		return false
	}
	c.mutex.Lock()
	defer c.mutex.Unlock()
	conn.idleSince, c.idle = time.Now(), append(c.idle, conn)
	return true
}

func (c *client) Close() {
	c.mutex.Lock()
	idle := c.idle
	c.idle = nil
	c.mutex.Unlock()
	for _, conn := range idle {
		conn.close()
	}
}
