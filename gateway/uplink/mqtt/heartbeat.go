package mqtt

import (
	"time"

	"layover/internal/problem"
)

// freeFailures is how many connections may die during a startupTask before it is suspected of ending them.
const freeFailures = 3

// startupTask is something that each first connection does at once: sending the heartbeat, or subscribing. Some upstreams
// hang up on a topic that they forbid, and that must not keep the backlog waiting for ever. So if connections keep dying
// during a task, the task is put off, for longer each time.
type startupTask struct {
	due              time.Time
	started, pending bool
	failures         int
}

func (h *startupTask) begin(c *connection) {
	h.due, h.started, h.pending = c.since, false, false
	if h.failures >= freeFailures {
		h.due = c.since.Add(doubled(time.Second, h.failures-freeFailures, 10*time.Minute))
	}
}

func (h *startupTask) start() { h.started, h.pending = true, true }

func (h *startupTask) finish(again time.Time) { h.due, h.pending, h.failures = again, false, 0 }

func (h *startupTask) lost() {
	switch {
	case h.pending:
		h.failures++
	case !h.started: // the connection died before the task began, so the task is not the cause
		h.failures = 0
	}
	h.pending = false
}

// endsConnections reports whether the task seems to be what ends connections. That is so once the task was put off, and a
// connection survived the delay and then died during the task.
func (h *startupTask) endsConnections() bool { return h.failures > freeFailures }

type heartbeat struct {
	startupTask
	// lastOn is the connection on which the last heartbeat finished.
	lastOn *connection
}

// sendHeartbeat sends the heartbeat when it is due, whatever room the window has.
func (e *engine) sendHeartbeat(c *connection) {
	h := &e.heartbeat
	if e.Status.Topic == "" || h.pending || e.Status.Once && h.lastOn == c {
		return
	}
	if h.endsConnections() && !h.started {
		e.statusRefused("the upstream hangs up on it, or ignores it")
	}
	if !e.reached(h.due) || e.freePlaces(c) <= 0 {
		return
	}
	m, err := e.connector.statusMessage(c.hello.ClientID, true)
	if err == nil {
		m.Retain = m.Retain && !c.terms.noRetain
		err = c.checkSize(m)
	}
	if err != nil {
		e.statusRefused(err.Error())
		e.finishHeartbeat(c)
	} else if e.publish(c, m) != nil {
		h.start()
	}
}

func (e *engine) finishHeartbeat(c *connection) {
	e.heartbeat.finish(e.now.Add(e.Status.Interval))
	e.heartbeat.lastOn = c
}

func (e *engine) heartbeatAnswered(c *connection, answer reason) {
	e.finishHeartbeat(c)
	if answer.code.Failed() {
		e.statusRefused(answer.String())
	} else {
		e.health.Clear(problem.StatusTopicRefused)
	}
}

func (e *engine) statusRefused(why string) {
	e.health.Raise(problem.New(problem.StatusTopicRefused,
		"the heartbeat on %q does not get through: %s.", e.Status.Topic, why))
}
