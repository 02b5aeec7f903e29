package logging_test

import (
	"bytes"
	"encoding/json"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rs/zerolog"

	"layover/gateway/logging"
)

func TestRepeatsAreCollapsedAndAllCounted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out bytes.Buffer
		log, flush := logging.New(&out, zerolog.InfoLevel)
		const seconds = 24 * 60 * 60
		for range seconds {
			log.Warn().Str("peer", "\x1b[2J\n").Msg("login refused")
			time.Sleep(time.Second)
		}
		log.Warn().Msg("something else")
		flush()

		lines, counted := 0, map[string]int{}
		for line := range bytes.Lines(out.Bytes()) {
			var entry struct {
				Message string
				Repeats int `json:"repeats_not_shown"`
			}
			if err := json.Unmarshal(line, &entry); err != nil || bytes.Contains(line, []byte("\x1b")) {
				t.Fatalf("line %q: %v", line, err)
			}
			lines++
			counted[entry.Message] += max(entry.Repeats, 1)
		}
		if lines > 150 || counted["login refused"] != seconds || counted["something else"] != 1 {
			t.Fatalf("a day of repeats took %d lines, which account for %v", lines, counted)
		}
	})
}
