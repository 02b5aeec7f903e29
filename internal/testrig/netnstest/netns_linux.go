// Package netnstest makes network namespaces for a test, and joins them with veth links. They have no names, and vanish with
// the test. It needs root, and skips the test without that.
package netnstest

import (
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"layover/internal/testrig"
	"layover/internal/testrig/mqtttest"
)

// ethernetHeader is what a veth's counters have for each packet, besides the IP packet.
const ethernetHeader = 14

// Namespace is a machine's network. Its loopback is up, and it has no IPv6, so that an idle link is silent.
type Namespace struct {
	t      testing.TB
	thread int
	work   chan func()
}

// New makes a namespace, which a thread of this process stays in.
func New(t testing.TB) *Namespace {
	t.Helper()
	if os.Geteuid() != 0 {
		t.Skip("only root can make a network namespace")
	}
	n, entered := &Namespace{t: t, work: make(chan func())}, make(chan error)
	go func() {
		runtime.LockOSThread() // and never unlocked, so that the thread ends with this goroutine
		n.thread = unix.Gettid()
		entered <- unix.Unshare(unix.CLONE_NEWNET)
		for work := range n.work {
			work()
		}
	}()
	t.Cleanup(func() { close(n.work) })
	err := <-entered
	if err != nil && os.Getenv("LAYOVER_REQUIRE_PROGRAMS") != "" {
		t.Fatalf("cannot make a network namespace: %v", err)
	} else if err != nil {
		t.Skipf("cannot make a network namespace here: %v", err)
	}
	n.set("ipv4/conf/all/rp_filter", "0")
	n.set("ipv4/conf/default/rp_filter", "0")
	if _, err := os.Stat("/proc/sys/net/ipv6"); err == nil {
		n.set("ipv6/conf/default/disable_ipv6", "1")
	}
	n.IP("link set lo up")
	return n
}

// Inside calls open in the namespace, and gives its result. A socket that it opens stays there.
func Inside[T any](n *Namespace, open func() (T, error)) (result T) {
	n.t.Helper()
	done := make(chan error)
	n.work <- func() {
		var err error
		result, err = open()
		done <- err
	}
	testrig.Must(n.t, <-done)
	return result
}

func (n *Namespace) set(setting, value string) {
	n.t.Helper()
	Inside(n, func() (struct{}, error) { return struct{}{}, os.WriteFile("/proc/sys/net/"+setting, []byte(value), 0) })
}

// Wrapper is the start of a command line that runs a program in the namespace.
func (n *Namespace) Wrapper() []string {
	return []string{mqtttest.Require(n.t, "nsenter"), fmt.Sprintf("--net=/proc/%d/task/%d/ns/net", os.Getpid(), n.thread)}
}

// IP runs commands of the program ip.
func (n *Namespace) IP(commands ...string) {
	n.t.Helper()
	line := append(n.Wrapper(), mqtttest.Require(n.t, "ip"), "-batch", "-")
	command := exec.Command(line[0], line[1:]...)
	command.Stdin = strings.NewReader(strings.Join(commands, "\n") + "\n")
	if output, err := command.CombinedOutput(); err != nil {
		n.t.Fatalf("ip %q: %v: %s", commands, err, output)
	}
}

// Join links two namespaces by an interface of one name in both. The far end is subnet.1, and this one subnet.2. The link
// needs no ARP, and merges no packets, so that its counters are those of a real one.
func (n *Namespace) Join(far *Namespace, name, subnet string) {
	n.t.Helper()
	n.IP(fmt.Sprintf("link add name %s type veth peer name %[1]s netns %d", name, far.thread))
	for i, end := range []*Namespace{far, n} {
		end.IP("link set dev "+name+" address 02:00:00:00:00:01 arp off gso_max_segs 1 up", fmt.Sprintf("address add %s.%d/24 dev %s", subnet, i+1, name))
	}
}

// Counters gives the bytes of the IP packets that an interface has sent and received.
func (n *Namespace) Counters(name string) (sent, received int64) {
	n.t.Helper()
	table := Inside(n, func() ([]byte, error) { return os.ReadFile("/proc/thread-self/net/dev") })
	_, row, _ := strings.Cut(string(table), " "+name+":")
	columns := strings.Fields(row)
	bytesFrom := func(first int) int64 {
		bytes, packets := testrig.Value(strconv.ParseInt(columns[first], 10, 64)), testrig.Value(strconv.ParseInt(columns[first+1], 10, 64))
		return bytes - ethernetHeader*packets
	}
	return bytesFrom(8), bytesFrom(0)
}
