package engine

import (
	"bytes"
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
	"github.com/cockroachdb/pebble/v2/vfs"

	"layover/pebblestore/internal/failstop"
	"layover/pebblestore/internal/raw"
	"layover/queue"
)

// pebbleFormat is pinned, since "the newest" would change with the library and stop users from going back a release.
// It is new enough to tell damage in the middle of a log from an unfinished write at its end.
const pebbleFormat = pebble.FormatValueSeparation

// DefaultBuffer is the size of the write buffer where space is not short.
const DefaultBuffer = 4 << 20

// database is Pebble from one open to its close, with the file system that it runs on.
type database struct {
	*pebble.DB
	files    *failstop.FS
	readOnly bool
	// snapshots holds the state of each Snapshot that is open.
	snapshots map[*Snapshot]*pebble.Snapshot

	// buffered is what saves have put in the write buffer since bufferedSince.
	buffered      int
	bufferedSince time.Time

	// A Reclaim runs until it is done or the database closes.
	lifetime   context.Context
	cancel     context.CancelFunc
	reclaiming sync.WaitGroup
}

// deleteLogs is Pebble's usual cleaner, made not to reuse logs. Pebble has no option for that, but it reuses none for a
// cleaner that has ArchiveCleaner's unexported marker method, which this gets by embedding.
type deleteLogs struct {
	pebble.DeleteCleaner
	needsContents
}

type needsContents struct{ pebble.ArchiveCleaner }

// openMode is what a database is opened for.
type openMode int

const (
	readOnly openMode = iota
	readWrite
	// readWriteDelayingCompactions is for start-up. Compactions grow with the backlog, and without the delay Pebble's
	// Open waits for the one that its first flush sets off.
	readWriteDelayingCompactions
)

const compactionDelay = 250 * time.Millisecond

func (e *Engine) newFS() *failstop.FS {
	return failstop.New(e.options.FS, failstop.Options{
		LogPadding: cmp.Or(e.options.Buffer, DefaultBuffer) / 16,
		MakeRoom:   e.options.MakeRoom, OnWrite: e.options.OnWrite, OnError: e.options.OnError,
	})
}

func (e *Engine) openDatabase(files *failstop.FS, mode openMode) (*database, error) {
	events := listener{files: files, options: e.options}
	buffer := cmp.Or(e.options.Buffer, DefaultBuffer)
	options := &pebble.Options{
		FS:                 files,
		ReadOnly:           mode == readOnly,
		FormatMajorVersion: pebbleFormat,
		Logger:             events,
		EventListener: &pebble.EventListener{
			BackgroundError: events.report,
			// Without a listener, a damaged table is fatal. With one, it fails the reads that touch it.
			DataCorruption:  func(info pebble.DataCorruptionInfo) { events.report(info.Details) },
			CompactionBegin: events.compactionBegins,
		},
		MemTableSize: uint64(buffer),
		// Two write buffers are charged against the cache. Messages are read once, so the rest need only hold indexes.
		CacheSize:    2*buffer + 3<<20,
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
	if e.options.Roomy {
		// Each compaction of new tables rewrites the lanes' index. With this, eight flushes share one, and not two.
		options.L0CompactionThreshold = 16
		options.Experimental.SpanPolicyFunc = endTablesAtBoundaries
	}
	// Each new lane is first looked up in vain; the filter answers that without reading a block.
	options.Levels[0].FilterPolicy = bloom.FilterPolicy(10)
	compactions := new(scheduler)
	compactions.taken.Store(mode == readWriteDelayingCompactions)
	options.Experimental.CompactionScheduler = compactions

	if mode != readOnly {
		markFrames(files, e.dir)
	}
	opened, err := pebble.Open(e.dir, options)
	if err != nil {
		return nil, cmp.Or(files.Failure(), classify(err))
	}
	if mode == readWriteDelayingCompactions {
		time.AfterFunc(compactionDelay, compactions.Done)
	}
	db := &database{DB: opened, files: files, readOnly: mode == readOnly, snapshots: map[*Snapshot]*pebble.Snapshot{}, bufferedSince: time.Now()}
	db.lifetime, db.cancel = context.WithCancel(context.Background())
	if files.Failure() != nil {
		return nil, db.close()
	}
	return db, nil
}

// markFrames needs no sync, since Pebble syncs the directory before it writes to a new log.
func markFrames(files *failstop.FS, dir string) {
	path := files.PathJoin(dir, raw.FramesMarker)
	if _, err := files.Stat(path); err != nil {
		marker, _ := files.Create(path, vfs.WriteCategoryUnspecified) // a failed write is reported by the file system
		_ = marker.Close()
	}
}

// endTablesAtBoundaries keeps records that change at different rates in different tables. Otherwise each compaction of the
// busiest would rewrite the others too.
func endTablesAtBoundaries(start []byte) (policy pebble.SpanPolicy, end []byte, err error) {
	for _, boundary := range queue.KeyBoundaries() {
		if bytes.Compare(start, boundary) < 0 {
			return policy, boundary, nil
		}
	}
	return policy, nil, nil
}

func (db *database) close() error {
	db.cancel()
	db.files.StopCompactions()
	db.reclaiming.Wait()
	for _, snapshot := range db.snapshots {
		_ = snapshot.Close() // it has no way to fail
	}
	err := db.Close()
	return cmp.Or(db.files.Failure(), err)
}

// flushIfQuiet is told of each save. Pebble doubles its write buffer each time that it fills, up to Options.Buffer, and keeps
// two. Light traffic is flushed before it has filled half of one, which saves about 4 MiB of memory. Flushing sooner
// still would wear the card more.
func (db *database) flushIfQuiet(bytes, keys int) {
	const quietBytes, quietTime, bytesPerKey = 1920 << 10, 5 * time.Second, 56
	db.buffered += bytes + bytesPerKey*keys
	if db.buffered < quietBytes {
		return
	}
	if time.Since(db.bufferedSince) >= quietTime {
		_, _ = db.AsyncFlush() // a failed write is reported by the file system
	}
	db.buffered, db.bufferedSince = 0, time.Now()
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

// classify wraps in ErrDamaged an error from Pebble that means damage. An unexpected end of file is one: a table
// has been cut short. Failed writes never reach Pebble, so they do not come here.
func classify(err error) error {
	if pebble.IsCorruptionError(err) || raw.Unreadable(err) || errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return fmt.Errorf("%w: %w", ErrDamaged, err)
	}
	return err
}

// listener receives Pebble's events and its log.
type listener struct {
	files   *failstop.FS
	options Options
}

// report passes on an error, unless it only follows from a failed write that has been reported already.
func (l listener) report(err error) {
	if l.files.Failure() == nil && !errors.Is(err, failstop.ErrPostponed) {
		l.options.OnError(classify(err))
	}
}

// compactionBegins asks whether there is room for the compaction to write. Only one runs at a time. One that only
// deletes or moves tables writes nothing, and so goes through whatever the answer.
func (l listener) compactionBegins(compaction pebble.CompactionInfo) {
	input := int64(0)
	for _, level := range compaction.Input {
		for _, table := range level.Tables {
			input += int64(table.Size)
		}
	}
	l.files.AllowCompaction(l.options.MayCompact(input))
}

func (listener) Infof(string, ...any) {}

func (l listener) Errorf(format string, args ...any) { l.report(fmt.Errorf(format, args...)) }

func (l listener) Fatalf(format string, args ...any) {
	err := fmt.Errorf(format, args...)
	l.options.OnFatal(err)
	panic(err)
}
