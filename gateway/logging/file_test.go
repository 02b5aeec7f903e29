package logging

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"layover/internal/testrig"
)

func TestALogFileKeepsItsNewestLinesWithinItsSize(t *testing.T) {
	const maxSize = 1000
	path, all := filepath.Join(t.TempDir(), "log"), ""
	// Each start writes less than a file holds, as a service that fails at once does.
	for start := range 100 {
		file := testrig.Value(OpenFile(path, maxSize))
		for n := range 3 {
			line := fmt.Sprintf("start %d, line %d\n", start, n)
			testrig.Value(file.Write([]byte(line)))
			all += line
		}
		testrig.Must(t, file.close())
	}
	older, newer := string(testrig.Value(os.ReadFile(path+".1"))), string(testrig.Value(os.ReadFile(path)))
	files := testrig.Value(os.ReadDir(filepath.Dir(path)))
	if len(files) != 2 || len(older) > maxSize || len(older) < maxSize*9/10 || len(newer) > maxSize || !strings.HasSuffix(all, "\n"+older+newer) {
		t.Errorf("there are %d files, with %q and %q", len(files), older, newer)
	}
}
