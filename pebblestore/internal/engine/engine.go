// Package engine keeps one Pebble database usable on a disk that may fill, fail or lose data.
//
//   - Pebble runs on a failstop.FS. After a failed write the database is closed, and the next call opens it again,
//     which Pebble treats as recovery from a crash.
//   - Every save is numbered, and a mirror file repeats the latest number. Open refuses a store whose numbers have
//     a gap, because Pebble by itself would take a damaged log for a write that never finished.
//
// An Engine takes one call at a time.
package engine

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"

	"github.com/cockroachdb/pebble/v2"

	"layover/pebblestore/internal/failstop"
	"layover/pebblestore/internal/raw"
	"layover/queue"
)

var (
	// ErrInUse means that another process has the directory open.
	ErrInUse = errors.New("another layover is using it")
	// ErrDamaged means that the files have lost some of what was saved.
	ErrDamaged = errors.New("the store is damaged")
)

// Engine is a Pebble database in a directory, reopened as often as need be.
type Engine struct {
	dir     string
	options Options
	lock    io.Closer
	db      *database // nil after a failure, until the next call
	blank   bool      // nothing was ever saved, and the database has yet to be created
	mirror  mirror
}

// New touches nothing. Open comes next.
func New(dir string, options Options) *Engine {
	return &Engine{dir: dir, options: options.withDefaults()}
}

// Open locks the directory and checks its files. checkFormat is called as soon as records can be read, before
// anything is written.
func (e *Engine) Open(checkFormat func() error) (err error) {
	if e.lock, err = Lock(e.options.FS, e.dir, e.options.ReadOnly); err != nil {
		return err
	}
	err = e.check(checkFormat)
	if err == nil && !e.options.ReadOnly {
		mode := readWrite
		if e.options.Roomy {
			mode = readWriteDelayingCompactions
		}
		err = e.openForSaving(mode)
		if failstop.IsFull(err) {
			return nil // reads work, and each save tries again
		}
	}
	if err != nil {
		return errors.Join(err, e.Close())
	}
	return nil
}

// Commit writes one batch, with the next save's number, and syncs it. After success, call UpdateMirror.
func (e *Engine) Commit(fill func(*pebble.Batch)) error {
	if err := e.commit(fill); err != nil {
		return fmt.Errorf("saving to %s: %w", e.dir, err)
	}
	return nil
}

func (e *Engine) commit(fill func(*pebble.Batch)) error {
	if err := e.openForSaving(readWrite); err != nil {
		return err
	}
	batch := e.db.NewBatch()
	_ = batch.Set([]byte(raw.SavesKey), binary.AppendUvarint(nil, e.mirror.Saves+1), nil) // a plain batch cannot fail
	fill(batch)
	bytes, keys := batch.Len(), int(batch.Count())
	err := batch.Commit(pebble.Sync)
	_ = batch.Close()
	// Pebble is never told of a failed write, so its own answer is not enough.
	if err := cmp.Or(e.db.files.Failure(), err); err != nil {
		e.closeDatabase()
		return err
	}
	e.mirror.Saves++
	e.db.flushIfQuiet(bytes, keys)
	return nil
}

// Read runs a read, and marks its error as ErrDamaged if that is what it means. A blank store has nothing to read.
func (e *Engine) Read(read func(pebble.Reader) error) error {
	if e.blank {
		return nil
	}
	for {
		if err := e.openForReading(); err != nil {
			return err
		}
		// If a background write failed meanwhile, the read is tried again on a read-only database.
		if err := read(e.db.DB); err == nil || e.db.files.Failure() == nil {
			return classify(err)
		}
	}
}

// Reclaim starts a compaction of everything. The channel gets its result.
func (e *Engine) Reclaim() <-chan error {
	result := make(chan error, 1)
	if err := e.openForSaving(readWrite); err != nil {
		result <- err
		return result
	}
	db := e.db
	ctx, cancel := context.WithCancel(db.lifetime)
	db.files.OnCompactionRefused(cancel)
	db.reclaiming.Go(func() {
		defer cancel()
		err := db.Compact(ctx, []byte{0}, []byte(raw.SavesKey), true)
		result <- cmp.Or(db.files.Failure(), err)
	})
	return result
}

// Resize changes Options.Buffer and Options.Roomy.
func (e *Engine) Resize(buffer int64, roomy bool) {
	e.closeDatabase()
	e.options.Buffer, e.options.Roomy = buffer, roomy
}

// Close releases the directory. It first empties the log into a table, where damage costs less.
func (e *Engine) Close() error {
	var err error
	if e.db != nil {
		if !e.db.readOnly {
			err = e.db.Flush()
		}
		// A failed write here loses nothing, since the log is still there.
		if closing := e.db.close(); e.db.files.Failure() == nil {
			err = errors.Join(err, closing)
		}
		e.db = nil
	}
	e.mirror.close()
	return errors.Join(err, e.lock.Close())
}

func (e *Engine) closeDatabase() {
	if e.db != nil {
		_ = e.db.close() // a failure has been reported already
		e.db = nil
	}
}

// openForReading needs no room on the disk. It fails if a save that this engine has seen is gone, as when a log has been
// damaged since it was written.
func (e *Engine) openForReading() (err error) {
	if e.db != nil && e.db.files.Failure() == nil {
		return nil
	}
	e.closeDatabase()
	if e.db, err = e.openDatabase(e.newFS(), readOnly); err != nil {
		return err
	}
	has, err := e.db.saves()
	if err == nil && has < e.mirror.Saves {
		err = fmt.Errorf("%w: %w", ErrDamaged, missingSaves(has+1, e.mirror.Saves))
	}
	if err != nil {
		e.closeDatabase()
	}
	return err
}

func (e *Engine) openForSaving(mode openMode) (err error) {
	switch {
	case e.options.ReadOnly:
		return queue.ErrReadOnly
	case e.db != nil && !e.db.readOnly && e.db.files.Failure() == nil:
		return nil
	case e.blank:
		err = e.create()
	default:
		// Opening to write deletes the logs, and with them whatever a repair could find behind damage.
		err = e.openForReading()
	}
	if err != nil {
		return err
	}
	e.closeDatabase()
	e.db, err = e.openDatabase(e.newFS(), mode)
	if failstop.IsFull(err) && e.removeUnusedTables() == nil {
		e.db, err = e.openDatabase(e.newFS(), mode)
	}
	// Pebble keeps hold of the buffers that it replayed the logs into. By now it has flushed them, so a second open has none.
	if err == nil && e.db.Metrics().MemTable.Size >= DefaultBuffer {
		e.closeDatabase()
		e.db, err = e.openDatabase(e.newFS(), mode)
	}
	if err != nil {
		return err
	}
	if err = e.openMirror(); err != nil {
		e.closeDatabase()
	}
	return err
}

// create clears away what an earlier try left, and makes the database. Pebble writes a new database's first log in
// its oldest format, which cannot tell damage from an unfinished write, so it is closed before anything is saved.
func (e *Engine) create() error {
	files := e.newFS()
	names, err := files.List(e.dir)
	for _, name := range names {
		err = cmp.Or(err, files.Remove(files.PathJoin(e.dir, name)))
	}
	if err != nil {
		return err
	}
	db, err := e.openDatabase(files, readWrite)
	if err == nil {
		err = db.close()
	}
	e.blank = err != nil
	return err
}
