// Package salvage opens a store whatever state its files are in.
//
// A damaged store is moved out of the way, and all that passes its checksums is merged, in key order,
// into a new one, which queue.Rebuild then puts in order.
//
//   - No altered byte is kept, and the ledger counts what is gone (TestEveryFileAndEveryDamage).
//   - Damage in a table costs the blocks that it touches, and none if it is in the index or the footer
//     (TestDamageCostsOnlyItsBlocks).
//   - Each table is deleted as soon as it has been copied, so a repair needs little room, and it goes on
//     where it was after a power cut (TestRepairSurvivesPowerCuts).
package salvage

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"layover/pebblestore"
	"layover/pebblestore/internal/raw"
	"layover/queue"
)

// progressKey holds a repair's progress in the new store. It stays afterwards, as the report of the latest repair.
const progressKey = "\xff\xffrepair"

// Options configure Open.
type Options struct {
	// Store configures the store. Its FS must be set.
	Store pebblestore.Options
	// DamagedDir is the directory for damaged files, and MaxDamagedBytes the most that it may hold.
	DamagedDir      string
	MaxDamagedBytes int64
	// Scratch is where a damaged store that is opened read-only is repaired into. The caller removes it.
	Scratch func() (string, error)
	// RecordKind, if set, is the one that the queue was run with.
	RecordKind queue.RecordKind
	// OnRepair is called when a repair starts, or resumes after an interruption.
	OnRepair func(cause string)
	// OnProgress is called from then on, on Open's goroutine, with each further percent.
	OnProgress func(Progress)
}

// Report is what a repair found.
type Report struct {
	Time time.Time `json:"time"`
	// Cause is how the damage showed itself.
	Cause string `json:"cause"`
	// Files are the tables that failed their checksums, and LostBytes how much of them could not be read.
	Files     []string `json:"files"`
	LostBytes int64    `json:"lost_bytes"`
	// LostMessages is how many the ledgers have dropped as damaged, in this and any earlier repair.
	LostMessages uint64 `json:"lost_messages"`
	// LostRecords is the same for the queue's opaque records, by kind. It is nil if the store had no count of them.
	LostRecords map[string]uint64 `json:"lost_records"`
}

type progress struct {
	Report
	Exact   bool   `json:"exact"`
	Through []byte `json:"through"` // every key up to this one has been copied
	Copied  bool   `json:"copied"`
	// CopiedBytes counts keys and values.
	CopiedBytes int64 `json:"copied_bytes"`
	Rebuilt     bool  `json:"rebuilt"`
}

// repair makes a new store from the files of a damaged one.
type repair struct {
	Options
	progress
	room       roomWait
	files      vfs.FS
	salvageDir string
	store      *pebblestore.Store
	reported   Progress
}

// DirOf is where a store's files are while they are salvaged.
func DirOf(dir string) string { return dir + ".salvage" }

// MarkForRepair has the next Open repair a store, which must be closed.
func MarkForRepair(files vfs.FS, dir string) error {
	if err := files.Rename(dir, DirOf(dir)); err != nil {
		return err
	}
	return raw.SyncDirectory(files, files.PathDir(dir))
}

// Open opens the store in dir, after repairing it if need be. The caller must have locked dir's parent.
// What is not damage, such as a lack of permission or a newer format, is an error and changes nothing.
func Open(dir string, options Options) (*pebblestore.Store, error) {
	r := &repair{Options: options, files: options.Store.FS, salvageDir: DirOf(dir)}
	r.Time, r.Cause = time.Now(), "a table failed its checksums"
	_, err := r.files.Stat(r.salvageDir)
	underWay := err == nil
	if !underWay {
		store, err := pebblestore.Open(dir, options.Store)
		if !errors.Is(err, pebblestore.ErrDamaged) {
			return store, err
		}
		r.Cause = err.Error()
	}
	if options.OnRepair != nil {
		options.OnRepair(r.Cause)
	}
	r.report(stepCheck, 0, 1)
	if options.Store.ReadOnly {
		err = r.intoScratch(dir, underWay)
	} else {
		err = r.inPlace(dir, underWay)
	}
	if err != nil {
		if r.store != nil {
			_ = r.store.Close()
		}
		return nil, fmt.Errorf("repairing the store in %s: %w", dir, err)
	}
	return r.store, nil
}

// Latest returns the report of a store's latest repair, or nil if there was none.
func Latest(store queue.Store) (*Report, error) {
	value, found, err := store.Get([]byte(progressKey))
	if !found {
		return nil, err
	}
	var report Report
	return &report, json.Unmarshal(value, &report)
}

func (r *repair) inPlace(dir string, underWay bool) (err error) {
	if !underWay {
		if err := MarkForRepair(r.files, dir); err != nil {
			return err
		}
	}
	err = r.run(dir)
	if errors.Is(err, pebblestore.ErrDamaged) {
		if err = r.startOver(dir); err == nil {
			err = r.run(dir)
		}
	}
	if err != nil {
		return err
	}
	return r.clearSalvageDir()
}

// intoScratch leaves the original as it is. If a repair was under way there, it goes on from a copy.
func (r *repair) intoScratch(dir string, underWay bool) error {
	scratch, err := r.Scratch()
	if err != nil {
		return err
	}
	if !underWay {
		r.salvageDir = dir
	} else if _, err := vfs.Clone(r.files, r.files, dir, scratch); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return r.run(scratch)
}

func (r *repair) run(dir string) (err error) {
	options := r.Store
	options.ReadOnly, options.Verify, options.MakeRoom = false, 0, r.room.after(options.MakeRoom)
	r.room.allow()
	defer r.room.end()
	if r.store, err = pebblestore.Open(dir, options); err != nil {
		return err
	}
	value, found, err := r.store.Get([]byte(progressKey))
	if found {
		err = json.Unmarshal(value, &r.progress)
	}
	if err == nil && !r.Copied {
		err = r.copy(!found)
	}
	if err != nil || r.Rebuilt {
		return err
	}
	if r.LostMessages, err = queue.Rebuild(&rebuildMeter{Store: r.store, repair: r}, r.Exact); err != nil {
		return err
	}
	if r.RecordKind != nil {
		if r.LostRecords, err = queue.CountLostRecords(r.store, r.RecordKind); err != nil {
			return err
		}
	}
	r.Rebuilt = true
	return r.save(nil)
}

func (r *repair) copy(starting bool) error {
	found, err := r.survey()
	if err != nil {
		return err
	}
	if starting {
		r.Files, r.LostBytes, r.Exact = found.damaged, found.lostBytes, found.exact
	}
	var changes []queue.Change
	blocks := found.blocksLeft()
	size, enough := 0, int(cmp.Or(r.Store.Buffer, pebblestore.DefaultBuffer)/4)
	for !r.Copied {
		entry, more, err := found.next()
		if err != nil {
			return err
		}
		// The last keys are the old store's own, and are not copied. The tables that hold them stay to the end,
		// because their save number says which saves in the logs are newer than the tables.
		r.Copied = !more || string(entry.Key) >= progressKey
		if !r.Copied && bytes.Compare(entry.Key, r.Through) > 0 {
			r.Through = entry.Key
			if !entry.Deleted {
				changes = append(changes, queue.Change{Key: entry.Key, Value: entry.Value})
				size += len(entry.Key) + len(entry.Value)
			}
		}
		if size < enough && len(found.finished) == 0 && !r.Copied {
			continue
		}
		r.CopiedBytes += int64(size)
		r.report(stepCopy, blocks-found.blocksLeft(), blocks)
		if err := r.save(changes); err != nil {
			return err
		}
		if err := r.removeCopied(found.finished); err != nil {
			return err
		}
		changes, size, found.finished = nil, 0, nil
	}
	return nil
}

func (r *repair) save(changes []queue.Change) error {
	value, err := json.Marshal(r.progress)
	if err != nil {
		return err
	}
	r.room.allow()
	return r.store.Save(append(changes, queue.Change{Key: []byte(progressKey), Value: value}))
}

// startOver handles damage in the new store itself. Its tables and logs are moved in among the damaged store's, as the
// newest files, and the repair begins again.
func (r *repair) startOver(dir string) error {
	if r.store != nil {
		_ = r.store.Close()
		r.store = nil
	}
	names, err := r.files.List(dir)
	now := time.Now()
	for _, name := range names {
		if raw.IsTable(name) || raw.IsLog(name) {
			err = cmp.Or(err, r.files.Rename(r.files.PathJoin(dir, name), r.files.PathJoin(r.salvageDir, raw.Adopted(name, now))))
		}
	}
	if err := cmp.Or(err, raw.SyncDirectory(r.files, r.salvageDir)); err != nil {
		return err
	}
	r.progress = progress{Report: r.Report}
	return r.files.RemoveAll(dir)
}
