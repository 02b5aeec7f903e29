package gatewaytest

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"layover/internal/testrig"
	"layover/internal/testrig/mqtttest"
)

// StartWithDescriptorStore is Start under a stand-in for systemd's store of file descriptors. It returns the file that
// the gateway stores, and sets Wrapper so that each later start is given it.
func (g *Gateway) StartWithDescriptorStore() *os.File {
	g.t.Helper()
	address := &net.UnixAddr{Net: "unixgram", Name: filepath.Join(g.Dir, "n")}
	socket := testrig.Value(net.ListenUnixgram(address.Net, address))
	defer socket.Close()
	g.Wrapper = []string{"env", "NOTIFY_SOCKET=" + address.Name}
	g.Start()

	testrig.Must(g.t, socket.SetReadDeadline(time.Now().Add(mqtttest.Patience)))
	notice, control := make([]byte, 1024), make([]byte, 1024)
	noticeSize, controlSize, _, _, err := socket.ReadMsgUnix(notice, control)
	testrig.Must(g.t, err)
	name, stores := strings.CutPrefix(string(notice[:noticeSize]), "FDSTORE=1\nFDNAME=")
	if !stores {
		g.t.Fatalf("the first notice is %q", notice[:noticeSize])
	}
	messages := testrig.Value(syscall.ParseSocketControlMessage(control[:controlSize]))
	file := os.NewFile(uintptr(testrig.Value(syscall.ParseUnixRights(&messages[0]))[0]), name)
	g.t.Cleanup(func() { file.Close() })
	script := fmt.Sprintf(`LISTEN_PID=$$ LISTEN_FDS=1 LISTEN_FDNAMES=%s exec "$@" 3<>/proc/%d/fd/%d`, name, os.Getpid(), file.Fd())
	g.Wrapper = []string{"sh", "-c", script, "sh"}
	return file
}
