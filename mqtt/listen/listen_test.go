package listen

import (
	"bytes"
	"context"
	"crypto/rand"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/coder/websocket"
	"github.com/rs/zerolog"

	"layover/internal/testrig"
	"layover/internal/testrig/mqtttest"
)

// rig is a listener on a free port, with its authority and its log.
type rig struct {
	*Listener
	t  *testing.T
	ca *mqtttest.CA

	mu     sync.Mutex
	logged bytes.Buffer
}

func newRig(t *testing.T, scheme string, adjust ...func(*Options, *mqtttest.CA)) *rig {
	r := &rig{t: t, ca: mqtttest.NewCA(t)}
	options := Options{URL: scheme + "://localhost:0", HandshakeTimeout: mqtttest.Patience, Log: zerolog.New(r)}
	if scheme == "mqtts" || scheme == "wss" {
		cert := r.ca.Server(t)
		options.CertFile, options.KeyFile = cert.CertFile, cert.KeyFile
	}
	for _, change := range adjust {
		change(&options, r.ca)
	}
	var err error
	r.Listener, err = Open(options)
	testrig.Must(t, err)
	t.Cleanup(func() { r.Close() })
	return r
}

func (r *rig) Write(line []byte) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.logged.Write(line)
}

func (r *rig) wantLog(parts ...string) {
	r.t.Helper()
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, part := range parts {
		if !strings.Contains(r.logged.String(), part) {
			r.t.Errorf("the log lacks %q:\n%s", part, &r.logged)
		}
	}
}

// dial gives the two ends of a TCP connection, before any handshake.
func (r *rig) dial() (tcp, server net.Conn) {
	tcp, err := net.Dial("tcp", r.Addr().String())
	testrig.Must(r.t, err)
	server, err = r.Accept()
	testrig.Must(r.t, err)
	r.t.Cleanup(func() { tcp.Close(); server.Close() })
	return tcp, server
}

// pair is a connection after its handshakes, with the server's verdict on them.
type pair struct {
	tcp, client, server net.Conn
	ws                  *websocket.Conn
	peer                Peer
	err                 error
}

func (r *rig) connect(certs ...mqtttest.Cert) *pair {
	p := &pair{}
	p.tcp, p.server = r.dial()
	var server sync.WaitGroup
	defer server.Wait()
	server.Go(func() { p.peer, p.err = Identify(r.t.Context(), p.server) })

	p.client = p.tcp
	if r.endpoint.TLS() {
		config := &tls.Config{RootCAs: r.ca.Pool, ServerName: "localhost"}
		if len(certs) > 0 {
			config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &certs[0].TLS, nil }
		}
		secure := tls.Client(p.tcp, config)
		testrig.Must(r.t, secure.Handshake())
		p.client = secure
	}
	if r.endpoint.WebSocket() {
		transport := &http.Transport{DialContext: func(context.Context, string, string) (net.Conn, error) { return p.client, nil }}
		options := &websocket.DialOptions{HTTPClient: &http.Client{Transport: transport}, Subprotocols: []string{"mqtt"}}
		p.ws, _, _ = websocket.Dial(r.t.Context(), "ws://localhost/mqtt", options) //nolint:bodyclose // Dial owns it
		if p.ws != nil {
			p.client = websocket.NetConn(context.Background(), p.ws, websocket.MessageBinary)
		}
	}
	return p
}

func transfer(t *testing.T, from, to net.Conn, data []byte) {
	t.Helper()
	written := make(chan error, 1)
	go func() { _, err := from.Write(data); written <- err }()
	got := make([]byte, len(data))
	_, err := io.ReadFull(to, got)
	testrig.Must(t, errors.Join(err, <-written))
	if !bytes.Equal(got, data) {
		t.Fatal("the bytes changed on the way")
	}
}

func eachScheme(t *testing.T, test func(*testing.T, *pair)) {
	for scheme := range defaultPorts {
		t.Run(scheme, func(t *testing.T) {
			t.Parallel()
			p := newRig(t, scheme).connect()
			testrig.Must(t, p.err)
			test(t, p)
		})
	}
}

func TestCarriesAStream(t *testing.T) {
	eachScheme(t, func(t *testing.T, p *pair) {
		big := make([]byte, 1<<20)
		_, _ = rand.Read(big)
		transfer(t, p.client, p.server, big)
		transfer(t, p.server, p.client, big)
		if got, want := p.server.RemoteAddr(), p.tcp.LocalAddr(); got.String() != want.String() || p.peer != (Peer{}) {
			t.Errorf("peer %v and %+v, want %v and nothing", got, p.peer, want)
		}

		_, err := p.server.Write([]byte("last words"))
		testrig.Must(t, errors.Join(err, p.server.Close()))
		if got, err := io.ReadAll(p.client); string(got) != "last words" || err != nil {
			t.Errorf("after Close the client read %q, %v", got, err)
		}
	})
}

func TestWhatWasSentBeforeThePeerLeftIsRead(t *testing.T) {
	eachScheme(t, func(t *testing.T, p *pair) {
		_, err := p.client.Write([]byte("reading"))
		testrig.Must(t, errors.Join(err, p.tcp.Close()))
		if got, err := io.ReadAll(p.server); string(got) != "reading" || err != nil {
			t.Errorf("read %q, %v", got, err)
		}
	})
}

type halfCloser interface{ CloseWrite() error }

func TestCloseWriteLeavesReadingOpen(t *testing.T) {
	eachScheme(t, func(t *testing.T, p *pair) {
		testrig.Must(t, p.server.(halfCloser).CloseWrite())
		transfer(t, p.client, p.server, []byte("on its way already"))
		if _, err := p.client.Read(make([]byte, 1)); err != io.EOF { //nolint:errorlint // a wrapped one is a cut, not a goodbye
			t.Errorf("got %v", err)
		}
	})
}

func TestCloseWriteEndsAWriteToADeadPeer(t *testing.T) {
	eachScheme(t, func(t *testing.T, p *pair) {
		failure := make(chan error)
		go func() { _, err := p.server.Write(make([]byte, 32<<20)); failure <- err }()
		_, err := p.client.Read(make([]byte, 1))
		testrig.Must(t, err)
		_ = p.server.(halfCloser).CloseWrite() // the goodbye cannot get out
		if <-failure == nil {
			t.Error("the write succeeded")
		}
	})
}

func TestReadDeadlineHarmsNothing(t *testing.T) {
	eachScheme(t, func(t *testing.T, p *pair) {
		testrig.Must(t, p.server.SetReadDeadline(time.Now().Add(20*time.Millisecond)))
		if _, err := p.server.Read(make([]byte, 1)); !errors.Is(err, os.ErrDeadlineExceeded) {
			t.Fatalf("got %v", err)
		}
		transfer(t, p.server, p.client, []byte("still there?"))
		testrig.Must(t, p.server.SetReadDeadline(time.Time{}))
		transfer(t, p.client, p.server, []byte("yes"))
	})
}

func writeUntilFailure(c net.Conn) (err error) {
	for chunk := make([]byte, 64<<10); err == nil; {
		_, err = c.Write(chunk)
	}
	return err
}

func TestWriteDeadlineEndsAWriteToADeadPeer(t *testing.T) {
	eachScheme(t, func(t *testing.T, p *pair) {
		testrig.Must(t, p.server.SetWriteDeadline(time.Now().Add(200*time.Millisecond)))
		if err := writeUntilFailure(p.server); !os.IsTimeout(err) {
			t.Errorf("got %v", err)
		}
		wantPromptClose(t, p.server)
	})
}

func TestCloseFreesReadersAndWriters(t *testing.T) {
	eachScheme(t, func(t *testing.T, p *pair) {
		failures := make(chan error)
		go func() { _, err := p.server.Read(make([]byte, 1)); failures <- err }()
		go func() { failures <- writeUntilFailure(p.server) }()
		_, err := p.client.Read(make([]byte, 1))
		testrig.Must(t, err)
		wantPromptClose(t, p.server)
		if a, b := <-failures, <-failures; a == nil || b == nil {
			t.Errorf("got %v and %v", a, b)
		}
	})
}

func TestCloseDoesNotAwaitASilentPeer(t *testing.T) {
	eachScheme(t, func(t *testing.T, p *pair) {
		wantPromptClose(t, p.server)
		if _, err := p.server.Read(make([]byte, 1)); !errors.Is(err, net.ErrClosed) {
			t.Errorf("got %v", err)
		}
	})
}

func wantPromptClose(t *testing.T, c net.Conn) {
	t.Helper()
	start := time.Now()
	testrig.Must(t, c.Close())
	if took := time.Since(start); took >= 5*time.Second {
		t.Errorf("Close took %v, which is the libraries' own wait", took)
	}
}

func TestUnfinishedHandshakeIsCutAndHoldsUpNobody(t *testing.T) {
	for _, scheme := range []string{"mqtts", "ws", "wss"} {
		r := newRig(t, scheme)
		_, waiting := r.dial()
		ctx, cancel := context.WithCancel(t.Context())
		result := make(chan error)
		go func() { _, err := Identify(ctx, waiting); result <- err }()
		testrig.Must(t, r.connect().err)
		cancel()
		if err := <-result; !errors.Is(err, context.Canceled) {
			t.Errorf("%s: got %v", scheme, err)
		}

		r = newRig(t, scheme, func(o *Options, _ *mqtttest.CA) { o.HandshakeTimeout = 10 * time.Millisecond })
		tcp, server := r.dial()
		if _, err := server.Read(make([]byte, 1)); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("%s: got %v", scheme, err)
		}
		_, err := io.ReadAll(tcp)
		testrig.Must(t, err)
		r.wantLog("not finished", tcp.LocalAddr().String())
	}
}

func TestWrongProtocolIsRefusedWithItsCause(t *testing.T) {
	const connect = "\x10\x0c\x00\x04MQTT\x04\x02\x00\x3c\x00\x00"
	for _, test := range []struct{ scheme, sent, want string }{
		{"mqtts", connect, "does not speak TLS"},
		{"ws", connect, "does not speak HTTP"},
		{"ws", "GET / HTTP/1.1\r\nHost: x\r\n\r\n", "Upgrade"},
		{"ws", "GET / HTTP/1.1\r\nAuthorization hunter2\r\n\r\n", "is malformed"},
		{"ws", "GET / HTTP/1.1\r\nCookie: " + strings.Repeat("x", maxRequestBytes), "longer than"},
	} {
		r := newRig(t, test.scheme)
		tcp, server := r.dial()
		_, err := io.WriteString(tcp, test.sent)
		testrig.Must(t, err)
		if _, err := Identify(t.Context(), server); err == nil || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: got %v", test.want, err)
		}
		r.wantLog(`"warn"`, test.want, tcp.LocalAddr().String())
	}
}

func TestParseURL(t *testing.T) {
	for text, want := range map[string]string{
		"mqtt://127.0.0.1":          "mqtt://127.0.0.1:1883 true",
		"MQTTS://LocalHost/":        "mqtts://localhost:8883 true",
		"ws://[::1]:9001/mqtt":      "ws://[::1]:9001 true",
		"wss://:0":                  "wss://:0 false",
		"mqtt://0.0.0.0:1":          "mqtt://0.0.0.0:1 false",
		"mqtt://localhost.example":  "mqtt://localhost.example:1883 false",
		"mqtt://[fe80::1%25enP1]:1": "mqtt://[fe80::1%25enP1]:1 false",
		"unix:///run//a%20b.sock":   "unix:///run/a%20b.sock true",
		"unix:mqtt.sock":            "whole path",
		"127.0.0.1:1883":            "expected a URL",
		"tcp://127.0.0.1":           "must start with",
		"mqtt://u:p@127.0.0.1":      "no user",
		"mqtt://127.0.0.1:70000":    "at most",
		"mqtt://127.0.0.1/x":        "must end",
	} {
		endpoint, err := ParseURL(text)
		if got := fmt.Sprint(endpoint, endpoint.Loopback(), err); !strings.Contains(got, want) {
			t.Errorf("%s: got %s, want %s", text, got, want)
		}
	}
}

func TestWildcardAddresses(t *testing.T) {
	for _, test := range []struct {
		host, network, other string
		clash                bool
	}{
		{"0.0.0.0", "tcp4", "localhost", true},
		{"0.0.0.0", "tcp4", "::1", false},
		{"0.0.0.0", "tcp4", "::", true},
		{"::", "tcp", "127.0.0.1", true},
		{"", "tcp", "::1", true},
		{"127.0.0.1", "tcp4", "127.0.0.2", false},
	} {
		e := Endpoint{Host: test.host, Port: 1}
		if e.network() != test.network || e.Clashes(Endpoint{Host: test.other, Port: 1}) != test.clash {
			t.Errorf("%+v does not hold", test)
		}
	}
}
