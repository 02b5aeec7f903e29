package main

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// releaseProgramPages unmaps the program's code and constants, at once and then now and again. Much of them is used only
// once, and the kernel maps whole blocks around each use. They stay in the page cache, where the kernel is quicker to
// reuse them when memory is short, and those still needed are mapped again.
func releaseProgramPages() {
	const startUp, interval = time.Second, 30 * time.Second
	unmapUnchanged()
	go func() {
		for time.Sleep(startUp); ; time.Sleep(interval) {
			unmapUnchanged()
		}
	}()
}

func unmapUnchanged() {
	smaps, err := os.Open("/proc/self/smaps")
	if err != nil {
		return
	}
	defer smaps.Close()
	for _, m := range unchangedMappings(smaps) {
		_, _, _ = unix.Syscall(unix.SYS_MADVISE, m.start, m.end-m.start, unix.MADV_DONTNEED) // a failure only leaves them mapped
	}
}

type mapping struct{ start, end uintptr }

// unchangedMappings lists the read-only mappings that hold nothing but a file's own bytes. Any other would lose its
// contents by being unmapped: one that was relocated, that a packer has filled, or that has a debugger's breakpoint.
func unchangedMappings(smaps io.Reader) (unchanged []mapping) {
	var current mapping
	eligible := false
	for lines := bufio.NewScanner(smaps); lines.Scan(); {
		switch fields := strings.Fields(lines.Text()); {
		case len(fields) < 2:
		case !strings.HasSuffix(fields[0], ":"): // addresses, permissions, offset, device, inode, path
			_, err := fmt.Sscanf(fields[0], "%x-%x", &current.start, &current.end)
			eligible = err == nil && len(fields) > 4 && strings.HasPrefix(fields[1], "r-") && fields[4] != "0"
		case fields[0] == "Anonymous:":
			eligible = eligible && fields[1] == "0"
		case fields[0] == "Swap:" && fields[1] == "0" && eligible: // this line comes later
			unchanged = append(unchanged, current)
		}
	}
	return unchanged
}
