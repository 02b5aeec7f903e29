package config

import (
	"cmp"
	"io/fs"
	"maps"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"layover/internal/testrig"

	"github.com/pelletier/go-toml/v2"
)

const (
	reference = "../../docs/configuration.md"
	sample    = "../../packaging/layover.toml"
)

var (
	keyRow      = regexp.MustCompile("(?m)^\\| `([a-z_]+)` \\| ([^|]*) \\|")
	tomlExample = regexp.MustCompile("(?s)```toml\r?\n(.*?)```")
)

// documentedKeys gives the keys in a section's tables, each with the cell that holds its default.
func documentedKeys(t *testing.T, s section) map[string]string {
	heading := "`" + s.heading() + "`"
	if s.name == "" {
		heading = "Top of the file"
	}
	_, text, _ := strings.Cut(readTestFile(t, reference), "\n## "+heading+"\n")
	text, _, _ = strings.Cut(text, "\n## ")
	keys := map[string]string{}
	for _, row := range keyRow.FindAllStringSubmatch(text, -1) {
		keys[row[1]] = cmp.Or(keys[row[1]], row[2]) // of a key that several kinds have, the first
	}
	return keys
}

func TestReferenceListsEveryKeyAndNoOther(t *testing.T) {
	for _, s := range sections {
		wantEqual(t, slices.Sorted(maps.Keys(documentedKeys(t, s))), slices.Sorted(slices.Values(s.keys)))
	}
}

func TestDocumentedDefaultsAreTheRealOnes(t *testing.T) {
	checked := 0
	for _, s := range sections {
		for key, cell := range documentedKeys(t, s) {
			value, literal := strings.CutPrefix(cell, "`")
			if !literal {
				continue
			}
			file := s.heading() + "\n"
			switch {
			case s.name == "":
				file = ""
			case s.name == "listener":
				file += "url = 'mqtts://localhost'\nclient_ca_file = 'ca.crt'\n"
			case s.name == "route":
				file = overMQTT + file + "topic = 'a'\n"
			case slices.Contains(kindsWith(key), "HTTP"):
				file = overHTTP
			case slices.Contains(kindsWith(key), "PostgreSQL"):
				file = overPostgres
			case slices.Contains(kindsWith(key), "Kafka"):
				file = overKafka
			case slices.Equal(kindsWith(key), []string{"layover"}):
				file += "url = 'layover://office.example'\n"
			case s.name == "upstream":
				file = overMQTT
			}
			given, omitted := mustLoad(t, file+key+" = "+strings.TrimSuffix(value, "`"), Overrides{}), mustLoad(t, file, Overrides{})
			wantEqual(t, given.Routes.Describe(), omitted.Routes.Describe())
			given.Routes, omitted.Routes = nil, nil
			wantEqual(t, given, omitted)
			checked++
		}
	}
	if checked < 20 {
		t.Errorf("found only %d defaults", checked)
	}
}

func TestExamplesInTheDocsLoad(t *testing.T) {
	pages := []string{"../../README.md"}
	testrig.Must(t, filepath.WalkDir("../../docs", func(path string, _ fs.DirEntry, err error) error {
		if filepath.Ext(path) == ".md" {
			pages = append(pages, path)
		}
		return err
	}))
	checked := 0
	for _, page := range pages {
		for _, match := range tomlExample.FindAllStringSubmatch(readTestFile(t, page), -1) {
			example := match[1]
			if !strings.Contains(example, "[[upstream]]") {
				example += overMQTT // which an example of routes alone needs
			}
			if _, err := loadText(example, Overrides{}); err != nil {
				t.Errorf("%s: %v\n%s", page, err, example)
			}
			checked++
		}
	}
	if checked < 15 {
		t.Errorf("found only %d examples", checked)
	}
}

func TestSampleLoadsAsItIsAndUncommented(t *testing.T) {
	text := readTestFile(t, sample)
	shipped := mustLoad(t, text, Overrides{})
	wantEqual(t, shipped.Listeners, mustLoad(t, "", Overrides{}).Listeners)
	wantEqual(t, len(shipped.Upstreams), 0)

	// Settings are commented out with no space after the #, and prose has one.
	all := mustLoad(t, regexp.MustCompile(`(?m)^#([a-z\[])`).ReplaceAllString(text, "$1"), Overrides{})
	if len(all.Upstreams) == 0 || len(all.Routes.Describe()) < 3 {
		t.Errorf("uncommenting gave only %+v", all)
	}
}

func TestEveryKeyIsInTheTestFile(t *testing.T) {
	root := table{}
	testrig.Must(t, toml.Unmarshal([]byte(readTestFile(t, "testdata/every-key.toml")), &root.values))
	for _, s := range sections {
		tables := append(root.tables(s.name), root.table(s.name), root)
		for _, key := range s.keys {
			if !slices.ContainsFunc(tables, func(t table) bool { return t.has(key) }) {
				t.Errorf("%s %s is never tested", key, s.where())
			}
		}
	}
}
