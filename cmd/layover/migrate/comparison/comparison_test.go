package comparison

import (
	"flag"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"layover/cmd/layover/migrate"
	"layover/internal/testrig"
	"layover/internal/testrig/gatewaytest"
	"layover/internal/testrig/mqtttest"
)

// These tests mostly wait, so more of them can run at once than there are cores.
func TestMain(m *testing.M) {
	_ = flag.Set("test.parallel", "8")
	gatewaytest.Main(m)
}

func TestTheSameClientsGetTheSameFromMosquittoAndLayover(t *testing.T) {
	mqtttest.Require(t, "mosquitto")
	files, whole, certs := testrig.Value(filepath.Glob("testdata/*.txtar")), 0, newCertificates(t)
	for _, file := range files {
		s := readSite(t, file)
		if len(s.differences) == 0 {
			whole++
		}
		t.Run(strings.TrimSuffix(filepath.Base(file), ".txtar"), func(t *testing.T) {
			t.Parallel()
			compare(t, s, certs)
		})
	}
	t.Logf("%d of %d sites are to carry over whole", whole, len(files))
	if len(files) < 25 || whole < 22 {
		t.Error("that is too few")
	}
}

func compare(t *testing.T, s *site, certs *certificates) {
	before, after := install(t, s, certs), install(t, s, certs)
	before.startMosquitto()
	checkNotes(t, s, after.startLayover())

	// Only the clients that both admit take part in the traffic.
	var oldClients, newClients []*client
	for _, login := range before.logins() {
		was, is := before.connect(login), after.connect(login)
		switch {
		case was != nil && is != nil:
			oldClients, newClients = append(oldClients, was), append(newClients, is)
		case is != nil:
			t.Errorf("only layover admits %v", login)
		case was != nil && !login.fromPage, was != nil && !slices.Contains(s.differences, "allowed_origins"):
			t.Errorf("only Mosquitto admits %v", login)
		}
	}
	if len(oldClients) == 0 {
		t.Fatal("nobody was admitted")
	}

	old := before.traffic(oldClients)
	want := old.exchange(nil)
	got := after.traffic(newClients)
	wantSame(t, "messages", got.exchange(want), want)
	wantSame(t, "logins at the upstreams", after.upstreamLogins(), before.upstreamLogins())
	retained := old.retained(nil)
	wantSame(t, "retained messages", got.retained(retained), retained)
	t.Logf("%d of %d logins admitted, %d deliveries, %d retained", len(oldClients), len(before.logins()), len(want), len(retained))
}

// checkNotes fails unless the notes to review are just those that the site expects.
func checkNotes(t *testing.T, s *site, notes []migrate.Note) {
	t.Helper()
	unused := slices.Clone(s.differences)
	for _, note := range notes {
		names := func(words string) bool { return strings.Contains(note.String(), words) }
		if note.Review {
			if !slices.ContainsFunc(s.differences, names) {
				t.Errorf("it does not carry over: %v", note)
			}
			unused = slices.DeleteFunc(unused, names)
		}
	}
	if len(unused) > 0 {
		t.Errorf("no note to review says %q", unused)
	}
}

func wantSame(t *testing.T, what string, got, want counts) {
	t.Helper()
	all := maps.Clone(got)
	maps.Copy(all, want)
	for _, key := range slices.Sorted(maps.Keys(all)) {
		if got[key] != want[key] {
			t.Errorf("%s: %s: %d with layover, %d with Mosquitto", what, key, got[key], want[key])
		}
	}
}
