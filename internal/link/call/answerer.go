package call

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"time"

	"layover/internal/link"
)

const (
	// maxRunning is how many calls a site works on at once. maxKept is how many it remembers, running and finished together.
	maxRunning, maxKept = 8, 24
	// keptFor is how long an answer can be fetched after it was last asked for.
	keptFor = 5 * time.Minute
)

var (
	tooLarge = Response{Status: http.StatusRequestEntityTooLarge, Body: fmt.Appendf(nil,
		`{"error":"the answer is too large for the link, which carries %d KiB compressed; ask for less, or run this at the site"}`, link.MaxAnswer>>10)}
	busy = Response{Status: http.StatusTooManyRequests, Body: []byte(`{"error":"the site is still working on earlier calls; try again later"}`)}
)

// Send queues a piece of an answer for the office. The piece it is given holds all the rest of the answer, and Send may
// shorten it. Send must not block.
type Send func(*link.Answer)

// Answerer runs the calls that come to a gateway. It outlives uplinks, since a reload may replace the uplink that carried a
// call. It is safe for concurrent use.
type Answerer struct {
	handle  func(context.Context, Request) Response
	ctx     context.Context
	stop    context.CancelFunc
	workers sync.WaitGroup
	// compressing lets one compressor exist at a time, since each takes about a megabyte.
	compressing sync.Mutex

	mutex sync.Mutex
	// calls are ordered by last use, with the most recently started or fetched at the end.
	calls   []*entry
	running int
}

type entry struct {
	upstream string
	id       uint64
	// answer is nil while the call runs. When the call finishes, the answer is passed to the waiting function.
	answer  *link.Answer
	waiting Send
	expiry  *time.Timer
}

// NewAnswerer takes the function that answers a call.
func NewAnswerer(handle func(context.Context, Request) Response) *Answerer {
	a := &Answerer{handle: handle}
	a.ctx, a.stop = context.WithCancel(context.Background())
	return a
}

// Start begins a call, and does not wait for it.
func (a *Answerer) Start(request Request, send Send) {
	a.mutex.Lock()
	defer a.mutex.Unlock()
	switch {
	case a.ctx.Err() != nil || a.find(request.Upstream, request.ID) != nil:
		return
	case a.running >= maxRunning:
		send(a.pack(request.ID, busy))
		return
	case len(a.calls) >= maxKept:
		a.remove(a.calls[slices.IndexFunc(a.calls, func(e *entry) bool { return e.answer != nil })])
	}
	e := &entry{upstream: request.Upstream, id: request.ID, waiting: send}
	a.calls, a.running = append(a.calls, e), a.running+1
	a.workers.Go(func() { a.finish(e, a.pack(e.id, a.handle(a.ctx, request))) })
}

func (a *Answerer) pack(id uint64, response Response) *link.Answer {
	a.compressing.Lock()
	defer a.compressing.Unlock()
	var packed []byte
	if len(response.Body) <= MaxBody {
		packed = compress(response.Body)
	}
	if packed == nil || len(packed) > link.MaxAnswer {
		response.Status, packed = tooLarge.Status, compress(tooLarge.Body)
	}
	return &link.Answer{ID: id, Status: response.Status, Managed: response.Managed, Size: len(packed), Piece: packed}
}

func (a *Answerer) finish(e *entry, answer *link.Answer) {
	a.mutex.Lock()
	defer a.mutex.Unlock()
	e.waiting(new(*answer))
	e.answer, e.waiting, a.running = answer, nil, a.running-1
	e.expiry = time.AfterFunc(keptFor, func() {
		a.mutex.Lock()
		defer a.mutex.Unlock()
		a.remove(e)
	})
}

// Fetch sends the requested piece of an answer. If the call is still running, the first piece is sent when it finishes.
func (a *Answerer) Fetch(upstream string, fetch *link.Fetch, send Send) {
	a.mutex.Lock()
	defer a.mutex.Unlock()
	switch e := a.find(upstream, fetch.ID); {
	case e != nil && e.answer == nil:
		e.waiting = send
	case e == nil || fetch.Offset >= e.answer.Size:
		send(&link.Answer{ID: fetch.ID, Offset: fetch.Offset})
	default:
		a.remove(e)
		a.calls = append(a.calls, e)
		e.expiry.Reset(keptFor)
		piece := *e.answer
		piece.Offset, piece.Piece = fetch.Offset, piece.Piece[fetch.Offset:]
		send(&piece)
	}
}

func (a *Answerer) find(upstream string, id uint64) *entry {
	at := slices.IndexFunc(a.calls, func(e *entry) bool { return e.id == id && e.upstream == upstream })
	if at < 0 {
		return nil
	}
	return a.calls[at]
}

// remove forgets a call, which must have finished.
func (a *Answerer) remove(e *entry) {
	e.expiry.Stop()
	a.calls = slices.DeleteFunc(a.calls, func(other *entry) bool { return other == e })
}

// Running reports whether a call from an upstream has yet to finish.
func (a *Answerer) Running(upstream string) bool {
	a.mutex.Lock()
	defer a.mutex.Unlock()
	return slices.ContainsFunc(a.calls, func(e *entry) bool { return e.upstream == upstream && e.answer == nil })
}

// Close ends the calls that are running, waits for them, and starts no more.
func (a *Answerer) Close() {
	a.mutex.Lock()
	a.stop()
	a.mutex.Unlock()
	a.workers.Wait()
	a.mutex.Lock()
	defer a.mutex.Unlock()
	for len(a.calls) > 0 {
		a.remove(a.calls[0])
	}
}
