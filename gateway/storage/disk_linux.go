package storage

import (
	"io/fs"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// allocated is what a file takes on disk. A log takes more than its size.
func allocated(info fs.FileInfo) int64 { return info.Sys().(*syscall.Stat_t).Blocks * 512 }

// reserve allocates a file without wearing the card, and reports whether the file system really did.
func reserve(file *os.File, size int64) bool {
	if unix.Fallocate(int(file.Fd()), 0, 0, size) != nil {
		return false
	}
	info, err := file.Stat()
	return err == nil && allocated(info) >= size
}

// fleeting says how a directory's contents will be lost, or "" if they last.
func fleeting(dir string) string {
	var stat unix.Statfs_t
	if unix.Statfs(dir, &stat) != nil {
		return ""
	}
	switch uint32(stat.Type) {
	case unix.TMPFS_MAGIC:
		return "is in RAM (tmpfs), so a reboot loses every queued message"
	case unix.RAMFS_MAGIC:
		return "is in RAM (ramfs), so a reboot loses every queued message"
	case unix.OVERLAYFS_SUPER_MAGIC:
		// OpenWrt's root is an overlay on flash, which lasts.
		if _, err := os.Stat("/etc/openwrt_release"); err != nil {
			return "is on an overlay, as in a container without a volume, so every queued message goes when that does"
		}
	}
	return ""
}
