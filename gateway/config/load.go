package config

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"runtime"

	"layover/internal/textfile"
)

const maxFileSize = 1 << 20

// Options say what to load.
type Options struct {
	// Path must exist if it is given. Otherwise DefaultPath is read, if there is such a file.
	Path      string
	Overrides Overrides

	// LookupEnv and Hostname default to the operating system's.
	LookupEnv func(name string) (string, bool)
	Hostname  func() (string, error)
}

// Overrides are command-line flags. They take precedence over the file, and are validated with it.
type Overrides struct {
	// Upstream replaces the url of the only upstream, which keeps its name and so its backlog.
	Upstream []string
	// Listen replaces all listeners.
	Listen []string
	// AllowAnonymous applies to every listener.
	AllowAnonymous bool
	// DataDir is relative to the working directory.
	DataDir string
}

// DefaultPath is where the configuration is unless --config says otherwise.
func DefaultPath() string {
	if runtime.GOOS == "windows" {
		return filepath.Join(os.Getenv("ProgramData"), "layover", "layover.toml")
	}
	return "/etc/layover/layover.toml"
}

// Load reads and checks the configuration. Its error is always an *Error.
func Load(o Options) (*Config, error) { return load(o, DefaultPath(), readConfig) }

// LoadSite reads only the Site. It is for commands that run from an operator's shell, where the service's environment
// variables are not set, and that must work while an upstream or a route is half edited.
func LoadSite(o Options) (*Site, error) { return load(o, DefaultPath(), readSite) }

var firstHeading = regexp.MustCompile(`(?ms)^[ \t]*\[.*`)

// LoadDataDir reads only the top of the file, before its first table. It finds a running gateway even when a
// fault further down has just made its reload fail.
func LoadDataDir(o Options) (string, error) {
	path, text, err := find(o, DefaultPath())
	if err != nil {
		return "", err
	}
	site, err := decode(o, path, firstHeading.ReplaceAll(text, nil), readSite)
	if err != nil {
		return "", err
	}
	return site.DataDir, nil
}

func load[T Config | Site](o Options, defaultPath string, read func(root table) *T) (*T, error) {
	path, text, err := find(o, defaultPath)
	if err != nil {
		return nil, err
	}
	return decode(o, path, text, read)
}

// find locates and reads the configuration file. It returns an empty path, and no error, if no path was given and the
// default file does not exist.
func find(o Options, defaultPath string) (path string, text []byte, err error) {
	path = cmp.Or(o.Path, defaultPath)
	text, err = textfile.Read(path, maxFileSize)
	switch {
	case o.Path == "" && errors.Is(err, fs.ErrNotExist):
		path = ""
	case err != nil:
		if cause, ok := errors.AsType[*fs.PathError](err); ok {
			err = cause.Err
		}
		return "", nil, &Error{File: path, Message: fmt.Sprintf("cannot read the configuration: %v", err)}
	}
	return path, text, nil
}

func decode[T Config | Site](o Options, path string, text []byte, read func(root table) *T) (*T, error) {
	if o.LookupEnv == nil {
		o.LookupEnv = os.LookupEnv
	}
	if o.Hostname == nil {
		o.Hostname = os.Hostname
	}
	doc := &document{options: o, file: path, text: text, offsets: map[place]int{}, flags: map[place]string{}}
	root := doc.parse()
	root.applyEnvironment()
	root.applyOverrides(o.Overrides)
	result := read(root)
	if doc.fault != nil {
		return nil, doc.fault
	}
	return result, nil
}

func readConfig(root table) *Config {
	c := &Config{
		Site:               *readSite(root),
		TrustClock:         root.boolean("trust_clock", false),
		SysInterval:        readSysInterval(root),
		Login:              readLogin(root.doc),
		Limits:             readLimits(root.table("limits")),
		Upstreams:          readUpstreams(root),
		WholeLevelPatterns: root.table("auth").boolean("whole_level_patterns", false),
	}
	c.Office = readOffice(root)
	c.Listeners = readListeners(root, c)
	checkACLs(root, c)
	c.Routes = readRoutes(root, c.Upstreams)
	return c
}

// applyOverrides edits the values as if the file had them, and notes which flag each came from.
func (t table) applyOverrides(o Overrides) {
	if o.DataDir != "" {
		t.override("data_dir", o.DataDir, "--data-dir")
	}
	if len(o.Listen) > 0 {
		var listeners []any
		for _, url := range o.Listen {
			listeners = append(listeners, map[string]any{"url": url})
		}
		t.override("listener", listeners, "--listen")
	}
	if len(o.Upstream) > 0 {
		if len(t.tables("upstream")) == 0 {
			t.override("upstream", []any{map[string]any{}}, "--upstream")
		}
		var urls []any
		for _, url := range o.Upstream {
			urls = append(urls, url)
		}
		upstreams := t.tables("upstream")
		upstreams[0].override("url", urls, "--upstream")
		if len(upstreams) > 1 {
			upstreams[0].fail("url", "%s has several upstreams, so it is unclear which one is meant; change its url there", t.doc.file)
		}
	}
}
