package queue

import (
	"cmp"
	crand "crypto/rand"
	"math/rand/v2"
	"time"

	"layover/queue/internal/attempt"
	"layover/queue/internal/format"
)

// Options configure a queue. The zero value is ready to use.
type Options struct {
	// Clock defaults to SystemClock(false).
	Clock Clock
	// NotBefore is a time that is known to have passed, such as that of the program's build. While the clock is not
	// trusted, no message is dated before it, or before the last time that was trusted.
	NotBefore time.Time
	// Random draws ids and jitter. It defaults to a generator seeded by the operating system.
	Random *rand.Rand
	// Backoff paces a lane's retries. It defaults to one second, doubling up to five minutes.
	Backoff Backoff
	// Upstreams holds each upstream's policy. One that is not listed has the defaults.
	Upstreams map[string]Policy
	Limits    Limits
	// ReadOnly makes a queue that only reads: every save that is asked for fails with ErrReadOnly.
	ReadOnly bool
	// RecordKind, if set, lets CountLostRecords say what damage has cost. Open then reads all the opaque records, and
	// keeps a checksum of each counted one in memory.
	RecordKind RecordKind
	// OnError hears of failed reads and saves. It is called on the writer's goroutine.
	OnError func(error)
	// OnLocalDrop hears of each message that leaves a Local lane undelivered, unless it is lost to damage. A lane that is
	// dropped whole is one LocalDrop with no ID. OnLocalDelivery hears the ids of those that are delivered. Both are called
	// on the writer's goroutine, before the save.
	OnLocalDrop     func(LocalDrop)
	OnLocalDelivery func(id string)
}

// Policy is what differs between upstreams.
type Policy struct {
	// MaxAttempts parks a message after this many counted retries. The default is 20.
	MaxAttempts int
	// MaxBytes is the upstream's share of the disk, for pending and parked messages. Zero is no limit.
	MaxBytes int64
	// MaxRoom, for Local alone, is the most that all destinations together may ever hold. Zero is no limit.
	MaxRoom int64
	// DropOldest makes room when the share is used up, in place of refusing.
	DropOldest bool
	// NoRoom refuses every write, whatever the share: the disk itself is full.
	NoRoom bool
	// StandbyFor makes this upstream a standby, and names its main upstream. When the main upstream delivers a message, the
	// standby's copies are dropped, provided that it was a standby when they were queued. If the main upstream is itself a
	// standby, a delivery further up the chain counts too.
	StandbyFor string
	// ToOffice says that the upstream is an office. A message's copies for offices, and for standbys and their main upstreams,
	// may end up in one table. So if one of those copies is sent with a guessed receive time, they all are.
	ToOffice bool
}

// Limits bound what the queue holds. Zero means the default.
type Limits struct {
	// CachedLanes is how many lanes stay in memory: 4,096.
	CachedLanes int
	// UnsavedBytes is how much failed saves may leave in memory before writes are refused: 8 MiB.
	UnsavedBytes int
	// RememberedIDs is how many newer ids may arrive before a caller's own id is forgotten: 100,000.
	RememberedIDs int
	// SaveDelay is how long patient writes and plain acknowledgements may wait to share a save: not at all.
	SaveDelay time.Duration
}

// Overhead is the 64 bytes that a message counts for against a limit on disk space, besides its Size.
const Overhead = format.Overhead

// Backoff is a delay that doubles from First up to Max. Its Delay method adds jitter.
type Backoff = attempt.Backoff

const defaultMaxAttempts = 20

func (o Options) withDefaults() Options {
	if o.Clock == nil {
		o.Clock = SystemClock(false)
	}
	if o.Random == nil {
		var seed [32]byte
		_, _ = crand.Read(seed[:]) // documented never to fail
		o.Random = rand.New(rand.NewChaCha8(seed))
	}
	if o.OnError == nil {
		o.OnError = func(error) {}
	}
	o.Backoff.First = cmp.Or(o.Backoff.First, time.Second)
	o.Backoff.Max = cmp.Or(o.Backoff.Max, 5*time.Minute)
	o.Limits.CachedLanes = cmp.Or(o.Limits.CachedLanes, 4096)
	o.Limits.UnsavedBytes = cmp.Or(o.Limits.UnsavedBytes, 8<<20)
	o.Limits.RememberedIDs = cmp.Or(o.Limits.RememberedIDs, 100_000)
	return o
}
