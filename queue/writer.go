package queue

import "time"

const (
	// maxInboxBytes is how much may wait for the writer before Admit holds publishers back. It keeps a save
	// well under half of a store's usual 4 MiB write buffer.
	maxInboxBytes = 1 << 20
	// Once the inbox has this many bytes or commands, the writer stops waiting for more, since a bigger save would gain little.
	patientBytes    = 64 << 10
	patientCommands = 512
)

// command is a write with its callback, or else any other action. Writes are the hot path, and have
// fields of their own so that they cost no closure.
type command struct {
	write  Write
	done   func(Receipt, error)
	action func(*core)
	taker  *Link     // set for a Take
	since  time.Time // when it was made, if it may wait for its turn
	// localBytes is what the write adds to the Local lanes.
	localBytes int
}

// inbox is the commands that wait for the writer's next turn.
type inbox struct {
	commands   []command
	bytes      int
	localBytes int
	urgent     bool
	takers     []*Link // those with a Take among the commands
}

// post sends the writer an action, and reports false if the queue is closed.
func (q *Queue) post(action func(*core)) bool {
	return q.push(command{action: action}, 0, false)
}

// push adds a command of some size to the inbox. A patient one does not make the next turn urgent.
func (q *Queue) push(cmd command, size int, patient bool) bool {
	q.mutex.Lock()
	if q.closing {
		q.mutex.Unlock()
		return false
	}
	in := &q.inbox
	in.bytes += size
	if cmd.localBytes > 0 {
		in.localBytes += cmd.localBytes
		q.localUsed.Add(int64(cmd.localBytes))
	}
	wake := !in.urgent
	in.urgent = in.urgent || !patient || in.bytes >= patientBytes || len(in.commands) >= patientCommands
	if !in.urgent {
		cmd.since, wake = time.Now(), len(in.commands) == 0
	}
	in.commands = append(in.commands, cmd)
	if cmd.taker != nil {
		in.takers, wake = append(in.takers, cmd.taker), true
	}
	if in.bytes >= maxInboxBytes && q.inboxTaken == nil {
		q.inboxTaken = make(chan struct{})
	}
	q.mutex.Unlock()
	if wake {
		q.wakeWriter()
	}
	return true
}

func (q *Queue) wakeWriter() {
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
		q.mutex.Lock()
		if wait := q.turnDelay(); wait > 0 {
			q.mutex.Unlock()
			timer.Reset(wait)
			continue
		}
		commands, closing := q.takeInbox(spare), q.closing
		q.mutex.Unlock()
		if closing {
			q.lastErr = q.core.finish(commands, q.setStatus)
			return
		}
		timer.Reset(q.core.turn(commands, q.setStatus))
		clear(commands)
		spare = commands[:0]
	}
}

// turnDelay is how much longer the next turn may wait, so that light traffic shares a sync and wears the disk
// less. It does not wait while a link could be given something, a lane needs an outcome to go on, or work is
// left from the last turn.
func (q *Queue) turnDelay() time.Duration {
	in, c := &q.inbox, q.core
	if q.closing || in.urgent || len(in.commands) == 0 || c.table.WaitsForOutcome() || c.env.Sleep() == 0 {
		return 0
	}
	for _, link := range in.takers {
		if !link.caughtUp() {
			return 0
		}
	}
	return c.options.Limits.SaveDelay - time.Since(in.commands[0].since)
}

// takeInbox returns the waiting commands, and starts a new inbox in spare. The caller holds the mutex.
func (q *Queue) takeInbox(spare []command) []command {
	commands := q.inbox.commands
	q.inbox = inbox{commands: spare}
	if q.inboxTaken != nil {
		close(q.inboxTaken)
		q.inboxTaken = nil
	}
	return commands
}

func (q *Queue) setStatus(status Status) {
	local := status.Upstreams[Local]
	q.mutex.Lock()
	q.status = status
	q.localUsed.Store(local.Used + int64(q.inbox.localBytes))
	q.localLimit.Store(local.MaxBytes)
	q.mutex.Unlock()
}
