package queue

import (
	"crypto/rand"
	"os"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// SystemClock reads the machine's clocks. The wall clock is trusted when the kernel says that it is
// synchronised, or always if trust is set.
func SystemClock(trust bool) Clock {
	// Where /proc is hidden, each start counts as a boot: ages are then less often known, but never wrong.
	boot := rand.Text()
	if id, err := os.ReadFile("/proc/sys/kernel/random/boot_id"); err == nil {
		boot = strings.TrimSpace(string(id))
	}
	return func() Reading {
		// Trust is read first, so that it never vouches for the time from before a step.
		trusted := trust || kernelSynchronised()
		var uptime unix.Timespec
		_ = unix.ClockGettime(unix.CLOCK_BOOTTIME, &uptime) // every kernel that Go runs on has this clock
		return Reading{Boot: boot, Uptime: time.Duration(uptime.Nano()), Wall: time.Now(), Trusted: trusted}
	}
}

func kernelSynchronised() bool {
	state, err := unix.Adjtimex(&unix.Timex{})
	return err == nil && state != unix.TIME_ERROR
}
