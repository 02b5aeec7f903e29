//go:build release && linux

package test

import (
	"bytes"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"layover/internal/testrig"
	"layover/internal/testrig/mqtttest"
	"layover/mqtt/wire"
)

// imageConfig is what the tests need of an image's configuration.
type imageConfig struct {
	Architecture, Variant string
	Config                struct {
		Volumes     map[string]struct{}
		Healthcheck struct{ Test []string }
	}
}

func inspect(t *testing.T, args ...string) (config imageConfig) {
	t.Helper()
	testrig.Must(t, json.Unmarshal([]byte(run(t, "skopeo", append([]string{"inspect", "--config", "--raw"}, args...)...)), &config))
	return config
}

// unpackImage returns the runtime bundle that umoci makes of an architecture's image.
func unpackImage(t *testing.T, arch string) (bundle string) {
	t.Helper()
	if os.Geteuid() != 0 {
		t.Skip("needs root")
	}
	layout, bundle := t.TempDir(), filepath.Join(t.TempDir(), "bundle")
	run(t, "tar", "-xf", artifact(t, "layover_*_linux_"+arch+".oci.tar"), "-C", layout)
	tag := strings.TrimSpace(run(t, "umoci", "ls", "--layout", layout))
	run(t, "umoci", "unpack", "--image", layout+":"+tag, bundle)
	return bundle
}

func TestEachImageHasItsBinaryAndTheAuthorities(t *testing.T) {
	t.Parallel()
	for arch, platform := range map[string][2]string{"amd64": {"amd64", ""}, "arm64": {"arm64", ""}, "armv7": {"arm", "v7"}} {
		t.Run(arch, func(t *testing.T) {
			root := filepath.Join(unpackImage(t, arch), "rootfs")
			run(t, "cmp", filepath.Join(root, "usr/bin/layover"), artifact(t, "layover_*_linux_"+arch))
			authorities := testrig.Value(os.ReadFile(filepath.Join(root, "etc/ssl/certs/ca-certificates.crt")))
			if count := bytes.Count(authorities, []byte("BEGIN")); count < 50 || !x509.NewCertPool().AppendCertsFromPEM(authorities) {
				t.Errorf("it has %d authorities", count)
			}
			// As "docker load" reads it, and as a registry's client picks it from the index.
			for _, source := range []string{"docker-archive:" + artifact(t, "layover_*_linux_"+arch+".oci.tar"), "oci-archive:" + artifact(t, "layover_*_linux_all.oci.tar")} {
				got := inspect(t, "--override-arch="+platform[0], "--override-variant="+platform[1], source)
				if [2]string{got.Architecture, got.Variant} != platform {
					t.Errorf("%s is for %+v", source, got)
				}
			}
		})
	}
}

// container is an unpacked image under runc. It has the host's network, a root that is read-only, and its volumes.
type container struct {
	t             *testing.T
	bundle, state string
	spec          map[string]any
	imageEnv      []any
}

func newContainer(t *testing.T, bundle string, volumes map[string]struct{}) *container {
	c := &container{t: t, bundle: bundle, state: t.TempDir()}
	testrig.Must(t, json.Unmarshal(testrig.Value(os.ReadFile(filepath.Join(bundle, "config.json"))), &c.spec))
	process, linux := c.spec["process"].(map[string]any), c.spec["linux"].(map[string]any)
	c.imageEnv, process["terminal"], process["capabilities"] = process["env"].([]any), false, map[string]any{}
	c.spec["root"].(map[string]any)["readonly"] = true
	linux["namespaces"] = slices.DeleteFunc(linux["namespaces"].([]any), func(n any) bool { return n.(map[string]any)["type"] == "network" })
	for _, entry := range c.spec["mounts"].([]any) {
		mount := entry.(map[string]any)
		path := mount["destination"].(string)
		if _, isVolume := volumes[path]; isVolume {
			// An engine gives a new volume the owner and mode that the directory has in the image.
			mount["type"], mount["source"], mount["options"] = "bind", filepath.Join(bundle, "rootfs", path), []string{"bind", "rw"}
		}
	}
	return c
}

var containerName = fmt.Sprint("layover-test-", os.Getpid())

func (c *container) runc(args ...string) *exec.Cmd {
	return exec.Command(mqtttest.Require(c.t, "runc"), append([]string{"--root", c.state}, args...)...)
}

// command runs the image's own command, with further variables.
func (c *container) command(variables ...any) *exec.Cmd {
	c.spec["process"].(map[string]any)["env"] = slices.Concat(c.imageEnv, variables)
	testrig.Must(c.t, os.WriteFile(filepath.Join(c.bundle, "config.json"), testrig.Value(json.Marshal(c.spec)), 0o600))
	c.t.Cleanup(func() { _ = c.runc("delete", "--force", containerName).Run() })
	return c.runc("run", "--bundle", c.bundle, containerName)
}

func TestTheImageTakesAndForwardsAMessage(t *testing.T) {
	t.Parallel()
	image := inspect(t, "oci-archive:"+artifact(t, "layover_*_linux_amd64.oci.tar")).Config
	c := newContainer(t, unpackImage(t, "amd64"), image.Volumes)
	if user := fmt.Sprint(c.spec["process"].(map[string]any)["user"]); !strings.Contains(user, "uid:65532") {
		t.Errorf("it runs as %s", user)
	}
	if said, err := c.command().CombinedOutput(); err == nil || !strings.Contains(string(said), "LAYOVER_DEVICE_PASSWORD") {
		t.Fatalf("with nothing set, it ended with %v: %s", err, said)
	}

	upstream, address := mqtttest.NewMosquitto(t), mqtttest.FreeAddr(t)
	start := func() *exec.Cmd {
		var log bytes.Buffer
		process := c.command("LAYOVER_UPSTREAM="+upstream.URL, "LAYOVER_LISTEN=mqtt://"+address, "LAYOVER_ADMIN_LISTEN="+mqtttest.FreeAddr(t),
			"LAYOVER_DEVICE_USER=pump", "LAYOVER_DEVICE_PASSWORD=s3cret")
		process.Stderr = &log
		testrig.Must(t, process.Start())
		t.Cleanup(func() {
			_, _ = c.runc("kill", containerName, "KILL").Run(), process.Wait()
			t.Log(log.String())
		})
		mqtttest.Eventually(t, "the health check to pass", func() bool {
			return c.runc(append([]string{"exec", containerName}, image.Healthcheck.Test[1:]...)...).Run() == nil
		})
		return process
	}
	first := start()
	if answer := mqtttest.Dial(t, address, wire.V5).Connect(wire.Connect{ClientID: "stranger"}); !answer.Reason.Failed() {
		t.Error("a client with no password was admitted")
	}
	pump := mqtttest.Dial(t, address, wire.V5)
	pump.Connect(wire.Connect{ClientID: "pump", Username: new("pump"), Password: []byte("s3cret")})
	pump.Publish(wire.Publish{Topic: "pump/flow", Payload: []byte("12.5"), QoS: 1})
	testrig.Must(t, c.runc("kill", containerName, "TERM").Run())
	testrig.Must(t, first.Wait())

	upstream.Start()
	receiver := upstream.Subscribe("pump/#")
	start()
	if got := receiver.Wait(1)[0]; string(got.Payload) != "12.5" {
		t.Errorf("the upstream got %+v", got)
	}
}
