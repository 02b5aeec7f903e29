package config

import (
	"cmp"
	"errors"
	"net"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"layover/gateway/uplink"
	"layover/gateway/uplink/dial"
	"layover/gateway/uplink/kinds"
	"layover/internal/pin"
)

const maxUpstreams = 32

// upstreamName keeps names fit for a topic level, a key in the store and a command line.
var upstreamName = regexp.MustCompile(`^[\pL\pN][\pL\pN._-]*$`)

// maxUpstreamName is the longest name, in characters. It is checked apart from upstreamName, because a repeat count in that
// pattern would make it take megabytes to compile at every start.
const maxUpstreamName = 64

func readUpstreams(root table) []Upstream {
	var upstreams []Upstream
	for i, t := range root.tables("upstream") {
		u := readUpstream(t)
		if slices.ContainsFunc(upstreams, func(earlier Upstream) bool { return earlier.Name == u.Name }) {
			t.fail("name", `there is already an upstream named %q; give this one its own, such as name = "archive"`, u.Name)
		}
		if i == maxUpstreams {
			t.fail("name", "there are more than %d upstreams; remove some", maxUpstreams)
		}
		if root.doc.fault != nil {
			return nil
		}
		upstreams = append(upstreams, u)
	}
	checkStandbys(root.tables("upstream"), upstreams)
	return upstreams
}

func readUpstream(t table) Upstream {
	u := Upstream{
		Name:         readUpstreamName(t),
		URLs:         parseEach(t, "url", t.doc.parseUpstreamURL),
		Username:     parseOne(t, "username", t.doc.expand),
		Password:     uplink.Secret(parseOne(t, "password", t.doc.expandPassword)),
		PasswordFile: t.path("password_file"),
		Concurrency:  t.integer("concurrency", 4, 1, 64),
		MaxAttempts:  t.integer("max_attempts", 20, 1, 1_000_000),
		RateLimits:   parseEach(t, "rate_limit", dial.ParseRateLimit),
		DataCap:      parseOne(t, "data_cap", dial.ParseDataCap),
	}
	if !upstreamName.MatchString(u.Name) || utf8.RuneCountInString(u.Name) > maxUpstreamName {
		t.fail("name", `name must be up to 64 letters, digits, dots, dashes and underscores, starting with a letter or digit, such as "cloud"`)
	}
	if len(u.URLs) == 0 {
		t.fail("url", `this upstream has no url; add one, such as url = "mqtts://broker.example.com:8883"`)
		return u
	}
	kind, _ := kinds.Of(u.URLs[0].Scheme)
	for _, target := range u.URLs {
		if other, _ := kinds.Of(target.Scheme); other.Name != kind.Name {
			t.fail("url", "a failover list cannot mix %s and %s; make them two upstreams", kind.Name, other.Name)
		}
	}
	extractLogin(t, &u)
	u.Dial = readDial(t, kind, u.URLs)
	u.Dial.SmallHandshake = u.DataCap.Bytes > 0
	readLink(t, &u)
	if len(u.Dial.Pins) > 0 {
		t.forbid("does nothing, since pin says which key to trust; remove one of them", "ca_file")
	}
	if !kind.StartsTLS {
		checkPins(t, u)
	}
	for _, key := range t.keysInOrder() {
		if owners := kindsWith(key); len(owners) > 0 && !slices.Contains(kind.Keys, key) {
			t.fail(key, "%s is only for %s upstreams; remove it", key, strings.Join(owners, " and "))
		}
	}
	u.Settings = kind.Read(kindKeys{t}, u)
	return u
}

func readUpstreamName(t table) string { return cmp.Or(t.text("name"), "default") }

// parseUpstreamURL never quotes the text, which may hold a password or a token.
func (d *document) parseUpstreamURL(text string) (*url.URL, error) {
	const encode = "in a password, write @ as %40, / as %2F, # as %23, ? as %3F and % as %25, or use the password key"
	text, err := d.expandURL(text)
	if err != nil {
		return nil, err
	}
	u, err := url.Parse(text)
	switch {
	case err != nil && strings.Contains(text, "@"):
		return nil, errors.New("this is not a URL; " + encode)
	case err != nil || u.Hostname() == "":
		return nil, errors.New(`expected a URL such as "mqtts://broker.example.com:8883" or "https://example.com/ingest"`)
	case !isUpstreamScheme(u.Scheme):
		return nil, errors.New("the URL must start with one of " + schemes())
	case strings.Contains(u.Host, ":") && strings.Contains(u.EscapedPath()+u.RawQuery+u.EscapedFragment(), "@"):
		// In "user:12/34@host", the start of the password would pass for a port, and be shown.
		return nil, errors.New("the URL has an @ after its port, which must be written %40; " + encode)
	case u.Fragment != "":
		return nil, errors.New("the end of the URL would never be sent; remove the # and what follows it")
	case strings.Contains(u.Hostname(), ":") && !strings.HasPrefix(u.Host, "["):
		return nil, errors.New(`an IPv6 address needs brackets, as in "mqtt://[2001:db8::1]:1883"`)
	}
	if port, err := strconv.ParseUint(u.Port(), 10, 16); u.Port() != "" && (err != nil || port == 0) {
		return nil, errors.New("the port must be from 1 to 65535")
	}
	return u, nil
}

// extractLogin moves a user and password out of the URLs, so that they are kept in one place.
func extractLogin(t table, u *Upstream) {
	if t.has("password") {
		t.forbid("cannot be used with password; remove one of them", "password_file")
	}
	login := u.URLs[0].User
	for _, target := range u.URLs {
		if target.User.String() != login.String() {
			t.fail("url", "all addresses of an upstream share one login; take it out of the URLs, and use username and password")
		}
		target.User = nil
	}
	if login.Username() != "" {
		t.forbid("is also given in the url; remove one of them", "username")
		u.Username = login.Username()
	}
	if password, ok := login.Password(); ok {
		t.forbid("cannot be used with a password in the url; remove one of them", "password", "password_file")
		u.Password = uplink.Secret(password)
	}
}

func checkPins(t table, u Upstream) {
	needsAuthority := false
	for _, target := range u.URLs {
		switch pinned, err := dial.PinOf(target); {
		case err != nil:
			t.fail("url", `%v; copy the URL again from "layover invite"`, err)
		case pinned != nil && !u.Dial.Secure(target):
			t.fail("url", "a pin does nothing without TLS; start the url with %ss://, or remove the pin", target.Scheme)
		case pinned == nil && u.Dial.Secure(target):
			needsAuthority = true
		}
	}
	if !needsAuthority {
		t.forbid("does nothing, since the pin in the url says which key to trust; remove one of them", "ca_file", "pin")
	}
}

var serverName = regexp.MustCompile(`^[A-Za-z0-9_][A-Za-z0-9._-]{0,252}$`)

func (d *document) parseServerName(text string) (string, error) {
	name, err := d.expand(text)
	if err == nil && !serverName.MatchString(name) && net.ParseIP(name) == nil {
		err = errors.New(`expected a host name or an address with no port, such as "broker.example.com"`)
	}
	return name, err
}

func readDial(t table, kind uplink.Kind, urls []*url.URL) dial.Options {
	if !kind.StartsTLS && !slices.ContainsFunc(urls, dial.Options{TLSSchemes: kind.TLSSchemes}.Secure) {
		t.forbid("does nothing without TLS; start the url with mqtts://, wss://, layovers://, https:// or kafkas://, or remove it", "ca_file", "cert_file", "key_file", "alpn", "server_name", "pin")
	}
	if !t.has("cert_file") {
		t.forbid("needs cert_file too; add it", "key_file")
	} else if !t.has("key_file") {
		t.fail("cert_file", "cert_file needs key_file too; add it, with the same path if one file holds both")
	}
	return dial.Options{
		Port: kind.Port, TLSSchemes: kind.TLSSchemes,
		CAFile: t.path("ca_file"), CertFile: t.path("cert_file"), KeyFile: t.path("key_file"),
		ServerName: parseOne(t, "server_name", t.doc.parseServerName), Pins: parseEach(t, "pin", pin.Parse),
		ALPN: parseEach(t, "alpn", func(name string) (string, error) {
			if name == "" || len(name) > 255 {
				return "", errors.New(`a protocol's name must be 1 to 255 bytes long, such as "mqtt"`)
			}
			return name, nil
		}),
		Proxy: parseOne(t, "proxy", func(text string) (*url.URL, error) {
			text, err := t.doc.expandURL(text)
			if err != nil {
				return nil, err
			}
			return dial.ParseProxy(text)
		}),
	}
}
