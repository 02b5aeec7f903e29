package office

import (
	"context"
	"errors"
	"math/rand/v2"
	"net/http"
	"slices"
	"time"

	"layover/internal/link"
	"layover/internal/link/call"
	"layover/internal/wakeup"
)

const (
	// maxCalls is how many calls to one site are under way at once. Others wait for their turn.
	maxCalls = 4
	// readPatience and changePatience are how long a site has for each piece of an answer. A purge can take a while.
	readPatience, changePatience = 30 * time.Second, 2 * time.Minute
)

// The errors of Call, besides those of call.Collector. Only after ErrAway is it certain that the site has done nothing.
var (
	ErrAway     = errors.New("it is not connected")
	ErrNoAnswer = errors.New("it did not answer in time")
	ErrCut      = errors.New("the link was cut before it answered")
)

// pendingCall is a call that awaits its answer. The office's mutex guards every field except pieces.
type pendingCall struct {
	id uint64
	// linkID names the link that carried the call. The answer can be fetched only over that link.
	linkID string
	// offset is where the awaited piece starts in the answer, or -1 if no piece is awaited.
	offset int
	pieces chan *link.Answer
}

// Call sends a request to a site's admin API, and returns the response. If the site is not connected, Call waits up to wait
// for it.
func (o *Office) Call(ctx context.Context, name string, request link.Call, wait time.Duration) (*call.Response, error) {
	patience, changes := readPatience, request.Method != http.MethodGet
	if changes {
		patience = changePatience
	}
	p := &pendingCall{id: rand.Uint64(), pieces: make(chan *link.Answer, 1)}
	request.ID = p.id
	defer o.endCall(name, p)
	c, err := o.sendCall(ctx, name, p, &request, time.Now().Add(wait), time.Now().Add(wait+patience))
	var collector call.Collector
	for deadline := time.Now().Add(patience); err == nil; {
		select {
		case piece := <-p.pieces:
			response, err := collector.Add(piece)
			if response != nil || err != nil {
				return response, err
			}
			deadline = time.Now().Add(patience)
		case <-c.left:
			if len(p.pieces) > 0 {
				continue
			}
		case <-time.After(time.Until(deadline)):
			return nil, ErrNoAnswer
		case <-ctx.Done():
			return nil, ctx.Err()
		}
		// If the link is cut during a read, the operator can simply ask again. For a change, wait for the site to come back,
		// so as to learn the outcome.
		backBy := time.Now()
		if changes || wait > 0 {
			backBy = deadline
		}
		o.locked(func() { p.offset = collector.Offset() })
		c, err = o.sendCall(ctx, name, p, &link.Fetch{ID: p.id, Offset: collector.Offset()}, backBy, deadline)
		if errors.Is(err, ErrAway) {
			err = ErrCut
		}
	}
	return nil, err
}

// sendCall queues a frame on one of the site's connections. It waits until backBy for the site to connect, and until
// deadline for the site to have fewer than maxCalls under way.
func (o *Office) sendCall(ctx context.Context, name string, p *pendingCall, frame link.Frame, backBy, deadline time.Time) (*connection, error) {
	for {
		sentOn, connected, changed := o.trySend(name, p, frame)
		until, err := deadline, ErrNoAnswer
		switch {
		case sentOn != nil:
			return sentOn, nil
		case changed == nil:
			return nil, ErrAway
		case !connected:
			until, err = backBy, ErrAway
		}
		select {
		case <-changed:
		case <-time.After(time.Until(until)):
			return nil, err
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// trySend queues a frame on the site's newest suitable connection. If it cannot, it gives a channel that is closed when it
// is worth trying again. The channel is nil for an unknown site.
func (o *Office) trySend(name string, p *pendingCall, frame link.Frame) (sentOn *connection, connected bool, changed <-chan struct{}) {
	o.mutex.Lock()
	defer o.mutex.Unlock()
	s := o.sites[name]
	if s == nil {
		return nil, false, nil
	}
	for _, c := range slices.Backward(s.connections) {
		if !c.ready || c.ctx.Err() != nil || p.linkID != "" && p.linkID != c.linkID {
			continue
		}
		connected = true
		if p.linkID == "" && len(s.calls) >= maxCalls {
			break
		}
		if p.linkID == "" {
			p.linkID, s.calls = c.linkID, append(s.calls, p)
		}
		c.callFrames = append(c.callFrames, unsentCall{p, frame})
		wakeup.Signal(c.called)
		return c, true, nil
	}
	if s.callsChanged == nil {
		s.callsChanged = make(chan struct{})
	}
	return nil, connected, s.callsChanged
}

// unsentCall is a frame that waits for its connection's next write.
type unsentCall struct {
	call  *pendingCall
	frame link.Frame
}

// endCall forgets a call. It also withdraws any frame of the call that has not been sent, so that a change is not made long
// after its operator gave up.
func (o *Office) endCall(name string, p *pendingCall) {
	o.mutex.Lock()
	defer o.mutex.Unlock()
	s := o.sites[name]
	if s == nil || p.linkID == "" {
		return
	}
	s.calls = slices.DeleteFunc(s.calls, func(other *pendingCall) bool { return other == p })
	for _, c := range s.connections {
		c.callFrames = slices.DeleteFunc(c.callFrames, func(unsent unsentCall) bool { return unsent.call == p })
	}
	s.wakeCalls()
}

func (s *site) wakeCalls() {
	if s.callsChanged != nil {
		close(s.callsChanged)
		s.callsChanged = nil
	}
}

func (c *connection) takeCallFrames() (frames []link.Frame) {
	if !c.hasCalls {
		return nil
	}
	c.office.locked(func() {
		for _, unsent := range c.callFrames {
			frames = append(frames, unsent.frame)
		}
		c.callFrames, c.hasCalls = nil, false
	})
	return frames
}

// takeAnswer hands a piece of an answer to the call that awaits it. Any other piece is ignored.
func (c *connection) takeAnswer(piece *link.Answer) {
	c.office.locked(func() {
		for _, p := range c.site.calls {
			if p.id == piece.ID && p.linkID == c.linkID && p.offset == piece.Offset {
				p.offset = -1
				select {
				case p.pieces <- piece:
				default:
				}
			}
		}
	})
}
