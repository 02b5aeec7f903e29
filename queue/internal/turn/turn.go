// Package turn has what every part of the writer needs during a turn: the view of the store, the counters, the time,
// a budget for reading, and the time of the next turn.
//
//   - Work that runs out of read budget is given another turn at once, so a long job alternates with saves and is
//     never left unfinished (TestASpentBudgetAsksForTheNextTurnAtOnce).
//   - A failed read is always reported, also when no caller waits for it (TestAFailedReadIsShownForAMinute).
package turn

import (
	"time"

	"layover/queue/internal/boottime"
	"layover/queue/internal/format"
	"layover/queue/internal/kv"
	"layover/queue/internal/overlay"
)

const (
	// longestSleep is the most time between turns. A turn retries failed reads and saves, and notices the clock being
	// set. One with nothing to do writes nothing.
	longestSleep = time.Second
	// readBudget bounds what one job reads in a turn, in bytes.
	readBudget = 2 << 20
	// readErrorShown is how long a failed read counts as recent.
	readErrorShown = time.Minute
)

// Env is the state that the writer's parts share. Only the writer's goroutine uses it.
type Env struct {
	View *overlay.View
	Meta format.Meta
	Time *boottime.Keeper
	// SavedSeq is the sequence number below which every message is on disk.
	SavedSeq uint64
	// SaveBuffer holds the bytes of changes that are encoded just before a save. It is reused once the save has succeeded, so
	// nothing may keep those bytes.
	SaveBuffer kv.Buffer

	onError     func(error)
	readError   error
	readErrorAt uint64
	wakeAt      uint64 // the running time of the next turn, if no command comes first
}

// Open reads the counters and the time. onError hears of each ReadFailed.
func Open(store kv.Store, clock boottime.Clock, onError func(error)) (env *Env, err error) {
	env = &Env{View: overlay.New(store), onError: onError}
	env.Meta, err = LoadMeta(env.View)
	if err != nil {
		return nil, err
	}
	env.SavedSeq = env.Meta.NextSeq
	env.Time, err = boottime.Open(clock, env.View, &env.Meta)
	return env, err
}

// LoadMeta reads the counters, or returns those of a new store.
func LoadMeta(view *overlay.View) (format.Meta, error) {
	value, found, err := view.Get(format.MetaKey)
	if !found {
		return format.Meta{NextSeq: 1, NextChunk: 1}, err
	}
	return format.DecodeMeta(value)
}

// Begin starts a turn.
func (e *Env) Begin() {
	e.Time.Tick()
	e.wakeAt = e.Time.After(longestSleep)
}

// TakeSeq returns a sequence number that has not been used.
func (e *Env) TakeSeq() uint64 {
	e.Meta.NextSeq++
	return e.Meta.NextSeq - 1
}

// TakeChunkNumber returns a number for a new chunk or blob.
func (e *Env) TakeChunkNumber() uint64 {
	e.Meta.NextChunk++
	return e.Meta.NextChunk - 1
}

// MetaChange returns the counters and the time as they stand, for a save.
func (e *Env) MetaChange() kv.Change {
	e.Meta.Run, e.Meta.TimeFloor, e.Meta.LeastEpoch = e.Time.Now().Run, e.Time.Floor(), e.Time.LeastEpoch()
	return kv.Change{Key: format.MetaKey, Value: e.Meta.Encode()}
}

// WakeBy asks for a turn no later than a running time.
func (e *Env) WakeBy(run uint64) { e.wakeAt = min(e.wakeAt, run) }

// WakeNow asks for the next turn to follow this one at once.
func (e *Env) WakeNow() { e.WakeBy(e.Time.Now().Run) }

// Sleep is how long the writer may wait after this turn.
func (e *Env) Sleep() time.Duration { return boottime.Elapsed(e.Time.Now().Run, e.wakeAt) }

// ResetReadBudget gives the next job a full budget.
func (e *Env) ResetReadBudget() { e.View.ReadCost = 0 }

// HasReadBudget reports whether the job may read more in this turn.
func (e *Env) HasReadBudget() bool { return e.View.ReadCost < readBudget }

// ReadBudgetSpent is the opposite of HasReadBudget. If the budget is spent, it also asks for the next turn at once.
func (e *Env) ReadBudgetSpent() bool {
	if e.HasReadBudget() {
		return false
	}
	e.WakeNow()
	return true
}

// ReadFailed reports a failed read. The work that needed it is tried again in a later turn.
func (e *Env) ReadFailed(err error) {
	e.readError, e.readErrorAt = err, e.Time.Now().Run
	e.onError(err)
}

// LastReadError returns the last failed read, if there was one, and whether it was in the last minute.
func (e *Env) LastReadError() (recent bool, err error) {
	return boottime.Elapsed(e.readErrorAt, e.Time.Now().Run) < readErrorShown, e.readError
}
