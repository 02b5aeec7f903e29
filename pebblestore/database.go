package pebblestore

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/bloom"

	"layover/pebblestore/internal/raw"
)

// pebbleFormat is pinned by name: the newest would move with the library, and block a rollback. It is past
// the first that tells damage in the middle of the log from a torn tail.
const pebbleFormat = pebble.FormatValueSeparation

// DefaultBuffer is the size of the write buffer where space is not short.
const DefaultBuffer = 4 << 20

// database is Pebble, open once, behind its fence.
type database struct {
	*pebble.DB
	fence    *fence
	readOnly bool

	// A Reclaim runs until it is done or the database closes.
	lifetime   context.Context
	cancel     context.CancelFunc
	reclaiming sync.WaitGroup
}

// deleteLogs is Pebble's usual cleaner, with the mark of the archiving one that keeps logs from being reused.
type deleteLogs struct {
	pebble.DeleteCleaner
	needsContents
}

type needsContents struct{ pebble.ArchiveCleaner }

// access is what a database is opened for.
type access int

const (
	reading access = iota
	saving
	// starting is saving with a head start on compactions, which grow with the backlog. Without it, Pebble
	// waits for the one that its own first flush sets off, and later ones slow the start's reads and syncs.
	starting
)

const headStart = 250 * time.Millisecond

func openDatabase(dir string, files *fence, how access) (*database, error) {
	readOnly := how == reading
	buffer := cmp.Or(files.options.Buffer, DefaultBuffer)
	options := &pebble.Options{
		FS:                 files,
		ReadOnly:           readOnly,
		FormatMajorVersion: pebbleFormat,
		Logger:             logger{files},
		EventListener: &pebble.EventListener{
			BackgroundError: files.report,
			// Without a listener, a damaged table is fatal. With one, it fails the reads that touch it.
			DataCorruption:  func(info pebble.DataCorruptionInfo) { files.report(info.Details) },
			CompactionBegin: files.weigh,
		},
		MemTableSize: uint64(buffer),
		// The write buffers are charged against the cache, so it is well above twice their size.
		CacheSize:    max(4*buffer, 4<<20),
		MaxOpenFiles: 256,
		// A start replays the manifest, which would otherwise grow with the time since the last one.
		MaxManifestFileSize: min(buffer/4, 32<<10),
		// Saves must go on while compactions cannot: only saves can delete what fills the disk.
		L0StopWritesThreshold: 1 << 20,
	}
	// Small tables bound the room that a compaction or a repair needs, and what a lost file costs.
	for level := range options.TargetFileSizes {
		options.TargetFileSizes[level] = min(buffer/2<<level, 2*buffer)
	}
	if buffer < DefaultBuffer {
		// A log that waits to be reused stays as big as the biggest save in it.
		options.Cleaner, options.LBaseMaxBytes = deleteLogs{}, 4*buffer
	}
	if files.options.Roomy {
		// Each compaction of new tables rewrites the lanes' index. With this, eight flushes share one, and not two.
		options.L0CompactionThreshold = 16
	}
	// Each new lane is first looked up in vain; the filter answers that without reading a block.
	options.Levels[0].FilterPolicy = bloom.FilterPolicy(10)
	compactions := new(scheduler)
	compactions.taken.Store(how == starting)
	options.Experimental.CompactionScheduler = compactions

	opened, err := pebble.Open(dir, options)
	if err != nil {
		return nil, cmp.Or(files.failure(), classify(err))
	}
	if how == starting {
		time.AfterFunc(headStart, compactions.Done)
	}
	db := &database{DB: opened, fence: files, readOnly: readOnly}
	db.lifetime, db.cancel = context.WithCancel(context.Background())
	if files.failure() != nil {
		return nil, db.close()
	}
	return db, nil
}

func (db *database) close() error {
	db.cancel()
	close(db.fence.closing)
	db.reclaiming.Wait()
	err := db.Close()
	return cmp.Or(db.fence.failure(), err)
}

// saves is the number of the latest save that the database has.
func (db *database) saves() (uint64, error) {
	value, closer, err := db.Get([]byte(raw.SavesKey))
	if errors.Is(err, pebble.ErrNotFound) {
		return 0, nil
	}
	if err != nil {
		return 0, classify(err)
	}
	number, _ := binary.Uvarint(value)
	return number, closer.Close()
}

// classify marks an error from Pebble that means damage, as the early end of a table does. No failed write
// comes this way.
func classify(err error) error {
	if pebble.IsCorruptionError(err) || raw.Unreadable(err) || errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return fmt.Errorf("%w: %w", ErrDamaged, err)
	}
	return err
}

// report passes on a failure, unless it only follows from the fence.
func (f *fence) report(err error) {
	if f.failure() == nil && !errors.Is(err, errPostponed) {
		f.options.OnError(classify(err))
	}
}

// weigh asks whether the compaction that is starting may write. Only one runs at a time. If it has nothing
// to write, it goes through whatever the answer.
func (f *fence) weigh(compaction pebble.CompactionInfo) {
	input := int64(0)
	for _, level := range compaction.Input {
		for _, table := range level.Tables {
			input += int64(table.Size)
		}
	}
	f.postponed.Store(!f.options.MayCompact(input))
}

// Lock does nothing, because the store holds the directory for longer than any database is open.
func (f *fence) Lock(string) (io.Closer, error) { return io.NopCloser(nil), nil }

// logger drops Pebble's chatter, and passes on the rest.
type logger struct{ fence *fence }

func (logger) Infof(string, ...any) {}

func (l logger) Errorf(format string, args ...any) { l.fence.report(fmt.Errorf(format, args...)) }

func (l logger) Fatalf(format string, args ...any) {
	err := fmt.Errorf(format, args...)
	l.fence.options.OnFatal(err)
	panic(err)
}
