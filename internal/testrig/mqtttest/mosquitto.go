package mqtttest

import (
	"bytes"
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/eclipse/paho.golang/packets"
	"github.com/eclipse/paho.golang/paho"
)

// Mosquitto is a real broker, for one goroutine to control. It allows anonymous clients, and never drops
// from a subscriber's queue, unless its configuration says otherwise.
type Mosquitto struct {
	// Addr is its host and port, and URL the same with mqtt://.
	Addr, URL string
	// Program is the installed Mosquitto, unless it is changed before Start.
	Program string

	t       testing.TB
	config  string // the file
	output  lockedBuffer
	process *os.Process
	exited  chan struct{}
}

// StartMosquitto runs a broker on a free port until the test ends. Each of config is a line of
// mosquitto.conf, placed after the listener.
func StartMosquitto(t testing.TB, config ...string) *Mosquitto {
	t.Helper()
	// Another process can take the port between its choice and its use.
	for range 5 {
		m := NewMosquitto(t, config...)
		if m.launch() {
			return m
		}
		if !strings.Contains(m.Log(), "in use") {
			t.Fatalf("mosquitto did not start:\n%s", m.Log())
		}
	}
	t.Fatal("mosquitto found no free port")
	return nil
}

// NewMosquitto is StartMosquitto for a broker that stays stopped until Start.
func NewMosquitto(t testing.TB, config ...string) *Mosquitto {
	t.Helper()
	m := &Mosquitto{t: t, Program: Require(t, "mosquitto"), Addr: FreeAddr(t)}
	m.URL = "mqtt://" + m.Addr
	m.config = filepath.Join(t.TempDir(), "mosquitto.conf")
	m.Configure(config...)
	t.Cleanup(m.Kill)
	return m
}

// Configure replaces the extra lines of configuration, from the next Start.
func (m *Mosquitto) Configure(config ...string) {
	m.t.Helper()
	host, port, _ := net.SplitHostPort(m.Addr)
	lines := append([]string{"listener " + port + " " + host}, config...)
	// With max_queued_messages 0, for no limit, Mosquitto 2.0.11 hangs up after each message that it refuses.
	defaults := []string{"allow_anonymous true", "max_queued_messages 100000000", "persistence_location " + filepath.Dir(m.config) + "/"}
	if self, err := user.Current(); err == nil {
		// Under root it would change to a user who cannot read the test's files.
		defaults = append(defaults, "user "+self.Username)
	}
	for _, line := range defaults {
		key, _, _ := strings.Cut(line, " ")
		if !slices.ContainsFunc(config, func(given string) bool { return strings.HasPrefix(given, key+" ") }) {
			lines = append(lines, line)
		}
	}
	if err := os.WriteFile(m.config, []byte(strings.Join(lines, "\n")+"\n"), 0o600); err != nil {
		m.t.Fatal(err)
	}
}

// Start runs a stopped broker on its own port, and waits until it listens.
func (m *Mosquitto) Start() {
	m.t.Helper()
	// An outgoing connection may hold the port for a while.
	Eventually(m.t, "mosquitto's port to be free", func() bool {
		from := len(m.Log())
		started := m.launch()
		if !started && !strings.Contains(m.Log()[from:], "in use") {
			m.t.Fatalf("mosquitto did not start:\n%s", m.Log()[from:])
		}
		return started
	})
}

var runningLine = regexp.MustCompile(`version \S+ running`)

func (m *Mosquitto) launch() (running bool) {
	m.t.Helper()
	from := len(m.Log())
	command := exec.Command(m.Program, "-c", m.config)
	command.Stdout, command.Stderr = &m.output, &m.output
	if err := command.Start(); err != nil {
		m.t.Fatal(err)
	}
	exited := make(chan struct{})
	go func() {
		defer close(exited)
		_ = command.Wait()
	}()
	m.process, m.exited = command.Process, exited
	Eventually(m.t, "mosquitto to log that it is running", func() bool {
		select {
		case <-exited:
			return true
		default:
			running = runningLine.MatchString(m.Log()[from:])
			return running
		}
	})
	return running
}

// PID is the running broker's process id.
func (m *Mosquitto) PID() int { return m.process.Pid }

// Stop ends the broker cleanly, so that with "persistence true" it saves its state.
func (m *Mosquitto) Stop() { m.signal(syscall.SIGTERM) }

// Kill ends the broker at once.
func (m *Mosquitto) Kill() { m.signal(os.Kill) }

func (m *Mosquitto) signal(signal os.Signal) {
	if m.process == nil {
		return
	}
	if m.process.Signal(signal) != nil {
		_ = m.process.Kill() // Windows has no SIGTERM
	}
	<-m.exited
	m.process = nil
}

// Log is all that the broker has printed.
func (m *Mosquitto) Log() string { return m.output.String() }

// Subscribe records what the broker publishes on the filters, until it stops or the test ends.
func (m *Mosquitto) Subscribe(filters ...string) *Recorder {
	m.t.Helper()
	return Record(m.t, m.Addr, filters...)
}

// Received is a message as a subscriber or an upstream saw it.
type Received struct {
	Topic   string
	Payload []byte
	QoS     byte
	Retain  bool
	// Properties is never nil. Its User.Get returns a user property.
	Properties *paho.PublishProperties
}

// Recorder is an MQTT 5 client that keeps what it receives.
type Recorder struct {
	t      testing.TB
	client *paho.Client

	mutex    sync.Mutex
	received []Received
}

// Record connects to any broker, and returns once the filters, if any, are subscribed to at QoS 1.
// Messages keep the retain flag that they were published with.
func Record(t testing.TB, addr string, filters ...string) *Recorder {
	t.Helper()
	conn, err := net.Dial("tcp", addr)
	if err != nil {
		t.Fatal(err)
	}
	r := &Recorder{t: t}
	r.client = paho.NewClient(paho.ClientConfig{
		Conn:              packets.NewThreadSafeConn(conn),
		PacketTimeout:     Patience,
		OnPublishReceived: []func(paho.PublishReceived) (bool, error){r.keep},
	})
	// Mosquitto sends no more than 20 at once unless the client names a number.
	connect := &paho.Connect{CleanStart: true, Properties: &paho.ConnectProperties{ReceiveMaximum: new(uint16(4096)), RequestProblemInfo: true}}
	if _, err := r.client.Connect(context.Background(), connect); err != nil {
		t.Fatalf("connecting to %s: %v", addr, err)
	}
	t.Cleanup(r.Close)
	for _, filter := range filters {
		options := []paho.SubscribeOptions{{Topic: filter, QoS: 1, RetainAsPublished: true}}
		if _, err := r.client.Subscribe(context.Background(), &paho.Subscribe{Subscriptions: options}); err != nil {
			t.Fatalf("subscribing to %s: %v", filter, err)
		}
	}
	return r
}

func (r *Recorder) keep(got paho.PublishReceived) (bool, error) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	p := got.Packet
	r.received = append(r.received, Received{Topic: p.Topic, Payload: p.Payload, QoS: p.QoS, Retain: p.Retain, Properties: p.Properties})
	return true, nil
}

// Publish sends a message at QoS 1, and waits for its acknowledgement.
func (r *Recorder) Publish(topic, payload string, retain bool) {
	r.t.Helper()
	message := &paho.Publish{Topic: topic, Payload: []byte(payload), QoS: 1, Retain: retain}
	if _, err := r.client.Publish(context.Background(), message); err != nil {
		r.t.Fatalf("publishing to %s: %v", topic, err)
	}
}

// Messages returns what has arrived, in order. The caller must not change it.
func (r *Recorder) Messages() []Received {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	return slices.Clip(r.received)
}

// Wait returns Messages once there are at least count.
func (r *Recorder) Wait(count int) []Received {
	r.t.Helper()
	Eventually(r.t, fmt.Sprintf("%d messages", count), func() bool { return len(r.Messages()) >= count })
	return r.Messages()
}

// Close disconnects.
func (r *Recorder) Close() { _ = r.client.Disconnect(&paho.Disconnect{}) }

type lockedBuffer struct {
	mutex  sync.Mutex
	buffer bytes.Buffer
}

func (b *lockedBuffer) Write(data []byte) (int, error) {
	b.mutex.Lock()
	defer b.mutex.Unlock()
	return b.buffer.Write(data)
}

func (b *lockedBuffer) String() string {
	b.mutex.Lock()
	defer b.mutex.Unlock()
	return b.buffer.String()
}
