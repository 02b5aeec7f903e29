package admin_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/rs/zerolog"

	"layover/gateway/admin"
	"layover/gateway/admin/api"
	"layover/gateway/uplink"
	"layover/internal/testrig"
	"layover/internal/testrig/mqtttest"
	"layover/mqtt/broker"
	"layover/queue"
	"layover/queue/storetest"
)

// rig is a server on a real queue, and the gateway around them. Its one upstream is "cloud".
type rig struct {
	t      *testing.T
	dir    string
	store  *countingStore
	queue  *queue.Queue
	server *admin.Server
	client *api.Client

	moreSessions int

	mutex    sync.Mutex
	log      bytes.Buffer
	retained []broker.Message
}

type countingStore struct {
	*storetest.Faulty
	scans atomic.Int64
}

func (s *countingStore) Scan(span queue.Span) (queue.Page, error) {
	s.scans.Add(1)
	return s.Faulty.Scan(span)
}

func newRig(t *testing.T) *rig {
	r := &rig{t: t, dir: t.TempDir(), store: &countingStore{Faulty: storetest.NewFaulty(queue.NewMemoryStore())}}
	r.queue = testrig.Value(queue.Open(r.store, queue.Options{Upstreams: map[string]queue.Policy{"cloud": {MaxBytes: 1 << 30}}}))
	t.Cleanup(func() { r.queue.Close() })
	return r
}

func (r *rig) options(listen string) admin.Options {
	return admin.Options{DataDir: r.dir, Listen: listen, Queue: r.queue, Log: zerolog.New(r), Gateway: r, Sites: someSites{}}
}

func (r *rig) start(listen string) *rig {
	r.server = testrig.Value(admin.Start(r.options(listen)))
	r.t.Cleanup(r.server.Close)
	r.client = testrig.Value(admin.Connect(r.t.Context(), r.dir))
	return r
}

func (r *rig) inProcess() *rig {
	r.server, r.client = admin.InProcess(r.options(""))
	r.t.Cleanup(r.server.Close)
	return r
}

func (r *rig) Write(line []byte) (int, error) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	return r.log.Write(line)
}

func (r *rig) takeLog() string {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	defer r.log.Reset()
	return r.log.String()
}

func (*rig) State() admin.GatewayState {
	return admin.GatewayState{Started: time.Now(), MaxMessageSize: 1000, Links: []uplink.State{{Name: "cloud", Connected: true}}}
}
func (*rig) Clients() []broker.Client { return []broker.Client{{ID: "a"}, {ID: "b"}} }
func (*rig) Reload() error            { return errors.New("line 3 is wrong") }
func (*rig) WakeUplink(string)        {}

// Sessions has "panel", and then as many more as the test has asked for.
func (r *rig) Sessions(context.Context) ([]broker.Session, error) {
	sessions := []broker.Session{{ClientID: "panel", Lane: "panel", Persistent: true, Subscriptions: []string{"#"}}}
	for n := range r.moreSessions {
		sessions = append(sessions, broker.Session{ClientID: fmt.Sprint("client-", n), Lane: fmt.Sprint("lane-", n)})
	}
	return sessions, nil
}

func (r *rig) PurgeSession(ctx context.Context, session broker.Session, before uint64) (queue.Purged, error) {
	return r.queue.Purge(ctx, queue.Selection{Upstream: queue.Local, Lane: &session.Lane, Before: before})
}

// hold queues one payload in each of the sessions' lanes.
func (r *rig) hold(payload string, lanes ...string) { r.queueFor(queue.Local, payload, lanes) }

func (r *rig) Retain(_ context.Context, messages []broker.Message) error {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	r.retained = append(r.retained, messages...)
	return nil
}

func (r *rig) token() string {
	return strings.TrimSpace(string(testrig.Value(os.ReadFile(filepath.Join(r.dir, "admin.token")))))
}

// publish queues one payload in each of the lanes.
func (r *rig) publish(payload string, lanes ...string) { r.queueFor("cloud", payload, lanes) }

func (r *rig) queueFor(upstream, payload string, lanes []string) {
	for _, lane := range lanes {
		r.queue.Submit(queue.Write{Messages: []queue.Message{{Upstream: upstream, Lane: lane, Topic: lane, Payload: []byte(payload)}}}, nil)
	}
	testrig.Value(r.queue.Commit(r.t.Context(), queue.Write{}))
}

// reject is an upstream that takes nothing, until the function that it returns is called.
func (r *rig) reject() (stop func()) {
	ctx, cancel := context.WithCancel(r.t.Context())
	var worker sync.WaitGroup
	worker.Go(func() {
		_ = r.queue.Deliver(ctx, "cloud", 64, func(context.Context, *queue.Delivery) queue.Outcome {
			return queue.Outcome{Verdict: queue.Rejected, Reason: "no"}
		})
	})
	return func() { cancel(); worker.Wait() }
}

func (r *rig) parkAll() {
	defer r.reject()()
	mqtttest.Eventually(r.t, "all to be parked", func() bool { return r.queue.Status().Upstreams["cloud"].Pending == 0 })
}

type answer struct {
	status int
	header http.Header
	body   string
}

// fetch calls the TCP port by way of loopback. call is a method, a path and perhaps a body.
func (r *rig) fetch(call string, headers ...string) answer {
	r.t.Helper()
	parts := append(strings.SplitN(call, " ", 3), "")
	address := r.server.Address()
	request := testrig.Value(http.NewRequest(parts[0], "http://127.0.0.1"+address[strings.LastIndex(address, ":"):]+parts[1], strings.NewReader(parts[2])))
	for _, header := range headers {
		name, value, _ := strings.Cut(header, ": ")
		request.Header.Set(name, value)
		if name == "Host" {
			request.Host = value
		}
	}
	response, err := (&http.Transport{DisableKeepAlives: true}).RoundTrip(request)
	if err != nil {
		r.t.Fatal(err)
	}
	defer response.Body.Close()
	return answer{response.StatusCode, response.Header, string(testrig.Value(io.ReadAll(response.Body)))}
}
