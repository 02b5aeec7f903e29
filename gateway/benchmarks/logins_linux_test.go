package benchmarks

import (
	"crypto/pbkdf2"
	"crypto/sha512"
	"encoding/base64"
	"errors"
	"flag"
	"fmt"
	"net"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"layover/internal/testrig"
	"layover/internal/testrig/gatewaytest"
	"layover/internal/testrig/mqtttest"
	"layover/mqtt/wire"
)

var loginDevices = flag.Int("logins", 5000, "how many devices BenchmarkLogins has")

// BenchmarkLogins times how long devices take to get in when all come at once, each with its own password, hashed as
// "layover passwd" does it. The bound is the time that all processors took to make those hashes.
func BenchmarkLogins(b *testing.B) {
	devices := *loginDevices
	began := time.Now()
	passwords := passwordFile(b, devices)
	bound := time.Since(began)

	for _, test := range []struct {
		name     string
		patience time.Duration
		// start leaves the gateway ready for the devices. warm logs them in and out once.
		start func(g *gatewaytest.Gateway, warm func())
	}{
		{"boot", silenceLimit, func(g *gatewaytest.Gateway, _ func()) { g.Start() }},
		{"boot-impatient", bound / 8, func(g *gatewaytest.Gateway, _ func()) { g.Start() }},
		{"reload", silenceLimit, func(g *gatewaytest.Gateway, warm func()) {
			g.Start()
			warm()
			g.Reload()
		}},
		{"restart", silenceLimit, func(g *gatewaytest.Gateway, warm func()) {
			g.StartWithDescriptorStore()
			warm()
			g.Kill()
			g.Start()
		}},
	} {
		b.Run(test.name, func(b *testing.B) {
			open := mqtttest.FreeAddr(b) // for a device that needs no password, and is publishing all the while
			g := gatewaytest.New(b, gatewaytest.Upstream("mqtt://"+mqtttest.FreeAddr(b)),
				fmt.Sprintf("[auth]\npassword_file = 'passwd'\n[[listener]]\nurl = 'mqtt://%s'\nallow_anonymous = true", open))
			g.WriteFile("passwd", passwords)
			test.start(g, func() { logInAll(b, g.Addr, devices, silenceLimit) })
			stopProbe, cpuBefore := startProbe(b, open), cpuTime(g.PID())
			storm := logInAll(b, g.Addr, devices, test.patience)
			b.ReportMetric(storm.took.Seconds(), "s")
			b.ReportMetric(storm.took.Seconds()/bound.Seconds(), "x-bound")
			b.ReportMetric(milliseconds(cpuTime(g.PID())-cpuBefore)/float64(devices), "cpu-ms/device")
			b.ReportMetric(float64(storm.attempts.Load())/float64(devices), "attempts/device")
			b.ReportMetric(float64(storm.displaced.Load()), "displaced")
			b.ReportMetric(milliseconds(stopProbe()), "longest-ack-ms")
			b.ReportMetric(peakMiB(b, g.PID()), "peak-MiB")
		})
	}
}

func deviceLogin(number int) (user, password string) {
	return fmt.Sprint("device", number), fmt.Sprint("secret", number)
}

// passwordFile hashes on every processor. auth.SetPassword would write and sync the file for each user.
func passwordFile(b *testing.B, devices int) string {
	const iterations = 10_000
	lines, encode := make([]string, devices), base64.StdEncoding.EncodeToString
	var hashing errgroup.Group
	hashing.SetLimit(runtime.NumCPU())
	for i := range lines {
		hashing.Go(func() error {
			user, password := deviceLogin(i)
			salt := fmt.Appendf(nil, "%012d", i)
			key, err := pbkdf2.Key(sha512.New, password, salt, iterations, sha512.Size)
			lines[i] = fmt.Sprintf("%s:$7$%d$%s$%s\n", user, iterations, encode(salt), encode(key))
			return err
		})
	}
	testrig.Must(b, hashing.Wait())
	return strings.Join(lines, "")
}

type loginStorm struct {
	took time.Duration
	// displaced counts the devices that got in, and were then disconnected.
	attempts, displaced atomic.Int64
}

// logInAll has each device try until it is in, giving up on an attempt after its patience. They leave once all are in.
func logInAll(b *testing.B, address string, devices int, patience time.Duration) *loginStorm {
	storm, clients, began := &loginStorm{}, make([]net.Conn, devices), time.Now()
	var trying errgroup.Group
	for i := range clients {
		trying.Go(func() (err error) {
			for time.Since(began) < 2*silenceLimit {
				storm.attempts.Add(1)
				clients[i], err = tryLogin(address, i, patience)
				if err == nil || errors.Is(err, errBadLogin) {
					break
				}
			}
			return err
		})
	}
	testrig.Must(b, trying.Wait())
	storm.took = time.Since(began)
	var leaving sync.WaitGroup
	for _, client := range clients {
		leaving.Go(func() {
			defer client.Close()
			if _, err := exchange(client, &wire.Ping{Type: wire.PINGREQ}, silenceLimit); err != nil {
				storm.displaced.Add(1)
			}
		})
	}
	leaving.Wait()
	return storm
}

var errBadLogin = errors.New("a right password was refused")

func tryLogin(address string, number int, patience time.Duration) (net.Conn, error) {
	conn, err := net.DialTimeout("tcp", address, patience)
	if err != nil {
		return nil, err
	}
	user, password := deviceLogin(number)
	answer, err := exchange(conn, &wire.Connect{ClientID: user, Username: &user, Password: []byte(password)}, patience)
	if err == nil {
		switch answer.(*wire.Connack).Reason {
		case wire.Success:
			return conn, nil
		case wire.BadUserNameOrPassword:
			err = errBadLogin
		default:
			err = fmt.Errorf("refused: %+v", answer)
		}
	}
	conn.Close()
	return nil, err
}

func exchange(conn net.Conn, packet wire.Packet, patience time.Duration) (wire.Packet, error) {
	_ = conn.SetDeadline(time.Now().Add(patience)) // if it fails, so does the write
	if _, err := conn.Write(packet.Append(nil, wire.V5)); err != nil {
		return nil, err
	}
	return wire.NewReader(conn, 1024).Read(wire.V5)
}
