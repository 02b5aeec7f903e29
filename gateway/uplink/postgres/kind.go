package postgres

import (
	"cmp"
	"maps"
	"net/url"
	"slices"
	"strings"
	"time"
	"unicode"

	"layover/gateway/uplink"
	"layover/gateway/uplink/dial"
)

// Kind is the entry for the table of kinds.
func Kind() uplink.Kind {
	return uplink.Kind{
		Name: "PostgreSQL", Schemes: []string{"postgres", "postgresql"}, Port: "5432", StartsTLS: true,
		Keys: []string{"table", "batch_delay"}, Read: read,
	}
}

// Settings are the keys of a postgres upstream.
type Settings struct {
	// Table is NAME or SCHEMA.NAME. Each part is quoted in SQL, so its case matters.
	Table string
	// BatchDelay is how long a message may wait for others.
	BatchDelay time.Duration
	// SSLMode is the one in effect. Empty stands for Prefer.
	SSLMode SSLMode
}

// Traits implements uplink.Settings.
func (s *Settings) Traits() uplink.Traits {
	return uplink.Traits{BatchDelay: s.BatchDelay, Tags: true, ReservedTags: reservedNames()}
}

// Open implements uplink.Settings.
func (s *Settings) Open(u uplink.Config, shared uplink.Options, _ uplink.Site) (uplink.Uplink, error) {
	options := s.options(u)
	options.Options = shared
	return New(*options)
}

// CheckLogin implements uplink.Settings.
func (*Settings) CheckLogin(u uplink.Config) error {
	_, err := dial.ReadPassword("", u.PasswordFile)
	return err
}

func (s *Settings) options(u uplink.Config) *Options {
	return &Options{
		Settings: *s, Concurrency: u.Concurrency, TagNames: u.TagNames,
		Username: u.Username, Password: string(u.Password), PasswordFile: u.PasswordFile,
	}
}

func read(t uplink.Keys, u uplink.Config) uplink.Settings {
	s := &Settings{Table: cmp.Or(t.Identifier("table"), "messages"), BatchDelay: t.Duration("batch_delay", 0, 0, time.Hour)}
	names := strings.Split(s.Table, ".")
	if len(names) > 2 || slices.ContainsFunc(names, isBadName) {
		t.Fail("table", `table must be a name of up to %d bytes, without quotes, or a schema and a name, such as "plant.messages"`, maxNameBytes)
	}
	for i, target := range u.URLs {
		checkURL(t, target)
		mode := readSSLMode(t, u, target)
		if i > 0 && mode != s.SSLMode {
			t.Fail("url", "all addresses of an upstream share one sslmode; give each the same")
		}
		s.SSLMode = mode
	}
	return s
}

// maxNameBytes is where PostgreSQL cuts a name short, without an error.
const maxNameBytes = 63

func isBadName(name string) bool {
	return name == "" || len(name) > maxNameBytes || strings.ContainsFunc(name, func(r rune) bool { return r == '"' || unicode.IsControl(r) })
}

var (
	// startupParameters go from the URL to the server as they are.
	startupParameters = []string{"application_name", "options"}
	urlParameters     = slices.Concat([]string{"sslmode", "channel_binding"}, startupParameters)
	// keysForParameters has the keys that stand in for some of libpq's parameters.
	keysForParameters = map[string]string{
		"user": "username", "password": "password", "passfile": "password_file", "sslrootcert": "ca_file", "sslcert": "cert_file", "sslkey": "key_file",
	}
)

// checkURL quotes nothing from the URL, where a misplaced password may be.
func checkURL(t uplink.Keys, target *url.URL) {
	if strings.ContainsFunc(target.Path, unicode.IsControl) || strings.Contains(strings.TrimPrefix(target.EscapedPath(), "/"), "/") {
		t.Fail("url", `the URL's path must be just the database, as in "postgres://layover@db.example.com/plant"`)
	}
	if strings.Contains(target.Host, ",") {
		t.Fail("url", `give several hosts as a list of URLs: url = ["postgres://a/plant", "postgres://b/plant"]`)
	}
	query, err := url.ParseQuery(target.RawQuery)
	if err != nil {
		t.Fail("url", "what follows the ? in the URL cannot be read; separate its parameters with &")
	}
	for _, name := range slices.Sorted(maps.Keys(query)) {
		if key, ok := keysForParameters[name]; ok {
			t.Fail("url", "take %s out of the URL, and use the key %s", name, key)
		} else if !slices.Contains(urlParameters, name) {
			t.Fail("url", "the URL can have only these parameters: %s; remove any other", strings.Join(urlParameters, ", "))
		}
	}
	if !slices.Contains([]string{"", "disable", "prefer", "require"}, query.Get("channel_binding")) {
		t.Fail("url", "channel_binding must be disable, prefer or require")
	}
}
