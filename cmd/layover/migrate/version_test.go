package migrate

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"layover/gateway/route"
	"layover/internal/testrig/mqtttest"
)

func TestTheVersionDecidesWhatAFileMeans(t *testing.T) {
	const v14, v16 Version = 104, 106
	dir := t.TempDir()
	whole, partial := write(t, filepath.Join(dir, "whole"), "pattern read a/%u/#\n"), write(t, filepath.Join(dir, "partial"), "pattern deny a/dev-%c\n")
	for _, c := range []struct {
		named, installed Version
		conf, want       string
	}{
		{0, v16, "", "mqtt://[::]:1883 anonymous"},
		{0, 0, "", "mqtt://127.0.0.1:1883 anonymous"},
		{v16, Version20, "listener 1", "mqtt://[::]:1 anonymous"},
		{Version20, v16, "listener 1", "--mosquitto-version 1.6"},
		{0, 0, "listener 1", "lets nobody in"},
		{v16, 0, "listener 1\npassword_file /p", "mqtt://[::]:1 [p|]"},
		{v14, 0, "listener 1\npassword_file /p", "mqtt://[::]:1 anonymous [p|]"},
		{0, v16, "listener 1\n" + bridge + "topic a\nlocal_cleansession false", "Mosquitto 2.0 lets nobody in"},
		{Version20, 0, passwordPlugin, ":1: this line needs Mosquitto 2.1"},

		{0, Version20, "acl_file " + partial, "whole levels false, 267386880 bytes"},
		{Version21, Version20, "acl_file " + partial, "whole levels true, 2000000 bytes"},
		{0, Version20, passwordPlugin + "acl_file " + partial, "whole levels true"},
		{0, 0, "acl_file " + whole, "whole levels false"},
		{0, 0, "acl_file " + partial, `"a/dev-%c" in this ACL file means one thing`},
	} {
		var got string
		result, err := File(write(t, filepath.Join(dir, "m.conf"), c.conf), Options{Decide: Always(Keep), Named: c.named, Installed: c.installed})
		if err != nil {
			got = err.Error()
		} else {
			cfg := load(t, result)
			got = fmt.Sprintf("%s, whole levels %v, %d bytes", access(cfg), strings.Contains(result.TOML, "whole_level_patterns = true"), cfg.Limits.MaxMessageSize)
		}
		if !strings.Contains(got, c.want) {
			t.Errorf("%q, named %v and installed %v, gives %s\nwant %s", c.conf, c.named, c.installed, got, c.want)
		}
	}
}

func TestQuotedTopics(t *testing.T) {
	result, cfg := migrated(t, bridge, `topic "living room/#" out 1 "" site/ # the lot`)
	if up := cfg.Routes.Up(route.Publish{Topic: "living room/lamp"}); len(up) != 1 || up[0].Topic != "site/living room/lamp" || len(result.Notes) > 0 {
		t.Errorf("got:\n%s", result.TOML)
	}
	result, cfg = migrated(t, bridge, `topic "hall" out 1`)
	wantReview(t, result.Notes, "topic", "quotes as part of the topic")
	if len(cfg.Routes.Up(route.Publish{Topic: "hall"})) > 0 {
		t.Errorf("Mosquitto 2.0 does not forward that:\n%s", result.TOML)
	}
}

func TestParseVersion(t *testing.T) {
	for text, want := range map[string]Version{"1.6": 106, "2.0.11": Version20, "v2.1": Version21, "2": 0, "3.0": 0, "": 0, "2.x": 0} {
		if got, err := ParseVersion(text); got != want || (err != nil) != (want == 0) {
			t.Errorf("%q gives %v and %v", text, got, err)
		}
	}
}

func TestTheInstalledVersionIsFound(t *testing.T) {
	log := mqtttest.StartMosquitto(t).Log()
	if got := Installed(t.Context()); !strings.Contains(log, "mosquitto version "+got.String()+".") {
		t.Errorf("found %v, and it logs:\n%s", got, log)
	}
}
