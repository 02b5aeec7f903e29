package config

import (
	"net"
	"os"
	"path/filepath"
	"runtime"
	"time"

	"layover/mqtt/listen"
)

func readSite(root table) *Site {
	auth := root.table("auth")
	site := &Site{
		File:    root.doc.file,
		DataDir: root.path("data_dir"),
		Auth:    Auth{PasswordFile: auth.path("password_file"), ACLFile: auth.path("acl_file")},
		Admin:   readAdmin(root.table("admin")),
		Queue:   readQueue(root.table("queue")),
	}
	for _, t := range root.tables("upstream") {
		site.UpstreamNames = append(site.UpstreamNames, readUpstreamName(t))
	}
	if site.DataDir == "" {
		// Use the real user id and not the effective one, because a command run by root goes on to act as the directory's
		// owner.
		site.DataDir = defaultDataDir(runtime.GOOS, os.Getuid() == 0, root.doc.options.LookupEnv)
	}
	if site.DataDir == "" {
		root.fail("data_dir", `there is no home directory to keep the data in; set data_dir = "/var/lib/layover", or pass --data-dir`)
	}
	return site
}

// defaultDataDir is empty if the environment gives no place.
func defaultDataDir(system string, root bool, lookupEnv func(string) (string, bool)) string {
	under := func(variable, rest string) string {
		if dir, _ := lookupEnv(variable); filepath.IsAbs(dir) {
			return filepath.Join(dir, rest)
		}
		return ""
	}
	switch state := under("XDG_STATE_HOME", "layover"); {
	case system == "windows":
		return under("ProgramData", "layover/data")
	case root:
		return "/var/lib/layover"
	case state != "":
		return state
	case system == "darwin":
		return under("HOME", "Library/Application Support/layover")
	}
	return under("HOME", ".local/state/layover")
}

func readAdmin(t table) Admin {
	if !t.has("listen") {
		return Admin{Listen: "127.0.0.1:8383"}
	}
	address := t.text("listen")
	if address == "" {
		return Admin{}
	}
	_, port, _ := net.SplitHostPort(address)
	if _, err := listen.ParseURL("mqtt://" + address); err != nil || port == "" {
		t.fail("listen", `listen must be an address and a port, such as "127.0.0.1:8383", or "" for none`)
	}
	return Admin{Listen: address}
}

func readQueue(t table) Queue {
	return Queue{
		MaxSize:    t.size("max_size", 0, 1<<20, 1<<50),
		DropOldest: t.choice("when_full", "refuse", "drop-oldest") == "drop-oldest",
		// The maximum of 900ms leaves time for the sync, so that a QoS 0 message is on disk within a second.
		MaxAckDelay: t.duration("max_ack_delay", 200*time.Millisecond, 0, 900*time.Millisecond),
	}
}
