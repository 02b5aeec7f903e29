package queue

import (
	"errors"
	"slices"
	"time"

	"layover/queue/internal/attempt"
	"layover/queue/internal/backlog"
	"layover/queue/internal/expiry"
	"layover/queue/internal/format"
	"layover/queue/internal/lanes"
	"layover/queue/internal/turn"
)

const (
	// runBytes is how much one lane sends before the next lane is chosen.
	runBytes = 8 << 10
	// idleBudgetBytes bounds the first batch of a link with StreamPayloads that has had to wait for a message. The link chose
	// its budget by the memory that was free when it asked, and one publish may wake thousands of such links.
	idleBudgetBytes = 4 << 10
)

// dispatcher answers the links' requests for batches.
type dispatcher struct {
	env     *turn.Env
	table   *lanes.Table
	expiry  *expiry.Expiry
	waiting []*Link // those with a request outstanding
}

// linkState is the writer's side of a Link.
type linkState struct {
	dest     *lanes.Destination
	lane     *lanes.Lane // the one that a link to Local serves, once it has been read
	holder   lanes.Holder
	detached bool

	waiting   bool       // it has a request outstanding
	budget    Budget     // what is left of that request
	batch     []Delivery // what has been chosen for it
	needsSave bool       // the batch must wait for a save
}

func (d *dispatcher) attach(link *Link, upstream string) {
	link.dest = d.table.Destination(upstream)
	link.dest.Attach()
}

func (d *dispatcher) detach(link *Link) {
	d.withdraw(link)
	link.holder.ReturnAll()
	link.detached = true
	if link.lane != nil {
		link.lane.RemoveConsumer()
	}
	link.dest.Detach()
}

func (d *dispatcher) request(link *Link, budget Budget) {
	if link.detached {
		link.replies <- nil
		return
	}
	link.waiting, link.budget = true, budget
	link.dest.SetRaisedOnly(budget.RaisedOnly)
	d.waiting = append(d.waiting, link)
}

// withdraw ends a request without a batch.
func (d *dispatcher) withdraw(link *Link) {
	if !link.waiting {
		return
	}
	for _, held := range link.batch {
		held.lane.Settle(&link.holder, held.entry, held.sendNumber, Outcome{Verdict: Unsent})
	}
	link.batch = nil
	link.reply()
	at := slices.Index(d.waiting, link)
	d.waiting = slices.Delete(d.waiting, at, at+1)
}

func (d *dispatcher) withdrawAll() {
	for len(d.waiting) > 0 {
		d.withdraw(d.waiting[0])
	}
}

func (link *Link) reply() {
	link.replies <- link.batch
	link.waiting, link.budget, link.batch, link.needsSave = false, Budget{}, nil, false
}

// caughtUp reports that a link's request would find nothing to send.
func (link *Link) caughtUp() bool {
	switch {
	case link.dest == nil || link.detached:
		return false
	case link.dest.Local:
		return link.lane != nil && !link.lane.Messages.HasUnsent()
	}
	return link.dest.Idle(link.queue.Now().Run)
}

// serve chooses a batch for each link that waits. If the last save succeeded, and a batch's messages and in-flight mark
// (format.Lane.Mark) are already on disk, the link gets the batch at once and sends it while this turn's save syncs.
func (d *dispatcher) serve(lastSaveSucceeded bool) {
	d.env.ResetReadBudget()
	for _, dest := range d.table.Destinations() {
		dest.WakeDueLanes()
	}
	localCost := 0 // Local's links share one read budget, since there may be thousands
	for _, link := range d.waiting {
		if link.batch != nil {
			continue
		}
		if link.dest.Local {
			d.env.View.ReadCost = localCost
			d.fillLocal(link)
			localCost = d.env.View.ReadCost
		} else {
			d.env.ResetReadBudget()
			d.fill(link)
		}
		if link.batch != nil && !link.needsSave && lastSaveSucceeded {
			link.reply()
		}
	}
	d.waiting = slices.DeleteFunc(d.waiting, func(link *Link) bool { return !link.waiting })
}

// releaseBatches hands out the batches that waited for a save.
func (d *dispatcher) releaseBatches() {
	d.waiting = slices.DeleteFunc(d.waiting, func(link *Link) bool {
		if link.batch != nil {
			link.reply()
		}
		return !link.waiting
	})
}

// fillLocal chooses a batch from the one lane that a link to Local serves.
func (d *dispatcher) fillLocal(link *Link) {
	if link.lane == nil {
		if d.env.ReadBudgetSpent() {
			return
		}
		l, err := link.dest.Lane(link.options.Lane)
		if err != nil {
			d.env.ReadFailed(err)
			return
		}
		link.lane = l
		l.AddConsumer()
	}
	l := link.lane
	l.WakeIfDue()
	if link.options.StreamPayloads && !l.Messages.HasUnsent() {
		link.budget.Bytes = min(link.budget.Bytes, idleBudgetBytes)
	}
	for link.holder.MayTake(l) && !d.env.ReadBudgetSpent() {
		bytes, state := d.takeRun(link, l)
		d.env.View.ReadCost += bytes
		if state != runGoesOn {
			return
		}
	}
}

// fill chooses a batch from an upstream's lanes.
func (d *dispatcher) fill(link *Link) {
	if link.dest.Pause() == Paused {
		return
	}
	holder := &link.holder
	picker := link.dest.NewPicker(holder, link.budget.RaisedOnly || link.budget.Busy, link.budget.AcceptedFirst)
	defer picker.Close()
	for !d.env.ReadBudgetSpent() {
		l := picker.Next()
		if l == nil {
			return
		}
		state := runStuck
		if holder.MayTake(l) && !slices.Contains(link.budget.Except, l.Name) {
			var bytes int
			priority := l.Record.Priority
			bytes, state = d.takeRun(link, l)
			picker.Charge(priority, bytes)
		}
		if state == runFull || state == runStuck && holder.Holds(l) && holder.Full() {
			return
		}
		if state == runStuck {
			picker.SetAside(l)
		}
	}
}

// runState says how a run ended. A run is the messages that one lane adds to a batch before the next lane is chosen.
type runState uint8

const (
	runGoesOn runState = iota // choose again
	runStuck                  // this lane has nothing to give now
	runFull                   // the batch is complete
)

// takeRun adds a lane's next few messages to a link's batch.
func (d *dispatcher) takeRun(link *Link, l *lanes.Lane) (bytes int, state runState) {
	defer l.Advance()
	if l.WaitsForMemory() {
		if link.holder.Busy() {
			return 0, runFull
		}
		if len(l.Messages.Window()) > 0 {
			l.BackOff() // it is looking ahead past a suspect, and there is no memory to look further
			return 0, runGoesOn
		}
	}
	k, err := l.NextChunk()
	for k != nil && err == nil && state == runGoesOn && k.NextUnsent() != nil && l.Sendable() && bytes < runBytes {
		var size int
		size, state, err = d.takeOne(link, l, k.NextUnsent())
		bytes += size
		if k.NextUnsent() == nil && err == nil && state == runGoesOn && bytes < runBytes && d.runContinues(l) {
			k, err = l.NextChunk()
		}
	}
	if err == nil && l.Messages.HasUnsent() {
		err = l.Messages.ListAhead() // its next message sets its place in the schedule
	}
	if err != nil {
		d.env.ReadFailed(err)
		return bytes, runStuck
	}
	return bytes, state
}

// runContinues reports whether a run continues into the lane's next chunk. Normally the next lane is chosen after each chunk, which
// keeps to the order of arrival. But if the lanes do not all fit in memory, each switch means reading a lane again, so the run
// continues. It checks the read budget too, because skipped messages cost reads without adding to the run's size.
func (d *dispatcher) runContinues(l *lanes.Lane) bool {
	return l.Dest.HasManyLanes() && l.Sendable() && !l.WaitsForMemory() && d.env.HasReadBudget()
}

// takeOne adds a lane's next message to a link's batch, or skips it if it must not be sent.
func (d *dispatcher) takeOne(link *Link, l *lanes.Lane, e *backlog.Entry) (size int, state runState, err error) {
	dest := l.Dest
	drop, overtaken, err := d.check(l, e)
	if err != nil {
		return 0, runStuck, err
	}
	age, err := d.env.Time.Age(e.Received.At)
	if err != nil {
		return 0, runStuck, err
	}
	size = e.Size()
	switch {
	case drop != 0:
		l.Skip(e, drop)
		return 0, runGoesOn, nil
	case dest.Local && e.Expiry > 0 && !age.Known:
		return 0, runStuck, nil
	case len(link.batch) > 0 && (link.budget.Messages <= 0 || size > link.budget.Bytes):
		return 0, runFull, nil
	}
	payload, blob := e.Payload, e.Blob
	if blob.Size > 0 && (size <= link.budget.Bytes || !link.options.StreamPayloads) {
		payload, err = d.table.Blobs.ReadAll(blob)
		if errors.Is(err, ErrPayloadLost) {
			l.Skip(e, Damaged)
			return 0, runGoesOn, nil
		}
		if err != nil {
			return 0, runStuck, err
		}
		blob = Blob{}
	}
	repeat := e.Seq <= l.Attempt.HighestSent
	needsSave, err := l.Send(&link.holder, e)
	if err != nil {
		return 0, runStuck, err
	}
	link.needsSave = link.needsSave || needsSave

	delivery := Delivery{
		Message: messageOf(&e.Entry, dest.Name, l.Name, l.Record.Priority), ID: e.ID(), Repeat: repeat,
		Nonce: e.Received.Nonce, Seq: e.Seq, OwnID: e.FixedID, FixedSerial: e.FixedSerial, Age: age,
		Time: time.UnixMilli(e.Send.Received.Wall), TimeUncertain: e.Send.Received.Basis != format.TimeCertain, Queued: e.Received.At,
		Outdated: e.Send.Outdated, BehindSuspect: l.LookingAhead(), MaxAttempts: dest.MaxAttempts, ParkedFor: e.ParkedFor, Producer: e.Producer,
		lane: l, entry: e, sendNumber: e.Send.Number,
	}
	delivery.Retain, delivery.Payload, delivery.Blob = e.Retain && !overtaken, payload, blob
	if e.Seq == l.Record.Retry.Seq {
		delivery.Attempts = int(l.Record.Retry.Attempts)
	}
	if e.Expiry > 0 {
		delivery.ExpiresIn = e.Expiry - age.Elapsed
	}
	if link.batch == nil {
		link.batch = link.budget.Into[:0]
	}
	if len(link.batch) == cap(link.batch) {
		// Deliveries are large, and append's small steps would copy a drain's batch five times over.
		link.batch = slices.Grow(link.batch, min(3*len(link.batch), max(link.budget.Messages, 0)))
	}
	link.batch = append(link.batch, delivery)
	link.budget.Messages--
	link.budget.Bytes -= size
	if link.budget.Messages <= 0 || link.budget.Bytes <= 0 {
		state = runFull
	}
	return size - blob.Size + Overhead, state, nil
}

// check returns the verdict with which an entry must be dropped, or zero if it may be sent. See compareWithNewest for
// overtaken.
func (d *dispatcher) check(l *lanes.Lane, e *backlog.Entry) (drop Verdict, overtaken bool, err error) {
	life, err := d.expiry.Check(l.Dest, &e.Entry)
	if err != nil {
		return 0, false, err
	}
	superseded, overtaken, err := compareWithNewest(l, e)
	switch {
	case l.MetOutage(&e.Entry):
		drop = attempt.Offline
	case life.Expired:
		drop = Expired
	case superseded: // it was in flight when the newer one came
		drop = Superseded
	}
	return drop, overtaken, err
}

// compareWithNewest looks for a newer message on an entry's topic, and sets the entry's Send.Outdated. superseded means that
// the newer message replaces the entry. overtaken means that both are retained and the newer one may reach the receiver first,
// because it is in another lane, or because a standby and its main upstream both send to that receiver.
func compareWithNewest(l *lanes.Lane, e *backlog.Entry) (superseded, overtaken bool, err error) {
	if l.Dest.Local {
		return false, false, nil
	}
	if e.LatestOnly {
		seq, err := l.Dest.Newest.NewestSeq(&e.Entry)
		if err != nil {
			return false, false, err
		}
		superseded = seq > e.Seq
	}
	if !e.Retain {
		return superseded, false, nil
	}
	r, err := l.Dest.Newest.Retained(e.Topic)
	e.Send.Outdated = r.Seq > e.Seq
	return superseded, e.Send.Outdated && (r.Lane != l.Name || l.Dest.SharesReceiver()), err
}
