// Package nginxtest runs a real nginx on loopback.
package nginxtest

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"layover/internal/testrig"
	"layover/internal/testrig/mqtttest"
)

// The location has nothing but proxy_pass, as a first attempt would.
const config = `daemon off;
master_process off;
pid nginx.pid;
events {}
http {
	access_log off;
	client_body_temp_path temp; proxy_temp_path temp; fastcgi_temp_path temp; uwsgi_temp_path temp; scgi_temp_path temp;
	server {
		listen %s ssl;
		ssl_certificate %q;
		ssl_certificate_key %q;
		location %s { proxy_pass %s; }
	}
}
`

// StartTLSProxy serves the target URL over TLS beneath a path, until the test ends. It returns the URL of that path.
func StartTLSProxy(t testing.TB, path, target string) string {
	t.Helper()
	program, dir, address := mqtttest.Require(t, "nginx"), t.TempDir(), mqtttest.FreeAddr(t)
	cert, file, log := mqtttest.NewCA(t).Server(t), filepath.Join(dir, "nginx.conf"), filepath.Join(dir, "log")
	testrig.Must(t, os.WriteFile(file, fmt.Appendf(nil, config, address, cert.CertFile, cert.KeyFile, path, target), 0o600))
	// The test's context would end it too early: a page goes on asking until its own clean-up.
	command := exec.Command(program, "-p", dir, "-c", file, "-e", log)
	testrig.Must(t, command.Start())
	t.Cleanup(func() {
		_ = command.Process.Kill()
		_ = command.Wait()
		if t.Failed() {
			text, _ := os.ReadFile(log)
			t.Logf("nginx's log:\n%s", text)
		}
	})
	mqtttest.Eventually(t, "nginx to listen", func() bool {
		conn, err := net.Dial("tcp", address)
		return err == nil && conn.Close() == nil
	})
	return "https://" + address + path
}
