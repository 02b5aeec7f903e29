package service

import (
	"os"
	"path/filepath"
	"testing"

	"layover/packaging"
)

func TestSampleNeverReplacesAConfiguration(t *testing.T) {
	path := filepath.Join(t.TempDir(), "etc", "layover.toml")
	for _, want := range []string{packaging.SampleConfig, "# mine"} {
		written, err := WriteSample(path)
		got, _ := os.ReadFile(path)
		if err != nil || written != (want != "# mine") || string(got) != want {
			t.Errorf("written is %v, the error %v, and the file:\n%s", written, err, got)
		}
		if err := os.WriteFile(path, []byte("# mine"), 0o600); err != nil {
			t.Fatal(err)
		}
	}
}
