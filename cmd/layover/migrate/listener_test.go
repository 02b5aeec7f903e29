package migrate

import (
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"layover/gateway/config"
)

const (
	serverTLS = "certfile /s.crt\nkeyfile /s.key\n"
	mutualTLS = serverTLS + "cafile /ca.crt\nrequire_certificate true\n"

	passwordPlugin = "plugin /usr/lib/mosquitto_password_file.so\nplugin_opt_password_file /p\n"
)

// access gives each listener with what decides who gets in.
func access(cfg *config.Config) string {
	base := func(path string) string { return strings.TrimSuffix(filepath.Base(path), ".") }
	var all []string
	for _, l := range cfg.Listeners {
		text := l.URL + " "
		if l.AllowAnonymous {
			text += "anonymous "
		}
		if l.ClientCAFile != "" {
			text += base(l.ClientCAFile) + " "
		}
		all = append(all, text+fmt.Sprintf("[%s|%s]", base(l.Auth.PasswordFile), base(l.Auth.ACLFile)))
	}
	return strings.Join(all, " ")
}

func TestListeners(t *testing.T) {
	const separate = "per_listener_settings true\n"
	for _, c := range []struct{ conf, want, line, reason string }{
		{conf: "", want: "mqtt://127.0.0.1:1883 anonymous [|]"},
		{conf: "password_file /p\nallow_anonymous false", want: "mqtt://127.0.0.1:1883 [p|]"},
		{conf: "port 1884\nbind_address LocalHost\npassword_file /p", want: "mqtt://localhost:1884 [p|]"},
		{conf: "listener 1883 # all\npassword_file /p\nacl_file /a", want: "mqtt://[::]:1883 [p|a]"},
		{conf: "listener 1883\nsocket_domain ipv4\nallow_anonymous true", want: "mqtt://0.0.0.0:1883 anonymous [|]"},
		{conf: "listener 8883\n" + serverTLS + "cafile /ca.crt\npassword_file /p", want: "mqtts://[::]:8883 [p|]"},
		{conf: "listener 8883\n" + mutualTLS + "use_identity_as_username true\npassword_file /p", want: "mqtts://[::]:8883 ca.crt [|]"},
		{conf: "listener 8883\n" + mutualTLS + "password_file /p", want: "mqtts://[::]:8883 ca.crt [p|]"},
		{"listener 0 /run/m.sock\nallow_anonymous true", "unix:///run/m.sock anonymous [|]", "listener 0", "group"},
		{conf: "max_connections -1", want: "mqtt://127.0.0.1:1883 anonymous [|]"},
		{"max_connections 50", "mqtt://127.0.0.1:1883 anonymous [|]", "max_connections", "every address"},
		{separate + "allow_anonymous false\npassword_file /p", "mqtt://127.0.0.1:1883 [p|]", "password_file", "every address"},
		{"listener 1\nallow_anonymous true\nuse_username_as_clientid true", "mqtt://[::]:1 anonymous [|]", "use_username_as_clientid", "no user name"},
		{conf: "listener 443\nprotocol websockets\n" + serverTLS + "password_file /p", want: "wss://[::]:443 [p|]"},
		{"listener 80\nprotocol websockets\nallow_anonymous true", "ws://[::]:80 anonymous [|]", "protocol", "allowed_origins"},
		{"listener 80\nprotocol websockets\npassword_file /p\nwebsockets_origin http://a", "ws://[::]:80 [p|]", "websockets_origin", "any origin"},
		{"listener 1883\nallow_anonymous true\nacl_file /a", "mqtt://[::]:1883 anonymous [|a]", "acl_file", "believes no user name"},
		{conf: separate + "listener 1 127.0.0.1\nallow_anonymous true\nlistener 2\npassword_file /p\nacl_file /a",
			want: "mqtt://127.0.0.1:1 anonymous [|] mqtt://[::]:2 [p|a]"},
		{conf: separate + "listener 1\npassword_file /p\nacl_file /a\nlistener 2\npassword_file /p\nacl_file /b", want: "mqtt://[::]:1 [p|a] mqtt://[::]:2 [p|b]"},
		{"allow_anonymous true\nlistener 1\nmax_connections 5\nlistener 2", "mqtt://[::]:1 anonymous [|] mqtt://[::]:2 anonymous [|]", "max_connections", "all listeners"},

		{conf: "listener 1\n" + passwordPlugin + "global_plugin /usr/lib/mosquitto_acl_file.so\nplugin_opt_acl_file /a", want: "mqtt://[::]:1 [p|a]"},
		{conf: `plugin_load users C:\Program Files\mosquitto\mosquitto_password_file.dll` + "\nplugin_opt_password_file /p\n" +
			"listener 1\nplugin_use users\nlistener 2\nlistener_allow_anonymous true", want: "mqtt://[::]:1 [p|] mqtt://[::]:2 anonymous [|]"},
		{conf: "plugin /usr/lib/mosquitto_persist_sqlite.so\nplugin_opt_sync full", want: "mqtt://127.0.0.1:1883 anonymous [|]"},
		{"plugin /usr/lib/mosquitto_sparkplug_aware.so", "mqtt://127.0.0.1:1883 anonymous [|]", "plugin", "rebirth"},
		{separate + "listener 1\npassword_file /p\nlistener 2", "mqtt://[::]:1 [p|]", "listener 2", "lets nobody in"},
		{"allow_anonymous true\nlistener 1 0.0.0.0\nlistener 1 ::", "mqtt://0.0.0.0:1 anonymous [|]", "listener 1 ::", "IPv4 too"},
	} {
		result, cfg := migrated(t, c.conf)
		if got := access(cfg); got != c.want {
			t.Errorf("%q\ngot  %s\nwant %s", c.conf, got, c.want)
		}
		if c.line != "" {
			wantReview(t, result.Notes, c.line, c.reason)
		} else if review := needingReview(result.Notes); len(review) > 0 {
			t.Errorf("%q should need no review: %q", c.conf, review)
		}
	}
}

func TestAListenerThatWouldBeMoreOpenIsLeftOut(t *testing.T) {
	const identity = "use_identity_as_username true\n"
	for conf, culprit := range map[string]string{
		"mount_point guests/":                        "mount_point",
		"bind_interface eth1":                        "bind_interface",
		"socket_domain ipv6":                         "socket_domain",
		"psk_hint site":                              "psk_hint",
		"auth_plugin /dynsec.so":                     "auth_plugin",
		"certfile /s.crt":                            "certfile",
		"use_username_as_clientid true\nacl_file /a": "use_username_as_clientid",
		serverTLS + identity:                         "use_identity_as_username",
		"plugin /usr/lib/mosquitto_password_file.so\nplugin_opt_password_file /q": "plugin",
	} {
		risky := "per_listener_settings true\nlistener 2\npassword_file /p\n" + conf
		result, cfg := migrated(t, risky, "listener 1\npassword_file /p")
		wantReview(t, result.Notes, culprit, "left out")
		if got := access(cfg); got != "mqtt://[::]:1 [p|]" {
			t.Errorf("%q gives %s", conf, got)
		}

		// A result with no listener would get layover's default one, which is open to anyone on the machine.
		_, err := migrateText(t, risky)
		if refusal, ok := errors.AsType[*Error](err); ok {
			wantReview(t, refusal.Notes, culprit, "left out")
		} else {
			t.Errorf("%q alone gives %v", conf, err)
		}
	}
}

func TestAPluginThatCannotBeCarriedOverComesWithAdvice(t *testing.T) {
	for library, advice := range map[string]string{
		"mosquitto_dynamic_security.so": "mosquitto_ctrl dynsec", "go-auth.so": "Home Assistant", "own.so": "remove it from a copy",
	} {
		_, err := migrateText(t, "listener 1883\nauth_plugin /usr/lib/"+library+"\nauth_opt_secret hunter2")
		if err == nil || !strings.Contains(err.Error(), advice) || !strings.Contains(err.Error(), "layover passwd") || strings.Contains(err.Error(), "auth_opt") {
			t.Errorf("%s gives %v", library, err)
		}
	}
}

func TestLimits(t *testing.T) {
	_, cfg := migrated(t, "max_connections 50", "message_size_limit 268435455", "max_packet_size 9000000")
	if l := cfg.Limits; l.MaxConnections != 50 || l.MaxMessageSize != 9000000 {
		t.Errorf("the limits are %+v", l)
	}
	_, cfg = migrated(t, "sys_interval 0", "message_size_limit 0")
	if cfg.SysInterval != 0 || cfg.Limits.MaxMessageSize != 255<<20 {
		t.Errorf("with no $SYS and no limit, got %v and %d", cfg.SysInterval, cfg.Limits.MaxMessageSize)
	}
}

func TestSessionsExpireAsTheyDid(t *testing.T) {
	const day = 24 * time.Hour
	for given, want := range map[string]time.Duration{
		"90s": 90 * time.Second, "36h": 36 * time.Hour, "14d # a fortnight": 14 * day, "2w": 14 * day, "2m": 60 * day, "10y": 3650 * day,
		"11y": 0, "14": 0, "d": 0, "0d": 0, "-1d": 0, "1.5h": 0, "99999999999y": 0,
	} {
		result, cfg := migrated(t, "persistent_client_expiration "+given)
		if got := cfg.Limits.SessionExpiry; got != want || (len(result.Notes) > 0) != (want == 0) {
			t.Errorf("%s became %v, with the notes %v", given, got, result.Notes)
		}
	}
}
