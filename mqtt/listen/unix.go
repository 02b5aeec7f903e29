package listen

import (
	"errors"
	"io/fs"
	"net"
	"os"
	"syscall"
	"time"
)

// socketMode lets in the gateway's user and group, as Mosquitto's does.
const socketMode = 0o770

// listenUnix replaces a socket that a killed process has left behind, but neither a live one nor any other kind of file.
func listenUnix(path string) (net.Listener, error) {
	info, err := os.Lstat(path)
	switch {
	case err != nil: // listening says what is wrong, if anything is
	case info.Mode().Type() != fs.ModeSocket:
		return nil, errors.New("a file that is not a socket has this path; move it, or choose another")
	case abandoned(path):
		err = os.Remove(path)
		if err != nil {
			return nil, err
		}
	}
	listener, err := net.Listen("unix", path)
	if err != nil {
		return nil, err
	}
	err = os.Chmod(path, socketMode)
	if err != nil {
		listener.Close()
		return nil, err
	}
	return listener, nil
}

func abandoned(path string) bool {
	probe, err := net.DialTimeout("unix", path, time.Second)
	if err == nil {
		probe.Close()
	}
	return errors.Is(err, syscall.ECONNREFUSED)
}
