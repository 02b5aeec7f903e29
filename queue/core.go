package queue

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"layover/queue/internal/census"
	"layover/queue/internal/expiry"
	"layover/queue/internal/lanes"
	"layover/queue/internal/placement"
	"layover/queue/internal/room"
	"layover/queue/internal/thinning"
	"layover/queue/internal/turn"
)

// core joins the queue's parts, and runs its turns. Only the writer touches it. It takes time and randomness from its
// options, and starts nothing, so a simulation can drive it turn by turn.
type core struct {
	options Options
	store   Store
	nonce   uint64 // drawn at each start; the first half of every id

	env        *turn.Env
	table      *lanes.Table
	placer     *placement.Placer
	room       *room.Room
	expiry     *expiry.Expiry
	thinner    *thinning.Thinner
	dispatcher *dispatcher
	census     *census.Census // nil unless records are counted

	callers      []caller // those who wait for the next save
	saveError    error
	turns, saves uint64

	// These are empty between uses, and are kept only for their capacity.
	changes []Change
	targets []target
}

// caller waits for the next save. If err is set, that is its answer whatever the save does.
type caller struct {
	done    func(Receipt, error)
	receipt Receipt
	err     error
}

func openCore(store Store, options Options) (c *core, err error) {
	c = &core{options: options, store: store, nonce: options.Random.Uint64()}
	c.env, err = turn.Open(store, options.Clock, options.OnError)
	if err != nil {
		return nil, err
	}
	c.env.Time.NotBefore(options.NotBefore)
	if options.RecordKind != nil && !options.ReadOnly {
		c.census, err = census.Open(c.env.View, options.RecordKind)
		if err != nil {
			return nil, err
		}
	}
	c.table, err = lanes.Open(c.env, lanes.Options{
		CachedLanes: options.Limits.CachedLanes, RememberedIDs: options.Limits.RememberedIDs,
		MaxAttempts: defaultMaxAttempts, Backoff: options.Backoff, Random: options.Random,
		OnLocalDrop: options.OnLocalDrop, OnLocalDelivery: options.OnLocalDelivery,
	})
	if err != nil {
		return nil, err
	}
	c.placer, err = placement.Open(c.env, c.table)
	if err != nil {
		return nil, err
	}
	c.room, c.expiry = room.New(c.env, c.table), expiry.New(c.env, c.table)
	c.thinner, err = thinning.Open(thinning.Parts{Env: c.env, Table: c.table, Placer: c.placer, Expiry: c.expiry, Room: c.room})
	if err != nil {
		return nil, err
	}
	c.dispatcher = &dispatcher{env: c.env, table: c.table, expiry: c.expiry}
	c.setPolicies(options.Upstreams)
	return c, nil
}

// turn applies commands, does the work that is due, saves once, and answers. It returns how long the
// writer may sleep.
func (c *core) turn(commands []command, setStatus func(Status)) time.Duration {
	c.env.Begin()
	c.turns++
	for i := range commands {
		if cmd := &commands[i]; cmd.action != nil {
			cmd.action(c)
		} else {
			c.write(cmd)
		}
	}
	if !c.options.ReadOnly {
		for _, job := range [...]func(){c.expiry.Sweep, c.table.CollectGarbage, c.table.DropReturnedCopies, c.placer.Sweep} {
			c.env.ResetReadBudget()
			job()
		}
		if c.saveError == nil { // while saves fail, the messages that the sweep releases would pile up in memory
			c.env.ResetReadBudget()
			c.thinner.Sweep()
		}
		c.dispatcher.serve(c.saveError == nil)
	}
	c.save()
	setStatus(c.status())
	c.answer()
	c.table.TrimMemory()
	return c.env.Sleep()
}

// finish is the last turn. What is still in flight stays marked so, and is pending at the next start.
func (c *core) finish(commands []command, setStatus func(Status)) error {
	c.turn(append(commands, command{action: func(c *core) { c.dispatcher.withdrawAll() }}), setStatus)
	if c.options.ReadOnly {
		return nil
	}
	return c.saveError
}

// save is the only place that writes to the store. It takes its snapshot here, at the last moment, from
// the state as it stands, so no older state can land on a newer one.
func (c *core) save() {
	if c.options.ReadOnly {
		c.saveError = ErrReadOnly
		return
	}
	c.table.CountBlobReferences()
	c.thinner.Flush()
	changes := c.table.Snapshot(c.census.Follow(c.env.View.Drain(c.changes)))
	if len(changes) == 0 {
		return
	}
	changes = append(changes, c.env.MetaChange())
	if err := c.store.Save(changes); err != nil {
		// The changes go with the next save. They are absolute values, so it does no harm if they landed after all.
		for _, change := range changes {
			c.env.View.Apply(change)
		}
		c.env.SaveBuffer.Abandon() // messages read from the view point into the buffer, so it must not be reused
		c.saveError = fmt.Errorf("%w: %w", ErrNotConfirmed, err)
		c.options.OnError(c.saveError)
	} else {
		c.saveError, c.env.SavedSeq = nil, c.env.Meta.NextSeq
		c.saves++
		c.env.SaveBuffer.Reset()
	}
	clear(changes)
	c.changes = changes[:0]
}

// answer tells this save's callers, and nobody else, how it went.
func (c *core) answer() {
	if c.saveError == nil {
		c.dispatcher.releaseBatches()
	}
	for _, waiting := range c.callers {
		if waiting.err == nil && c.saveError != nil {
			waiting.err = unsavedError{c.saveError}
		}
		waiting.done(waiting.receipt, waiting.err)
	}
	clear(c.callers)
	c.callers = c.callers[:0]
}

func (c *core) setPolicies(policies map[string]Policy) {
	for _, name := range slices.Sorted(maps.Keys(policies)) {
		c.table.Destination(name)
	}
	for _, dest := range c.table.Destinations() {
		dest.MaxAttempts = cmp.Or(policies[dest.Name].MaxAttempts, defaultMaxAttempts)
		dest.ToOffice = policies[dest.Name].ToOffice
	}
	c.table.SetStandbys(func(dest *lanes.Destination) string { return policies[dest.Name].StandbyFor })
	c.room.SetPolicies(policies[Local].MaxRoom, func(dest *lanes.Destination) room.Policy {
		policy := policies[dest.Name]
		return room.Policy{MaxBytes: policy.MaxBytes, DropOldest: policy.DropOldest, NoRoom: policy.NoRoom}
	})
}

// existing finds a destination by name, or returns ErrUnknownUpstream.
func (c *core) existing(name string) (*lanes.Destination, error) {
	if dest := c.table.Find(name); dest != nil {
		return dest, nil
	}
	return nil, ErrUnknownUpstream
}
