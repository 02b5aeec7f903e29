package config

import "time"

func readSysInterval(root table) time.Duration {
	interval := root.duration("sys_interval", 10*time.Second, 0, day)
	if interval > 0 && interval < time.Second {
		root.fail("sys_interval", `sys_interval must be at least "1s", or "0s" to publish nothing`)
	}
	return interval
}
