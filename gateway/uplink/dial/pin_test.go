package dial_test

import (
	"crypto/tls"
	"fmt"
	"io"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"layover/gateway/uplink"
	"layover/gateway/uplink/dial"
	"layover/internal/pin"
	"layover/internal/problem"
	"layover/internal/testrig"
	"layover/internal/testrig/mqtttest"
	"layover/mqtt/listen"
)

// startListener runs layover's own TLS listener, which tells each client its name. It gives the URL and the key's pin.
func startListener(t *testing.T, options listen.Options) (target, pinned string) {
	options.URL = "mqtts://127.0.0.1:0"
	if options.CertFile == "" {
		options.OwnKeyFile = filepath.Join(t.TempDir(), "listener.key")
	}
	listener := testrig.Value(listen.Open(options))
	var serving sync.WaitGroup
	serving.Go(func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			if peer, err := listen.Identify(t.Context(), conn); err == nil {
				fmt.Fprint(conn, "hello ", peer.User)
			}
			conn.Close()
		}
	})
	t.Cleanup(func() {
		listener.Close()
		serving.Wait()
	})
	certificate, _ := listener.Certificate()
	return listener.URL(), certificate.Pin.String()
}

// shakeHands connects, and reads to the end so that the session ticket arrives.
func shakeHands(t *testing.T, dialer *dial.Dialer, target string) (state tls.ConnectionState, heard string) {
	t.Helper()
	conn, err := dialer.Dial(t.Context(), testrig.Value(url.Parse(target)))
	testrig.Must(t, err)
	defer conn.Close()
	text, _ := io.ReadAll(conn)
	return conn.Conn.(*tls.Conn).ConnectionState(), string(text)
}

func TestAPinNeedsNoAuthorityAndNoClock(t *testing.T) {
	t.Parallel()
	expired := mqtttest.NewCA(t).Issue(t, mqtttest.CertSpec{Name: "other", NotBefore: time.Now().AddDate(-2, 0, 0), NotAfter: time.Now().AddDate(-1, 0, 0)})
	for _, options := range []listen.Options{{}, {CertFile: expired.CertFile, KeyFile: expired.KeyFile}} {
		target, pinned := startListener(t, options)
		dialer := testrig.Value(dial.New(dial.Options{}, func() (time.Time, bool) { return time.Unix(0, 0), false }, nil))
		if _, heard := shakeHands(t, dialer, target+"?pin="+pinned); heard != "hello " {
			t.Errorf("heard %q", heard)
		}
	}
}

func TestAnotherKeyIsRefusedEvenAfterAGoodSession(t *testing.T) {
	t.Parallel()
	target, pinned := startListener(t, listen.Options{})
	dialer := testrig.Value(dial.New(dial.Options{}, nil, nil))
	shakeHands(t, dialer, target+"?pin="+pinned)
	mistyped := testrig.Value(pin.Parse(pinned))
	mistyped[0] ^= 0x80
	for query, want := range map[string]string{
		"":                              "has no pin",
		"?pin=" + pin.Pin{}.String():    "another server",
		"?pin=" + mistyped.String():     "mistyped at character 1",
		"?pin=" + pinned[1:]:            "this one has 42",
		"?pin=":                         "this one has 0",
		"?pin=" + pinned + "&pin=other": "more than one",
	} {
		heard, err := hear(dialer, target+query)
		if heard != "" || uplink.CodeOf(err) != problem.UpstreamPin || !strings.Contains(err.Error(), want) {
			t.Errorf("with %q: heard %q, %v", query, heard, err)
		}
	}
}

func TestSessionsAreResumedWithTheSmallKeyExchangeOnlyIfAsked(t *testing.T) {
	t.Parallel()
	target, pinned := startListener(t, listen.Options{})
	for small, want := range map[bool]tls.CurveID{false: tls.X25519MLKEM768, true: tls.X25519} {
		dialer := testrig.Value(dial.New(dial.Options{SmallHandshake: small}, nil, nil))
		for attempt := range 3 {
			state, _ := shakeHands(t, dialer, target+"?pin="+pinned)
			if state.DidResume != (attempt > 0) || state.CurveID != want {
				t.Errorf("small: %v, attempt %d: resumed: %v, with %v", small, attempt, state.DidResume, state.CurveID)
			}
		}
	}
}

func TestASessionIsNotResumedUnderOtherFiles(t *testing.T) {
	t.Parallel()
	ca, clients := mqtttest.NewCA(t), mqtttest.NewCA(t)
	server, own := ca.Server(t), ca.Client(t, "first")
	replace := func(file, by string) { testrig.Must(t, os.WriteFile(file, testrig.Value(os.ReadFile(by)), 0o600)) }
	replace(clients.File, ca.File)
	target, _ := startListener(t, listen.Options{CertFile: server.CertFile, KeyFile: server.KeyFile, ClientCAFile: clients.File})
	dialer := testrig.Value(dial.New(dial.Options{CAFile: ca.File, CertFile: own.CertFile, KeyFile: own.KeyFile}, nil, nil))
	expect := func(when string, resumed bool, want string) {
		t.Helper()
		if state, heard := shakeHands(t, dialer, target); state.DidResume != resumed || heard != want {
			t.Fatalf("%s: resumed: %v, and heard %q", when, state.DidResume, heard)
		}
	}
	expect("at first", false, "hello first")
	expect("again", true, "hello first")

	renewed := ca.Client(t, "second")
	replace(own.CertFile, renewed.CertFile)
	replace(own.KeyFile, renewed.KeyFile)
	expect("with a new client certificate", false, "hello second")
	replace(clients.File, mqtttest.NewCA(t).File)
	expect("once the listener trusts another authority", false, "")
	replace(ca.File, clients.File)
	if _, err := hear(dialer, target); uplink.CodeOf(err) != problem.UpstreamCertificate {
		t.Fatalf("once the client trusts another authority: %v", err)
	}
}
