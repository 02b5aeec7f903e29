package comparison

import (
	"encoding/json"
	"fmt"
	"net"
	"os"
	"os/exec"
	"os/user"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/txtar"

	"layover/cmd/layover/migrate"
	"layover/internal/testrig"
	"layover/internal/testrig/gatewaytest"
	"layover/internal/testrig/mqtttest"
)

// site is one archive of testdata.
type site struct {
	files               []txtar.File
	topics, differences []string
}

func readSite(t *testing.T, file string) *site {
	archive, err := txtar.ParseFile(file)
	testrig.Must(t, err)
	s := &site{files: archive.Files}
	for line := range strings.Lines(string(archive.Comment)) {
		switch word, rest, _ := strings.Cut(strings.TrimSpace(line), " "); word {
		case "topics":
			s.topics = append(s.topics, strings.Fields(rest)...)
		case "differs":
			s.differences = append(s.differences, rest)
		}
	}
	return s
}

// certificates are shared by all sites. Clients trust only the root.
type certificates struct {
	root *mqtttest.CA
	// files has the sources of what is in each site's certs directory.
	files   map[string]string
	clients map[string]mqtttest.Cert
}

func newCertificates(t *testing.T) *certificates {
	root := mqtttest.NewCA(t)
	middle, public := root.Intermediate(t), mqtttest.NewCA(t).Intermediate(t)
	server, leaf, bridge := root.Server(t), middle.Server(t), root.Client(t, "gateway")
	clients := map[string]mqtttest.Cert{
		"sensor-1": root.Client(t, "sensor-1"), "stolen": root.Client(t, "stolen"), "foreign": mqtttest.NewCA(t).Client(t, "sensor-1"),
		"nameless": root.Client(t, ""), "only a DNS name": root.Issue(t, mqtttest.CertSpec{Hosts: []string{"sensor-1"}}), "public": public.Client(t, "sensor-1"),
	}
	// A CA file may also hold a public authority's intermediate, for the server's chain. Its root is not there.
	mixed := filepath.Join(t.TempDir(), "mixed.crt")
	testrig.Must(t, os.WriteFile(mixed, slices.Concat(testrig.Value(os.ReadFile(root.File)), testrig.Value(os.ReadFile(public.File))), 0o600))
	return &certificates{root: root, clients: clients, files: map[string]string{
		"ca.crt": root.File, "ca.crl": root.RevocationList(t, clients["stolen"]), "server.crt": server.CertFile, "server.key": server.KeyFile,
		"chain.pem": middle.File, "cert.pem": leaf.CertFile, "privkey.pem": leaf.KeyFile, "client.crt": bridge.CertFile, "client.key": bridge.KeyFile,
		"ca-and-chain.crt": mixed,
	}}
}

// machine is a site in a scratch directory, with a real Mosquitto at the far end of each bridge.
type machine struct {
	*site
	t         *testing.T
	certs     *certificates
	dir       string
	listeners []*endpoint
	users     [][2]string // with their passwords
	upstreams []*upstream
}

// endpoint is where a listener has been moved to.
type endpoint struct {
	network, address                   string
	webSocket, tls, asksForCertificate bool
}

type upstream struct {
	*mqtttest.Mosquitto
	name          string
	sends, brings bool
}

var systemDirectory = regexp.MustCompile(`/(etc|var/lib|var/log|var/run|run)/mosquitto|/mosquitto/(config|data|log)`)

func install(t *testing.T, s *site, certs *certificates) *machine {
	// A test's own directory has too long a name for a Unix socket.
	dir, err := os.MkdirTemp("", "site") //nolint:usetesting // see above
	testrig.Must(t, err)
	t.Cleanup(func() { os.RemoveAll(dir) })
	m := &machine{site: s, t: t, certs: certs, dir: dir}
	for name, source := range certs.files {
		m.write("certs/"+name, string(testrig.Value(os.ReadFile(source))))
	}
	for _, file := range s.files {
		switch text := systemDirectory.ReplaceAllLiteralString(string(file.Data), dir); {
		case file.Name == "mosquitto.conf":
			// Under root it would change to a user who cannot read the test's files.
			m.write(file.Name, m.relocate(text)+"user "+testrig.Value(user.Current()).Username+"\n")
		case path.Ext(file.Name) == ".conf":
			m.write(file.Name, m.relocate(text))
		case strings.HasPrefix(file.Name, "passwd"):
			m.users = append(m.users, m.writePasswords(file.Name, text)...)
		default:
			m.write(file.Name, text)
		}
	}
	return m
}

func (m *machine) write(name, text string) string {
	file := filepath.Join(m.dir, name)
	testrig.Must(m.t, os.MkdirAll(filepath.Dir(file), 0o700))
	testrig.Must(m.t, os.WriteFile(file, []byte(text), 0o600))
	return file
}

func (m *machine) writePasswords(name, text string) (users [][2]string) {
	if output, err := exec.Command(mqtttest.Require(m.t, "mosquitto_passwd"), "-U", m.write(name, text)).CombinedOutput(); err != nil {
		m.t.Fatalf("%v: %s", err, output)
	}
	for line := range strings.FieldsSeq(text) {
		name, password, _ := strings.Cut(line, ":")
		users = append(users, [2]string{name, password})
	}
	return users
}

// relocate moves every listener and every bridge's address to loopback.
func (m *machine) relocate(conf string) string {
	lines, bridgeAt := strings.Split(conf, "\n"), 0
	for i, line := range lines {
		words := append(strings.Fields(line), "", "")
		switch key := words[0]; key {
		case "listener", "port":
			if words[1] == "0" {
				m.listeners = append(m.listeners, &endpoint{network: "unix", address: words[2]})
				break
			}
			address := mqtttest.FreeAddr(m.t)
			host, port, _ := net.SplitHostPort(address)
			m.listeners, lines[i] = append(m.listeners, &endpoint{network: "tcp", address: address}), "listener "+port+" "+host
			if key == "port" {
				lines[i] = "port " + port + "\nbind_address " + host
			}
		case "user":
			lines[i] = "" // install adds its own
		case "protocol":
			m.listeners[len(m.listeners)-1].webSocket = words[1] == "websockets"
		case "certfile":
			m.listeners[len(m.listeners)-1].tls = true
		case "require_certificate":
			m.listeners[len(m.listeners)-1].asksForCertificate = words[1] == "true"
		case "connection":
			bridgeAt = i
		case "address", "addresses":
			bridge, _, _ := strings.Cut(strings.Join(lines[bridgeAt:], "\n"), "\nconnection ")
			lines[i] = key + " " + m.startUpstream(bridge)
			for range strings.Fields(line)[2:] {
				lines[i] += " " + mqtttest.FreeAddr(m.t) // a spare that is down
			}
		}
	}
	return strings.Join(lines, "\n")
}

// startUpstream runs a broker that asks for whatever the bridge's lines offer, and returns its address for the bridge.
func (m *machine) startUpstream(bridge string) string {
	value := func(keys string) string {
		found := regexp.MustCompile(`(?m)^(?:` + keys + `) (.*)`).FindStringSubmatch(bridge)
		return slices.Concat(found, []string{"", ""})[1]
	}
	address := mqtttest.FreeAddr(m.t)
	host, port, _ := net.SplitHostPort(address)
	conf := []string{"listener " + port + " " + host}
	if value("bridge_cafile") != "" {
		conf = append(conf, "cafile "+m.certs.files["ca.crt"], "certfile "+m.certs.files["server.crt"], "keyfile "+m.certs.files["server.key"],
			fmt.Sprint("require_certificate ", value("bridge_certfile") != ""))
	}
	if password := value("remote_password|password"); password != "" {
		name := fmt.Sprint("upstream-passwd-", len(m.upstreams))
		m.writePasswords(name, value("remote_username|username")+":"+password+"\n")
		conf = append(conf, "password_file "+filepath.Join(m.dir, name))
	}
	m.upstreams = append(m.upstreams, &upstream{
		Mosquitto: mqtttest.StartMosquitto(m.t, conf...), name: value("connection"),
		sends:  regexp.MustCompile(`(?m)^topic \S+( out| both|$)`).MatchString(bridge),
		brings: regexp.MustCompile(`(?m)^topic \S+ (in|both)`).MatchString(bridge),
	})
	return address
}

func (m *machine) startMosquitto() {
	output, err := os.Create(filepath.Join(m.dir, "output"))
	testrig.Must(m.t, err)
	defer output.Close()
	command := exec.Command(mqtttest.Require(m.t, "mosquitto"), "-c", filepath.Join(m.dir, "mosquitto.conf"))
	command.Dir, command.Stdout, command.Stderr = m.dir, output, output
	testrig.Must(m.t, command.Start())
	m.t.Cleanup(func() {
		_ = command.Process.Kill()
		_ = command.Wait()
		if log := testrig.Value(os.ReadFile(output.Name())); m.t.Failed() {
			m.t.Logf("the end of Mosquitto's output:\n%s", log[max(0, len(log)-2000):])
		}
	})
	for _, l := range m.listeners {
		mqtttest.Eventually(m.t, "Mosquitto to listen", func() bool {
			conn, err := net.Dial(l.network, l.address)
			return err == nil && conn.Close() == nil
		})
	}
}

// startLayover runs the real program's migrate and run, and returns the notes.
func (m *machine) startLayover() []migrate.Note {
	g := gatewaytest.New(m.t)
	var result migrate.Result
	testrig.Must(m.t, json.Unmarshal([]byte(g.Run("migrate", "--json", "--outage", "keep", filepath.Join(m.dir, "mosquitto.conf"))), &result))
	g.WriteFile("layover.toml", fmt.Sprintf("data_dir = %q\n%s\n[admin]\nlisten = \"\"\n", g.DataDir, result.TOML))
	g.Start()
	return result.Notes
}

var loggedLogin = regexp.MustCompile(`connected from \S+ as (\S+) \(p\d, c\d, k([1-9]\d*)(.*)\)`)

// upstreamLogins gives the client id, keepalive and user that each upstream saw of its bridge. The test's own clients have no keepalive.
func (m *machine) upstreamLogins() counts {
	logins := counts{}
	for _, u := range m.upstreams {
		for _, found := range loggedLogin.FindAllStringSubmatch(u.Log(), -1) {
			logins[fmt.Sprint(u.name, found[1:])] = 1
		}
	}
	return logins
}
