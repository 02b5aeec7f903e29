package service

import (
	"maps"
	"strings"
	"testing"

	"layover/packaging"
)

func text(t *testing.T, platform string, paths Paths) string {
	t.Helper()
	c, err := definition(platform, paths)
	if err != nil {
		t.Fatal(err)
	}
	key := map[string]string{systemd: "SystemdScript", openRC: "OpenRCScript", procd: "SysvScript"}[platform]
	return c.Option[key].(string)
}

func TestInstallerAndPackageHaveOneUnit(t *testing.T) {
	if got := text(t, systemd, packaged); got != packaging.SystemdUnit {
		t.Errorf("the installer's unit is\n%s", got)
	}
}

func TestDefinitionsNameTheGivenPaths(t *testing.T) {
	paths := Paths{Executable: "/opt/my tools/layover", ConfigFile: "/srv/bâteau/site.toml", DataDir: "/mnt/usb/layover"}
	for _, platform := range []string{systemd, openRC, procd} {
		got := text(t, platform, paths)
		for _, want := range []string{`"` + paths.Executable + `"`, `run --config "` + paths.ConfigFile + `"`, EnvironmentFile} {
			if !strings.Contains(got, want) {
				t.Errorf("%s lacks %s", platform, want)
			}
		}
		// The library would take braces for a placeholder.
		for _, unwanted := range []string{packaged.Executable, packaged.ConfigFile, "{{"} {
			if strings.Contains(got, unwanted) {
				t.Errorf("%s has %s", platform, unwanted)
			}
		}
	}
}

func TestDataDirInAReadOnlyTreeIsMadeWritable(t *testing.T) {
	for dir, want := range map[string]bool{"/etc/layover/data": true, "/usr/local/var/layover": true, "/usrdata": false} {
		paths := packaged
		paths.DataDir = dir
		if got := strings.Contains(text(t, systemd, paths), "\nReadWritePaths=\""+dir+"\"\n"); got != want {
			t.Errorf("%s: ReadWritePaths is %v, want %v", dir, got, want)
		}
	}
}

func TestPathsThatWouldChangeMeaningAreRefused(t *testing.T) {
	for _, bad := range []string{
		"/a%nb", "/a$b", `/a"b`, "/a'b", "/a`b", `/a\b`, "/a\nUser=root", "/a{{b}}", "/a;b", "/a\xff", "/tmp/a", "/var/tmp",
	} {
		for _, paths := range []Paths{{bad, "/b", "/c"}, {"/a", bad, "/c"}, {"/a", "/b", bad}} {
			if _, err := definition(systemd, paths); err == nil {
				t.Errorf("%q is accepted", paths)
			}
		}
	}
}

func TestSystemdStatus(t *testing.T) {
	for properties, want := range map[string]Status{
		"LoadState=not-found ActiveState=inactive FragmentPath=":                  {State: NotInstalled},
		"ActiveState=active FragmentPath=/lib/systemd/system/layover.service":     {State: Running, Packaged: true},
		"ActiveState=failed FragmentPath=/usr/lib/systemd/system/layover.service": {State: Failed, Packaged: true},
		"ActiveState=inactive FragmentPath=/etc/systemd/system/layover.service":   {State: Stopped},
		"ActiveState=reloading SubState=reload":                                   {State: Running},
		"ActiveState=activating SubState=start":                                   {State: Starting},
		"ActiveState=activating SubState=auto-restart":                            {State: Restarting},
		"ActiveState=deactivating SubState=stop-sigterm":                          {State: Stopping},
	} {
		if got := systemdStatus(strings.ReplaceAll(properties, " ", "\n")); got != want {
			t.Errorf("%s: got %+v, want %+v", properties, got, want)
		}
	}
}

func TestParseEnvironment(t *testing.T) {
	got := parseEnvironment("# A=0\nA=1 \r\n\n  B='two $words'\nC=\"x=y\"\nD=\nE='\nA=last")
	want := map[string]string{"A": "last", "B": "two $words", "C": "x=y", "D": "", "E": "'"}
	if !maps.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
