package boottime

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
		// Trust is read first. Otherwise a time read just before the clock was set could pass as trusted.
		trusted := trust || kernelSynchronised()
		var uptime unix.Timespec
		_ = unix.ClockGettime(unix.CLOCK_BOOTTIME, &uptime) // every kernel that Go runs on has this clock
		return Reading{Boot: boot, Uptime: time.Duration(uptime.Nano()), Wall: time.Now(), Trusted: trusted}
	}
}

func kernelSynchronised() bool {
	var clock unix.Timex
	state, err := unix.Adjtimex(&clock)
	return err == nil && synchronised(state, time.Duration(clock.Maxerror)*time.Microsecond)
}

// unsynchronisedError is the kernel's estimate of the error at boot and after a step, and the most that it grows to.
const unsynchronisedError = 16 * time.Second

// synchronised decides from adjtimex's state and estimated error whether the clock is synchronised. Like systemd, it accepts a
// small error whatever the state, because chrony without rtcsync leaves the state at TIME_ERROR to keep the kernel from writing
// the hardware clock. An error of zero proves nothing: chrony sets that for a moment as it starts, to probe the kernel.
func synchronised(state int, maxError time.Duration) bool {
	return state != unix.TIME_ERROR || 0 < maxError && maxError < unsynchronisedError
}
