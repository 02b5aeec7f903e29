// Package storage runs a queue in a data directory, on a box that nobody visits.
//
//   - One budget covers the whole directory (TestFootprintStaysInBudget).
//   - On a completely full disk the queue keeps running, or can start. It drains, and then accepts messages again
//     (TestDiskFilledByAnotherProgram).
//   - A damaged store is repaired, when it is opened or when the damage is met (TestDamageFoundWhileRunning).
//   - An error that is not damage stops the start, and changes nothing on disk (TestReadOnlyMount).
package storage

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/rs/zerolog"

	"layover/internal/buildtime"
	"layover/internal/problem"
	"layover/mqtt/broker"
	"layover/pebblestore"
	"layover/pebblestore/salvage"
	"layover/queue"
)

// What a data directory holds.
const (
	storeDir   = "store"
	ballastDir = "ballast"
	damagedDir = "damaged"
	spoolDir   = "spool"
	// A restore fills a store in replacementDir, and moves it to restoredDir once it is whole.
	replacementDir = "restoring"
	restoredDir    = "restored"
)

// verifiedAtStart is how many bytes of the store are checked before it is used. The newest tables are checked, because they
// hold what the start itself reads.
const verifiedAtStart = 8 * mib

// Options configure a Storage.
type Options struct {
	// Dir is the data directory. The store is in its subdirectory "store".
	Dir string
	// ReadOnly opens a queue that can only be read, and changes nothing in Dir. The whole store is checked first. If it is
	// damaged, the queue reads a repaired copy that is made in the temporary directory.
	ReadOnly bool
	// Clock defaults to the system's.
	Clock    queue.Clock
	Log      zerolog.Logger
	Settings Settings
	// OnLocalDrop and OnLocalDelivery are passed on in queue.Options.
	OnLocalDrop     func(queue.LocalDrop)
	OnLocalDelivery func(id string)
	// OnRepair, if set, is called on Open's goroutine as a repair goes on. Dir is locked by then.
	OnRepair func(RepairProgress)
}

// RepairProgress is how far a repair has come.
type RepairProgress = salvage.Progress

// Settings can change while the queue runs.
type Settings struct {
	// MaxSize bounds the whole data directory. Zero is half the file system.
	MaxSize int64
	// DropOldest makes room for new messages, in place of refusing them.
	DropOldest bool
	// MaxAckDelay is how long light traffic may wait to share a sync.
	MaxAckDelay time.Duration
	// MaxAttempts has a key for every configured upstream.
	MaxAttempts map[string]int
	// StandbyFor has each upstream's queue.Policy.StandbyFor.
	StandbyFor map[string]string
	// ToOffice has each upstream's queue.Policy.ToOffice.
	ToOffice map[string]bool
}

// Storage is a queue with the store beneath it. It is safe for concurrent use.
type Storage struct {
	Queue *queue.Queue

	dir              string
	readOnly         bool
	log              zerolog.Logger
	lock             io.Closer
	store            *throttledStore // belongs to the queue's writer while the queue is open
	ballast          ballast
	scratch          string // holds the repaired copy of a store that is only read
	damage           *Damage
	locationProblems []problem.Problem

	written, held atomic.Int64
	report        atomic.Pointer[Report]
	measureNow    chan struct{}
	closing       chan struct{}
	watcher       sync.WaitGroup
	damaged       chan struct{}
	noteDamage    func()
	running       atomic.Bool
	// These are signals to the watcher. snapshotEnded means that a snapshot has closed, so there may be space to reclaim.
	// compactNow means that the queue needs that space at once.
	snapshotEnded, compactNow atomic.Bool

	mutex      sync.Mutex // never held while waiting for the disk
	settings   Settings
	usage      usage
	policies   map[string]queue.Policy
	diskFullAt time.Time
	snapshots  map[*snapshot]bool
}

// Open opens the queue in a data directory. It creates both if need be, and repairs a damaged store.
func Open(options Options) (*Storage, error) {
	s, err := open(options)
	if errors.Is(err, pebblestore.ErrDamaged) {
		// The damage was found only when the queue read the store. The store is now marked, so opening it again repairs it.
		s, err = open(options)
	}
	switch {
	case errors.Is(err, fs.ErrPermission):
		err = fmt.Errorf("%w; all of %s must belong to the user that layover runs as", err, options.Dir)
	case errors.Is(err, syscall.EROFS):
		err = fmt.Errorf("%w; mount it for writing, or point data_dir elsewhere", err)
	}
	return s, err
}

func open(options Options) (*Storage, error) {
	lock, err := pebblestore.Lock(vfs.Default, options.Dir, options.ReadOnly)
	if err != nil {
		return nil, fmt.Errorf("opening the data directory %s: %w", options.Dir, err)
	}
	s := &Storage{
		dir: options.Dir, readOnly: options.ReadOnly, log: options.Log, settings: options.Settings, lock: lock,
		ballast: ballast{dir: filepath.Join(options.Dir, ballastDir)}, locationProblems: Inspect(options.Dir),
		measureNow: make(chan struct{}, 1), closing: make(chan struct{}), damaged: make(chan struct{}), snapshots: map[*snapshot]bool{},
	}
	if !s.readOnly {
		if err := finishRestore(s.dir); err != nil {
			return nil, errors.Join(fmt.Errorf("finishing a restore that was cut short: %w", err), lock.Close())
		}
	}
	s.noteDamage = sync.OnceFunc(func() { close(s.damaged) })
	s.usage = measure(s.dir)
	s.held.Store(s.usage.tables)
	p := s.planOn(s.usage.total)
	roomy := p.roomy(s.usage, false)
	if err := s.openQueue(p, roomy, options); err != nil {
		s.onError(err)
		return nil, errors.Join(err, s.closeStore())
	}
	s.refresh()
	if !s.readOnly {
		s.watcher.Go(func() { s.watch(p.buffer, roomy) })
	}
	return s, nil
}

func (s *Storage) openQueue(p plan, roomy bool, given Options) error {
	options := salvage.Options{
		Store: pebblestore.Options{
			FS: vfs.Default, ReadOnly: s.readOnly, Buffer: p.buffer, Roomy: roomy, Verify: verifiedAtStart,
			MakeRoom: s.ballast.release, MayCompact: s.mayCompact, OnError: s.onError,
			OnWrite: func(bytes int) { s.noteWrite(bytes, 2*p.buffer) },
			OnFatal: func(err error) { s.log.Fatal().Err(err).Msg("the store cannot go on") },
		},
		DamagedDir: filepath.Join(s.dir, damagedDir), MaxDamagedBytes: p.maxDamagedBytes(), RecordKind: broker.RecordKind,
		OnRepair:   func(cause string) { s.log.Warn().Str("cause", cause).Msg("repairing the store") },
		OnProgress: given.OnRepair,
		Scratch: func() (_ string, err error) {
			s.scratch, err = os.MkdirTemp("", "layover-")
			return s.scratch, err
		},
	}
	if s.readOnly {
		options.Store.Verify, options.Store.MakeRoom, options.Store.MayCompact = math.MaxInt64, nil, nil
	}
	store, err := salvage.Open(filepath.Join(s.dir, storeDir), options)
	if err != nil {
		return err
	}
	s.store = &throttledStore{Store: store}
	s.running.Store(true)
	if s.damage, err = salvage.Latest(store); err != nil {
		return err
	}
	// The shares given here are provisional: the queue needs only the upstreams' names to open. The first refresh sets the
	// real shares before anyone else can use the queue.
	s.Queue, err = queue.Open(s.store, queue.Options{
		Clock: given.Clock, NotBefore: buildtime.Time(), ReadOnly: s.readOnly, OnError: s.onError, RecordKind: broker.RecordKind,
		Upstreams:   p.shares(p.allowanceFor(s.usage, 0), s.settings, queue.Status{}),
		OnLocalDrop: given.OnLocalDrop, OnLocalDelivery: given.OnLocalDelivery,
	})
	return err
}

// onError handles an error from the store or the queue. It may be called on any goroutine, including one that holds
// Pebble's locks.
func (s *Storage) onError(err error) {
	if pebblestore.IsFull(err) {
		s.mutex.Lock()
		s.diskFullAt = time.Now()
		s.mutex.Unlock()
	}
	if !s.running.Load() {
		return // Open deals with it, or returns it
	}
	s.log.Error().Err(err).Msg("the store failed")
	if errors.Is(err, pebblestore.ErrDamaged) {
		s.noteDamage()
	}
}

// Configure applies new settings. They are in force for every queue command that is issued after it returns.
func (s *Storage) Configure(settings Settings) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	s.settings = settings
	s.apply(true)
}

// RetainedRoom is how many bytes of retained messages the budget allows for. The broker has to keep to it.
func (s *Storage) RetainedRoom() int64 {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	return planFor(s.settings.MaxSize, s.usage.total).fullRoom() / 8
}

// Dir is the data directory.
func (s *Storage) Dir() string { return s.dir }

// SpoolDir is where the broker may keep packets that are still arriving.
func (s *Storage) SpoolDir() string { return filepath.Join(s.dir, spoolDir) }

// onWriter runs work that uses the store on the queue's writer, which is the only goroutine that may.
func (s *Storage) onWriter(work func(*throttledStore)) {
	// Do fails only after the queue has closed, and the watcher stops before that.
	_ = s.Queue.Do(context.Background(), func() error {
		work(s.store)
		return nil
	})
}

// Damaged is closed when damage is found while running. To have it repaired, Close and Open again.
func (s *Storage) Damaged() <-chan struct{} { return s.damaged }

// Close closes the queue, then the store.
func (s *Storage) Close() error {
	close(s.closing)
	s.watcher.Wait()
	return errors.Join(s.Queue.Close(), s.closeStore())
}

func (s *Storage) closeStore() (err error) {
	if s.store != nil {
		err = s.store.Close()
	}
	select {
	case <-s.damaged:
		if !s.readOnly {
			err = salvage.MarkForRepair(vfs.Default, filepath.Join(s.dir, storeDir))
		}
	default:
	}
	if s.scratch != "" {
		err = cmp.Or(err, os.RemoveAll(s.scratch))
	}
	return errors.Join(err, s.lock.Close())
}
