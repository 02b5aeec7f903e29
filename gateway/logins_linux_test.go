package gateway_test

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"strings"
	"testing"

	"layover/internal/testrig"
	"layover/internal/testrig/gatewaytest"
	"layover/internal/testrig/mqtttest"
	"layover/mqtt/auth"
	"layover/mqtt/wire"
)

func TestSystemdKeepsTheCacheOfPasswordsInRAM(t *testing.T) {
	t.Parallel()
	g := gatewaytest.New(t, "[auth]\npassword_file = 'passwd'")
	passwords := g.WriteFile("passwd", "")
	set := func(user, password string) { testrig.Value(auth.SetPassword(passwords, user, []byte(password))) }
	admits := func(user, password string) bool {
		connect := wire.Connect{ClientID: user, Username: &user, Password: []byte(password)}
		return mqtttest.Dial(t, g.Addr, wire.V5).Connect(connect).Reason == wire.Success
	}
	set("ann", "a")
	set("bob", "b")
	memory := g.StartWithDescriptorStore()
	content := func() []byte { return testrig.Value(io.ReadAll(io.NewSectionReader(memory, 0, 1<<20))) }
	if path := testrig.Value(os.Readlink(fmt.Sprint("/proc/self/fd/", memory.Fd()))); !strings.HasPrefix(path, "/memfd:") {
		t.Errorf("the cache is in %s", path)
	}
	empty := content()
	if !admits("ann", "a") {
		t.Fatal("ann was refused")
	}
	withAnn := content()
	if !admits("bob", "b") || len(withAnn) <= len(empty) || len(content()) <= len(withAnn) {
		t.Fatal("the cache did not grow with each login")
	}

	g.Kill()
	set("bob", "new")
	g.Start()
	g.Reload()
	if !bytes.Equal(content(), withAnn) {
		t.Errorf("the cache is %x, want only what it had of ann, %x", content(), withAnn)
	}
	if !admits("ann", "a") || admits("ann", "b") || admits("bob", "b") || !admits("bob", "new") {
		t.Error("the wrong passwords are admitted")
	}
}
