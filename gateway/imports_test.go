package gateway_test

import (
	"os/exec"
	"slices"
	"strings"
	"testing"
)

func TestImportsPointTowardTheQueue(t *testing.T) {
	t.Parallel()
	for _, rule := range []struct {
		packages string
		banned   []string
		why      string
	}{
		{"layover/queue/...", []string{"layover/mqtt", "layover/pebblestore", "layover/gateway", "github.com/cockroachdb", "github.com/eclipse"}, "the queue knows neither MQTT nor Pebble"},
		{"layover/pebblestore/...", []string{"layover/mqtt", "layover/gateway"}, "an adapter has no policy"},
		{"layover/mqtt/...", []string{"layover/pebblestore", "layover/gateway", "github.com/cockroachdb"}, "only the gateway joins MQTT to storage"},
		{"layover/queue/...", []string{"layover/internal"}, "the queue is a library that stands alone"},
		{"layover/gateway/...", []string{"layover/cmd"}, "what only a command needs stays beneath it"},
		{"layover/gateway/uplink/...", []string{"layover/gateway/admin", "layover/gateway/config", "layover/gateway/storage", "layover/mqtt/broker", "layover/pebblestore"}, "an uplink knows only the queue and its own upstream"},
		{"layover/gateway/uplink/judge", []string{"layover/gateway/uplink/dial", "layover/mqtt", "net/http"}, "the judge does no I/O and knows no protocol"},
		{"layover/internal/problem", []string{"layover/queue", "layover/mqtt", "layover/gateway"}, "any part may name a problem"},
		{"layover/cmd/layover", []string{"layover/internal/testrig", "layover/gateway/uplink/uplinktest", "layover/queue/storetest", "layover/queue/internal/turn/turntest", "layover/queue/internal/lanes/lanestest"}, "test helpers do not ship"},
	} {
		output, err := exec.Command("go", "list", "-deps", rule.packages).Output()
		if err != nil {
			t.Fatal(err)
		}
		for dependency := range strings.FieldsSeq(string(output)) {
			for _, banned := range rule.banned {
				if strings.HasPrefix(dependency, banned) {
					t.Errorf("%s imports %s, but %s", rule.packages, dependency, rule.why)
				}
			}
		}
	}
}

// Each part of the queue may import only the parts listed for it. A new part needs a line here, and one in
// docs/architecture.md.
func TestTheQueuesPartsKeepToTheirLayers(t *testing.T) {
	t.Parallel()
	const (
		data   = "kv ledger format "             // plain data, with no I/O
		writer = data + "overlay boottime turn " // what every part needs in a turn
	)
	allowed := map[string]string{
		"kv": "", "ledger": "", "format": "ledger", "attempt": data,
		"bytecache": "", "overlay": "kv", "laneindex": data + "overlay", "boottime": data + "overlay", "turn": writer,
		// These each own some records, and know nothing of each other or of lanes in memory.
		"blobs": writer, "ownids": writer, "newest": writer, "census": writer, "schedule": writer, "backlog": writer + "attempt laneindex",
		// Rebuilding works on the stored records alone, because they may contradict each other.
		"rebuild": writer + "laneindex ownids",
		"lanes":   writer + "attempt backlog blobs bytecache newest ownids schedule",
		// Policies act on lanes, and not on each other.
		"expiry": writer + "backlog lanes", "room": writer + "backlog lanes", "placement": writer + "lanes",
		// A message that thinning holds back joins its lane later, under the same policies as any other.
		"thinning": writer + "backlog lanes newest expiry placement room",

		"turn/turntest": writer, "lanes/lanestest": writer + "attempt backlog lanes turn/turntest",
	}
	const prefix = "layover/queue/internal/"
	output, err := exec.Command("go", "list", "-f", `{{.ImportPath}} {{join .Imports " "}}`, prefix+"...").Output()
	if err != nil {
		t.Fatal(err)
	}
	for line := range strings.Lines(string(output)) {
		paths := strings.Fields(line)
		part := strings.TrimPrefix(paths[0], prefix)
		parts, listed := allowed[part]
		if !listed {
			t.Errorf("%s has no place in the layers", part)
		}
		delete(allowed, part)
		for _, path := range paths[1:] {
			if strings.HasPrefix(path, "layover/") && !slices.Contains(strings.Fields(parts), strings.TrimPrefix(path, prefix)) {
				t.Errorf("%s imports %s, and may import only: %s", part, path, parts)
			}
		}
	}
	for part := range allowed {
		t.Errorf("%s is listed, but does not exist", part)
	}
}
