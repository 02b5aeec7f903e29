package config

import (
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"net/url"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	httpuplink "layover/gateway/uplink/http"
	mqttuplink "layover/gateway/uplink/mqtt"
	"layover/internal/pin"
	"layover/internal/testrig"

	"golang.org/x/text/encoding/unicode"

	"layover/gateway/route"
	"layover/gateway/uplink/dial"
	"layover/gateway/uplink/kafka"
	"layover/gateway/uplink/layover"
	"layover/gateway/uplink/mqtt/preset"
	"layover/gateway/uplink/postgres"
	"layover/mqtt/broker"
	"layover/mqtt/listen"
)

// fixed gives options that do not depend on the machine.
func fixed() Options {
	env := map[string]string{"HOME": os.TempDir(), "ProgramData": os.TempDir(), "SITE": "north", "EMPTY": "", "SECRET": "hunter2 @/#${SITE}", "LINES": "hunter2\r\nX: y"}
	return Options{
		LookupEnv: func(name string) (string, bool) { value, ok := env[name]; return value, ok },
		Hostname:  func() (string, error) { return "mast-4", nil },
	}
}

func loadText(text string, overrides Overrides) (*Config, error) {
	o := fixed()
	o.Overrides = overrides
	return decode(o, "layover.toml", []byte(text), readConfig)
}

func mustLoad(t *testing.T, text string, overrides Overrides) *Config {
	t.Helper()
	c, err := loadText(text, overrides)
	testrig.Must(t, err)
	return c
}

func wantEqual[T any](t *testing.T, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("\ngot  %+v\nwant %+v", got, want)
	}
}

func readTestFile(t testing.TB, path string) string {
	text, err := os.ReadFile(path)
	testrig.Must(t, err)
	return strings.ReplaceAll(string(text), "\r\n", "\n")
}

func TestEveryKey(t *testing.T) {
	o := fixed()
	o.Path = "testdata/every-key.toml"
	got, err := Load(o)
	testrig.Must(t, err)
	beside := func(name string) string {
		path, err := filepath.Abs(filepath.Join("testdata", name))
		testrig.Must(t, err)
		return path
	}

	wantEqual(t, got.Site, Site{
		File: o.Path, DataDir: beside("data"), Auth: Auth{beside("passwd"), beside("acl")}, Admin: Admin{"0.0.0.0:9000"},
		Queue: Queue{MaxSize: 1_500_000_000, DropOldest: true, MaxAckDelay: 50 * time.Millisecond}, UpstreamNames: []string{"cloud", "archive", "db", "stream", "plc", "office"},
	})
	wantEqual(t, got.TrustClock, true)
	wantEqual(t, got.SysInterval, time.Minute)
	wantEqual(t, got.WholeLevelPatterns, true)
	wantEqual(t, got.Limits, broker.Limits{
		MaxMessageSize: 64 << 10, MaxConnections: 50, MaxSubscriptions: 60, MaxSessions: 70,
		MaxRetainedBytes: 1 << 20, MaxSessionBytes: 2 << 20, MaxMemory: 3 << 20, ConnectTimeout: 30 * time.Second,
		SessionExpiry: 14 * day, StallTimeout: broker.DefaultLimits().StallTimeout, WillGrace: broker.DefaultLimits().WillGrace,
	})
	wantEqual(t, got.Listeners, []Listener{
		{Options: listen.Options{URL: "mqtt://0.0.0.0:1883"}, Auth: Auth{beside("guests"), beside("guest-acl")}, AllowAnonymous: true},
		{Options: listen.Options{
			URL: "wss://:8443", CertFile: beside("s.crt"), KeyFile: beside("s.key"), ClientCAFile: beside("devices.crt"),
			ChainFile: beside("chain.crt"), CRLFile: beside("devices.crl"), CertificateUser: listen.UserFromSubject, StrictCertificates: true,
			LegacyCiphers: true, MinTLSVersion: tls.VersionTLS11, AllowedOrigins: []string{"https://dash.example"},
		}, Auth: got.Auth},
	})
	wantEqual(t, got.Upstreams, []Upstream{{
		Name: "cloud", URLs: []*url.URL{{Scheme: "mqtts", Host: "north.example:8883"}, {Scheme: "wss", Host: "spare.example", Path: "/mqtt"}},
		Username: "gw-mast-4", Password: "pa${ss}word", Concurrency: 2, MaxAttempts: 5,
		Dial: dial.Options{
			Proxy: &url.URL{Scheme: "socks5", Host: "proxy.example:1080"}, ALPN: []string{"mqtt"}, SmallHandshake: true,
			CAFile: beside("ca.crt"), CertFile: beside("c.crt"), KeyFile: beside("c.key"), ServerName: "north.internal",
			Interface: "wwan0", NameServers: []netip.AddrPort{netip.MustParseAddrPort("192.0.2.53:53"), netip.MustParseAddrPort("[2001:db8::53]:5353")},
		},
		DialEvery:  15 * time.Minute,
		RateLimits: []dial.RateLimit{{Amount: 100, Per: time.Second}, {Amount: 64 << 10, Bytes: true, Per: time.Second}},
		DataCap:    dial.DataCap{Bytes: 500 << 20, Per: dial.Month, BillingDay: 17},
		Settings:   &mqttuplink.Settings{Protocol: "5", ClientID: "mast-4", Keepalive: 90 * time.Second, Preset: preset.AWSIoT, LaneWindow: 1, StatusTopic: "sites/mast-4/status"},
	}, {
		Name: "archive", URLs: []*url.URL{{Scheme: "https", Host: "archive.example", Path: "/write", RawQuery: "site=north"}}, Concurrency: 4, MaxAttempts: 20,
		TagNames: []string{"device", "site"}, Dial: dial.Options{Pins: []pin.Pin{{}}},
		Settings: &httpuplink.Settings{Format: "influx", Gzip: true, BatchDelay: 5 * time.Second, MaxBatchMessages: 100, MaxBatchSize: 64 << 10, AcceptHTML: true, TokenFile: beside("token"), Headers: map[string]string{"X-Site": "mast-4"}},
	}, {
		Name: "db", URLs: []*url.URL{{Scheme: "postgres", Host: "db.example", Path: "/plant"}}, Concurrency: 4, MaxAttempts: 20,
		Dial:     dial.Options{Port: "5432", CAFile: beside("ca.crt")},
		Settings: &postgres.Settings{Table: "raw.messages", SSLMode: postgres.VerifyFull},
	}, {
		Name: "stream", URLs: []*url.URL{{Scheme: "kafkas", Host: "a.example"}}, Username: "layover", Password: "secret", Concurrency: 4, MaxAttempts: 20,
		Dial:     dial.Options{Port: "9092", TLSSchemes: []string{"kafkas"}},
		Settings: &kafka.Settings{Topic: testrig.Value(kafka.ParseTopic("north.{2}")), SASL: "plain", Compression: "zstd"},
	}, {
		Name: "plc", URLs: []*url.URL{{Scheme: "mqtt", Host: "plc.example"}}, PasswordFile: beside("plc-password"), StandbyFor: "cloud", Concurrency: 4, MaxAttempts: 20,
		Settings: &mqttuplink.Settings{
			Protocol: "auto", Keepalive: time.Minute, Metadata: true, Retain: true, Preset: preset.None,
			NotificationTopic: "plc/state", NotificationsLocalOnly: true, TryPrivate: true, AcceptEchoes: true,
		},
	}, {
		Name: "office", URLs: []*url.URL{{Scheme: "layovers", Host: "office.example"}}, Username: "mast", Password: "secret", Concurrency: 4, MaxAttempts: 20,
		Dial:     dial.Options{TLSSchemes: []string{"layovers"}},
		Settings: &layover.Settings{BatchDelay: time.Second, Keepalive: 3 * time.Minute, Manage: true},
	}})
	wantEqual(t, got.Routes.Describe(), []route.Description{{
		Topic: "engine/#", Direction: route.Up, To: []string{"cloud"}, Lane: "{topic}", Continue: true,
		Thinning: route.Thinning{Sample: 10 * time.Minute, OnChange: true, Deadbands: map[string]float64{"rpm": 50, "c": 0.5}},
	}, {
		Topic: "devices/+/#", Direction: route.Both, To: []string{"cloud", "archive"}, From: []string{"cloud"}, Lane: "{2}", Priority: -3,
		LatestOnly: true, TTL: 30 * day, Stamp: "ts", Rewrite: "sites/north/{topic}", Subscription: "sites/north/devices/+/#",
		Measurement: "{3}", Tags: map[string]string{"device": "{2}", "site": "north"},
	}, {Topic: "#", Direction: route.Local}})

	if _, err := os.Stat(got.DataDir); err == nil {
		t.Error("loading made the data directory")
	}
}

func TestMissingFile(t *testing.T) {
	o, missing := fixed(), filepath.Join(t.TempDir(), "layover.toml")
	c, err := load(o, missing, readConfig)
	testrig.Must(t, err)
	wantEqual(t, c.Listeners, []Listener{{Options: listen.Options{URL: "mqtt://127.0.0.1:1883"}, AllowAnonymous: true}})
	if c.File != "" || c.Upstreams != nil || c.Admin.Listen != "127.0.0.1:8383" || !filepath.IsAbs(c.DataDir) || c.TrustClock {
		t.Errorf("got %+v", c)
	}

	huge := filepath.Join(t.TempDir(), "huge.toml")
	testrig.Must(t, os.WriteFile(huge, []byte(strings.Repeat("\n", maxFileSize+1)), 0o600))
	for _, o.Path = range []string{missing, t.TempDir(), huge} {
		if _, err := Load(o); !errors.As(err, new(*Error)) || !strings.HasPrefix(err.Error(), o.Path+": cannot read") {
			t.Errorf("got %v", err)
		}
	}
}

func TestFileSavedOnWindowsReadsTheSame(t *testing.T) {
	o := fixed()
	o.Path = filepath.Join(t.TempDir(), "layover.toml")
	read := func(text string) (*Config, error) {
		testrig.Must(t, os.WriteFile(o.Path, []byte(text), 0o600))
		return Load(o)
	}
	sound := readTestFile(t, "testdata/every-key.toml")
	for _, text := range []string{sound, sound + "oops = 1\n"} {
		want, wantErr := read(text)
		windows := strings.ReplaceAll(text, "\n", " \t\r\n")
		utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(windows)
		testrig.Must(t, err)
		for _, saved := range []string{windows, "\uFEFF" + windows, utf16} {
			got, err := read(saved)
			wantEqual(t, got, want)
			wantEqual(t, err, wantErr)
		}
	}
}

func TestWhoMayConnectAnonymously(t *testing.T) {
	const (
		passwords    = "[auth]\npassword_file = 'passwd'"
		certificates = "cert_file = 'c'\nkey_file = 'k'\n"
	)
	for _, test := range []struct{ url, rest, want string }{
		{"mqtt://127.0.0.1", "", "anyone"},
		{"ws://localhost", "", "anyone"},
		{"mqtt://[::1]", passwords, "users"},
		{"mqtt://0.0.0.0", passwords, "users"},
		{"mqtt://0.0.0.0", "allow_anonymous = true", "anyone"},
		{"mqtts://0.0.0.0", certificates + "client_ca_file = 'ca'", "users"},
		{"mqtts://0.0.0.0", certificates, "allow_anonymous = true"},
		{"mqtt://0.0.0.0", "[auth]\nacl_file = 'acl'", "allow_anonymous = true"},
		{"mqtts://0.0.0.0", "[office]", "users"},
		{"mqtt://127.0.0.1", "[office]", "anyone"},
		{"mqtt://:1883", "", "allow_anonymous = true"},
		{"mqtt://[::]", "", "allow_anonymous = true"},
		{"ws://192.0.2.1", "", "allow_anonymous = true"},
		{"mqtt://{hostname}", "", `password_file = "passwd" under [auth]`},
		{"mqtt://127.0.0.1", "allow_anonymous = false", "nobody could log in"},
	} {
		c, err := loadText(fmt.Sprintf("[[listener]]\nurl = %q\n%s", test.url, test.rest), Overrides{})
		got := fmt.Sprint(err)
		if err == nil {
			got = map[bool]string{true: "anyone", false: "users"}[c.Listeners[0].AllowAnonymous]
		}
		if !strings.Contains(got, test.want) {
			t.Errorf("%+v: got %s", test, got)
		}
	}
}

func TestOverrides(t *testing.T) {
	const file = "data_dir = 'old'\n[[listener]]\nurl = 'mqtt://0.0.0.0'\n[[upstream]]\nname = 'cloud'\nurl = '${UNSET}'\nmax_attempts = 3"
	o := fixed()
	o.Overrides = Overrides{Upstream: []string{"mqtt://new.example"}, Listen: []string{"ws://[::]:1"}, AllowAnonymous: true, DataDir: "here"}
	c, err := decode(o, "elsewhere/layover.toml", []byte(file), readConfig)
	testrig.Must(t, err)
	here, _ := filepath.Abs("here")
	wantEqual(t, c.DataDir, here)
	wantEqual(t, c.Listeners, []Listener{{Options: listen.Options{URL: "ws://[::]:1"}, AllowAnonymous: true}})
	if u := c.Upstreams[0]; u.Name != "cloud" || u.URLs[0].Host != "new.example" || u.MaxAttempts != 3 {
		t.Errorf("got %+v", u)
	}
	wantEqual(t, mustLoad(t, "", o.Overrides).Routes.Up(route.Publish{Topic: "a"})[0].Upstream, "default")

	for _, test := range []struct {
		file      string
		overrides Overrides
		want      string
	}{
		{"", Overrides{Listen: []string{"mqtt://0.0.0.0"}}, "--listen: mqtt://0.0.0.0:1883 can be reached from other machines, and has no authentication; pass --allow-anonymous"},
		{"", Overrides{Upstream: []string{"broker:1883"}}, "--upstream: url: expected a URL"},
		{file + "\n[[upstream]]", o.Overrides, "--upstream: layover.toml has several upstreams"},
	} {
		if _, err := loadText(test.file, test.overrides); !strings.HasPrefix(fmt.Sprint(err), test.want) {
			t.Errorf("got %v, want %s", err, test.want)
		}
	}
}

func TestPasswordArrivesWholeAndStaysHidden(t *testing.T) {
	for _, lines := range []string{
		"url = 'mqtts://{hostname}:${SECRET}@cloud.example'",
		"url = 'mqtts://mast-4:hunter2%20%40%2F%23$%7BSITE%7D@cloud.example'",
		"url = 'mqtts://mast-4@cloud.example'\npassword = '${SECRET}'",
	} {
		u := mustLoad(t, "[[upstream]]\n"+lines, Overrides{}).Upstreams[0]
		if u.Username != "mast-4" || u.Password != "hunter2 @/#${SITE}" || u.URLs[0].String() != "mqtts://cloud.example" {
			t.Errorf("%s: got %q and %q at %s", lines, u.Username, string(u.Password), u.URLs[0])
		}
		encoded, err := json.Marshal(u.Password)
		testrig.Must(t, err)
		if shown := fmt.Sprintf("%+v %#v %s", u, u, encoded); strings.Contains(shown, "hunter2") {
			t.Errorf("the password shows in %s", shown)
		}
	}
}

func TestDefaultsThatFollowOtherKeys(t *testing.T) {
	upstream := func(lines string) Upstream { return mustLoad(t, "[[upstream]]\n"+lines, Overrides{}).Upstreams[0] }
	wantEqual(t, upstream("url = 'mqtts://hub.azure-devices.net'").Settings.(*mqttuplink.Settings).Preset, preset.AzureIoTHub)
	wantEqual(t, upstream("url = 'mqtts://hub.azure-devices.net'").Settings.(*mqttuplink.Settings).Protocol, "3.1.1")
	wantEqual(t, upstream("url = 'mqtts://hub.azure-devices.net'\npreset = 'none'").Settings.(*mqttuplink.Settings).Preset, preset.None)
	wantEqual(t, upstream("url = 'https://h/a@b'").Settings.(*httpuplink.Settings), &httpuplink.Settings{Format: "ndjson", MaxBatchMessages: 2500})
	wantEqual(t, upstream("url = 'mqtts://h'").Dial.SmallHandshake, false)
	wantEqual(t, upstream("url = 'mqtts://h'\ndata_cap = '1GB/month'").Dial.SmallHandshake, true)
	wantEqual(t, upstream("url = 'https://h'\ngzip = true").Settings.(*httpuplink.Settings).BatchDelay, 2*time.Second)
	wantEqual(t, upstream("url = 'https://h'\ngzip = true\nbatch_delay = '0s'").Settings.(*httpuplink.Settings).BatchDelay, 0)
}

func TestPostgreSQLBeyondLoopbackIsVerifiedByDefault(t *testing.T) {
	for lines, want := range map[string]postgres.SSLMode{
		"url = 'postgres://db.example/plant'":                           postgres.VerifyFull,
		"url = 'postgres://192.0.2.1'":                                  postgres.VerifyFull,
		"url = 'postgres://127.0.0.1.example'":                          postgres.VerifyFull,
		"url = ['postgres://localhost', 'postgres://db.example']":       postgres.VerifyFull,
		"url = 'postgres://localhost'\nproxy = 'socks5://127.0.0.1'":    postgres.VerifyFull,
		"url = 'postgres://localhost'\nca_file = 'ca'":                  postgres.VerifyFull,
		"url = ['postgres://LocalHost', 'postgres://[::1]:5433']":       postgres.Prefer,
		"url = 'postgres://localhost'\nserver_name = 'db'":              postgres.VerifyFull,
		"url = 'postgres://h?sslmode=require'\nserver_name = 'db'":      postgres.VerifyFull,
		"url = 'postgres://h?sslmode=prefer'\n" + aPin:                  postgres.VerifyFull,
		"url = 'postgres://127.0.0.1'":                                  postgres.Prefer,
		"url = 'postgres://db.example?sslmode=prefer'":                  postgres.Prefer,
		"url = 'postgres://db.example?sslmode=require'":                 postgres.Require,
		"url = 'postgres://db.example?sslmode=require'\nca_file = 'ca'": postgres.VerifyCA,
		"url = 'postgres://db.example?sslmode=disable'":                 postgres.Disable,
	} {
		if got := mustLoad(t, "[[upstream]]\n"+lines, Overrides{}).Upstreams[0].Settings.(*postgres.Settings).SSLMode; got != want {
			t.Errorf("%s\ngot %s, want %s", lines, got, want)
		}
	}
}

func TestAFormatThatDoesNotFitThePathIsAWarning(t *testing.T) {
	for lines, want := range map[string]int{
		"url = 'http://h/write'":                            1,
		"url = 'http://h/ingest'":                           0,
		"url = 'http://h'\nformat = 'influx'":               1,
		"url = 'http://h/api/v1/import'\nformat = 'influx'": 1, // at which VictoriaMetrics answers 204, and stores nothing
		"url = 'http://h/api/v2/write'\nformat = 'influx'":  0,
	} {
		if got := mustLoad(t, "[[upstream]]\n"+lines, Overrides{}).Upstreams[0].Settings.Traits().Warnings; len(got) != want {
			t.Errorf("%s\ngot %v", lines, got)
		}
	}
}

func TestSiteLoadsWithoutTheServicesEnvironment(t *testing.T) {
	o := fixed()
	o.Path = filepath.Join(t.TempDir(), "layover.toml")
	testrig.Must(t, os.WriteFile(o.Path, []byte("data_dir = 'data'\n[[upstream]]\nurl = '${UNSET}'"), 0o600))
	site, err := LoadSite(o)
	testrig.Must(t, err)
	wantEqual(t, site.DataDir, filepath.Join(filepath.Dir(o.Path), "data"))
}

func TestDefaultDataDir(t *testing.T) {
	home := t.TempDir()
	for _, test := range []struct {
		system   string
		root     bool
		variable string
		want     string
	}{
		{"linux", true, "HOME", "/var/lib/layover"},
		{"linux", false, "HOME", filepath.Join(home, ".local/state/layover")},
		{"linux", false, "XDG_STATE_HOME", filepath.Join(home, "layover")},
		{"linux", false, "", ""},
		{"darwin", false, "HOME", filepath.Join(home, "Library/Application Support/layover")},
		{"windows", false, "ProgramData", filepath.Join(home, "layover/data")},
	} {
		wantEqual(t, defaultDataDir(test.system, test.root, func(name string) (string, bool) {
			return map[string]string{test.variable: home}[name], name == test.variable
		}), test.want)
	}
}
