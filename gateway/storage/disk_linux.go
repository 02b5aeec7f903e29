package storage

import (
	"io/fs"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// allocated returns the disk space that a file occupies. For the store's log, that is more than the file's size.
func allocated(info fs.FileInfo) int64 { return info.Sys().(*syscall.Stat_t).Blocks * 512 }

// reserve allocates disk space for a file without writing data, which spares an SD card. It reports whether the file system
// really allocated the space.
func reserve(file *os.File, size int64) bool {
	if unix.Fallocate(int(file.Fd()), 0, 0, size) != nil {
		return false
	}
	info, err := file.Stat()
	return err == nil && allocated(info) >= size
}

// fileSystemOf is the magic number of a directory's file system, or zero if it cannot be told.
func fileSystemOf(dir string) uint32 {
	var stat unix.Statfs_t
	if unix.Statfs(dir, &stat) != nil {
		return 0
	}
	return uint32(stat.Type)
}

func inRAM(dir string) bool {
	kind := fileSystemOf(dir)
	return kind == unix.TMPFS_MAGIC || kind == unix.RAMFS_MAGIC
}

// volatility says how a directory's contents will be lost, or "" if they last.
func volatility(dir string) string {
	if inRAM(dir) {
		return "is in RAM (tmpfs or ramfs), so a reboot loses every queued message"
	}
	// OpenWrt's root is an overlay on flash, which lasts.
	if _, err := os.Stat("/etc/openwrt_release"); err != nil && fileSystemOf(dir) == unix.OVERLAYFS_SUPER_MAGIC {
		return "is on an overlay, as in a container without a volume, so every queued message goes when that does"
	}
	return ""
}
