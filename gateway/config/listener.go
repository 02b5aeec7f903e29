package config

import (
	"cmp"
	"crypto/tls"
	"path/filepath"
	"slices"

	"layover/mqtt/listen"
)

const (
	defaultListener = "mqtt://127.0.0.1:1883"
	maxListeners    = 64
	// OwnKeyName is the file in the data directory that all TLS listeners with no cert_file share.
	OwnKeyName = "listener.key"
)

var (
	listenerTLSKeys = []string{
		"cert_file", "key_file", "chain_file", "client_ca_file", "crl_file", "certificate_user", "strict_certificates", "legacy_ciphers", "min_tls_version",
	}
	certificateUsers = map[string]listen.CertificateUser{"name": listen.UserFromName, "subject": listen.UserFromSubject, "none": listen.UserFromLogin}
	// tlsVersions lacks "1.2", which is the default.
	tlsVersions = map[string]uint16{"1.0": tls.VersionTLS10, "1.1": tls.VersionTLS11, "1.3": tls.VersionTLS13}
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
		URL:                endpoint.String(),
		CertFile:           t.path("cert_file"),
		KeyFile:            t.path("key_file"),
		ChainFile:          t.path("chain_file"),
		ClientCAFile:       t.path("client_ca_file"),
		CRLFile:            t.path("crl_file"),
		CertificateUser:    certificateUsers[t.choice("certificate_user", "name", "subject", "none")],
		StrictCertificates: t.boolean("strict_certificates", false),
		LegacyCiphers:      t.boolean("legacy_ciphers", false),
		MinTLSVersion:      tlsVersions[t.choice("min_tls_version", "1.2", "1.0", "1.1", "1.3")],
		AllowedOrigins:     parseEach(t, "allowed_origins", listen.ParseOrigin),
	}}
	l.Auth = Auth{PasswordFile: cmp.Or(t.path("password_file"), c.Auth.PasswordFile), ACLFile: cmp.Or(t.path("acl_file"), c.Auth.ACLFile)}
	switch {
	case endpoint.Unix():
		t.forbid("does nothing on a Unix socket, which has no TLS; remove it", listenerTLSKeys...)
	case !endpoint.TLS():
		t.forbid("does nothing without TLS; start the url with "+endpoint.Scheme+"s://, or remove it", listenerTLSKeys...)
	case l.CertFile == "" && l.KeyFile == "":
		l.OwnKeyFile = filepath.Join(c.DataDir, OwnKeyName)
		t.forbid("needs cert_file too; add it", "chain_file")
	case l.CertFile == "" || l.KeyFile == "":
		t.fail("url", `a TLS listener needs both cert_file = "server.crt" and key_file = "server.key", or neither to have a key of its own; add what is missing`)
	}
	if l.ClientCAFile == "" {
		t.forbid("needs client_ca_file too; add it", "crl_file", "certificate_user", "strict_certificates")
	}
	if l.LegacyCiphers && l.MinTLSVersion == tls.VersionTLS13 {
		t.fail("legacy_ciphers", `legacy_ciphers does nothing with min_tls_version = "1.3"; remove one of them`)
	}
	if !endpoint.WebSocket() {
		t.forbid("is only for ws and wss listeners; remove it", "allowed_origins")
	}
	certifies := l.ClientCAFile != "" && l.CertificateUser != listen.UserFromLogin
	if l.ClientCAFile != "" && !certifies && l.Auth.PasswordFile == "" && !t.has("allow_anonymous") && !c.Office.Declared {
		t.fail("certificate_user", `with certificate_user = "none" a client must still log in; add a password_file, or allow_anonymous = true`)
	}
	l.AllowAnonymous = readAnonymous(t, endpoint, l.Auth.PasswordFile != "" || c.Login.User != "" || certifies, c.Office.Declared)
	return l, endpoint
}

// checkACLs refuses the keys that need an ACL file, if there is none.
func checkACLs(root table, c *Config) {
	if c.Office.Prefix == "" && slices.ContainsFunc(c.Listeners, func(l Listener) bool { return l.Auth.ACLFile == "" }) {
		root.table("office").fail("prefix", `with no prefix, only an ACL file keeps the sites apart; add acl_file = "acl" under [auth], or remove this line`)
	}
	if c.WholeLevelPatterns && !slices.ContainsFunc(c.Listeners, func(l Listener) bool { return l.Auth.ACLFile != "" }) {
		root.table("auth").fail("whole_level_patterns", "whole_level_patterns does nothing without an acl_file; remove it")
	}
}

// AuthFiles lists the password files and the ACL files, each once.
func (c *Config) AuthFiles() (passwords, acls []string) {
	passwords, acls = []string{"", c.Auth.PasswordFile}, []string{"", c.Auth.ACLFile}
	for _, l := range c.Listeners {
		passwords, acls = append(passwords, l.Auth.PasswordFile), append(acls, l.Auth.ACLFile)
	}
	slices.Sort(passwords)
	slices.Sort(acls)
	return slices.Compact(passwords)[1:], slices.Compact(acls)[1:] // without ""
}

// readAnonymous returns allow_anonymous, which defaults to true only on loopback with no authentication. A listener that
// neither allows anonymous clients nor authenticates is a fault, because nobody could connect. An office's listener is
// exempt, because invited sites can log in to it.
func readAnonymous(t table, endpoint listen.Endpoint, authenticates, office bool) bool {
	const addPasswords = `add password_file = "passwd" under [auth] and run "layover passwd USER"`
	allowed := t.boolean("allow_anonymous", endpoint.Loopback() && !authenticates) || t.doc.options.Overrides.AllowAnonymous
	switch {
	case allowed || authenticates || office:
	case t.has("allow_anonymous"):
		t.fail("allow_anonymous", "nobody could log in to %s, since there are no users; %s", endpoint, addPasswords)
	case t.doc.flagAt(t.at.key("url")) == listenVariable:
		t.fail("url", "%s can be reached from other machines, and has no authentication; set %s and %s, or %s=true to let anyone in",
			endpoint, userVariable, passwordVariable, anonymousVariable)
	case t.fromFlag("url"):
		t.fail("url", "%s can be reached from other machines, and has no authentication; pass --allow-anonymous to let anyone in, "+
			"or in a configuration file %s", endpoint, addPasswords)
	default:
		t.fail("url", "%s can be reached from other machines, and has no authentication; %s, "+
			"add an [office] table to admit only invited sites, or add allow_anonymous = true to this [[listener]] to let anyone in", endpoint, addPasswords)
	}
	return allowed
}
