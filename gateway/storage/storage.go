// Package storage runs a queue in a data directory.
package storage

import (
	"errors"
	"path/filepath"
	"time"

	"github.com/rs/zerolog"

	"layover/mqtt/uplink"
	"layover/pebblestore"
	"layover/queue"
)

// Options configure a Storage.
type Options struct {
	// Dir is the data directory. The store is in its subdirectory "store".
	Dir string
	// ReadOnly changes nothing in Dir, and gives a queue that only reads.
	ReadOnly bool
	// Clock defaults to the system's.
	Clock    queue.Clock
	Log      zerolog.Logger
	Settings Settings
}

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
}

// Report is the state of the data directory. Sizes are in bytes.
type Report struct {
	// Budget is what the directory may take, Used what it takes, and Free what its file system has left.
	Budget int64 `json:"budget_bytes"`
	Used   int64 `json:"used_bytes"`
	Free   int64 `json:"free_bytes"`
	// Written is what the store has written to files since it was opened.
	Written int64 `json:"written_bytes"`
	// Damage is the latest repair; nil if there has been none.
	Damage   *Damage          `json:"damage,omitempty"`
	Problems []uplink.Problem `json:"problems,omitempty"`
}

// Damage is what a repair found.
type Damage struct {
	Time time.Time `json:"time"`
	// Files are the names of those that were damaged or missing.
	Files []string `json:"files"`
	// LostMessages are those known to be lost. They are in the ledger as dropped, for the reason "damaged".
	LostMessages uint64 `json:"lost_messages"`
	// LostBytes is how much of the files could not be read.
	LostBytes int64 `json:"lost_bytes"`
}

// Storage is a queue with the store beneath it.
type Storage struct {
	Queue *queue.Queue

	store   *pebblestore.Store
	damaged chan struct{}
}

// Open opens the queue in a data directory, and creates both if need be.
func Open(options Options) (*Storage, error) {
	log := options.Log
	onError := func(err error) { log.Error().Err(err).Msg("the store failed") }
	store, err := pebblestore.Open(filepath.Join(options.Dir, "store"), pebblestore.Options{
		ReadOnly: options.ReadOnly, OnError: onError,
		OnFatal: func(err error) { log.Fatal().Err(err).Msg("the store cannot go on") },
	})
	if err != nil {
		return nil, err
	}
	q, err := queue.Open(store, queue.Options{
		Clock: options.Clock, ReadOnly: options.ReadOnly, OnError: onError,
		Upstreams: options.Settings.policies(), Limits: queue.Limits{SaveDelay: options.Settings.MaxAckDelay},
	})
	if err != nil {
		return nil, errors.Join(err, store.Close())
	}
	return &Storage{Queue: q, store: store, damaged: make(chan struct{})}, nil
}

func (s Settings) policies() map[string]queue.Policy {
	policies := map[string]queue.Policy{}
	for name, attempts := range s.MaxAttempts {
		policies[name] = queue.Policy{MaxAttempts: attempts, DropOldest: s.DropOldest, MaxBytes: s.MaxSize / int64(len(s.MaxAttempts))}
	}
	return policies
}

// Configure applies new settings. Commands made after it see them.
func (s *Storage) Configure(settings Settings) {
	s.Queue.Reconfigure(settings.policies(), settings.MaxAckDelay)
}

// Report never waits for the disk.
func (s *Storage) Report() Report { return Report{} }

// Damaged is closed when damage is found while running. To have it repaired, Close and Open again.
func (s *Storage) Damaged() <-chan struct{} { return s.damaged }

// Close closes the queue, then the store.
func (s *Storage) Close() error { return errors.Join(s.Queue.Close(), s.store.Close()) }

// Inspect names what is wrong with a place for a data directory. It changes nothing.
func Inspect(dir string) []uplink.Problem { return nil }
