package engine

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"layover/pebblestore/internal/raw"
	"layover/queue"
)

// check looks for a newer format and for damage, without writing. Pebble is too forgiving for this: it takes a
// truncated manifest or log for a write that never finished, and a missing marker file for a new database. So the
// numbers of the saves in the tables and in the logs must run without a gap, up to the one that the mirror names.
func (e *Engine) check(checkFormat func() error) error {
	files := e.options.FS
	names, err := files.List(e.dir)
	if err != nil {
		return err
	}
	if err := e.checkAccess(names); err != nil {
		return err
	}
	logged, err := raw.LoggedNumbers(files, e.dir, names)
	if err != nil {
		return err
	}
	mirror, err := raw.ReadMirror(files, e.dir)
	if err != nil {
		return err
	}
	e.blank = len(logged) == 0 && mirror.Saves == 0 && !slices.ContainsFunc(names, raw.IsTable)
	if e.blank {
		return nil
	}
	err = e.checkSaves(logged, max(mirror.Saves, 1), checkFormat)
	if err == nil {
		err = e.checkTables(names)
	}
	if err == nil || raw.IsEnvironmentError(err) || errors.Is(err, queue.ErrNewerFormat) || errors.Is(err, ErrDamaged) {
		return err
	}
	return fmt.Errorf("%w: %w", ErrDamaged, err)
}

// checkAccess finds a newer Pebble format, and files that may not be read. Pebble would report both as if they
// were damage, and a repair must not be started for them.
func (e *Engine) checkAccess(names []string) error {
	for _, name := range names {
		if !raw.IsPebbleFile(name) {
			continue
		}
		if rest, isMarker := strings.CutPrefix(name, "marker.format-version."); isMarker {
			_, number, _ := strings.Cut(rest, ".")
			if format, _ := strconv.Atoi(number); format > int(pebbleFormat) {
				return fmt.Errorf("%w: its Pebble format is %d, and this one reads up to %d", queue.ErrNewerFormat, format, pebbleFormat)
			}
		}
		file, err := e.options.FS.Open(e.options.FS.PathJoin(e.dir, name))
		if err == nil {
			err = file.Close()
		}
		if raw.IsEnvironmentError(err) {
			return err
		}
	}
	return nil
}

func (e *Engine) checkSaves(logged []uint64, atLeast uint64, checkFormat func() error) error {
	tablesOnly := e.newFS()
	tablesOnly.HideLogs()
	db, err := e.openDatabase(tablesOnly, readOnly)
	if err != nil {
		return err
	}
	last, err := db.saves()
	if err := errors.Join(err, db.close()); err != nil {
		return err
	}
	if err := e.openForReading(); err != nil {
		return err
	}
	if err := checkFormat(); err != nil {
		return err
	}
	for _, save := range logged {
		if save > last+1 {
			return missingSaves(last+1, save-1)
		}
		last = max(last, save)
	}
	has, err := e.db.saves()
	if want := max(last, atLeast); err == nil && has < want {
		err = missingSaves(has+1, want)
	}
	return err
}

func missingSaves(first, last uint64) error {
	return fmt.Errorf("saves %d to %d are missing from its manifest or its log", first, last)
}

// checkTables reads the newest tables in use, as far as Options.Verify allows.
func (e *Engine) checkTables(names []string) error {
	sizes, err := e.tablesInUse()
	if err != nil {
		return err
	}
	slices.Sort(names)
	left := e.options.Verify
	for _, name := range slices.Backward(names) {
		size, inUse := sizes[name]
		left -= size
		if !inUse || left < 0 {
			continue
		}
		table, err := raw.OpenTable(e.options.FS, e.options.FS.PathJoin(e.dir, name))
		if err != nil {
			return err
		}
		if table.Damaged {
			return fmt.Errorf("%s fails its checksums", name)
		}
	}
	return nil
}
