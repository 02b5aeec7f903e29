package textfile

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"layover/internal/testrig"
)

func TestTheLimitCountsTheTextAndNotItsEncoding(t *testing.T) {
	path := filepath.Join(t.TempDir(), "file")
	for _, saved := range []string{"é!", "\uFEFFé!", "\xff\xfe\xe9\x00!\x00", "\xfe\xff\x00\xe9\x00!"} {
		testrig.Must(t, os.WriteFile(path, []byte(saved), 0o600))
		if text, err := Read(path, 3); string(text) != "é!" || err != nil {
			t.Errorf("%q reads as %q, %v", saved, text, err)
		}
		if text, err := Read(path, 2); text != nil || fmt.Sprint(err) != "read "+path+": it is larger than 2 bytes" {
			t.Errorf("%q reads as %q, %v", saved, text, err)
		}
	}
}
