//go:build release && linux

// These tests try what packaging/build has put in dist/, or in LAYOVER_DIST.
package test

import (
	"cmp"
	"debug/elf"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"layover/internal/load"
	"layover/internal/testrig/gatewaytest"
	"layover/internal/testrig/mqtttest"
)

func TestMain(m *testing.M) {
	// Each test chooses its program by the directory that it runs in.
	os.Setenv("LAYOVER_BINARY", "./layover")
	gatewaytest.Main(m)
}

// emulators have the oldest processor that each build is for.
var emulators = map[string][]string{
	"amd64": {"qemu-x86_64-static", "-cpu", "qemu64"},
	"arm64": {"qemu-aarch64-static", "-cpu", "cortex-a53"},
	"armv7": {"qemu-arm-static", "-cpu", "cortex-a7"},
	"armv6": {"qemu-arm-static", "-cpu", "arm1176"},
}

// artifact is the one file of the release that matches.
func artifact(t *testing.T, pattern string) string {
	t.Helper()
	pattern, _ = filepath.Abs(filepath.Join(cmp.Or(os.Getenv("LAYOVER_DIST"), "../../dist"), pattern))
	matches, _ := filepath.Glob(pattern)
	if len(matches) != 1 {
		t.Fatalf("%d files match %s; run packaging/build first", len(matches), pattern)
	}
	return matches[0]
}

// run runs a program that must succeed, and returns all that it printed.
func run(t *testing.T, program string, args ...string) string {
	t.Helper()
	output, err := exec.Command(mqtttest.Require(t, program), args...).CombinedOutput()
	if err != nil {
		t.Fatalf("%s %q: %v\n%s", program, args, err, output)
	}
	return string(output)
}

// unpack returns a directory with the contents of an architecture's tarball.
func unpack(t *testing.T, arch string) string {
	t.Helper()
	dir := t.TempDir()
	run(t, "tar", "-xf", artifact(t, "layover_*_linux_"+arch+".tar.gz"), "-C", dir, "--strip-components=1")
	return dir
}

// inDir is a gatewaytest wrapper for the program in dir.
func inDir(dir string, wrapper ...string) []string {
	return append([]string{"env", "-C", dir}, wrapper...)
}

// mainJob publishes with the upstream down, kills the gateway, calls meanwhile, and starts the gateway and the upstream.
// All must arrive, unchanged and in order.
func mainJob(t *testing.T, g *gatewaytest.Gateway, upstream *mqtttest.Mosquitto, meanwhile func()) {
	t.Helper()
	const devices, each = 4, 50
	g.Start()
	want, publisher := map[string][]string{}, mqtttest.Record(t, g.Addr)
	for n := range devices * each {
		topic, payload := fmt.Sprint("devices/", n%devices), string(load.Reading(n%devices, n))
		publisher.Publish(topic, payload, false)
		want[topic] = append(want[topic], payload)
	}
	g.Kill()
	meanwhile()

	upstream.Start()
	receiver := upstream.Subscribe("devices/#")
	g.Start()
	got := map[string][]string{}
	for _, message := range receiver.Wait(devices * each) {
		got[message.Topic] = append(got[message.Topic], string(message.Payload))
	}
	for topic := range want {
		if !slices.Equal(got[topic], want[topic]) {
			t.Errorf("%s: got %q, want %q", topic, got[topic], want[topic])
		}
	}
	g.Stop()
}

func TestMainJobWithinAndAcrossArchitectures(t *testing.T) {
	t.Parallel()
	wrappers := map[string][]string{}
	for arch, emulator := range emulators {
		mqtttest.Require(t, emulator[0])
		wrappers[arch] = inDir(unpack(t, arch), emulator...)
	}
	for _, c := range []struct{ writer, reader string }{
		{"armv6", "armv6"}, {"armv7", "armv7"}, {"arm64", "arm64"},
		{"amd64", "armv6"}, {"armv6", "arm64"}, {"arm64", "armv7"}, {"armv7", "amd64"},
	} {
		t.Run(c.writer+" then "+c.reader, func(t *testing.T) {
			t.Parallel()
			upstream := mqtttest.NewMosquitto(t)
			g := gatewaytest.New(t, gatewaytest.Upstream(upstream.URL))
			g.Wrapper = wrappers[c.writer]
			mainJob(t, g, upstream, func() { g.Wrapper = wrappers[c.reader] })
		})
	}
}

func TestGoInstallFromAFreshClone(t *testing.T) {
	t.Parallel()
	clone, bin := t.TempDir(), t.TempDir()
	run(t, "git", "clone", "--quiet", "../..", clone)
	// With the release's flags, what it compiled is in the cache.
	run(t, "env", "-C", clone, "GOBIN="+bin, "CGO_ENABLED=0", "GOFLAGS=-trimpath -gcflags=all=-dwarf=false", "go", "install", "./cmd/layover")
	if err := os.RemoveAll(clone); err != nil {
		t.Fatal(err)
	}
	upstream := mqtttest.NewMosquitto(t)
	g := gatewaytest.New(t, gatewaytest.Upstream(upstream.URL))
	g.Wrapper = inDir(bin)
	mainJob(t, g, upstream, func() {})
}

func TestChecksumsCoverEveryFile(t *testing.T) {
	dist := filepath.Dir(artifact(t, "SHA256SUMS"))
	checked := run(t, "env", "-C", dist, "sha256sum", "--check", "--strict", "SHA256SUMS")
	files, _ := filepath.Glob(filepath.Join(dist, "layover_*"))
	for _, file := range files {
		if !strings.Contains(checked, filepath.Base(file)+": ") {
			t.Errorf("%s has no checksum", file)
		}
	}
}

func TestBinariesAreStaticAndKnowTheirVersion(t *testing.T) {
	for arch, emulator := range emulators {
		path := artifact(t, "layover_*_linux_"+arch)
		binary, err := elf.Open(path)
		if err != nil {
			t.Fatal(err)
		}
		if slices.ContainsFunc(binary.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP || p.Type == elf.PT_DYNAMIC }) {
			t.Errorf("%s is not static", path)
		}
		binary.Close()
		version := strings.Split(filepath.Base(path), "_")[1]
		if said := run(t, emulator[0], slices.Concat(emulator[1:], []string{path, "version"})...); !strings.Contains(said, " "+version+" ") {
			t.Errorf("%s says %q", path, said)
		}
	}
}

func TestManualAndLicencesAreWhole(t *testing.T) {
	dir := unpack(t, "armv6")
	manual := run(t, "zcat", filepath.Join(dir, "layover.1.gz"))
	for _, command := range []string{"run", "status", "service install", "parked retry"} {
		if !strings.Contains(manual, "\n.SS layover "+command+"\n") {
			t.Errorf("the manual lacks %q", command)
		}
	}

	licences := run(t, "cat", filepath.Join(dir, "THIRD-PARTY-LICENSES"))
	linked := regexp.MustCompile(`\tdep\t(\S+)\t(\S+)`).FindAllStringSubmatch(run(t, "go", "version", "-m", filepath.Join(dir, "layover")), -1)
	if len(linked) == 0 {
		t.Fatal("the binary names no modules")
	}
	for _, module := range linked {
		if !strings.Contains(licences, "\n==== "+module[1]+"@"+module[2]+"/") {
			t.Errorf("there is no licence for %s", module[1])
		}
	}
}
