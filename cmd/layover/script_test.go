package main

import (
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"

	"layover/gateway/config"
	"layover/internal/testrig/gatewaytest"
	"layover/internal/testrig/mqtttest"
	"layover/mqtt/wire"
)

// TestScripts runs testdata/script against the real binary. Each script has a gateway of its own on free ports, and
// these commands besides testscript's:
//
//	layover ARGS                 the program, with the gateway's --config
//	exits CODE ARGS              the same, expecting that exit code
//	eventually PATTERN ARGS      the same, again and again until its output matches
//	gateway config [FILE]        make FILE, with $VARIABLES expanded, the configuration besides data_dir and the ports
//	gateway start|stop|kill|reload|log
//	mosquitto new|start|stop|kill    a Mosquitto at $MOSQUITTO_URL and $MOSQUITTO_PORT, which new leaves stopped
//	upstream start|relent        a scripted one at $UPSTREAM_URL. Until it relents, it rejects payloads that start with
//	                             "bad", and does not authorise topics under locked/
//	arrived COUNT                wait for exactly so many at the scripted upstream, and print them
//	publish [-retain] [-n COUNT] [-id ID] [-size BYTES] TOPIC PAYLOAD
//	                             as a device; both take Go's escapes, {n} is the number, and -size pads the payload
//	fill PATTERN TOPIC           publish 20 kB at a time until the output of status matches, and print that
//	subscribe CLIENT [FILTER...] make a persistent session, and leave it; CLIENT takes Go's escapes
//	receive CLIENT COUNT         resume it, and print and acknowledge its first so many messages
//
// The gateway is at $URL, $PORT and $ADMIN_ADDR, with $CONFIG and $DATA_DIR. $LAYOVER is the program.
func TestScripts(t *testing.T) {
	t.Parallel()
	runScripts(t, "testdata/script")
}

func runScripts(t *testing.T, dir string) {
	testscript.Run(t, testscript.Params{
		Dir: dir, Setup: setUpScript,
		Condition: func(name string) (bool, error) {
			switch name {
			case "root":
				return os.Geteuid() == 0, nil
			case "installed":
				_, err := os.Stat(config.DefaultPath())
				return !errors.Is(err, fs.ErrNotExist), nil
			}
			return false, fmt.Errorf("unknown condition %q", name)
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			"layover":    func(ts *testscript.TestScript, fails bool, args []string) { stageOf(ts).layover(ts, fails, args) },
			"exits":      positive((*stage).exits),
			"eventually": positive((*stage).eventually),
			"gateway":    positive((*stage).controlGateway),
			"mosquitto":  positive((*stage).controlMosquitto),
			"upstream":   positive((*stage).controlUpstream),
			"arrived":    positive((*stage).arrived),
			"publish":    positive((*stage).publish),
			"fill":       positive((*stage).fill),
			"subscribe":  positive((*stage).subscribe),
			"receive":    positive((*stage).receive),
		},
	})
}

// stage is what one script plays on.
type stage struct {
	t         testing.TB
	gateway   *gatewaytest.Gateway
	mosquitto *mqtttest.Mosquitto
	upstream  *mqtttest.Upstream
	relented  atomic.Bool
}

type stageKey struct{}

func stageOf(ts *testscript.TestScript) *stage { return ts.Value(stageKey{}).(*stage) }

func positive(run func(*stage, *testscript.TestScript, []string)) func(*testscript.TestScript, bool, []string) {
	return func(ts *testscript.TestScript, negated bool, args []string) {
		if negated || len(args) == 0 {
			ts.Fatalf("this command takes arguments, and no !")
		}
		run(stageOf(ts), ts, args)
	}
}

func portOf(address string) string { return address[strings.LastIndex(address, ":")+1:] }

func setUpScript(env *testscript.Env) error {
	t := env.T().(testing.TB)
	g := gatewaytest.New(t)
	env.Values[stageKey{}] = &stage{t: t, gateway: g}
	env.Vars = append(env.Vars, "LAYOVER="+gatewaytest.Binary(t), "CONFIG="+g.ConfigFile, "DATA_DIR="+g.DataDir,
		"URL="+g.URL, "PORT="+portOf(g.Addr), "ADMIN_ADDR="+g.AdminAddr, "DEAD_URL=mqtt://"+mqtttest.FreeAddr(t))
	return nil
}

func (s *stage) run(ts *testscript.TestScript, args []string) (code int) {
	err := ts.Exec(ts.Getenv("LAYOVER"), append([]string{"--config", s.gateway.ConfigFile}, args...)...)
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		return exit.ExitCode()
	}
	ts.Check(err)
	return 0
}

func (s *stage) layover(ts *testscript.TestScript, fails bool, args []string) {
	if code := s.run(ts, args); (code != 0) != fails {
		ts.Fatalf("it exited with %d", code)
	}
}

func (s *stage) exits(ts *testscript.TestScript, args []string) {
	if code := s.run(ts, args[1:]); strconv.Itoa(code) != args[0] {
		ts.Fatalf("it exited with %d", code)
	}
}

func (s *stage) eventually(ts *testscript.TestScript, args []string) {
	pattern, err := regexp.Compile("(?m)" + args[0])
	ts.Check(err)
	for deadline := time.Now().Add(mqtttest.Patience); ; time.Sleep(50 * time.Millisecond) {
		output := s.gateway.Try(args[1:]...).Stdout
		if pattern.MatchString(output) {
			fmt.Fprint(ts.Stdout(), output)
			return
		}
		if time.Now().After(deadline) {
			ts.Fatalf("it never matched, and last said:\n%s", output)
		}
	}
}

func act(ts *testscript.TestScript, name string, actions map[string]func()) {
	if actions[name] == nil {
		ts.Fatalf("unknown action %q", name)
	}
	actions[name]()
}

func (s *stage) controlGateway(ts *testscript.TestScript, args []string) {
	g := s.gateway
	act(ts, args[0], map[string]func(){
		"start": g.Start, "stop": g.Stop, "kill": g.Kill, "reload": g.Reload,
		"log": func() { fmt.Fprint(ts.Stdout(), g.Log()) },
		"config": func() {
			var parts []string
			for _, file := range args[1:] {
				parts = append(parts, os.Expand(ts.ReadFile(file), ts.Getenv))
			}
			g.Configure(parts...)
		},
	})
}

func (s *stage) controlMosquitto(ts *testscript.TestScript, args []string) {
	if s.mosquitto == nil {
		s.mosquitto = mqtttest.NewMosquitto(s.t)
		ts.Setenv("MOSQUITTO_URL", s.mosquitto.URL)
		ts.Setenv("MOSQUITTO_PORT", portOf(s.mosquitto.Addr))
	}
	act(ts, args[0], map[string]func(){"new": func() {}, "start": s.mosquitto.Start, "stop": s.mosquitto.Stop, "kill": s.mosquitto.Kill})
}

const payloadFormatInvalid wire.Reason = 0x99

func (s *stage) controlUpstream(ts *testscript.TestScript, args []string) {
	act(ts, args[0], map[string]func(){
		"relent": func() { s.relented.Store(true) },
		"start": func() {
			s.upstream = mqtttest.StartUpstream(s.t, mqtttest.Script{Publish: func(peer *mqtttest.Peer, m *wire.Publish) {
				switch strict := !s.relented.Load(); {
				case strict && strings.HasPrefix(string(m.Payload), "bad"):
					peer.Answer(m.ID, payloadFormatInvalid)
				case strict && strings.HasPrefix(m.Topic, "locked/"):
					peer.Answer(m.ID, wire.NotAuthorized)
				default:
					peer.Accept(m)
				}
			}})
			ts.Setenv("UPSTREAM_URL", s.upstream.URL)
		},
	})
}

func (s *stage) arrived(ts *testscript.TestScript, args []string) {
	count, err := strconv.Atoi(args[0])
	ts.Check(err)
	for deadline := time.Now().Add(mqtttest.Patience); len(s.upstream.Accepted()) < count && time.Now().Before(deadline); {
		time.Sleep(10 * time.Millisecond)
	}
	all := s.upstream.Accepted()
	for _, m := range all {
		properties, err := wire.DecodeMessageProperties(m.Properties)
		ts.Check(err)
		fmt.Fprintf(ts.Stdout(), "%s %q retain=%t", m.Topic, m.Payload, m.Retain)
		for _, user := range properties.User {
			fmt.Fprintf(ts.Stdout(), " %s=%s", user.Key, user.Value)
		}
		fmt.Fprintln(ts.Stdout())
	}
	if len(all) != count {
		ts.Fatalf("%d arrived", len(all))
	}
}

func (s *stage) publish(ts *testscript.TestScript, args []string) {
	flags := flag.NewFlagSet("publish", flag.ContinueOnError)
	retain, count, id := flags.Bool("retain", false, ""), flags.Int("n", 1, ""), flags.String("id", "", "")
	size := flags.Int("size", 0, "")
	ts.Check(flags.Parse(args))
	var properties wire.MessageProperties
	if *id != "" {
		properties.User = []wire.UserProperty{{Key: "layover-id", Value: *id}, {Key: "unit", Value: "bar"}}
	}
	device := mqtttest.Dial(s.t, s.gateway.Addr, wire.V5)
	device.Connect(wire.Connect{ClientID: "device", CleanStart: true})
	defer device.Disconnect()
	for n := range *count {
		text := func(arg int) string {
			return unescape(ts, strings.ReplaceAll(flags.Arg(arg), "{n}", strconv.Itoa(n+1)))
		}
		message := wire.Publish{Topic: text(0), Payload: fmt.Appendf(nil, "%-*s", *size, text(1)), QoS: 1, Retain: *retain, Properties: properties.Encode()}
		if reason := device.Publish(message); reason.Failed() {
			ts.Fatalf("the publish was refused: %v", reason)
		}
	}
}

func unescape(ts *testscript.TestScript, escaped string) string {
	text, err := strconv.Unquote(`"` + strings.ReplaceAll(escaped, `"`, `\"`) + `"`)
	ts.Check(err)
	return text
}

func (s *stage) fill(ts *testscript.TestScript, args []string) {
	pattern, err := regexp.Compile(args[0])
	ts.Check(err)
	output := ""
	for rounds := 0; !pattern.MatchString(output); rounds++ {
		if rounds == 500 {
			ts.Fatalf("it never matched, and last said:\n%s", output)
		}
		s.publish(ts, []string{"-n", "4", "-size", "5000", args[1], "reading"})
		output = s.gateway.Run("status")
	}
	fmt.Fprint(ts.Stdout(), output)
}

func (s *stage) resume(ts *testscript.TestScript, clientID string) *mqtttest.Client {
	client := mqtttest.Dial(s.t, s.gateway.Addr, wire.V311)
	client.Connect(wire.Connect{ClientID: unescape(ts, clientID)})
	return client
}

func (s *stage) subscribe(ts *testscript.TestScript, args []string) {
	client := s.resume(ts, args[0])
	for _, filter := range args[1:] {
		client.Subscribe(wire.Subscription{Filter: filter, QoS: 1})
	}
	client.Disconnect()
}

func (s *stage) receive(ts *testscript.TestScript, args []string) {
	count, err := strconv.Atoi(args[1])
	ts.Check(err)
	client := s.resume(ts, args[0])
	for range count {
		m := mqtttest.Receive[*wire.Publish](client)
		client.Acknowledge(m)
		fmt.Fprintf(ts.Stdout(), "%s %q\n", m.Topic, m.Payload)
	}
	client.Disconnect()
}
