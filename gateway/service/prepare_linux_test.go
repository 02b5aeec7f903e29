package service

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

func TestDataDirIsTakenOnlyIfNobodyElseUsesIt(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("only root can give a directory away")
	}
	owner := account{uid: 54321, gid: 54321}
	for content, taken := range map[string]bool{"../elsewhere": true, ".": true, "lost+found": true, "photos": false} {
		dir := filepath.Join(t.TempDir(), "mnt", "data")
		if err := os.MkdirAll(filepath.Join(dir, content), 0o755); err != nil {
			t.Fatal(err)
		}
		err := owner.ownDataDir(dir)
		info, statErr := os.Stat(dir)
		if statErr != nil {
			t.Fatal(statErr)
		}
		if uid := int(info.Sys().(*syscall.Stat_t).Uid); (uid == owner.uid) != taken || (err == nil) != taken {
			t.Errorf("with %s, the owner is %d and the error %v", content, uid, err)
		}
	}
}

func TestProgramThatTheUserCannotReachIsRefused(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("only root can run a program as another user")
	}
	owner, private := account{uid: 54321, gid: 54321}, filepath.Join(t.TempDir(), "layover")
	if err := os.WriteFile(private, []byte("#!/bin/sh\n"), 0o700); err != nil {
		t.Fatal(err)
	}
	if err := owner.canRun(private); err == nil || !strings.Contains(err.Error(), "/usr/local/bin") {
		t.Errorf("a private program gives %v", err)
	}
	if err := owner.canRun("/bin/true"); err != nil {
		t.Error(err)
	}
}
