package config

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"unicode"
)

const (
	overMQTT     = "[[upstream]]\nurl = 'mqtt://cloud.example'\n"
	overHTTP     = "[[upstream]]\nurl = 'https://cloud.example'\n"
	overKafka    = "[[upstream]]\nurl = 'kafka://a.example'\n"
	aPin         = "pin = 'AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA'\n"
	overPostgres = "[[upstream]]\nurl = 'postgres://db.example/plant'\n"
)

// In each file, » marks the line at fault, and hunter2 is a secret.
var faults = []struct{ file, want string }{
	// Syntax
	{overMQTT + "»password = hunter2", `"double quotes"`},
	{overMQTT + "»password = \"hunter2", `"double quotes"`},
	{overMQTT + "»password = 99999999999999999999999", "not valid TOML"},
	{"\n»listener 1883", "key = value"},
	{"»data_dir = “data”", "typographic"},
	{`»data_dir = "C:\Users\me"`, "single quotes"},
	{`»data_dir = "C:\temp"`, "single quotes"},
	{"»# gr\xfc\xdfe", "UTF-8"},
	{overMQTT + "»url = 'mqtt://other'", "each key once"},
	{"»[[route]", "like [auth] or [[route]]"},
	{"»\"\\u001b[2J\" = 1", `unknown key "\x1b[2J"`},

	// Links
	{overMQTT + "»interface = '192.168.1.4'", "interface"},
	{overMQTT + "»interface = 'a-name-that-is-too-long'", "interface"},
	{overMQTT + "»dns = '192.0.2.53'", "only for an upstream with an interface"},
	{overMQTT + "»dns = 'dns.example'", "not a name server's address"},
	{overMQTT + "»dial_every = '0s'", "dial_every must be"},
	{overMQTT + "»billing_day = 32", "from 1 to 31"},
	{overMQTT + "data_cap = '1MB/day'\n»billing_day = 17", "give the cap for a month"},
	{overMQTT + overMQTT + "name = 'b'\nstandby_for = 'default'\n[[route]]\ntopic = '#'\n»upstream = 'b'", `the standby "b" alone`},
	{
		overMQTT + overMQTT + "name = 'b'\nclient_id = 'b'\n»standby_for = 'default'\n[[route]]\ntopic = '#'\ndirection = 'both'\nupstream = ['default', 'b']",
		"every command would come down twice",
	},
	{overMQTT + "»standby_for = 'default'", "its own standby"},
	{overMQTT + overMQTT + "name = 'b'\n»standby_for = 'wifi'", `no upstream "wifi"; name the one that this stands in for, which may be: default`},
	{overMQTT + "»standby_for = 'b'\n" + overMQTT + "name = 'b'\nstandby_for = 'default'", "circle, default -> b -> default"},

	// The office, and pins
	{"[office]\n»prefix = ''", "only an ACL file keeps the sites apart"},
	{"[office]\n»prefix = 'sites/'", "{site} once"},
	{"[office]\n»prefix = '{site}/{hostname}/'", "no other placeholder"},
	{"[office]\n»prefix = 'site-{site}/'", "a whole level"},
	{"[office]\n»prefix = 'sites/{site}'", "end with a slash"},
	{"[office]\n»prefix = '+/{site}/'", "+, # or NUL"},
	{"[office]\n»prefix = '$SYS/{site}/'", "cannot start with $"},
	{"[[upstream]]\nurl = 'layover://h'\n»concurrency = 2", "one connection to its office"},
	{"[[upstream]]\nurl = 'layover://h'\n»ca_file = 'ca'", "layovers://"},
	{"[[upstream]]\nurl = 'https://h'\n»pin = 'short'", "a pin has 43 characters"},
	{"[[upstream]]\nurl = 'http://h'\n»" + aPin, "does nothing without TLS"},
	{"[[upstream]]\nurl = 'postgres://h?sslmode=disable'\n»" + aPin, "does nothing with sslmode=disable"},
	{"[[upstream]]\nurl = 'https://h'\n" + aPin + "»ca_file = 'ca'", "pin says which key"},
	{"[[upstream]]\nurl = 'mqtts://h?pin=" + strings.Repeat("A", 43) + "'\n»" + aPin, "the pin in the url says which key"},
	{"[[upstream]]\nurl = 'mqtts://h'\n»server_name = 'h:8883'", "with no port"},
	{"[[upstream]]\n»url = 'mqtts://boat:hunter2@h?pin=short'", "a pin has 43 characters"},
	{"[[upstream]]\n»url = 'mqtt://boat:hunter2@h?pin=" + strings.Repeat("A", 43) + "'", "does nothing without TLS"},
	{"[[upstream]]\nurl = 'mqtts://h?pin=" + strings.Repeat("A", 43) + "'\n»ca_file = 'ca'", "the pin in the url says which key"},

	// Keys
	{"\n\n[[upstream]]\n»urll = 'x'\naaa = 1", `unknown key "urll" under [[upstream]]; did you mean "url"?`},
	{overMQTT + overMQTT + "»KeepAlive = '1s'", `did you mean "keepalive"?`},
	{overMQTT + "»user = 'x'", `did you mean "username"?`},
	{"\n»[[routes]]", `did you mean "route"?`},
	{"[queue]\n»persistence = true", "the keys here are max_size"},
	{overMQTT + "»data_dir = 'x'", "belongs at the top of the file"},
	{"»allow_anonymous = true", "belongs under [[listener]]"},
	{"\n»[upstream]\nurl = 'mqtt://h'", "written as [[upstream]]"},
	{"\n»[[auth]]", "written as [auth]"},
	{"route = [\n{topic = 'a'},\n»{topic = 'b', lame = 'c'},\n]", `did you mean "lane"?`},
	{"\n»queue.max_siz = 1", `did you mean "max_size"?`},

	// Values
	{"»sys_interval = '10ms'", "at least"},
	{"[[upstream]]\nurl = 'mqtt://a'\nstatus_topic = 'a'\n»notification_topic = 'b'", "one will"},
	{"[[upstream]]\nurl = 'mqtt://a'\n»notification_topic = 'b/#'", "must be a topic"},
	{"[[upstream]]\nurl = 'mqtt://a'\n»notifications_local_only = true", "no effect"},
	{"[[upstream]]\nurl = 'mqtt://a'\nprotocol = '5'\n»try_private = true", "only for MQTT 3"},
	{"»trust_clock = 'yes'", "true or false"},
	{"»data_dir = ''", "empty"},
	{"»data_dir = '~/data'", "write the path out"},
	{overMQTT + "»keepalive = 60", `"60s"`},
	{overMQTT + "»keepalive = '0s'", "from 1s to"},
	{overMQTT + "»concurrency = 0", "from 1 to 64"},
	{overMQTT + "»protocol = 5", `"auto", "5", "3.1.1" or "3.1", with the quotes`},
	{overMQTT + "»preset = 'aws'", `"aws-iot"`},
	{overMQTT + "rate_limit = [\n'1/s',\n»'fast',\n]", `"100/s"`},
	{overMQTT + "»rate_limit = [100]", "must be text"},
	{overMQTT + "»data_cap = '1GiB/year'", "day or month"},
	{"[queue]\n»max_size = '1,5GiB'", "must be a size"},
	{"[queue]\n»max_size = 2", "from 1.0 MiB"},
	{"[limits]\n»max_message_size = '1GiB'", "255 MiB"},
	{"[admin]\n»listen = '8383'", "an address and a port"},

	// Expansion
	{overMQTT + "»client_id = 'gw-${UNSET}'", "UNSET is not set"},
	{overMQTT + "»client_id = 'gw-${EMPTY}'", "EMPTY is not set, or is empty"},
	{overMQTT + "»client_id = '${SITE:-x}'", "written ${NAME}"},
	{overMQTT + "»client_id = '{host}'", "{host} is not a placeholder"},
	{overMQTT + "»status_topic = 'a/#'", "wildcard"},
	{"[[route]]\n»topic = 'sites/{hostname}/#'", "rewrite ="},

	// Listeners
	{"\n»[[listener]]", "has no url"},
	{"[[listener]]\n»url = 'mqtt://u:hunter2@localhost'", "no user or password"},
	{"[[listener]]\n»url = 'mqtts://localhost'\ncert_file = 'c'", "key_file"},
	{"[[listener]]\n»url = 'unix://mqtt.sock'", "whole path"},
	{"[[listener]]\n»url = 'unix:///" + strings.Repeat("x", 103) + "'", "at most 103 bytes"},
	{"[[listener]]\nurl = 'unix:///s'\n[[listener]]\n»url = 'unix:///a/../s'", "already has"},
	{"[[listener]]\nurl = 'unix:///s'\n»cert_file = 'c'", "has no TLS"},
	{"[[listener]]\nurl = 'mqtt://localhost'\n»legacy_ciphers = true", "mqtts://"},
	{"[[listener]]\nurl = 'mqtts://localhost'\n»legacy_ciphers = true\nmin_tls_version = '1.3'", "does nothing with"},
	{"[[listener]]\nurl = 'mqtts://localhost'\n»min_tls_version = 1.2", "with the quotes"},
	{"[[listener]]\nurl = 'mqtts://localhost'\n»chain_file = 'c'", "needs cert_file"},
	{"[[listener]]\nurl = 'mqtts://localhost'\n»crl_file = 'c'", "needs client_ca_file"},
	{"[[listener]]\nurl = 'mqtts://0.0.0.0'\nclient_ca_file = 'c'\n»certificate_user = 'none'", "must still log in"},
	{"[[listener]]\nurl = 'mqtt://:1'\npassword_file = 'p'\n[[listener]]\n»url = 'mqtt://:2'", "has no authentication"},
	{"[office]\n»prefix = ''\n[[listener]]\nurl = 'mqtt://:1'\nacl_file = 'a'\n[[listener]]\nurl = 'mqtt://:2'", "only an ACL file"},
	{"[auth]\n»whole_level_patterns = true", "without an acl_file"},
	{"[[listener]]\nurl = 'ws://localhost'\n»client_ca_file = 'c'", "wss://"},
	{"[[listener]]\nurl = 'mqtt://localhost'\n»allowed_origins = ['*']", "only for ws"},
	{"[[listener]]\nurl = 'ws://localhost'\n»allowed_origins = ['dash']", "an origin is"},
	{"[[listener]]\nurl = 'mqtt://localhost'\n[[listener]]\n»url = 'ws://127.0.0.1:1883'", "already has"},

	// Upstreams
	{"\n»[[upstream]]\nname = 'a'", "has no url"},
	{overMQTT + "»" + overMQTT, `already an upstream named "default"`},
	{overMQTT + "»name = '$local'", "letters, digits"},
	{"[[upstream]]\n»url = 'ssl://u:hunter2@h'", "mqtts:// (TLS)"},
	{"[[upstream]]\n»url = 'hunter2:x@h'", "expected a URL"},
	{"[[upstream]]\n»url = 'mqtt://u:hunter2/x@h'", "%2F"},
	{"[[upstream]]\n»url = 'mqtt://u:hunter2%zz@h'", "%25"},
	{"[[upstream]]\n»url = 'https://u:12/hunter2@h'", "%2F"},
	{"[[upstream]]\n»url = 'mqtt://h/hunter2'", "never be sent"},
	{"[[upstream]]\n»url = 'mqtt://h:70000'", "1 to 65535"},
	{"[[upstream]]\n»url = ['mqtt://h', 'https://h']", "cannot mix"},
	{"[[upstream]]\n»url = ['mqtt://a:hunter2@h', 'mqtt://i']", "share one login"},
	{"[[upstream]]\nurl = 'mqtt://a:hunter2@h'\n»password = 'hunter2'", "password in the url"},
	{overMQTT + "password = 'hunter2'\n»password_file = 'f'", "remove one"},
	{overMQTT + "»password = ['hunter2']", "must be text"},
	{overMQTT + "protocol = '3.1.1'\n»password = 'hunter2'", "add username"},
	{overMQTT + "»proxy = 'ftp://u:hunter2@h'", "socks5"},
	{overMQTT + "»ca_file = 'ca'", "without TLS"},
	{"[[upstream]]\n»url = 'layover://h/path'", "only ?pin="},
	{"[[upstream]]\n»url = 'layover://a+b:hunter2@h'", "this site's name"},
	{"[[upstream]]\nurl = 'layover://h'\n»username = 'a/b'", "this site's name"},
	{overMQTT + "»gzip = true", "only for HTTP"},
	{overHTTP + "»keepalive = '5s'", "only for MQTT"},
	{overHTTP + "»cert_file = 'c'", "needs key_file"},
	{overHTTP + "format = 'raw'\n»batch_delay = '1s'", "does nothing"},
	{overHTTP + "username = 'u'\n»token_file = 't'", "second Authorization"},
	{overHTTP + "»headers = ['Key: hunter2']", "must be a table"},
	{overHTTP + "»headers = {'Key: hunter2' = 1}", "name"},
	{overHTTP + "[upstream.headers]\nA = 'b'\n»Key = '${LINES}'", "line break"},
	{overHTTP + "»headers = {idempotency-key = 'x'}", "sets the header"},
	{"[[upstream]]\n»url = 'http://h/write?precision=s&p=hunter2'\nformat = 'influx'", "remove precision"},
	{overHTTP + "format = 'influx'\n[[route]]\ntopic = '#'\n»tags = ['site']", "must be a table"},
	{overHTTP + "format = 'influx'\n[[route]]\ntopic = '#'\n»tags = { time = '{1}' }", "itself writes"},
	{overHTTP + "»alpn = ['h2']", "HTTP/1.1"},
	{overMQTT + "»compression = 'zstd'", "only for Kafka"},
	{overKafka + "»topic = 'plant/{2}'", "only ASCII letters"},
	{overKafka + "»topic = ''", "cannot have this name"},
	{overKafka + "»sasl = 'plain'", "without a user name"},
	{overKafka + "»username = 'a'", "needs a password"},
	{overKafka + "»password = 'hunter2'", "needs a user name"},
	{overKafka + "username = 'a'\npassword = 'hunter2'\n»token_file = 't'", "a second login"},
	{"[[upstream]]\n»url = 'kafka://h/readings'", "ends after its port"},
	{"[[upstream]]\n»url = ['kafka://a', 'kafkas://b']", "some seeds have TLS"},

	{overHTTP + "»table = 'messages'", "only for PostgreSQL"},
	{overPostgres + "»table = 'a.b.c'", "a schema and a name"},
	{overPostgres + "»table = '" + strings.Repeat("a", 64) + "'", "63 bytes"},
	{overPostgres + "[[route]]\ntopic = '#'\n»tags = { xmin = '{1}' }", "xmin"},
	{"[[upstream]]\n»url = 'postgres://h/db?password=hunter2'", "use the key password"},
	{"[[upstream]]\n»url = 'postgres://h/db?hunter2'", "only these parameters"},
	{"[[upstream]]\n»url = 'postgres://h/db/table'", "just the database"},
	{"[[upstream]]\n»url = 'postgres://a,b/db'", "a list of URLs"},
	{"[[upstream]]\n»url = 'postgres://h/db?sslmode=on'", "verify-full"},
	{"[[upstream]]\n»url = 'postgres://h/db?sslmode=require;a=b'", "cannot be read"},
	{"[[upstream]]\n»url = 'postgres://h/db?sslmode=verify-ca'", "needs ca_file"},
	{"[[upstream]]\n»url = ['postgres://a/db?sslmode=require', 'postgres://b/db']", "share one sslmode"},
	{"[[upstream]]\nurl = 'postgres://h/db?sslmode=disable'\n»ca_file = 'ca'", "does nothing with sslmode=disable"},

	// Routes
	{overMQTT + "[[route]]\ntopic = 'a'\n»continue = 'yes'", "true or false"},
	{overMQTT + "[[route]]\ntopic = 'a'\n»sample = 10", `such as "500ms"`},
	{overMQTT + "[[route]]\ntopic = 'a'\n»on_change = 'true'", "on_change = true, without quotes"},
	{overMQTT + "[[route]]\ntopic = 'a'\n»on_change = ['state', 1]", "names of fields"},
	{overMQTT + "[[route]]\ntopic = 'a'\n»deadband = '5%'", "deadband = 0.5"},
	{overMQTT + "[[route]]\ntopic = 'a'\n»deadband = -1", "zero or more"},
	{overMQTT + "[[route]]\ntopic = 'a'\n»deadband = nan", "must be a number"},
	{overMQTT + "[[route]]\ntopic = 'a'\n»deadband = {}", "names no field"},
	{overMQTT + "[[route]]\ntopic = 'a'\n[route.deadband]\nrpm = 50\n»oil.bar = true", "the deadband of oil.bar must be a number"},
	{overMQTT + "[[route]]\ntopic = 'spBv1.0/#'\n»sample = '1m'", "Sparkplug"},
	{"[[route]]\ntopic = 'a'\n»[[route]]\nlane = 'b'", "has no topic"},
	{overMQTT + "[[route]]\ntopic = 'a'\n»upstream = 'cloud'", `choose from ["default"]`},
	{overMQTT + "[[route]]\ntopic = 'a'\n»upstream = []", `direction = "local"`},
	{overMQTT + "[[route]]\ntopic = 'spBv1.0/#'\n»keep = 'latest'", "Sparkplug"},
	{overMQTT + "[[route]]\ntopic = 'spBv1.0/#'\n»keep = 'live'", "Sparkplug"},
	{overMQTT + "[[route]]\ntopic = 'a'\n»keep = 'none'", `"all", "latest" or "live"`},
	{overMQTT + "[[route]]\ntopic = 'a'\n»keep = {in = 'live'}", `unknown key "in" in keep`},
	{overMQTT + "[[route]]\ntopic = 'a'\n»keep = {down = 'live'}", `does nothing with direction = "up"`},
	{overMQTT + "[[route]]\ntopic = 'a'\ndirection = 'down'\n»keep.up = 'live'", `does nothing with direction = "down"`},
	{overMQTT + "[[route]]\ntopic = 'a'\ndirection = 'both'\n»keep = {down = 'latest'}", `down must be "all" or "live"`},
	{overMQTT + "[[route]]\ntopic = 'a'\ndirection = 'local'\n»keep = 'live'", "does nothing"},
	{overMQTT + "protocol = '3.1.1'\n[[route]]\n»topic = 'a'\ndirection = 'both'", "would come back"},
	{overHTTP + "[[route]]\ntopic = 'a'\n»direction = 'down'", "not an MQTT upstream"},
	{overMQTT + "»" + overHTTP + "name = 'b'", `topic = "#"`},
}

func TestFaultNamesFileLineAndFix(t *testing.T) {
	for _, fault := range faults {
		before, after, _ := strings.Cut(fault.file, "»")
		prefix := fmt.Sprintf("layover.toml:%d: ", 1+strings.Count(before, "\n"))
		_, err := loadText(before+after, Overrides{})
		got := fmt.Sprint(err)
		if !errors.As(err, new(*Error)) || !strings.HasPrefix(got, prefix) || !strings.Contains(got, fault.want) {
			t.Errorf("%s\ngot  %s\nwant %s... %s", fault.file, got, prefix, fault.want)
		}
		if strings.Contains(got, "hunter2") || strings.Contains(got, "'h'") || strings.Contains(got, "99999") {
			t.Errorf("a secret shows: %s", got)
		}
		t.Log(got)
	}
}

func TestFileOfAbsurdShapeIsRefused(t *testing.T) {
	var manyKeys strings.Builder
	for i := range 100_000 {
		fmt.Fprintf(&manyKeys, "k%d=1\n", i)
	}
	for text, want := range map[string]string{
		manyKeys.String(): ":20001: the file has more than",
		"[" + strings.Repeat("k", 100_000) + "]\n" + manyKeys.String():   ":1: no key is this long",
		"\na" + strings.Repeat(".a", 100_000) + "=1":                     ":2: no key is this long or nested",
		strings.Repeat("[[listener]]\nurl = 'mqtt://localhost:0'\n", 65): ":130: there are more than 64",
	} {
		if _, err := loadText(text, Overrides{}); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func FuzzLoad(f *testing.F) {
	f.Add(readTestFile(f, "testdata/every-key.toml"))
	for _, fault := range faults {
		f.Add(strings.ReplaceAll(fault.file, "»", ""))
	}
	f.Fuzz(func(t *testing.T, text string) {
		c, err := loadText(text, Overrides{})
		if err == nil {
			if c.Routes == nil || len(c.Listeners) == 0 {
				t.Fatalf("got %+v", c)
			}
			return
		}
		fault, ok := errors.AsType[*Error](err)
		if !ok || fault.Line < 1 || fault.Line > 1+strings.Count(text, "\n") || strings.ContainsFunc(err.Error(), unicode.IsControl) {
			t.Fatalf("got %#v", err)
		}
	})
}
