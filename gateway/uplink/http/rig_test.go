package http_test

import (
	"bytes"
	"context"
	"flag"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/rs/zerolog"

	"layover/gateway/uplink"
	"layover/gateway/uplink/batch"
	httpuplink "layover/gateway/uplink/http"
	"layover/internal/linksim"
	"layover/internal/problem"
	"layover/internal/testrig"
	"layover/internal/testrig/mqtttest"
	"layover/queue"
)

const upstream = "cloud"

var quick = queue.Backoff{First: 10 * time.Millisecond, Max: 200 * time.Millisecond}

// TestMain lets more tests run at once than there are cores, since they mostly wait.
func TestMain(m *testing.M) {
	_ = flag.Set("test.parallel", "8") // the command line is parsed later, and so overrides this
	m.Run()
}

// rig is a real queue and a real server, with a simulated link between them.
type rig struct {
	testing.TB
	store    queue.Store
	queue    *queue.Queue
	receiver *mqtttest.Receiver
	link     *linksim.Link
	options  httpuplink.Options
	uplink   *batch.Uplink
	stop     func()
	log      bytes.Buffer // to be read after stop
	sent     map[string]int
	imported uint64
	// probed allows a first arrival out of order: a message is tried ahead of a suspect one in its lane.
	probed bool
}

func newRig(t testing.TB, shape linksim.Options) *rig {
	return newRigFor(t, mqtttest.StartReceiver(t, nil), shape)
}

func newRigFor(t testing.TB, receiver *mqtttest.Receiver, shape linksim.Options) *rig {
	r := &rig{TB: t, store: queue.NewMemoryStore(), receiver: receiver, sent: map[string]int{}, stop: func() {}}
	r.link = testrig.Value(linksim.Start(receiver.Addr(), shape))
	target := testrig.Value(url.Parse(receiver.URL() + "/ingest"))
	target.Host = r.link.Addr()
	r.options = httpuplink.Options{
		Options: uplink.Options{Name: upstream, Backoff: quick, Log: zerolog.New(zerolog.SyncWriter(&r.log)), URLs: []*url.URL{target}},
	}
	r.open()
	t.Cleanup(func() {
		r.stop()
		r.link.Close()
		_ = r.queue.Close()
	})
	return r
}

func (r *rig) open() {
	r.queue = testrig.Value(queue.Open(r.store, queue.Options{
		Clock: r.options.Clock, Backoff: quick, Upstreams: map[string]queue.Policy{upstream: {MaxAttempts: 4}},
	}))
}

// reopen stops the uplink, and starts the queue again from its store.
func (r *rig) reopen() {
	r.stop()
	if err := r.queue.Close(); err != nil {
		r.Fatal(err)
	}
	r.open()
}

func (r *rig) start() {
	r.options.Queue = r.queue
	r.uplink = testrig.Value(httpuplink.New(r.options))
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { r.uplink.Run(ctx) })
	r.stop = func() {
		cancel()
		running.Wait()
	}
}

// put queues a message, whose lane is its topic, and returns its id.
func (r *rig) put(message queue.Message) string {
	message.Upstream, message.Lane = upstream, message.Topic
	return testrig.Value(r.queue.Commit(context.Background(), queue.Write{Messages: []queue.Message{message}})).ID
}

func (r *rig) putText(lane, payload string) string {
	return r.put(queue.Message{Topic: lane, Payload: []byte(payload)})
}

// fill queues counters, which carry on from those before, in turn over so many lanes.
func (r *rig) fill(lanes, count int) {
	for i := range count {
		lane := fmt.Sprint("lane/", i%lanes)
		r.sent[lane]++
		r.submit(lane, fmt.Appendf(nil, "%0100d", r.sent[lane]))
	}
	testrig.Value(r.queue.Commit(context.Background(), queue.Write{}))
}

func (r *rig) submit(lane string, payload []byte) {
	r.queue.Submit(queue.Write{Messages: []queue.Message{{Upstream: upstream, Lane: lane, Topic: lane, Payload: payload}}}, nil)
}

func (r *rig) ledger() queue.UpstreamStatus { return r.queue.Status().Upstreams[upstream] }

func (r *rig) await(what string, holds func() bool) {
	r.Helper()
	defer func() {
		if r.Failed() {
			r.Logf("ledger %+v\nstate %+v\n%d posts", r.ledger(), r.uplink.State(), len(r.receiver.Posts()))
		}
	}()
	mqtttest.Eventually(r, what, holds)
}

// drain waits for the queue to empty, and checks that every counter arrived in order, the newest last.
func (r *rig) drain(parked uint64) {
	r.Helper()
	testrig.Value(r.queue.Commit(context.Background(), queue.Write{}))
	r.await("the backlog to drain", func() bool { return r.ledger().Pending == 0 })
	if ledger := r.ledger(); ledger.Parked != parked || !ledger.Balanced() {
		r.Fatalf("want %d parked, and the ledger is %+v", parked, ledger)
	}
	highest, last, seen := map[string]int{}, map[string]int{}, map[string]bool{}
	for _, record := range r.receiver.Accepted() {
		if n, err := strconv.Atoi(record.Payload); err == nil {
			seen[record.Topic+"#"+record.Payload] = true
			if n > highest[record.Topic]+1 && !r.probed {
				r.Fatalf("%s: %d arrived after %d", record.Topic, n, highest[record.Topic])
			}
			highest[record.Topic], last[record.Topic] = max(highest[record.Topic], n), n
		}
	}
	missing := -len(seen)
	for lane, sent := range r.sent {
		if last[lane] != sent {
			r.Fatalf("%s ended on %d, not on %d", lane, last[lane], sent)
		}
		missing += sent
	}
	if missing != 0 {
		r.Fatalf("%d never arrived", missing)
	}
}

func (r *rig) arrived(payload string) bool {
	return slices.ContainsFunc(r.receiver.Accepted(), func(record mqtttest.Posted) bool { return record.Payload == payload })
}

func (r *rig) problem(code problem.Code) string {
	for _, p := range r.uplink.State().Problems {
		if p.Code == code {
			return p.Message
		}
	}
	return ""
}

func (r *rig) awaitProblem(code problem.Code) (message string) {
	r.Helper()
	r.await("the problem "+string(code), func() bool {
		message = r.problem(code)
		return message != ""
	})
	return message
}

func (r *rig) awaitConnected(want bool) {
	r.Helper()
	r.await(fmt.Sprint("connected to be ", want), func() bool { return r.uplink.State().Connected == want })
}

func (r *rig) awaitPosts(count int) {
	r.Helper()
	r.await(fmt.Sprint(count, " requests"), func() bool { return len(r.receiver.Posts()) >= count })
}

func always(status int) mqtttest.Answer {
	return func(http.ResponseWriter, *mqtttest.Post) int { return status }
}

// silence holds a request until its connection is gone.
func silence(_ http.ResponseWriter, post *mqtttest.Post) int {
	<-post.Context().Done()
	return mqtttest.HangUp
}

// onPayload gives an answer to requests that hold a payload, and accepts the others.
func onPayload(payload string, answer mqtttest.Answer) mqtttest.Answer {
	return func(w http.ResponseWriter, post *mqtttest.Post) int {
		if post.Has(payload) {
			return answer(w, post)
		}
		return http.StatusOK
	}
}
