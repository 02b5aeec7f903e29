package service

import (
	"fmt"
	"os"

	"github.com/coreos/go-systemd/v22/activation"
	"golang.org/x/sys/unix"
)

// KeptMemory gives a file in RAM, with no path, that systemd holds across restarts of the service and drops when it stops.
// It is empty at first, and nil outside systemd. Call it once. See FDSTORE in sd_notify(3).
func KeptMemory(name string) (*os.File, error) {
	for _, file := range activation.Files(true) {
		if file.Name() == name {
			return file, nil
		}
	}
	manager := os.Getenv("NOTIFY_SOCKET")
	if manager == "" {
		return nil, nil
	}
	memory, err := unix.MemfdCreate(name, unix.MFD_CLOEXEC)
	if err != nil {
		return nil, fmt.Errorf("making a file in RAM: %w", err)
	}
	if err := storeDescriptor(manager, name, memory); err != nil {
		unix.Close(memory)
		return nil, fmt.Errorf("handing a file to systemd: %w", err)
	}
	return os.NewFile(uintptr(memory), name), nil
}

func storeDescriptor(manager, name string, descriptor int) error {
	socket, err := unix.Socket(unix.AF_UNIX, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(socket)
	return unix.Sendmsg(socket, []byte("FDSTORE=1\nFDNAME="+name), unix.UnixRights(descriptor), &unix.SockaddrUnix{Name: manager}, 0)
}
