package batch_test

import (
	"context"
	"errors"
	"net"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"layover/gateway/uplink"
	"layover/gateway/uplink/batch"
	"layover/gateway/uplink/dial"
	"layover/internal/problem"
	"layover/internal/testrig"
	"layover/internal/testrig/mqtttest"
	"layover/queue"
)

// scripted is a client that answers as a test says.
type scripted struct {
	ping func(context.Context) error
	send func(batch.Dial) error
	dial batch.Dial
}

func (c scripted) Ping(ctx context.Context) error               { return c.ping(ctx) }
func (c scripted) Send(context.Context, []queue.Delivery) error { return c.send(c.dial) }
func (scripted) Close()                                         {}

// start runs an uplink in simulated time. Its dials never complete, and it waits long after a failure.
func start(t *testing.T, client scripted) (*batch.Uplink, *queue.Queue) {
	t.Helper()
	clock := mqtttest.Boot(time.Now(), true).Read
	q := testrig.Value(queue.Open(queue.NewMemoryStore(), queue.Options{Clock: clock}))
	u := testrig.Value(batch.New(batch.Options{
		Options: uplink.Options{
			Name: "cloud", Queue: q, Clock: clock, URLs: []*url.URL{{Scheme: "http", Host: "upstream"}},
			Backoff: queue.Backoff{First: time.Hour, Max: time.Hour},
			Dial: dial.Options{Connect: func(ctx context.Context, _ string) (net.Conn, error) {
				<-ctx.Done()
				time.Sleep(time.Second) // so that its error comes after the end of the session is on record
				return nil, ctx.Err()
			}},
		},
		Open: func(_ *url.URL, dial batch.Dial) (batch.Client, error) {
			client.dial = dial
			return client, nil
		},
	}))
	var running sync.WaitGroup
	running.Go(func() { u.Run(t.Context()) })
	t.Cleanup(func() { running.Wait(); _ = q.Close() })
	return u, q
}

func TestADialThatARefusalCancelsDoesNotHideIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var requests atomic.Int32
		u, q := start(t, scripted{
			ping: func(context.Context) error { return nil },
			send: func(dial batch.Dial) error {
				if requests.Add(1) > 1 {
					return &uplink.Fault{Code: problem.UpstreamLoginRefused, Err: errors.New("HTTP 401")}
				}
				_, err := dial()
				return err
			},
		})
		for _, lane := range []string{"dialling", "refused"} {
			testrig.Value(q.Commit(t.Context(), queue.Write{Messages: []queue.Message{{Upstream: "cloud", Lane: lane, Topic: lane}}}))
			time.Sleep(2 * time.Second)
		}
		state := u.State()
		if len(state.Problems) != 1 || !strings.Contains(state.Problems[0].Message, "HTTP 401") || state.LastError != "HTTP 401" {
			t.Errorf("the problems are %q, and the last error is %q", state.Problems, state.LastError)
		}
	})
}

func TestPingsThatFlushesCancelAreNoFailureOfTheUpstream(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var pings atomic.Int32
		u, _ := start(t, scripted{ping: func(ctx context.Context) error {
			pings.Add(1)
			<-ctx.Done()
			return ctx.Err()
		}})
		const flushes = 5
		for range flushes {
			synctest.Wait()
			u.Flush()
			time.Sleep(5 * time.Second)
		}
		if state := u.State(); state.LastError != "" || pings.Load() != flushes+1 {
			t.Errorf("after %d pings the last error is %q", pings.Load(), state.LastError)
		}
	})
}
