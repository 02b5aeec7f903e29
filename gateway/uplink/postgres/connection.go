package postgres

import (
	"cmp"
	"context"
	"errors"
	"net"
	"net/url"
	"strings"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"layover/gateway/uplink"
	"layover/gateway/uplink/dial"
	"layover/internal/problem"
)

const (
	// maxAnswerBytes bounds one message from the server, which may be anything.
	maxAnswerBytes = 4 << 20
	// goodbyeTime bounds the closing of a connection.
	goodbyeTime = time.Second
)

// connection is a session with the server, for one goroutine at a time.
type connection struct {
	*pgconn.PgConn
	socket    *dial.Conn
	idleSince time.Time
}

func (o *Options) user() string { return cmp.Or(o.Username, "layover") }

func (o *Options) database(target *url.URL) string {
	return cmp.Or(strings.TrimPrefix(target.Path, "/"), o.user())
}

// logIn starts a session on a socket that has any TLS already. It closes the socket if that fails.
func (o *Options) logIn(ctx context.Context, socket *dial.Conn, target *url.URL) (*connection, error) {
	config, err := o.sessionConfig(target)
	if err != nil {
		socket.Abort()
		return nil, err
	}
	// pgconn opens a second connection to cancel a statement that was given up, and that must not happen. A commit that is
	// cancelled while it waits for a standby becomes visible although the standby lacks it. The retry would then find the
	// rows there, and count them as safely stored. So only the first dial succeeds.
	var dialled atomic.Bool
	config.DialFunc = func(context.Context, string, string) (net.Conn, error) {
		if dialled.Swap(true) {
			return nil, errors.New("statements are not cancelled")
		}
		return socket.Conn, nil // unwrapped, since channel binding needs to see the TLS
	}
	session, err := pgconn.ConnectConfig(ctx, config)
	if err != nil {
		socket.Abort()
		return nil, loginError(err)
	}
	return &connection{PgConn: session, socket: socket}, nil
}

var errUnproved = errors.New("the server has not proved that it knows the password, which channel_binding=require calls for; that needs TLS and scram-sha-256")

// loginError unwraps an error until it no longer mentions the placeholder address that sessionConfig gives pgconn.
func loginError(err error) error {
	if strings.Contains(err.Error(), "channel binding required") { // pgconn has no type for this
		return &uplink.Fault{Code: problem.UpstreamLoginRefused, Err: errUnproved}
	}
	for cause := err; cause != nil; cause = errors.Unwrap(cause) {
		if !strings.Contains(cause.Error(), "upstream:5432") {
			return cause
		}
	}
	return err
}

// sessionConfig sets every setting that matters, so that neither the PG environment variables nor ~/.pgpass has any effect.
func (o *Options) sessionConfig(target *url.URL) (*pgconn.Config, error) {
	config, err := pgconn.ParseConfig("host=upstream port=5432 user=- password=- sslmode=disable sslnegotiation=postgres " +
		"sslcertmode=allow target_session_attrs=any connect_timeout=0 require_auth=''")
	if err != nil {
		return nil, err
	}
	config.Password, err = dial.ReadPassword(o.Password, o.PasswordFile)
	if err != nil {
		return nil, err
	}
	query := target.Query()
	config.User, config.Database, config.ChannelBinding = o.user(), o.database(target), cmp.Or(query.Get("channel_binding"), "prefer")
	config.RuntimeParams = map[string]string{"application_name": "layover", "client_encoding": "UTF8"}
	for _, name := range startupParameters {
		if query.Has(name) {
			config.RuntimeParams[name] = query.Get(name)
		}
	}
	config.MaxProtocolMessageBodyLen = maxAnswerBytes
	config.LookupFunc = func(_ context.Context, host string) ([]string, error) { return []string{host}, nil }
	return config, nil
}

// settings begins each transaction that writes. They are local to it, so they hold behind a pooler too.
//
//   - The commit waits for the disk, and for any standby that the server is set to wait for.
//   - A wait for a lock times out before the driver would take it for a silent link. Otherwise each try would leave a
//     waiting session behind on the server.
//   - The cast fails if the index named by $1 has gone. Without it a repeat could become a second row.
const settings = `SELECT
	set_config('synchronous_commit', replace(current_setting('synchronous_commit'), 'off', 'on'), true),
	set_config('lock_timeout', '5s', true),
	$1::text::regclass`

var binaryFormat = []int16{1}

// write runs a statement in one round trip, and returns nil once it has committed. index may be empty.
func (c *connection) write(ctx context.Context, index, statement string, parameters [][]byte) error {
	var indexName []byte
	if index != "" {
		indexName = []byte(index)
	}
	var transaction pgconn.Batch
	transaction.ExecParams(settings, [][]byte{indexName}, nil, nil, nil)
	transaction.ExecParams(statement, parameters, nil, binaryFormat, nil)
	return c.ExecBatch(ctx, &transaction).Close()
}

func (c *connection) close() {
	if c.IsClosed() {
		c.socket.Abort() // what has not left yet must not arrive after its retry
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), goodbyeTime)
	defer cancel()
	_ = c.Close(ctx) // the socket is closed whatever happens
}
