package acceptance

import (
	"crypto/tls"
	"fmt"
	"net"
	"net/http"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/coder/websocket"

	"layover/internal/testrig"
	"layover/internal/testrig/gatewaytest"
	"layover/internal/testrig/mqtttest"
	"layover/mqtt/auth"
	"layover/mqtt/wire"
)

// whoACL lets each client publish to one topic, which shows what user it is taken for.
const whoACL = "topic anonymous\nuser ann\ntopic ann\nuser pump\ntopic pump\nuser CN=pump,O=tests\ntopic subject\n"

// newGuardedGateway has whoACL in "acl", and in "passwd" the user ann with the password "secret".
func newGuardedGateway(t *testing.T, config ...string) *gatewaytest.Gateway {
	g := gatewaytest.New(t, config...)
	g.WriteFile("acl", whoACL)
	testrig.Value(auth.SetPassword(filepath.Join(g.Dir, "passwd"), "ann", []byte("secret")))
	return g
}

// takenFor logs in as "USER:PASSWORD", or with nothing, and gives the topics of whoACL that the client may then publish to.
func takenFor(t *testing.T, conn net.Conn, login string) string {
	t.Helper()
	client, request := mqtttest.NewClient(t, conn, wire.V5), wire.Connect{CleanStart: true}
	if user, password, given := strings.Cut(login, ":"); given {
		request.Username, request.Password = &user, []byte(password)
	}
	_ = client.TrySend(&request) // if it fails, so does the read
	answer, _ := client.Next()
	if connack, ok := answer.(*wire.Connack); !ok || connack.Reason != wire.Success {
		return "refused"
	}
	var topics []string
	for _, topic := range []string{"anonymous", "ann", "pump", "subject"} {
		if client.Publish(wire.Publish{Topic: topic, QoS: 1}) != wire.NotAuthorized {
			topics = append(topics, topic)
		}
	}
	return strings.Join(topics, " ")
}

func certifiedListener(url string, server mqtttest.Cert, caFile string, lines ...string) string {
	return fmt.Sprintf("[[listener]]\nurl = %q\ncert_file = %q\nkey_file = %q\nclient_ca_file = %q\nacl_file = 'acl'\n%s",
		url, server.CertFile, server.KeyFile, caFile, strings.Join(lines, "\n"))
}

func TestWhoACertificateStandsFor(t *testing.T) {
	t.Parallel()
	ca, addresses := mqtttest.NewCA(t), map[string]string{}
	var config []string
	for name, lines := range map[string]string{
		"name": "", "name or password": "password_file = 'passwd'", "subject": "certificate_user = 'subject'",
		"none": "certificate_user = 'none'\npassword_file = 'passwd'", "strict": "strict_certificates = true",
	} {
		addresses[name] = mqtttest.FreeAddr(t)
		config = append(config, certifiedListener("mqtts://"+addresses[name], ca.Server(t), ca.File, lines))
	}
	g := newGuardedGateway(t, config...)
	g.Start()
	pump, nameless, onlyDNS := ca.Client(t, "pump"), ca.Client(t, ""), ca.Issue(t, mqtttest.CertSpec{Hosts: []string{"pump"}})
	dial := func(listener string, cert mqtttest.Cert) net.Conn {
		return testrig.Value(tls.Dial("tcp", addresses[listener], ca.ClientTLS(cert)))
	}
	for _, test := range []struct {
		listener    string
		cert        mqtttest.Cert
		login, want string
	}{
		{"name", pump, "ann:secret", "pump"},
		{"name", nameless, "", "anonymous"},
		{"name", nameless, "pump:guess", "anonymous"},
		{"name or password", nameless, "", "anonymous"},
		{"name or password", nameless, "ann:secret", "ann"},
		{"name or password", nameless, "ann:guess", "refused"},
		{"name", onlyDNS, "", "pump"},
		{"strict", pump, "", "pump"},
		{"strict", onlyDNS, "", "refused"},
		{"strict", nameless, "", "refused"},
		{"subject", pump, "", "subject"},
		{"none", pump, "", "refused"},
		{"none", pump, "ann:secret", "ann"},
		{"none", mqtttest.NewCA(t).Client(t, "pump"), "ann:secret", "refused"},
	} {
		if got := takenFor(t, dial(test.listener, test.cert), test.login); got != test.want {
			t.Errorf("%q on %q with %q: got %q, want %q", test.cert.TLS.Leaf.Subject, test.listener, test.login, got, test.want)
		}
	}
	site := mqtttest.NewClient(t, dial("name", nameless), wire.V5)
	if answer := site.Connect(wire.Connect{ClientID: "c", Link: "1", Site: "boat"}); answer.Reason != wire.NotAuthorized {
		t.Errorf("a certificate with no name asked to be a site, and got %+v", answer)
	}
}

func TestOnlyAPasswordAdmitsAnUnknownOrigin(t *testing.T) {
	t.Parallel()
	ca, plain, secure := mqtttest.NewCA(t), "ws://"+mqtttest.FreeAddr(t), "wss://"+mqtttest.FreeAddr(t)
	g := newGuardedGateway(t, "[auth]\npassword_file = 'passwd'", certifiedListener(secure, ca.Server(t), ca.File),
		fmt.Sprintf("[[listener]]\nurl = %q\nacl_file = 'acl'\nallow_anonymous = true\nallowed_origins = 'http://dash.local'", plain))
	g.Start()
	browser := &http.Client{Transport: &http.Transport{TLSClientConfig: ca.ClientTLS(ca.Client(t, "pump"))}}
	for _, test := range []struct{ url, origin, login, want string }{
		{plain, "file://", "ann:secret", "ann"},
		{plain, "not an origin", "ann:secret", "ann"},
		{plain, "http://dash.local", "", "anonymous"},
		{plain, "https://stranger.example", "", "refused"},
		{plain, "https://stranger.example", ":secret", "refused"},
		{plain, "https://stranger.example", "ann:guess", "refused"},
		{secure, "", "", "pump"},
		{secure, "https://stranger.example", "", "refused"},
		{secure, "https://stranger.example", "pump:guess", "refused"},
		{secure, "file://", "ann:secret", "ann"},
	} {
		options := &websocket.DialOptions{HTTPClient: browser, HTTPHeader: http.Header{"Origin": {test.origin}}}
		ws, _, err := websocket.Dial(t.Context(), test.url, options) //nolint:bodyclose // Dial owns it
		testrig.Must(t, err)
		if got := takenFor(t, websocket.NetConn(t.Context(), ws, websocket.MessageBinary), test.login); got != test.want {
			t.Errorf("%+v: got %q", test, got)
		}
	}
	if log := g.Log(); !strings.Contains(log, "stranger.example") || !strings.Contains(log, "allowed_origins") {
		t.Error("the log names neither the origin nor the key")
	}
}

func TestEachListenerHasItsOwnFilesAcrossAKill(t *testing.T) {
	t.Parallel()
	socket := filepath.Join(t.TempDir(), "s")
	g := newGuardedGateway(t, "[[listener]]\nurl = 'unix://"+socket+"'\npassword_file = 'passwd'\nacl_file = 'acl'")
	g.Start()
	dial := func() net.Conn { return testrig.Value(net.Dial("unix", socket)) }
	expect(t, "who is admitted", []string{takenFor(t, dial(), ""), takenFor(t, dial(), "ann:secret"), takenFor(t, testrig.Value(net.Dial("tcp", g.Addr)), "")},
		"refused", "ann", "anonymous ann pump subject")

	hello := wire.Connect{ClientID: "c", Username: new("ann"), Password: []byte("secret")}
	sleeper := mqtttest.NewClient(t, dial(), wire.V311)
	sleeper.Connect(hello)
	sleeper.Subscribe(wire.Subscription{Filter: "#", QoS: 1})
	g.Kill()
	g.Start()
	publisher := connect(t, g.Addr, wire.V311, wire.Connect{CleanStart: true})
	for _, topic := range []string{"pump", "ann"} {
		publisher.Publish(wire.Publish{Topic: topic, QoS: 1})
	}
	if answer := mqtttest.Dial(t, g.Addr, wire.V311).Connect(hello); answer.Reason != wire.NotAuthorized {
		t.Errorf("a name that nothing checks asked for the session, and got %+v", answer)
	}
	sleeper = mqtttest.NewClient(t, dial(), wire.V311)
	sleeper.Connect(hello)
	expect(t, "what waited", []string{mqtttest.Receive[*wire.Publish](sleeper).Topic}, "ann")
}

// TestCertificatesFromAnOldTutorial has version 1 certificates with no extensions, and a version 1 revocation list.
func TestCertificatesFromAnOldTutorial(t *testing.T) {
	t.Parallel()
	address := mqtttest.FreeAddr(t)
	g := newGuardedGateway(t, certifiedListener("mqtts://"+address, mqtttest.Cert{CertFile: "server.crt", KeyFile: "server.key"}, "ca.crt", "crl_file = 'crl'"))
	openssl := func(args string) {
		t.Helper()
		command := exec.Command(mqtttest.Require(t, "openssl"), strings.Fields(args)...)
		command.Dir = g.Dir
		output, err := command.CombinedOutput()
		if err != nil {
			t.Fatalf("%s: %s", args, output)
		}
	}
	for i, name := range []string{"ca", "server", "pump", "ann"} {
		openssl(fmt.Sprintf("req -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=%[1]s -keyout %[1]s.key -out request", name))
		signer := "-CA ca.crt -CAkey ca.key"
		if name == "ca" {
			signer = "-signkey ca.key"
		}
		openssl(fmt.Sprintf("x509 -req -in request -out %s.crt -set_serial %d %s", name, 2*i-3, signer))
	}
	g.WriteFile("index", "")
	g.WriteFile("ca.cnf", "[ca]\ndefault_ca = ours\n[ours]\ndatabase = index\ncertificate = ca.crt\nprivate_key = ca.key\ndefault_md = sha256\n")
	openssl("ca -config ca.cnf -gencrl -crldays 30 -out crl")
	g.Start()

	dial := func(name string) net.Conn {
		own := testrig.Value(tls.LoadX509KeyPair(filepath.Join(g.Dir, name+".crt"), filepath.Join(g.Dir, name+".key")))
		return testrig.Value(tls.Dial("tcp", address, &tls.Config{InsecureSkipVerify: true, Certificates: []tls.Certificate{own}}))
	}
	kept, lost := mqtttest.NewClient(t, dial("ann"), wire.V5), mqtttest.NewClient(t, dial("pump"), wire.V5)
	kept.Connect(wire.Connect{CleanStart: true})
	lost.Connect(wire.Connect{CleanStart: true})

	openssl("ca -config ca.cnf -revoke pump.crt")
	openssl("ca -config ca.cnf -gencrl -crldays 30 -out crl")
	expect(t, "who is admitted", []string{takenFor(t, dial("pump"), ""), takenFor(t, dial("ann"), "")}, "refused", "ann")
	g.Reload()
	lost.ExpectDropped(wire.NotAuthorized)
	kept.Ping()

	openssl("ca -config ca.cnf -gencrl -crl_lastupdate 20200101000000Z -crl_nextupdate 20200201000000Z -out crl")
	expect(t, "who is admitted", []string{takenFor(t, dial("ann"), "")}, "refused")
	g.Await("the expired list", gatewaytest.HasProblem("certificate-expiring"))
}
