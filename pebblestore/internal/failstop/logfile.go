package failstop

import (
	"github.com/cockroachdb/pebble/v2/vfs"

	"layover/pebblestore/internal/raw"
)

// Only saves between these sizes are compressed. A smaller one shares its page with many others anyway. A bigger one is part of
// heavy traffic, where speed matters more.
const (
	minCompressed = 512
	maxCompressed = 32 << 10
)

// logFile is a write-ahead log that is being written. It keeps down the wear that a small save causes on an SD card:
//
//   - A sync writes every page that has changed. So a save is compressed, and starts on a new page where it would
//     otherwise straddle one more than it needs (TestASaveTouchesNoMorePagesThanItFills).
//   - A sync that makes a file longer also commits the file system's journal, which is several times the wear and the
//     wait. So the file is lengthened ahead of the saves, with zeros (TestSmallSavesRarelyLengthenALog).
type logFile struct {
	vfs.File
	number  uint32
	options Options

	written, synced extent
	lastSave        extent // how much the last sync covered
	length          int64  // of the file
	frame           []byte // kept for its capacity
}

// extent is a position or a size, measured twice: in the log as Pebble wrote it, and in the file, which holds that log in
// frames.
type extent struct{ log, file int64 }

// newLogFile wraps a new log or a reused one. A reused log needs lengthening too, because Pebble's first logs are short and
// later ones outgrow them.
func newLogFile(file vfs.File, name string, options Options) vfs.File {
	log := &logFile{File: file, number: raw.LogNumber(name), options: options}
	if info, err := file.Stat(); err == nil {
		log.length = info.Size()
	}
	return log
}

// Write counts only whole frames as written, so that a write that found no room can be repeated.
func (l *logFile) Write(data []byte) (count int, _ error) {
	for count < len(data) {
		part := data[count:min(count+raw.MaxFrame, len(data))]
		// A save may come in several writes, so its size is not known yet. The size of the previous save is the best guess.
		compress := len(part) >= minCompressed && max(l.lastSave.log, l.written.log-l.synced.log+int64(len(part))) < maxCompressed
		l.frame = raw.EncodeFrame(l.frame, l.number, l.written.log, part, compress)
		at := l.written.file
		if size := max(int64(len(l.frame)), l.lastSave.file); l.written == l.synced && at%raw.PageSize+size%raw.PageSize > raw.PageSize {
			at = raw.NextPage(at)
		}
		if _, err := l.WriteAt(l.frame, at); err != nil {
			return count, err
		}
		if l.written == l.synced {
			l.synced.file = at
		}
		l.written = extent{log: l.written.log + int64(len(part)), file: at + int64(len(l.frame))}
		count += len(part)
	}
	return count, nil
}

func (l *logFile) SyncData() error {
	l.lastSave = extent{log: l.written.log - l.synced.log, file: l.written.file - l.synced.file}
	l.synced = l.written
	if step := l.options.LogPadding; l.lastSave.log < step/8 && l.written.file > l.length {
		// If this fails, the saves lengthen the file themselves.
		count, _ := l.WriteAt(make([]byte, step), l.written.file)
		l.length = l.written.file + int64(count)
		l.options.OnWrite(count)
	}
	return l.File.SyncData()
}
