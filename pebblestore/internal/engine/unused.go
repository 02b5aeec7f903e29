package engine

import (
	"errors"
	"slices"
	"strings"

	"github.com/cockroachdb/pebble/v2/vfs"

	"layover/pebblestore/internal/raw"
)

// tablesInUse has the size of each table that the open database refers to, by its file's name.
func (e *Engine) tablesInUse() (map[string]int64, error) {
	levels, err := e.db.SSTables()
	sizes := map[string]int64{}
	for _, table := range slices.Concat(levels...) {
		sizes[table.BackingSSTNum.String()+".sst"] = int64(table.Size)
	}
	return sizes, err
}

// removeUnusedTables frees what a compaction had written when the disk filled. Pebble would too, but only once it has
// opened for writing, and that may need the very room that those tables take.
func (e *Engine) removeUnusedTables() error {
	if err := e.openForReading(); err != nil {
		return err
	}
	defer e.closeDatabase()
	inUse, err := e.tablesInUse()
	if err != nil {
		return err
	}
	names, err := e.db.files.List(e.dir)
	if err != nil {
		return err
	}
	if err := e.syncManifests(names); err != nil {
		return err
	}
	for _, name := range names {
		if _, used := inUse[name]; raw.IsTable(name) && !used {
			err = errors.Join(err, e.options.FS.Remove(e.options.FS.PathJoin(e.dir, name)))
		}
	}
	return err
}

// syncManifests keeps a power cut from bringing back a manifest that still refers to a table which has been replaced.
func (e *Engine) syncManifests(names []string) error {
	files := e.options.FS
	for _, name := range names {
		if !strings.HasPrefix(name, "MANIFEST-") {
			continue
		}
		file, err := files.OpenReadWrite(files.PathJoin(e.dir, name), vfs.WriteCategoryUnspecified)
		if err != nil {
			return err
		}
		if err := errors.Join(file.Sync(), file.Close()); err != nil {
			return err
		}
	}
	return raw.SyncDirectory(files, e.dir)
}
