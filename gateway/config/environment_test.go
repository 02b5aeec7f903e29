package config

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"layover/internal/testrig"
)

// loadWithVariables takes NAME=value, and has no file unless the options name one.
func loadWithVariables(t *testing.T, o Options, variables ...string) (*Config, error) {
	o.Overrides.DataDir = t.TempDir()
	o.LookupEnv = func(name string) (string, bool) {
		for _, variable := range variables {
			if value, found := strings.CutPrefix(variable, name+"="); found {
				return value, true
			}
		}
		return "", false
	}
	return load(o, filepath.Join(t.TempDir(), "missing.toml"), readConfig)
}

func TestVariablesStandInForAFile(t *testing.T) {
	variables := []string{
		"LAYOVER_UPSTREAM=mqtt://a.example mqtt://b.example", "LAYOVER_LISTEN=mqtt://0.0.0.0:1883  ws://0.0.0.0:9001\n",
		"LAYOVER_DEVICE_USER=pump", "LAYOVER_DEVICE_PASSWORD= ${two} words", "LAYOVER_OFFICE=true", "LAYOVER_ADMIN_LISTEN=0.0.0.0:8383",
		"LAYOVER_ALLOW_ANONYMOUS=",
	}
	c := testrig.Value(loadWithVariables(t, Options{}, variables...))
	if len(c.Upstreams[0].URLs) != 2 || len(c.Listeners) != 2 || c.Listeners[0].AllowAnonymous ||
		c.Login != (Login{"pump", " ${two} words"}) || !c.Office.Declared || c.Admin.Listen != "0.0.0.0:8383" {
		t.Errorf("got %+v", c)
	}

	flags := Overrides{Upstream: []string{"mqtt://c.example"}, Listen: []string{"mqtt://127.0.0.1:1"}}
	c = testrig.Value(loadWithVariables(t, Options{Overrides: flags}, variables...))
	if c.Upstreams[0].URLs[0].Host != "c.example" || len(c.Listeners) != 1 || c.Listeners[0].AllowAnonymous {
		t.Errorf("with flags, got %+v", c)
	}

	file := filepath.Join(t.TempDir(), "layover.toml")
	testrig.Must(t, os.WriteFile(file, nil, 0o600))
	c = testrig.Value(loadWithVariables(t, Options{Path: file}, variables...))
	if len(c.Upstreams) != 0 || c.Listeners[0].URL != defaultListener || c.Login != (Login{}) || c.Office.Declared {
		t.Errorf("with a file, got %+v", c)
	}
}

func TestAVariableAtFaultIsNamed(t *testing.T) {
	const open = "LAYOVER_LISTEN=mqtt://0.0.0.0:1883"
	for want, variables := range map[string][]string{
		"has no authentication; set LAYOVER_DEVICE_USER":    {open, "LAYOVER_ALLOW_ANONYMOUS=false"},
		"LAYOVER_ALLOW_ANONYMOUS: it must be true or false": {open, "LAYOVER_ALLOW_ANONYMOUS=no way"},
		"LAYOVER_DEVICE_USER: set LAYOVER_DEVICE_PASSWORD":  {open, "LAYOVER_DEVICE_USER=pump", "LAYOVER_DEVICE_PASSWORD="},
		"LAYOVER_DEVICE_PASSWORD: set LAYOVER_DEVICE_USER":  {open, "LAYOVER_DEVICE_PASSWORD=s3cret"},
		"LAYOVER_DEVICE_USER: ":                             {open, "LAYOVER_DEVICE_USER=a:b", "LAYOVER_DEVICE_PASSWORD=s3cret"},
		"LAYOVER_UPSTREAM: ":                                {"LAYOVER_UPSTREAM=gopher://me:s3cret@example.com"},
		"LAYOVER_UPSTREAM: put spaces":                      {"LAYOVER_UPSTREAM=https://a.example/in,https://b.example/in"},
		"LAYOVER_LISTEN: put spaces":                        {"LAYOVER_LISTEN=mqtt://127.0.0.1:1883, ws://127.0.0.1:9001"},
		"LAYOVER_ADMIN_LISTEN: ":                            {"LAYOVER_ADMIN_LISTEN=8383"},
	} {
		_, err := loadWithVariables(t, Options{}, variables...)
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "s3cret") {
			t.Errorf("%q gave %v, want %q", variables, err, want)
		}
	}
}
