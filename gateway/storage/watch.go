package storage

import (
	"io/fs"
	"maps"
	"math"
	"path/filepath"
	"strings"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"layover/pebblestore"
)

const (
	measureInterval = time.Second
	// For cautionAfterFull after the disk has filled, mayCompact assumes that a compaction writes as much as it reads.
	cautionAfterFull = 20 * time.Second
)

// measure looks at a data directory. Files come and go meanwhile, so it passes over what it cannot see.
func measure(dir string) (u usage) {
	u.total, u.free = space(dir)
	// The trailing separator makes WalkDir follow the data directory if it is a symbolic link.
	root := filepath.Clean(dir) + string(filepath.Separator)
	_ = filepath.WalkDir(root, func(path string, entry fs.DirEntry, _ error) error {
		if entry == nil {
			return nil
		}
		if info, err := entry.Info(); err == nil {
			size := allocated(info)
			u.used += size
			switch top, _, _ := strings.Cut(strings.TrimPrefix(path, root), string(filepath.Separator)); {
			case entry.IsDir():
				u.hasDamagedFiles = u.hasDamagedFiles || top == damagedDir
			case top == ballastDir:
				u.ballast += size
			case top != storeDir:
				u.outsideStore += size
			case filepath.Ext(path) == ".sst":
				u.tables += size
			}
		}
		return nil
	})
	return u
}

// space is the size of a directory's file system, and what is free. One that does not say, such as ramfs,
// is taken to have a gibibyte.
func space(dir string) (total, free int64) {
	disk, err := vfs.Default.GetDiskUsage(dir)
	if err != nil || disk.TotalBytes == 0 {
		return 1 << 30, 1 << 30
	}
	const most = math.MaxInt64 / 4
	return int64(min(disk.TotalBytes, most)), int64(min(disk.AvailBytes, most))
}

// watch keeps the queue within the budget until the storage closes. On an idle gateway it writes nothing.
func (s *Storage) watch(buffer int64, roomy bool) {
	ticker := time.NewTicker(measureInterval)
	defer ticker.Stop()
	// Start with the tables' size as the peak. A drain may have ended just before the last stop, and left space to reclaim.
	r := reclaimer{peak: measure(s.dir).tables}
	for {
		select {
		case <-s.closing:
			return
		case <-ticker.C:
		case <-s.measureNow:
		}
		p, u, a := s.refresh()
		s.endSnapshotsThatNeedRoom()
		// Resizing reopens the store, which would end its snapshots.
		if now := p.roomy(u, roomy); (p.buffer != buffer || now != roomy) && len(s.openSnapshots()) == 0 {
			buffer, roomy = p.buffer, now
			s.onWriter(func(store *throttledStore) { store.Resize(buffer, roomy) })
		}
		r.compactIfDue(s, p, u, a)
	}
}

// refresh measures the directory, restores the ballast if there is room, and gives the queue its shares.
func (s *Storage) refresh() (plan, usage, allowance) {
	u := s.measureWithBallast()
	s.mutex.Lock()
	defer s.mutex.Unlock()
	s.usage = u
	p, a := s.apply(false)
	return p, u, a
}

// measureWithBallast restores as much of the ballast as there is room for, and measures the directory.
func (s *Storage) measureWithBallast() usage {
	u := measure(s.dir)
	p := s.planOn(u.total)
	if s.readOnly || u.ballast == p.ballast() {
		return u
	}
	if err := s.ballast.restore(p.piece, u.free-2*p.buffer); err != nil && !pebblestore.IsFull(err) {
		s.log.Warn().Err(err).Msg("cannot hold space back for a full disk")
	}
	return measure(s.dir)
}

func (s *Storage) planOn(fileSystem int64) plan {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	return planFor(s.settings.MaxSize, fileSystem)
}

// apply works out the shares from the last measurement. It gives them to the queue if they have changed, or if the argument
// always is true. The caller must hold the mutex.
func (s *Storage) apply(always bool) (plan, allowance) {
	p, status := planFor(s.settings.MaxSize, s.usage.total), s.Queue.Status()
	a := p.allowanceFor(s.usage, queuedBytes(status))
	s.held.Store(queuedBytes(status))
	if policies := p.shares(a, s.settings, status); always || !maps.Equal(policies, s.policies) {
		s.policies = policies
		s.Queue.Reconfigure(policies, s.settings.MaxAckDelay)
	}
	s.publish(p, a)
	return p, a
}

// noteWrite counts written bytes. It wakes the watcher each time another step bytes have been written, so that the
// directory is measured sooner when it grows fast.
func (s *Storage) noteWrite(bytes int, step int64) {
	if now := s.written.Add(int64(bytes)); now/step != (now-int64(bytes))/step {
		s.wakeWatcher()
	}
}

func (s *Storage) wakeWatcher() {
	select {
	case s.measureNow <- struct{}{}:
	default:
	}
}

// mayCompact reports whether a compaction that reads input bytes is likely to fit on the disk. A compaction that ran out of
// space would use up the ballast for nothing.
//
// A compaction writes at most as much as it reads. It also writes little more than the queue holds, unless a snapshot is
// keeping messages that have left the queue.
func (s *Storage) mayCompact(input int64) bool {
	total, free := space(s.dir)
	// Do not count on the ballast while the store is still opening, because a repair needs all of it for its copy.
	if fits := input <= free; fits || !s.running.Load() {
		return fits
	}
	s.mutex.Lock()
	p, spare := planFor(s.settings.MaxSize, total), free+s.usage.ballast
	cautious := time.Since(s.diskFullAt) < cautionAfterFull || len(s.snapshots) > 0
	s.mutex.Unlock()
	if !cautious {
		input = min(input, s.held.Load()*3/2)
	}
	return input <= spare/2 || input <= p.buffer/2
}
