package auth

import (
	"os"
	"path/filepath"
	"testing"

	"layover/internal/testrig"
)

func TestWholeLevelPatterns(t *testing.T) {
	file := filepath.Join(t.TempDir(), "acl")
	testrig.Must(t, os.WriteFile(file, []byte("pattern a/%c/#\npattern b/dev-%c\npattern c/%u%c\npattern %u/d\npattern deny a/%c/%u\n"), 0o600))
	for _, test := range []struct {
		user, clientID, topic string
		in20, in21            bool
	}{
		{"ann", "7", "a/7/x", true, true},
		{"ann", "7", "a/7", true, true},
		{"ann", "7", "a/8/x", false, false},
		{"ann", "7", "a/7/ann", false, false},
		{"ann", "7", "ann/d", true, true},
		{"ann", "7", "b/dev-7", true, false},
		{"ann", "7", "b/dev-%c", false, true},
		{"ann", "7", "c/ann7", true, false},
		{"ann", "8/x", "a/8/x/y", true, false},
		{"ann/x", "7", "ann/x/d", true, false},
		{"ann", "%u", "a/ann/x", false, false},
		{"ann", "+", "a/8/x", false, false},
		{"$SYS", "7", "$SYS/d", false, false},
		{"", "7", "/d", false, false},
	} {
		for wholeLevels, want := range map[bool]bool{false: test.in20, true: test.in21} {
			rights := testrig.Value(NewLoader(NewChecker(nil), wholeLevels).Load("", file)).ACL.For(test.user, test.clientID)
			if rights.MayPublish(test.topic) != want || rights.MayReceive(test.topic) != want {
				t.Errorf("%+v does not hold when whole levels are %t", test, wholeLevels)
			}
		}
	}
}

func TestRealmsShareFilesAndTheQueueForHashing(t *testing.T) {
	dir, loader := t.TempDir(), NewLoader(NewChecker(nil), false)
	load := func(name string) *Passwords {
		file := filepath.Join(dir, name)
		testrig.Must(t, os.WriteFile(file, nil, 0o600))
		return testrig.Value(loader.Load(file, "")).Passwords
	}
	first, other, again := load("a"), load("b"), load("a")
	if first != again || first == other || first.checker != other.checker {
		t.Errorf("got %p, %p and %p", first, other, again)
	}
}
