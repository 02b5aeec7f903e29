package http

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"layover/gateway/uplink"
	"layover/gateway/uplink/http/influx"
	"layover/internal/problem"

	"golang.org/x/net/http/httpguts"
)

// Kind is the entry for the table of kinds.
func Kind() uplink.Kind {
	return uplink.Kind{
		Name: "HTTP", Schemes: []string{"http", "https"}, Read: read,
		Keys: []string{"format", "gzip", "batch_delay", "max_batch_messages", "max_batch_size", "accept_html", "token_file", "headers"},
	}
}

// gzipDelay is the batch delay of an upstream that uses gzip, which gains nothing on one reading.
const gzipDelay = 2 * time.Second

// Settings are the keys of an http or https upstream.
type Settings struct {
	Format Format
	Gzip   bool
	// BatchDelay is how long a message may wait for others.
	BatchDelay time.Duration
	// MaxBatchMessages and MaxBatchSize, in bytes of body before gzip, bound a batch if they are set.
	MaxBatchMessages, MaxBatchSize int
	// AcceptHTML takes a 2xx for an acknowledgement even if it comes with a web page.
	AcceptHTML bool
	// TokenFile holds a bearer token. It is read again after a 401 or 403.
	TokenFile string
	// Headers may hold secrets.
	Headers map[string]string

	warnings []problem.Problem
}

// Traits implements uplink.Settings.
func (s *Settings) Traits() uplink.Traits {
	traits := uplink.Traits{BatchDelay: s.BatchDelay, Files: []string{s.TokenFile}, Warnings: s.warnings}
	if s.Format == Influx {
		traits.Tags, traits.Measurement, traits.ReservedTags = true, true, influx.ReservedTags()
	}
	return traits
}

// Open implements uplink.Settings.
func (s *Settings) Open(u uplink.Config, shared uplink.Options, _ uplink.Site) (uplink.Uplink, error) {
	options := s.options(u)
	options.Options = shared
	return New(*options)
}

// CheckLogin implements uplink.Settings.
func (s *Settings) CheckLogin(u uplink.Config) error {
	_, err := s.options(u).readLogin()
	return err
}

func (s *Settings) options(u uplink.Config) *Options {
	return &Options{Settings: *s, Concurrency: u.Concurrency, Username: u.Username, Password: string(u.Password), PasswordFile: u.PasswordFile}
}

func read(t uplink.Keys, u uplink.Config) uplink.Settings {
	h := &Settings{
		Format:           Format(t.Choice("format", "ndjson", "json", "raw", "influx")),
		Gzip:             t.Bool("gzip", false),
		AcceptHTML:       t.Bool("accept_html", false),
		MaxBatchMessages: t.Int("max_batch_messages", 2500, 1, 2500),
		MaxBatchSize:     int(t.Size("max_batch_size", 0, 256, 1<<30)),
		TokenFile:        t.Path("token_file"),
		Headers:          readHeaders(t),
	}
	h.warnings = formatWarnings(h.Format, u.URLs)
	if h.Format == Influx {
		checkPrecision(t, u.URLs)
	}
	if h.Format == Raw {
		t.Forbid(`does nothing with format = "raw", which sends each message alone; remove it`, "batch_delay", "max_batch_messages", "max_batch_size")
	} else if h.Gzip {
		h.BatchDelay = gzipDelay
	}
	h.BatchDelay = t.Duration("batch_delay", h.BatchDelay, 0, time.Hour)
	if slices.Contains(u.Dial.ALPN, "h2") {
		t.Fail("alpn", `layover speaks HTTP/1.1; remove "h2" from alpn`)
	}

	_, ownAuthorization := h.Headers["Authorization"]
	basic := u.Username != "" || u.Password != "" || u.PasswordFile != ""
	if basic || ownAuthorization {
		t.Forbid("would be a second Authorization header; use only one of token_file, a user name and password, or that header", "token_file")
	}
	if basic && ownAuthorization {
		t.Fail("headers", "a user name and password already make the Authorization header; remove one or the other")
	}
	return h
}

func readHeaders(upstream uplink.Keys) map[string]string {
	t, keys := upstream.Table("headers")
	if t == nil {
		upstream.Forbid(`must be a table, such as headers = { X-Site = "{hostname}" }`, "headers")
		return nil
	}
	headers := map[string]string{}
	for _, key := range keys {
		// An invalid name may be a whole header line with a secret in it, so the message does not quote it.
		if !httpguts.ValidHeaderFieldName(key) {
			t.Fail(key, `a header's name can have no spaces or colons; write headers = { X-Site = "{hostname}" }`)
		}
		name, value := http.CanonicalHeaderKey(key), t.Expanded(key)
		if err := checkHeader(name, value); err != nil {
			t.Fail(key, "%v; remove it", err)
		}
		if _, repeated := headers[name]; repeated {
			t.Fail(key, "header %s is given twice; remove one", name)
		}
		headers[name] = value
	}
	return headers
}

var ownHeaders = []string{
	"Connection", "Content-Encoding", "Content-Length", "Expect", "Idempotency-Key", "Te", "Trailer", "Transfer-Encoding", "Upgrade",
}

// checkHeader says why a header cannot be configured, if it cannot. It never quotes the value.
func checkHeader(name, value string) error {
	switch canonical := http.CanonicalHeaderKey(name); {
	case !httpguts.ValidHeaderFieldValue(value):
		return fmt.Errorf("the value of header %s has a line break or another control character", name)
	case canonical == "Host" && !httpguts.ValidHostHeader(value):
		return errors.New("the value of header Host is not a host name")
	case slices.Contains(ownHeaders, canonical) || strings.HasPrefix(canonical, "Layover-"):
		return fmt.Errorf("layover sets the header %s itself", name)
	}
	return nil
}
