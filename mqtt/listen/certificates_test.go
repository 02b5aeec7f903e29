package listen

import (
	"crypto/tls"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"layover/internal/testrig"
	"layover/internal/testrig/mqtttest"
)

func requireClientCertificates(o *Options, ca *mqtttest.CA) { o.ClientCAFile = ca.File }

func contents(t *testing.T, path string) []byte {
	data, err := os.ReadFile(path)
	testrig.Must(t, err)
	return data
}

func TestClientCertificates(t *testing.T) {
	for _, scheme := range []string{"mqtts", "wss"} {
		r := newRig(t, scheme, requireClientCertificates)
		for want, spec := range map[string]mqtttest.CertSpec{
			"pump 7":     {Name: "pump 7", Hosts: []string{"other.site"}},
			"":           {},
			"valve.site": {Hosts: []string{"valve.site"}},
		} {
			if p := r.connect(r.ca.Issue(t, spec)); p.peer != (Peer{Certified: true, User: want}) || p.err != nil {
				t.Errorf("%s: got %q, %v, want %q", scheme, p.peer.User, p.err, want)
			}
		}
		for cause, certs := range map[string][]mqtttest.Cert{
			"didn't provide a certificate": nil,
			"unknown authority":            {mqtttest.NewCA(t).Client(t, "pump")},
			"has a NUL":                    {r.ca.Client(t, "admin\x00pump")},
			"is after":                     {r.ca.Issue(t, mqtttest.CertSpec{Name: "pump", NotAfter: time.Now().Add(-time.Minute)})},
			"is before":                    {r.ca.Issue(t, mqtttest.CertSpec{Name: "pump", NotBefore: time.Now().Add(time.Hour)})},
		} {
			p := r.connect(certs...)
			if p.peer.User != "" || p.err == nil {
				t.Errorf("%s: %s: admitted as %q", scheme, cause, p.peer.User)
			}
			r.wantLog(cause, p.tcp.LocalAddr().String())
		}
	}
}

func TestClientCertificatesWithAClockThatIsBehind(t *testing.T) {
	for name, now := range map[string]func() (time.Time, bool){
		"1970":           func() (time.Time, bool) { return time.Unix(0, 0), false },
		"1970, believed": func() (time.Time, bool) { return time.Unix(0, 0), true },
		"a saved floor":  func() (time.Time, bool) { return time.Now(), false },
	} {
		r := newRig(t, "mqtts", requireClientCertificates, func(o *Options, _ *mqtttest.CA) { o.Now = now })
		issued := func(days int) mqtttest.Cert {
			start := time.Now().AddDate(0, 0, days)
			return r.ca.Issue(t, mqtttest.CertSpec{Name: "pump", NotBefore: start, NotAfter: start.AddDate(0, 0, 20)})
		}
		for days, wantOK := range map[int]bool{-10: true, 10: true, -30: false} {
			if p := r.connect(issued(days)); (p.err == nil) != wantOK {
				t.Errorf("%s: issued on day %d: got %v", name, days, p.err)
			}
		}
		if p := r.connect(mqtttest.NewCA(t).Client(t, "pump")); p.err == nil {
			t.Errorf("%s: another authority's certificate was admitted", name)
		}
	}
}

func TestRenewal(t *testing.T) {
	r := newRig(t, "mqtts")
	connected := r.connect()
	first, _ := r.Certificate()
	renewed := r.ca.Issue(t, mqtttest.CertSpec{Hosts: []string{"localhost"}, NotAfter: time.Now().AddDate(1, 0, 0)})
	chain := append(contents(t, renewed.CertFile), contents(t, r.ca.File)...)
	files := r.certs.options

	for _, step := range []struct {
		name, path string
		data       []byte
		whole      bool
	}{
		{"an empty file", files.CertFile, nil, false},
		{"the certificate before its key", files.CertFile, chain, false},
		{"half of the chain", files.CertFile, chain[:len(chain)-100], false},
		{"the key, with half of the chain", files.KeyFile, contents(t, renewed.KeyFile), false},
		{"all of it, from Windows", files.CertFile, []byte("\uFEFF" + strings.ReplaceAll(string(chain), "\n", "\r\n")), true},
	} {
		testrig.Must(t, os.WriteFile(step.path, step.data, 0o600))
		want := first.NotAfter
		if step.whole {
			want = renewed.TLS.Leaf.NotAfter
		}
		served := r.connect().client.(*tls.Conn).ConnectionState().PeerCertificates[0].NotAfter
		if status, _ := r.Certificate(); !served.Equal(want) || !status.NotAfter.Equal(want) || (status.ReloadError == nil) != step.whole {
			t.Errorf("%s: served %v with status %+v, want %v", step.name, served, status, want)
		}
	}
	transfer(t, connected.client, connected.server, []byte("never dropped"))
	r.wantLog("keeping those loaded before", "certificates reloaded")
}

func TestReplacedClientAuthority(t *testing.T) {
	r, next := newRig(t, "mqtts", requireClientCertificates), mqtttest.NewCA(t)
	testrig.Must(t, os.WriteFile(r.ca.File, contents(t, next.File), 0o600))
	testrig.Must(t, r.connect(next.Client(t, "pump")).err)
	if r.connect(r.ca.Client(t, "pump")).err == nil {
		t.Error("the old authority still counts")
	}
}

func TestUnusableOptions(t *testing.T) {
	ca := mqtttest.NewCA(t)
	cert, other := ca.Server(t), ca.Server(t)
	const secure = "mqtts://localhost:0"
	for want, options := range map[string]Options{
		"needs a certificate":  {URL: secure},
		"missing.pem":          {URL: secure, CertFile: "missing.pem", KeyFile: cert.KeyFile},
		"does not match":       {URL: secure, CertFile: cert.CertFile, KeyFile: other.KeyFile},
		"holds no certificate": {URL: secure, CertFile: cert.CertFile, KeyFile: cert.KeyFile, ClientCAFile: cert.KeyFile},
		"the scheme mqtts":     {URL: "mqtt://localhost:0", ClientCAFile: ca.File},
		"an origin is":         {URL: "ws://localhost:0", AllowedOrigins: []string{"dash.example"}},
	} {
		if err := Check(options); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
