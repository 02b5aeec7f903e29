//go:build !linux

package service

import "os"

// KeptMemory is nil, since only systemd holds a file across restarts.
func KeptMemory(string) (*os.File, error) { return nil, nil }
