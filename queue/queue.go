package queue

import (
	"context"
	"sync"
	"time"
)

// maxInboxBytes is how much may wait for the writer before Admit holds publishers back. It keeps a save
// well under half of a store's usual 4 MiB write buffer.
const maxInboxBytes = 1 << 20

// Queue is the handle through which everyone sends commands to the one writer. It is safe for concurrent
// use. Commands take effect in the order in which they were made, and none lands before an earlier one.
type Queue struct {
	core    *core // belongs to the writer
	wake    chan struct{}
	stopped chan struct{}
	lastErr error // of the final save; set before stopped closes

	mutex      sync.Mutex
	inbox      []command
	inboxBytes int
	room       chan struct{} // non-nil while the inbox is over its bound; closed when it is taken
	closing    bool
	status     Status
}

// command is a write with its callback, or else any other action. Writes are the hot path, and have
// fields of their own so that they cost no closure.
type command struct {
	write  Write
	done   func(Receipt, error)
	action func(*core)
}

// Open starts the writer on a store, which nothing else may use until Close has returned.
func Open(store Store, options Options) (*Queue, error) {
	q, err := newQueue(store, options)
	if err != nil {
		return nil, err
	}
	go q.run()
	return q, nil
}

func newQueue(store Store, options Options) (*Queue, error) {
	core, err := openCore(store, options.withDefaults())
	if err != nil {
		return nil, err
	}
	q := &Queue{core: core, wake: make(chan struct{}, 1), stopped: make(chan struct{})}
	q.status = core.status()
	return q, nil
}

// Submit hands a write to the writer and returns at once. done, which may be nil, is called when the write
// is on disk or has failed. Calls come in the order of submission, on the writer's goroutine, so done must
// not block or wait for the queue. (After Close it is called at once, with ErrClosed.) An empty write is a
// barrier: it succeeds when everything before it is on disk.
//
// Submit never waits, so a caller that can outrun the disk calls Admit first.
func (q *Queue) Submit(write Write, done func(Receipt, error)) {
	if !q.push(command{write: write, done: done}, write.size()) && done != nil {
		done(Receipt{}, ErrClosed)
	}
}

// Admit waits while the writer is behind. It never waits for an upstream or for room on disk.
func (q *Queue) Admit(ctx context.Context) error {
	for {
		q.mutex.Lock()
		room := q.room
		q.mutex.Unlock()
		if room == nil {
			return nil
		}
		select {
		case <-room:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// Commit submits a write and waits for the result. If the context ends first, the write may still land.
func (q *Queue) Commit(ctx context.Context, write Write) (Receipt, error) {
	if err := q.Admit(ctx); err != nil {
		return Receipt{}, err
	}
	reply := make(chan answer[Receipt], 1)
	q.Submit(write, func(receipt Receipt, err error) { reply <- answer[Receipt]{receipt, err} })
	return await(ctx, reply)
}

// DropLane removes all that a lane holds at this point in the order of commands, counts it under the
// reason, and does not wait. Follow it with a write to learn when that is on disk.
func (q *Queue) DropLane(upstream, lane string, reason DropReason) {
	q.post(func(c *core) { c.dropLane(upstream, lane, reason) })
}

// Status returns the counters as of the writer's last turn. It never waits for the disk.
func (q *Queue) Status() Status {
	q.mutex.Lock()
	defer q.mutex.Unlock()
	return q.status
}

// Close carries out the commands already made, saves, and stops the writer. The store stays open.
func (q *Queue) Close() error {
	q.mutex.Lock()
	q.closing = true
	q.mutex.Unlock()
	q.nudge()
	<-q.stopped
	return q.lastErr
}

func (q *Queue) post(action func(*core)) bool {
	return q.push(command{action: action}, 0)
}

func (q *Queue) push(cmd command, size int) bool {
	q.mutex.Lock()
	if q.closing {
		q.mutex.Unlock()
		return false
	}
	first := len(q.inbox) == 0
	q.inbox = append(q.inbox, cmd)
	q.inboxBytes += size
	if q.inboxBytes >= maxInboxBytes && q.room == nil {
		q.room = make(chan struct{})
	}
	q.mutex.Unlock()
	if first {
		q.nudge()
	}
	return true
}

func (q *Queue) nudge() {
	select {
	case q.wake <- struct{}{}:
	default:
	}
}

// run is the one writer.
func (q *Queue) run() {
	defer close(q.stopped)
	timer := time.NewTimer(0)
	defer timer.Stop()
	var spare []command
	for {
		select {
		case <-q.wake:
		case <-timer.C:
		}
		commands, closing := q.takeInbox(spare)
		if closing {
			q.lastErr = q.core.finish(commands, q.publish)
			return
		}
		timer.Reset(q.core.turn(commands, q.publish))
		clear(commands)
		spare = commands[:0]
	}
}

func (q *Queue) takeInbox(spare []command) (commands []command, closing bool) {
	q.mutex.Lock()
	defer q.mutex.Unlock()
	commands, q.inbox, q.inboxBytes = q.inbox, spare, 0
	if q.room != nil {
		close(q.room)
		q.room = nil
	}
	return commands, q.closing
}

func (q *Queue) publish(status Status) {
	q.mutex.Lock()
	q.status = status
	q.mutex.Unlock()
}

type answer[T any] struct {
	value T
	err   error
}

func await[T any](ctx context.Context, reply <-chan answer[T]) (T, error) {
	select {
	case got := <-reply:
		return got.value, got.err
	case <-ctx.Done():
		var zero T
		return zero, ctx.Err()
	}
}

// ask runs a read on the writer.
func ask[T any](ctx context.Context, q *Queue, read func(*core) (T, error)) (T, error) {
	reply := make(chan answer[T], 1)
	posted := q.post(func(c *core) {
		value, err := read(c)
		reply <- answer[T]{value, err}
	})
	if !posted {
		reply <- answer[T]{err: ErrClosed}
	}
	return await(ctx, reply)
}

// order runs a change on the writer, and waits until it is on disk.
func order[T any](ctx context.Context, q *Queue, change func(*core) (T, error)) (T, error) {
	reply := make(chan answer[T], 1)
	posted := q.post(func(c *core) {
		value, err := change(c)
		c.callers = append(c.callers, caller{err: err, done: func(_ Receipt, err error) {
			reply <- answer[T]{value, err}
		}})
	})
	if !posted {
		reply <- answer[T]{err: ErrClosed}
	}
	return await(ctx, reply)
}
