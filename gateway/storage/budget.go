package storage

import (
	"layover/pebblestore"
	"layover/queue"
)

const (
	kib = 1 << 10
	mib = 1 << 20

	// minBudget is the smallest budget in which the store's own files leave room for messages.
	minBudget     = mib
	ballastPieces = 8
)

// plan is how a budget is laid out. planFor and allowanceFor hold the formula, and docs/storage.md has worked examples.
type plan struct {
	budget int64
	// buffer is the store's write buffer, and piece the size of each part of the ballast.
	buffer, piece int64
	// keepFree is the space on the file system that is left free for the rest of the system.
	keepFree int64
}

func planFor(maxSize, fileSystem int64) plan {
	if maxSize == 0 {
		maxSize = fileSystem / 2
	}
	p := plan{budget: max(min(maxSize, fileSystem), minBudget), keepFree: min(fileSystem/20, 64*mib)}
	p.piece = min(p.budget/64, pebblestore.DefaultBuffer) &^ (4*kib - 1)
	p.buffer = max(p.piece, 64*kib)
	return p
}

func (p plan) ballast() int64 { return ballastPieces * p.piece }

// maxDamagedBytes bounds the damaged files that are kept.
func (p plan) maxDamagedBytes() int64 { return min(p.budget/8, 64*mib) }

// usage is one measurement of the data directory and its file system.
type usage struct {
	total, free int64 // of the file system
	// used is all of the data directory. The others are parts of it.
	used, ballast, tables, outsideStore int64
	// hasDamagedFiles says that a repair has left damaged files in damagedDir.
	hasDamagedFiles bool
}

// spare is what the store could still write if all the ballast were released.
func (u usage) spare() int64 { return u.free + u.ballast }

// allowance says how much the queue may hold at present, in bytes as the queue counts them.
type allowance struct {
	// budget is the plan's budget, or less if the file system cannot supply that much.
	budget int64
	// headroom is kept clear for compactions.
	headroom int64
	room     int64
	// inHeadroom says that the files have grown into the headroom.
	inHeadroom bool
	// passThroughOnly means that there is room for only a few messages at a time: enough to forward them while the link is
	// up, but not to build a backlog. noRoom means that there is not even that.
	passThroughOnly, noRoom bool
}

// allowanceFor works out the room for messages, given the disk's usage and the bytes that the queue holds.
func (p plan) allowanceFor(u usage, held int64) allowance {
	a := allowance{budget: max(0, min(p.budget, u.used+u.free-p.keepFree))}
	logs := 5*p.buffer + 64*kib // the write-ahead logs, plus the manifest and the directories
	usable := max(0, a.budget-p.ballast()-logs-u.outsideStore)
	a.headroom = min(usable/2, mib+usable/3, 128*mib+usable/10)
	a.room = usable - a.headroom
	// The queue's count leaves out retained messages, indexes and what is deleted but not yet compacted. When those
	// take the directory a third of the way into the headroom, the store compacts. At two thirds, the room shrinks.
	a.room = min(a.room, held+a.budget-a.headroom/3-u.used)
	a.inHeadroom = u.used > a.budget-a.headroom*2/3
	// Even on a full disk, messages pass while the link is up, as long as half the ballast is left.
	if least := p.buffer / 2; a.room < least {
		a.room, a.passThroughOnly = least, true
	}
	a.room -= a.room % (p.buffer / 8) // round down, so that the room does not change with every measurement
	a.noRoom = u.spare() < p.ballast()/2 || u.used > p.budget-p.buffer && a.inHeadroom
	return a
}

// roomy reports whether so much of the budget is unused, and free on the disk, that compactions can be put off. before is
// the previous answer. The threshold is lower if that was true (hysteresis), because each change reopens the store.
func (p plan) roomy(u usage, before bool) bool {
	unused := p.allowanceFor(u, 0).budget - u.used
	return unused >= 1024*mib || before && unused >= 512*mib
}

// fullRoom is the room for messages when the file system can supply the whole budget.
func (p plan) fullRoom() int64 { return p.allowanceFor(usage{free: p.budget + p.keepFree}, 0).room }

// shares divides the room between the local sessions and the upstreams. Sessions get an eighth. What removed upstreams
// still hold is subtracted from the rest, and the configured upstreams get equal parts of the remainder. The queue lends to
// sessions what the upstreams leave unused.
func (p plan) shares(a allowance, settings Settings, status queue.Status) map[string]queue.Policy {
	localOf := func(room int64) int64 {
		if len(settings.MaxAttempts) == 0 {
			return room
		}
		return room / 8
	}
	rest := a.room - localOf(a.room)
	for name, upstream := range status.Upstreams {
		if _, configured := settings.MaxAttempts[name]; !configured && name != queue.Local {
			rest -= upstream.Used
		}
	}
	// A session over its share loses messages. So when the disk fills, the sessions' share stops growing, but does not
	// shrink below what they hold.
	local := max(localOf(a.room), min(localOf(p.fullRoom()), max(status.Upstreams[queue.Local].Used, p.buffer/4)))

	policies := map[string]queue.Policy{queue.Local: {MaxBytes: local, MaxRoom: p.fullRoom()}}
	for name, attempts := range settings.MaxAttempts {
		policies[name] = queue.Policy{
			MaxAttempts: attempts, DropOldest: settings.DropOldest, NoRoom: a.noRoom, StandbyFor: settings.StandbyFor[name],
			MaxBytes: max(rest, p.buffer/4) / int64(len(settings.MaxAttempts)), ToOffice: settings.ToOffice[name],
		}
	}
	return policies
}

func queuedBytes(status queue.Status) (bytes int64) {
	for _, upstream := range status.Upstreams {
		bytes += upstream.Used
	}
	return bytes
}

// removedMessages counts the messages that have ever left the queue, whether delivered or dropped.
func removedMessages(status queue.Status) (removed uint64) {
	for _, upstream := range status.Upstreams {
		removed += upstream.Accepted - upstream.Pending - upstream.Parked
	}
	return removed
}
