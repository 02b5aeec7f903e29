package office

import (
	"context"
	"fmt"
	"time"

	"layover/internal/link"
	"layover/queue"
)

// commandPause is how long commands wait after the site has given some back.
const commandPause = time.Second

// commands is the part of a connection that sends the site the commands that wait in its session. They must go in the lane's
// order, because the site treats a command that is older than one it has seen as a repeat.
type commands struct {
	sender *link.Sender[command]
	// refusal says why one of the site's filters was not subscribed to.
	refusal    string
	subscribed bool // this connection has already subscribed once

	// lane is the hold on the site's queued commands. It is nil unless this connection is the one that sends them. taken
	// carries the result of a Take, and is nil while none is under way.
	lane  *queue.Link
	taken chan []queue.Delivery
	// resumeAt is when a pause in the commands ends. restAt is when to free the sender's encoder, and is zero while there is
	// none.
	resumeAt, restAt time.Time
	// reached is what the site has said of the commands that it is about to acknowledge, by sequence number.
	reached map[uint64]link.Reach
	// endsSaved carries the result of saving an Ended frame, and is nil while no such save is under way. owesNoted says that
	// the save has succeeded, and that Noted has yet to be sent.
	endsSaved chan error
	owesNoted bool
}

// takeEnded stores how held commands have ended. The site remembers them until it hears that they are on disk.
func (c *connection) takeEnded(frame *link.Ended) error {
	if c.commands.endsSaved != nil {
		return fmt.Errorf("%w: a site waits for Noted before it sends another Ended", link.ErrProtocol)
	}
	c.office.Commands.Ended(c.peer.Name, frame.Commands)
	c.office.Commands.Save()
	saved := make(chan error, 1)
	c.commands.endsSaved = saved
	c.office.Queue.Submit(queue.Write{}, func(_ queue.Receipt, err error) { saved <- err })
	return nil
}

func (cm *commands) noteReached(frame *link.Reached) {
	if cm.reached == nil {
		cm.reached = map[uint64]link.Reach{}
	}
	for _, command := range frame.Commands {
		if len(cm.reached) < link.MaxInFlight {
			cm.reached[command.Seq] = command.Reach
		}
	}
}

// command is the Sender's tag for a command: what is needed to settle it in the queue. Its lane may have been closed since.
type command struct {
	lane     *queue.Link
	delivery *queue.Delivery
}

// subscribe subscribes the site's session to this link's filters. A site with no earlier stream is new or has lost its
// store, so it gets the retained messages of every filter.
func (c *connection) subscribe() {
	cm := &c.commands
	err := c.peer.Subscribe(c.hello.Filters, c.hello.Replaces == 0 && !cm.subscribed)
	cm.refusal, cm.subscribed = "", true
	if err != nil {
		cm.refusal = err.Error()
		c.log.Warn().Err(err).Msg("a site will not get all the commands that it asks for")
	}
}

// feedCommands asks the queue for commands while the sender wants them, and returns when it must next be called.
func (c *connection) feedCommands(now time.Time) time.Time {
	cm := &c.commands
	if !cm.restAt.IsZero() && !now.Before(cm.restAt) {
		cm.sender.Rest()
		cm.restAt = time.Time{}
	}
	switch {
	case !c.role.subscribes || c.role.clashLeft > 0:
		c.stopCommands()
		return cm.restAt
	case now.Before(cm.resumeAt):
		return cm.resumeAt
	}
	budget, wanted := cm.sender.Wants()
	if wanted && !budget.Busy && !budget.RaisedOnly && cm.taken == nil {
		if cm.lane == nil {
			cm.lane = c.peer.AttachCommands()
		}
		lane, taken := cm.lane, make(chan []queue.Delivery, 1)
		cm.taken = taken
		go func() { // it is not waited for, since only the queue's writer can end it
			batch, _ := lane.Take(context.Background(), queue.Budget{Messages: budget.Messages, Bytes: budget.Bytes})
			taken <- batch
		}()
	}
	return cm.restAt
}

// stopCommands closes the hold on the lane, which returns every unsettled command to the queue. Commands that still wait in
// the sender are withdrawn.
func (c *connection) stopCommands() {
	cm := &c.commands
	if cm.lane != nil {
		cm.sender.Withdraw(func(command) bool { return true })
		cm.lane.Close()
		cm.lane, cm.taken = nil, nil
	}
}

func (c *connection) pauseCommands() {
	c.stopCommands()
	c.commands.resumeAt = time.Now().Add(commandPause)
}

func (c *connection) addCommands(batch []queue.Delivery) {
	cm, now := &c.commands, time.Now()
	cm.taken = nil
	if batch == nil { // the queue has closed
		c.pauseCommands()
	}
	for i := range batch {
		d := &batch[i]
		if outcome := c.peer.Command(d); outcome != nil {
			cm.lane.Settle(d, *outcome)
			continue
		}
		cm.sender.Add(link.Message{
			Nonce: d.Nonce, Seq: d.Seq, OwnID: d.OwnID, Time: c.frames.Clock() - d.Age.Elapsed.Milliseconds(), TimeUncertain: !d.Age.Known,
			Topic: d.Topic, Payload: d.Payload, Properties: d.Properties, Expiry: d.ExpiresIn, Retain: d.Retain,
		}, command{cm.lane, d}, now, 0)
	}
}

func (c *connection) packCommands(now time.Time) []link.Frame {
	cm := &c.commands
	if cm.sender == nil {
		return nil
	}
	out := cm.sender.Next(now)
	c.settleCommands(out.Expired)
	if len(out.Frames) > 0 {
		cm.restAt = now.Add(c.office.RestAfter)
	}
	return out.Frames
}

func (c *connection) acknowledgeCommands(ack *link.Ack) error {
	settled, err := c.commands.sender.Acknowledge(ack, time.Now())
	if err == nil {
		c.peer.NoteProgress()
		c.settleCommands(settled)
	}
	c.commands.reached = nil
	return err
}

func (c *connection) settleCommands(settled []link.Settled[command]) {
	for _, s := range settled {
		var verdict queue.Verdict
		switch s.Verdict {
		case link.Accepted:
			verdict = queue.Done
			d := s.Tag.delivery
			c.office.Commands.Arrived(c.peer.Name, d.Seq, d.ID, c.peer.Prefix()+d.Topic, c.commands.reached[d.Seq])
		case link.Rejected:
			verdict = queue.Rejected
		case link.Expired:
			verdict = queue.Expired
		case link.Later, link.Again:
			c.pauseCommands() // this also returns a batch that is being taken, which would overtake this command
			continue
		}
		s.Tag.lane.Settle(s.Tag.delivery, queue.Outcome{Verdict: verdict, Reason: "the site cannot take it"})
	}
}
