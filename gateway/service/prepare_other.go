//go:build !linux

package service

import "os"

// prepare creates the data directory. The service runs as root or LocalSystem, and so has no user of its own.
func prepare(paths Paths) (user string, err error) {
	return "", os.MkdirAll(paths.DataDir, 0o750)
}
