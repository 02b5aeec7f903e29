package config

import (
	"path/filepath"

	"layover/mqtt/listen"
)

const (
	defaultListener = "mqtt://127.0.0.1:1883"
	maxListeners    = 64
	// OwnKeyName is the file in the data directory that all TLS listeners with no cert_file share.
	OwnKeyName = "listener.key"
)

func readListeners(root table, c *Config) []Listener {
	tables := root.tables("listener")
	if len(tables) == 0 {
		tables = []table{{doc: root.doc, values: map[string]any{"url": defaultListener}}}
	}
	var (
		listeners []Listener
		endpoints []listen.Endpoint
	)
	for _, t := range tables {
		listener, endpoint := readListener(t, c)
		for _, earlier := range endpoints {
			if endpoint.Clashes(earlier) {
				t.fail("url", "%s needs the port that %s already has; choose another", endpoint, earlier)
			}
		}
		if len(listeners) == maxListeners {
			t.fail("url", "there are more than %d listeners; remove some", maxListeners)
		}
		if root.doc.fault != nil {
			return nil
		}
		listeners, endpoints = append(listeners, listener), append(endpoints, endpoint)
	}
	return listeners
}

func readListener(t table, c *Config) (Listener, listen.Endpoint) {
	if !t.has("url") {
		t.fail("url", "this listener has no url; add one, such as url = %q", defaultListener)
	}
	endpoint := parseOne(t, "url", func(text string) (listen.Endpoint, error) {
		text, err := t.doc.expandURL(text)
		if err != nil {
			return listen.Endpoint{}, err
		}
		return listen.ParseURL(text)
	})
	l := Listener{Options: listen.Options{
		URL:            endpoint.String(),
		CertFile:       t.path("cert_file"),
		KeyFile:        t.path("key_file"),
		ClientCAFile:   t.path("client_ca_file"),
		AllowedOrigins: parseEach(t, "allowed_origins", listen.ParseOrigin),
	}}
	switch {
	case !endpoint.TLS():
		t.forbid("does nothing without TLS; start the url with "+endpoint.Scheme+"s://, or remove it", "cert_file", "key_file", "client_ca_file")
	case l.CertFile == "" && l.KeyFile == "":
		l.OwnKeyFile = filepath.Join(c.DataDir, OwnKeyName)
	case l.CertFile == "" || l.KeyFile == "":
		t.fail("url", `a TLS listener needs both cert_file = "server.crt" and key_file = "server.key", or neither to have a key of its own; add what is missing`)
	}
	if !endpoint.WebSocket() {
		t.forbid("is only for ws and wss listeners; remove it", "allowed_origins")
	}
	l.AllowAnonymous = readAnonymous(t, endpoint, c.Auth.PasswordFile != "" || l.ClientCAFile != "", c.Office.Declared)
	return l, endpoint
}

// readAnonymous returns allow_anonymous, which defaults to true only on loopback with no authentication. It is a fault
// if a listener has neither that nor authentication, unless it is an office's, which invited sites can log in to.
func readAnonymous(t table, endpoint listen.Endpoint, authenticates, office bool) bool {
	const addPasswords = `add password_file = "passwd" under [auth] and run "layover passwd USER"`
	allowed := t.boolean("allow_anonymous", endpoint.Loopback() && !authenticates) || t.doc.options.Overrides.AllowAnonymous
	switch {
	case allowed || authenticates || office:
	case t.has("allow_anonymous"):
		t.fail("allow_anonymous", "nobody could log in to %s, since there are no users; %s", endpoint, addPasswords)
	case t.fromFlag("url"):
		t.fail("url", "%s can be reached from other machines, and has no authentication; pass --allow-anonymous to let anyone in, "+
			"or in a configuration file %s", endpoint, addPasswords)
	default:
		t.fail("url", "%s can be reached from other machines, and has no authentication; %s, "+
			"add an [office] table to admit only invited sites, or add allow_anonymous = true to this [[listener]] to let anyone in", endpoint, addPasswords)
	}
	return allowed
}
