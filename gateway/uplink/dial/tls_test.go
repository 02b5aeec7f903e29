package dial_test

import (
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"layover/gateway/uplink/dial"
	"layover/internal/pin"
	"layover/internal/testrig"
	"layover/internal/testrig/mqtttest"
	"layover/mqtt/listen"
)

func TestHowAServerIsKnown(t *testing.T) {
	t.Parallel()
	ca, stranger := mqtttest.NewCA(t), mqtttest.NewCA(t)
	named := ca.Issue(t, mqtttest.CertSpec{Name: "127.0.0.1", Hosts: []string{"broker.internal"}})
	own, other := pin.Of(named.TLS.Leaf), pin.Of(ca.Server(t).TLS.Leaf)
	for _, test := range []struct {
		server  mqtttest.Cert
		options dial.Options
		want    string
	}{
		{ca.Client(t, "127.0.0.1"), dial.Options{CAFile: ca.File}, "<nil>"},
		{ca.Client(t, "127.0.0.1"), dial.Options{CAFile: stranger.File}, "unknown authority"},
		{ca.Client(t, "127.0.0.1"), dial.Options{}, "legacy Common Name"},
		{ca.Client(t, "old-box"), dial.Options{CAFile: ca.File}, `valid for "old-box", not 127.0.0.1`},
		{ca.Client(t, "old-box"), dial.Options{CAFile: ca.File, ServerName: "old-box"}, "<nil>"},
		{named, dial.Options{CAFile: ca.File}, "cannot validate"},
		{named, dial.Options{CAFile: ca.File, ServerName: "broker.internal"}, "<nil>"},
		{named, dial.Options{CAFile: ca.File, ServerName: "other.internal"}, "not other.internal"},
		{named, dial.Options{ServerName: "broker.internal"}, "failed to verify"},
		{named, dial.Options{Pins: []pin.Pin{other, own}}, "<nil>"},
		{named, dial.Options{Pins: []pin.Pin{other}}, "not the one that the pin names"},
	} {
		target, _ := startListener(t, listen.Options{CertFile: test.server.CertFile, KeyFile: test.server.KeyFile})
		for _, scheme := range []string{"mqtts", "wss", "https", "layovers", "kafkas"} {
			test.options.TLSSchemes = []string{"layovers", "kafkas"}
			conn, err := testrig.Value(dial.New(test.options, nil, nil)).Dial(t.Context(), testrig.Value(url.Parse(strings.Replace(target, "mqtts", scheme, 1))))
			if err == nil {
				conn.Close()
			}
			if !strings.Contains(fmt.Sprint(err), test.want) {
				t.Errorf("%s with %+v: got %v, want %q", scheme, test.options, err, test.want)
			}
		}
	}
}

func TestEachEndCompletesItsChainFromItsCAFile(t *testing.T) {
	t.Parallel()
	serverRoot, clientRoot := mqtttest.NewCA(t), mqtttest.NewCA(t)
	serverSigner, clientSigner := serverRoot.Intermediate(t), clientRoot.Intermediate(t)
	join := func(a, b *mqtttest.CA) string {
		file := filepath.Join(t.TempDir(), "ca.pem")
		testrig.Must(t, os.WriteFile(file, slices.Concat(testrig.Value(os.ReadFile(a.File)), testrig.Value(os.ReadFile(b.File))), 0o600))
		return file
	}
	server, client := serverSigner.Server(t), clientSigner.Client(t, "boat")
	for _, options := range []listen.Options{{ClientCAFile: join(clientRoot, serverSigner)}, {ClientCAFile: clientRoot.File, ChainFile: serverSigner.File}} {
		options.CertFile, options.KeyFile = server.CertFile, server.KeyFile
		target, _ := startListener(t, options)
		dialer := testrig.Value(dial.New(dial.Options{CAFile: join(serverRoot, clientSigner), CertFile: client.CertFile, KeyFile: client.KeyFile}, nil, nil))
		for _, resumes := range []bool{false, true} {
			state, heard := shakeHands(t, dialer, target)
			if heard != "hello boat" || state.DidResume != resumes {
				t.Errorf("heard %q, and resumed: %t", heard, state.DidResume)
			}
		}
	}
}
