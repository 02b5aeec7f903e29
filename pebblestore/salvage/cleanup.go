package salvage

import (
	"cmp"
	"slices"
	"strings"

	"layover/pebblestore/internal/raw"
)

// removeCopied removes the tables that have been copied, and keeps the damaged ones in DamagedDir.
func (r *repair) removeCopied(finished []*source) error {
	for _, s := range finished {
		if s.table == nil || r.Store.ReadOnly {
			continue
		}
		if s.table.Damaged {
			r.keepDamagedFile(s.name)
		}
		if err := r.files.RemoveAll(r.files.PathJoin(r.salvageDir, s.name)); err != nil {
			return err
		}
	}
	return nil
}

// clearSalvageDir ends a repair by removing the old store. It cannot always be told which manifest or log was at fault,
// so all are kept as far as they fit: the manifest first, then the logs from the newest.
func (r *repair) clearSalvageDir() error {
	names, err := r.files.List(r.salvageDir)
	if err != nil {
		return err
	}
	_ = r.files.MkdirAll(r.DamagedDir, 0o700) // it is the sign of a repair, even if nothing fits in it
	slices.Sort(names)
	for _, name := range slices.Backward(names) {
		if slices.Contains(r.Files, name) || raw.IsPebbleFile(name) && !raw.IsTable(name) {
			r.keepDamagedFile(name)
		}
	}
	_ = raw.SyncDirectory(r.files, r.DamagedDir)
	if err := r.files.RemoveAll(r.salvageDir); err != nil {
		return err
	}
	return raw.SyncDirectory(r.files, r.files.PathDir(r.salvageDir))
}

// keepDamagedFile moves a file of the damaged store to DamagedDir if it fits, and removes files of earlier repairs to make
// room. Errors are ignored, because the repair matters more than keeping the file.
func (r *repair) keepDamagedFile(name string) {
	const leastOnDisk = 4 << 10
	sizeOf := func(dir, name string) int64 {
		info, err := r.files.Stat(r.files.PathJoin(dir, name))
		if err != nil {
			return 0
		}
		return max(info.Size(), leastOnDisk)
	}
	prefix := r.Time.UTC().Format("20060102T150405Z-")
	kept, _ := r.files.List(r.DamagedDir)
	slices.Sort(kept)
	ours, earlier := sizeOf(r.salvageDir, name), int64(0)
	for _, other := range kept {
		if strings.HasPrefix(other, prefix) {
			ours += sizeOf(r.DamagedDir, other)
		} else {
			earlier += sizeOf(r.DamagedDir, other)
		}
	}
	if ours > r.MaxDamagedBytes {
		return
	}
	for _, other := range kept {
		if ours+earlier > r.MaxDamagedBytes && !strings.HasPrefix(other, prefix) {
			earlier -= sizeOf(r.DamagedDir, other)
			_ = r.files.Remove(r.files.PathJoin(r.DamagedDir, other))
		}
	}
	_ = cmp.Or(r.files.MkdirAll(r.DamagedDir, 0o700), r.files.Rename(r.files.PathJoin(r.salvageDir, name), r.files.PathJoin(r.DamagedDir, prefix+name)))
}
