package migrate

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"layover/gateway/config"
	"layover/internal/testrig/gatewaytest"
)

func TestMain(m *testing.M) { gatewaytest.Main(m) }

func write(t testing.TB, path, text string) string {
	t.Helper()
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

// on20 is for a machine that has Mosquitto 2.0.
func on20(decide Decide) Options { return Options{Decide: decide, Installed: Version20} }

func migrateText(t testing.TB, text string) (*Result, error) {
	t.Helper()
	return File(write(t, filepath.Join(t.TempDir(), "mosquitto.conf"), text), on20(Always(Keep)))
}

// migrated also loads the result, as the gateway would.
func migrated(t testing.TB, lines ...string) (*Result, *config.Config) {
	t.Helper()
	result, err := migrateText(t, strings.Join(lines, "\n"))
	if err != nil {
		t.Fatal(err)
	}
	return result, load(t, result)
}

func load(t testing.TB, result *Result) *config.Config {
	t.Helper()
	cfg, err := loadIn(t, t.TempDir(), result)
	if err != nil {
		t.Fatalf("%v in:\n%s", err, result.TOML)
	}
	return cfg
}

func loadIn(t testing.TB, dir string, result *Result) (*config.Config, error) {
	return config.Load(config.Options{
		Path:      write(t, filepath.Join(dir, "layover.toml"), result.TOML),
		Overrides: config.Overrides{DataDir: dir},
		Hostname:  func() (string, error) { return "mast", nil },
	})
}

// wantReview fails unless a line that starts with text is listed for review, for a reason that has these words.
func wantReview(t testing.TB, notes []Note, text, words string) {
	t.Helper()
	for _, note := range notes {
		if note.Review && strings.HasPrefix(note.Text, text) && strings.Contains(note.Reason, words) {
			return
		}
	}
	t.Errorf("no note to review on %q says %q; the notes are %q", text, words, notes)
}

func needingReview(notes []Note) (some []Note) {
	for _, note := range notes {
		if note.Review {
			some = append(some, note)
		}
	}
	return some
}
