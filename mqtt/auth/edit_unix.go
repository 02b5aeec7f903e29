//go:build unix

package auth

import (
	"io/fs"
	"os"
	"syscall"
)

// lockDir waits for a lock that lasts until dir is closed.
func lockDir(dir *os.File) error { return syscall.Flock(int(dir.Fd()), syscall.LOCK_EX) }

func syncDir(dir *os.File) error { return dir.Sync() }

func copyOwner(to *os.File, from fs.FileInfo) error {
	owner := from.Sys().(*syscall.Stat_t)
	return to.Chown(int(owner.Uid), int(owner.Gid))
}
