package config

import (
	"errors"
	"fmt"
	"math"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/dustin/go-humanize"
)

// table reads typed values from one TOML table. After a fault, its methods go on returning harmless values.
type table struct {
	doc    *document
	at     place
	values map[string]any
}

// item is one text of a list, with its place.
type item struct {
	text string
	at   place
}

func (t table) has(key string) bool { return t.values[key] != nil }

func (t table) fail(key, format string, args ...any) {
	t.doc.fail(t.at.key(key), fmt.Sprintf(format, args...))
}

func (t table) override(key string, value any, flag string) {
	t.values[key], t.doc.flags[t.at.key(key)] = value, flag
}

func (t table) fromFlag(key string) bool { return t.doc.flagAt(t.at.key(key)) != "" }

// forbid refuses keys that would do nothing.
func (t table) forbid(reason string, keys ...string) {
	for _, key := range keys {
		if t.has(key) {
			t.fail(key, "%s %s", key, reason)
		}
	}
}

// table returns the table at key. Its values field is nil if there is no table there.
func (t table) table(key string) table {
	values, _ := t.values[key].(map[string]any)
	return table{doc: t.doc, at: t.at.key(key), values: values}
}

// tables is nil if there is no list of tables at key.
func (t table) tables(key string) []table {
	list, _ := t.values[key].([]any)
	var tables []table
	for i, entry := range list {
		values, ok := entry.(map[string]any)
		if !ok {
			return nil
		}
		tables = append(tables, table{doc: t.doc, at: t.at.key(key).index(i), values: values})
	}
	return tables
}

func (t table) boolean(key string, fallback bool) bool {
	value, ok := t.values[key].(bool)
	if !ok && t.has(key) {
		t.fail(key, "%s must be true or false, without quotes", key)
	}
	return value || !ok && fallback
}

func (t table) integer(key string, fallback, least, most int) int {
	value, ok := t.values[key].(int64)
	if ok && value >= int64(least) && value <= int64(most) {
		return int(value)
	}
	if t.has(key) {
		t.fail(key, "%s must be a whole number from %d to %d, without quotes", key, least, most)
	}
	return fallback
}

// text is empty if the key is missing.
func (t table) text(key string) string {
	value, ok := t.values[key].(string)
	if !ok && t.has(key) {
		t.fail(key, `%s must be text in "double quotes"`, key)
	}
	return value
}

// choice reads a value that must be one of choices. The first choice is the default.
func (t table) choice(key string, choices ...string) string {
	value, _ := t.values[key].(string)
	if slices.Contains(choices, value) {
		return value
	}
	if last := len(choices) - 1; t.has(key) {
		t.fail(key, `%s must be "%s" or "%s", with the quotes`, key, strings.Join(choices[:last], `", "`), choices[last])
	}
	return choices[0]
}

// items reads one text, or a list of them.
func (t table) items(key string) []item {
	if text, ok := t.values[key].(string); ok {
		return []item{{text, t.at.key(key)}}
	}
	list, ok := t.values[key].([]any)
	var items []item
	for i, entry := range list {
		text, isText := entry.(string)
		items, ok = append(items, item{text, t.at.key(key).index(i)}), ok && isText
	}
	if !ok && t.has(key) {
		t.fail(key, `%s must be text in "double quotes", or a list such as ["one", "two"]`, key)
	}
	return items
}

// parseEach reads a list through a parser whose errors are fit to show.
func parseEach[T any](t table, key string, parse func(string) (T, error)) []T {
	var values []T
	for _, item := range t.items(key) {
		value, err := parse(item.text)
		if err != nil {
			t.doc.fail(item.at, key+": "+err.Error())
			return nil
		}
		values = append(values, value)
	}
	return values
}

// parseOne is parseEach for a key that takes no list.
func parseOne[T any](t table, key string, parse func(string) (T, error)) (value T) {
	t.text(key)
	if values := parseEach(t, key, parse); len(values) > 0 {
		value = values[0]
	}
	return value
}

// path reads a file path and makes it absolute. It returns "" if the key is missing.
func (t table) path(key string) string {
	return parseOne(t, key, func(path string) (string, error) {
		switch {
		case path == "":
			return "", fmt.Errorf("the path is empty; give one, or remove %s", key)
		case strings.ContainsFunc(path, unicode.IsControl):
			return "", fmt.Errorf(`the path has a control character; put one with backslashes in single quotes, as in %s = 'C:\temp'`, key)
		case strings.HasPrefix(path, "~/") || strings.Contains(path, "${"):
			return "", errors.New("neither ~ nor variables are expanded here; write the path out")
		case !filepath.IsAbs(path) && !t.fromFlag(key):
			path = filepath.Join(filepath.Dir(t.doc.file), path)
		}
		return filepath.Abs(path)
	})
}

var wholeDays = regexp.MustCompile(`^([0-9]{1,4})d$`)

const day = 24 * time.Hour

func (t table) duration(key string, fallback, least, most time.Duration) time.Duration {
	if !t.has(key) {
		return fallback
	}
	text, _ := t.values[key].(string)
	value, err := time.ParseDuration(text)
	if match := wholeDays.FindStringSubmatch(text); match != nil {
		days, _ := strconv.Atoi(match[1])
		value, err = time.Duration(days)*day, nil
	}
	if err != nil {
		t.fail(key, `%s must be a time with its unit, in quotes, such as "500ms", "60s", "10m", "72h" or "30d"`, key)
	} else if value < least || value > most {
		t.fail(key, "%s must be from %s to %s", key, showDuration(least), showDuration(most))
	}
	return value
}

func showDuration(d time.Duration) string {
	if d >= day {
		return fmt.Sprintf("%dd", d/day)
	}
	return d.String()
}

// sizeForm matches the sizes that are accepted. It excludes those that humanize would misread: "1,5GiB" as fifteen, and
// "Mb" as bytes.
var sizeForm = regexp.MustCompile(`^[0-9]+(\.[0-9]+)? ?([kKMGT]i?)?B$`)

// size reads a number of bytes, with or without a unit.
func (t table) size(key string, fallback, least, most int64) int64 {
	if !t.has(key) {
		return fallback
	}
	value, ok := t.values[key].(int64)
	if text, _ := t.values[key].(string); sizeForm.MatchString(text) {
		parsed, err := humanize.ParseBytes(text)
		value, ok = int64(min(parsed, math.MaxInt64)), err == nil
	}
	if !ok {
		t.fail(key, `%s must be a size in quotes, such as "512KiB", "4MiB" or "1.5GB"`, key)
	} else if value < least || value > most {
		t.fail(key, "%s must be from %s to %s", key, humanize.IBytes(uint64(least)), humanize.IBytes(uint64(most)))
	}
	return value
}
