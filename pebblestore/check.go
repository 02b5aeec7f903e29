package pebblestore

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"layover/pebblestore/internal/raw"
	"layover/queue"
)

// check looks for a newer format and for damage, without writing. Pebble takes a cut manifest or log for a
// torn tail, and a missing marker for a new database, so saves are numbered: those in the tables and those
// in the logs must join up, and reach the one that the mirror names.
func (s *Store) check() error {
	files := s.options.FS
	names, err := files.List(s.dir)
	if err != nil {
		return err
	}
	if err := s.checkAccess(names); err != nil {
		return err
	}
	logged, err := raw.ReadLogs(files, s.dir, names)
	if err != nil {
		return err
	}
	mirror, err := raw.ReadMirror(files, s.dir)
	if err != nil {
		return err
	}
	if s.blank = len(logged) == 0 && mirror.Saves == 0 && !slices.ContainsFunc(names, raw.IsTable); s.blank {
		return nil
	}
	err = s.checkSaves(logged, max(mirror.Saves, 1))
	if err == nil {
		err = s.checkTables(names)
	}
	if err == nil || raw.Circumstantial(err) || errors.Is(err, queue.ErrNewerFormat) || errors.Is(err, ErrDamaged) {
		return err
	}
	return fmt.Errorf("%w: %w", ErrDamaged, err)
}

// checkAccess finds what is not damage, but that Pebble would report in a way that cannot be told from it.
func (s *Store) checkAccess(names []string) error {
	for _, name := range names {
		if !raw.IsPebbles(name) {
			continue
		}
		if rest, isMarker := strings.CutPrefix(name, "marker.format-version."); isMarker {
			_, number, _ := strings.Cut(rest, ".")
			if format, _ := strconv.Atoi(number); format > int(pebbleFormat) {
				return fmt.Errorf("%w: its Pebble format is %d, and this one reads up to %d", queue.ErrNewerFormat, format, pebbleFormat)
			}
		}
		file, err := s.options.FS.Open(s.options.FS.PathJoin(s.dir, name))
		if err == nil {
			err = file.Close()
		}
		if raw.Circumstantial(err) {
			return err
		}
	}
	return nil
}

func (s *Store) checkSaves(logged []raw.Save, atLeast uint64) error {
	tablesOnly := newFence(&s.options)
	tablesOnly.hideLogs = true
	db, err := openDatabase(s.dir, tablesOnly, reading)
	if err != nil {
		return err
	}
	last, err := db.saves()
	if err := errors.Join(err, db.close()); err != nil {
		return err
	}
	if err := s.openForReading(); err != nil {
		return err
	}
	if err := queue.CheckFormat(s); err != nil {
		return err
	}
	for _, save := range logged {
		if save.Number > last+1 {
			return fmt.Errorf("saves %d to %d are missing from its manifest or its log", last+1, save.Number-1)
		}
		last = max(last, save.Number)
	}
	has, err := s.db.saves()
	if want := max(last, atLeast); err == nil && has < want {
		err = fmt.Errorf("saves %d to %d are missing from its manifest or its log", has+1, want)
	}
	return err
}

// checkTables reads the newest tables in use, as far as Options.Verify allows.
func (s *Store) checkTables(names []string) error {
	levels, err := s.db.SSTables()
	if err != nil {
		return err
	}
	sizes := map[string]int64{}
	for _, table := range slices.Concat(levels...) {
		sizes[table.BackingSSTNum.String()+".sst"] = int64(table.Size)
	}
	slices.Sort(names)
	left := s.options.Verify
	for _, name := range slices.Backward(names) {
		size, inUse := sizes[name]
		if left -= size; !inUse || left < 0 {
			continue
		}
		table, err := raw.OpenTable(s.options.FS, s.options.FS.PathJoin(s.dir, name))
		if err != nil {
			return err
		}
		if table.Damaged {
			return fmt.Errorf("%s fails its checksums", name)
		}
	}
	return nil
}
