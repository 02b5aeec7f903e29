package migrate

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	mqttuplink "layover/gateway/uplink/mqtt"

	"golang.org/x/text/encoding/unicode"

	"layover/gateway/route"
)

const bridge = "connection cloud\naddress broker.example.com\n"

func TestEveryLineIsCarriedOrListedWithItsPlace(t *testing.T) {
	dir := t.TempDir()
	main := write(t, filepath.Join(dir, "mosquitto.conf"), "# Stock\n\npid_file /run/m.pid\npersistence true\ninclude_dir "+dir+"/conf.d\n")
	write(t, filepath.Join(dir, "conf.d", "a.conf"), "listener 1883\nallow_anonymous false\nfrobnicate hunter2\n")
	write(t, filepath.Join(dir, "conf.d", "B.conf"), "allow_anonymous true\n"+bridge+"topic a/#\nlocal_password hunter2\ninclude_dir /nowhere\n")
	write(t, filepath.Join(dir, "conf.d", "c.conf.dpkg-old"), "listener 1884\n")
	result, err := File(main, on20(Always(Keep)))
	if err != nil {
		t.Fatal(err)
	}
	var places []string
	for _, note := range result.Notes {
		places = append(places, fmt.Sprintf("%s:%d", filepath.Base(note.File), note.Line))
		if !strings.Contains(result.TOML, note.String()) || strings.Contains(note.String(), "hunter2") {
			t.Errorf("the note %q is not in the result, or shows a secret", note)
		}
	}
	if want := []string{"mosquitto.conf:3", "mosquitto.conf:4", "a.conf:2", "a.conf:3", "B.conf:5", "B.conf:6"}; !slices.Equal(places, want) {
		t.Errorf("listed %q, wanted %q", places, want)
	}
	if listeners := load(t, result).Listeners; len(listeners) != 1 || !listeners[0].AllowAnonymous {
		t.Errorf("B.conf should come after a.conf, and alone with it; the listeners are %+v", listeners)
	}
}

func TestABridgeKeepsItsSettings(t *testing.T) {
	result, cfg := migrated(t, "connection Plant_7/east  # the old one", "addresses a.example.com:8883 2001:db8::1:8884 b.example.com # spare",
		"bridge_cafile /etc/ca.pem", "bridge_certfile /etc/my cert.pem", "bridge_keyfile /etc/key.pem", "bridge_alpn x-amzn-mqtt-ca",
		"bridge_protocol_version mqttv31", "clientid gateway 7", "username site", `remote_password p"a\ss # word`,
		"keepalive_interval 30", "bridge_outgoing_retain false", "topic # out 1")
	u := cfg.Upstreams[0]
	got := fmt.Sprintln(u.Name, u.URLs, u.Settings.(*mqttuplink.Settings).Protocol, u.Settings.(*mqttuplink.Settings).ClientID, u.Username, string(u.Password), u.Settings.(*mqttuplink.Settings).Keepalive, u.Settings.(*mqttuplink.Settings).Retain, u.Dial.ALPN, filepath.Base(u.Dial.CertFile))
	want := fmt.Sprintln("Plant_7-east", "[mqtts://a.example.com:8883 mqtts://[2001:db8::1]:8884 mqtts://b.example.com:1883]",
		`3.1 gateway 7 site p"a\ss # word`, 30*time.Second, "false [x-amzn-mqtt-ca] my cert.pem")
	if got != want || len(result.Notes) > 0 {
		t.Errorf("got  %swant %sand no notes, but they are %q", got, want, result.Notes)
	}

	_, cfg = migrated(t, bridge, "topic a/#")
	if m := cfg.Upstreams[0].Settings.(*mqttuplink.Settings); m.Protocol != "auto" || m.ClientID != "mast.cloud" || !m.Retain {
		t.Errorf("Mosquitto's defaults became %+v", m)
	}
}

func TestTheSameTopicsGoBothWaysOnEveryProtocol(t *testing.T) {
	for lines, want := range map[string]string{
		"topic # both": "auto, as a bridge true, with echoes true",
		"topic # both\nbridge_protocol_version mqttv31": "3.1, as a bridge true, with echoes true",
		"topic # both\nbridge_protocol_version mqttv50": "5, as a bridge false, with echoes false",
		"topic # both\ntry_private false":               "3.1.1, as a bridge false, with echoes true",
		"topic a out\ntopic b in":                       "auto, as a bridge true, with echoes false",
		"topic a out\ntry_private false":                "auto, as a bridge false, with echoes false",
	} {
		result, cfg := migrated(t, bridge, lines)
		m := cfg.Upstreams[0].Settings.(*mqttuplink.Settings)
		if got := fmt.Sprintf("%s, as a bridge %v, with echoes %v", m.Protocol, m.TryPrivate, m.AcceptEchoes); got != want || len(result.Notes) > 0 {
			t.Errorf("%q gives %s, with the notes %q", lines, got, result.Notes)
		}
	}
}

func TestNotifications(t *testing.T) {
	for lines, want := range map[string]string{
		"":                    "$SYS/broker/connection/mast.cloud/state false",
		"remote_clientid gw7": "$SYS/broker/connection/gw7/state false",
		"notification_topic a b\nnotifications_local_only true": "a b true",
		"notification_topic a\nnotifications false":             " false",
		"notification_topic {hostname}":                         " false",
	} {
		_, cfg := migrated(t, bridge, "topic a out 1", lines)
		if m := cfg.Upstreams[0].Settings.(*mqttuplink.Settings); fmt.Sprint(m.NotificationTopic, " ", m.NotificationsLocalOnly) != want {
			t.Errorf("%q gives %+v", lines, m)
		}
	}
}

func TestSystemTopicsGoUpOnlyUnderAnotherName(t *testing.T) {
	result, cfg := migrated(t, bridge, `topic # out 1 $SYS/broker/clients/ site/`, "topic $SYS/broker/uptime out 1", `topic $SYS/# out 1 "" all/`)
	wantReview(t, result.Notes, "topic $SYS/broker/uptime", "remote prefix")
	wantReview(t, result.Notes, "topic $SYS/#", "$SYS/broker/#")
	clients, uptime := cfg.Routes.Up(route.Publish{Topic: "$SYS/broker/clients/total"}), cfg.Routes.Up(route.Publish{Topic: "$SYS/broker/uptime"})
	if len(clients) != 1 || clients[0].Topic != "site/total" || len(uptime) > 0 {
		t.Errorf("got:\n%s", result.TOML)
	}
}

func TestALineThatChangesBehaviourIsNeverListedAsHarmless(t *testing.T) {
	// Each has a value with which Mosquitto does what layover does, if there is one, and then one with which it does not.
	for key, values := range map[string][2]string{
		"persistence": {"true", "false"}, "log_dest": {"syslog", "topic"}, "queue_qos0_messages": {"false", "true"},
		"max_queued_messages": {"0", "10"}, "max_queued_bytes": {"0", "4096"}, "max_inflight_messages": {"20", "1"}, "max_inflight_bytes": {"0", "512"},
		"allow_duplicate_messages": {"false", "true"}, "allow_zero_length_clientid": {"true", "false"}, "auto_id_prefix": {"", "dev-"},
		"memory_limit": {"0", "1000000"}, "global_max_clients": {"-1", "5"}, "max_keepalive": {"65535", "60"}, "max_qos": {"2", "1"},
		"upgrade_outgoing_qos": {"false", "true"}, "retain_available": {"true", "false"}, "check_retain_source": {"false", "true"},
		"max_topic_alias": {"10", "1000"}, "dhparamfile": {"", "/dh.pem"}, "ciphers": {"", "AES128-SHA"}, "http_dir": {"", "/www"},
		"restart_timeout": {"5 30", "10 600"}, "round_robin": {"false", "true"}, "start_type": {"automatic", "lazy"},
		"bridge_tls_version": {"tlsv1.2", "tlsv1.3"}, "bridge_ciphers": {"", "AES128-SHA"}, "bridge_insecure": {"false", "true"},
		"bridge_session_expiry_interval": {"0", "3600"}, "bridge_max_packet_size": {"0", "1024"}, "topic": {"b out 1", "b out 2"},
		"persistent_client_expiration": {"1y", "11y"},
	} {
		for i, value := range values {
			if value == "" {
				continue
			}
			result, _ := migrated(t, "listener 1883\nallow_anonymous true\nconnection c\naddress a b\nbridge_cafile /ca\ntopic a out 1", key+" "+value)
			if review := needingReview(result.Notes); len(review) != i {
				t.Errorf("%s %s has the notes %q", key, value, result.Notes)
			}
		}
	}
}

func TestABridgeThatWouldBeLessSafeIsLeftOut(t *testing.T) {
	for line, reason := range map[string]string{
		"bridge_psk deadbeef":        "TLS-PSK",
		"remote_clientid {hostname}": "as it stands",
		"remote_username ${HOME}":    "as it stands",
	} {
		result, cfg := migrated(t, bridge, "topic #", line)
		wantReview(t, result.Notes, strings.Fields(line)[0], reason)
		if len(cfg.Upstreams) > 0 || len(needingReview(result.Notes)) != 4 || strings.Contains(result.TOML, "deadbeef") {
			t.Errorf("with %s, all four lines should be listed and nothing forwarded:\n%s", line, result.TOML)
		}
	}
}

func TestABridgesDirectoryOfAuthorities(t *testing.T) {
	dir := t.TempDir()
	for capath, want := range map[string]string{dir: dir, "/etc/ssl/certs/": ""} {
		_, cfg := migrated(t, bridge, "topic #", "bridge_capath "+capath)
		if u := cfg.Upstreams[0]; u.Dial.CAFile != want || u.URLs[0].Scheme != "mqtts" {
			t.Errorf("%s became %v with ca_file %q", capath, u.URLs, u.Dial.CAFile)
		}
	}
}

func TestHowAFileIsSavedDoesNotMatter(t *testing.T) {
	const clean = "listener 1883\nallow_anonymous true\n" + bridge + "remote_username u\nremote_password p\ntopic # out 1 \"\" site/\n"
	settings := func(text string) string {
		result, _ := migrated(t, text)
		_, rest, _ := strings.Cut(result.TOML, "\n")
		return rest
	}
	wide, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)
	if err != nil {
		t.Fatal(err)
	}
	for name, text := range map[string]string{
		"CRLF": strings.ReplaceAll(clean, "\n", "\r\n"), "BOM": "\ufeff" + clean, "UTF-16": wide, "tabs": strings.ReplaceAll(clean, " ", "\t"),
		"blanks": strings.ReplaceAll(clean, "\n", " \t\n\n  "), "Latin-1 comment": "  # K\xfcche\n" + clean,
	} {
		if got := settings(text); got != settings(clean) {
			t.Errorf("%s gives:\n%s", name, got)
		}
	}
}

func TestWhatMosquittoWouldRefuseIsAnErrorWithItsLine(t *testing.T) {
	for text, want := range map[string]string{
		"\ntopic a":                         ":2: topic belongs to a bridge",
		"connection c\ntopic a":             ":1: this bridge has no address",
		"connection c\naddress u:hunter2@h": ":2: each address must be",
		bridge + "topic a sideways":         ":3: the direction",
		bridge + "topic a out 3":            ":3: the QoS",
		bridge + `topic # out 0 "" site`:    `:3: "site#" is not a topic filter`,
		bridge + `topic "" out 0 a ""`:      `:3: "" is not a topic filter`,
		"listener http":                     ":1: the port",
		"allow_anonymous yes":               ":1: allow_anonymous must be true or false",
		"password_file":                     ":1: password_file has no value",
		"include_dir /no/such/place":        ":1: cannot list",
		"alice:$7$101$hunter2":              ":1: this is not a Mosquitto setting",
		"password_file /K\xfcche":           ":1: this is not UTF-8",
		strings.Repeat("user a\n", 2001):    ":2001: there are more than",
		strings.Repeat("#", 1<<20+1):        ": cannot read it: it is larger than 1 MiB",
	} {
		_, err := migrateText(t, text)
		if _, ours := errors.AsType[*Error](err); !ours || !strings.Contains(err.Error(), "mosquitto.conf"+want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%.40q: got %v, wanted %s", text, err, want)
		}
	}
}

func FuzzAnyResultLoads(f *testing.F) {
	f.Add("listener 1883 0.0.0.0\nallow_anonymous true\nmax_connections 5\nmessage_size_limit 100\n" + bridge + "topic # both 2 a/ b/\ntopic x in 0 \"\" $y/\n")
	f.Add("per_listener_settings true\nport 1\npassword_file p\nlistener 2 h\nprotocol websockets\nwebsockets_origin http://a\ncertfile c\nkeyfile k\n" +
		"cafile a\nrequire_certificate true\nuse_identity_as_username true\nacl_file a\n")
	f.Add(bridge + "username u\npassword p\nclientid c\nbridge_cafile a\nbridge_alpn m\nkeepalive_interval 1\ntopic spBv1.0/+/NDATA/#\n" + bridge + "topic +/a in\n")
	f.Add("plugin_load p /mosquitto_password_file.so\nplugin_opt_password_file p\nlistener 0 /s\nplugin_use p\nsys_interval 0\n" +
		bridge + "notification_topic n\ntry_private false\ntopic \"a b/#\" both 1\n")
	dir := f.TempDir()
	f.Fuzz(func(t *testing.T, text string) {
		lines, err := parse("mosquitto.conf", text)
		if err != nil {
			return
		}
		if result, err := translate("mosquitto.conf", lines, on20(Always(Drop))); err == nil {
			if _, err := loadIn(t, dir, result); err != nil {
				t.Fatalf("%v in:\n%s", err, result.TOML)
			}
		}
	})
}
