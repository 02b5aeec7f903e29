package migrate

import (
	"cmp"
	"slices"
)

// listenerTLS has a listener's keys of the same names. certFile is empty if it has no TLS.
type listenerTLS struct {
	certFile, keyFile, chainFile string
	clientCAFile, crlFile        string
	certificateUser, minVersion  string
	legacyCiphers                bool
}

var tlsVersions = map[string]string{"": "", "tlsv1": "1.0", "tlsv1.1": "1.1", "tlsv1.2": "", "tlsv1.3": "1.3"}

func (l *listener) readTLS() *blocker {
	cert, key, required := l.get("certfile"), l.get("keyfile"), l.get("require_certificate")
	file, dir, version := l.get("cafile"), l.get("capath"), l.get("tls_version")
	switch form := l.get("tls_keyform"); {
	case form.word() == "engine":
		return &blocker{form, "layover needs the key in a PEM file"}
	case cert == nil && key == nil && !required.flag(false):
		return nil
	case cert == nil || key == nil:
		return &blocker{cmp.Or(cert, key, required), "TLS needs both certfile and keyfile"}
	case l.endpoint.Unix():
		return &blocker{cert, "layover has no TLS on a Unix socket"}
	case file == nil && dir == nil && required.flag(false):
		return &blocker{required, "client certificates need cafile"}
	}
	var known bool
	if l.minVersion, known = tlsVersions[version.word()]; !known {
		return &blocker{version, "the version must be tlsv1.1, tlsv1.2 or tlsv1.3"}
	}
	l.endpoint.Scheme += "s"
	l.certFile, l.keyFile = cert.path(), key.path()
	// OpenSSL's default list has the ciphers that old modems need.
	l.legacyCiphers = l.get("ciphers") == nil && l.minVersion != "1.3"
	if required.flag(false) {
		l.clientCAFile, l.crlFile = authorities(file, dir), l.get("crlfile").path()
	} else {
		l.chainFile = authorities(file, dir) // OpenSSL takes the server's intermediates from there
	}
	return nil
}

// systemAuthorities are where distributions keep what layover trusts by default.
var systemAuthorities = []string{"/etc/ssl/certs", "/etc/pki/tls/certs"}

func (u *upstream) readTLS() (secure bool, blocked *blocker) {
	if key := cmp.Or(u.get("bridge_psk"), u.get("bridge_identity")); key != nil {
		return false, &blocker{key, "layover has no TLS-PSK; use certificates"}
	}
	file, dir, system := u.get("bridge_cafile"), u.get("bridge_capath"), u.get("bridge_tls_use_os_certs")
	cert, key := u.get("bridge_certfile"), u.get("bridge_keyfile")
	switch {
	case file == nil && dir == nil && !system.flag(false):
		cert.warn("Mosquitto uses no TLS without bridge_cafile or bridge_capath, so neither does layover")
		return false, nil
	case file == nil && slices.Contains(systemAuthorities, dir.path()):
	default:
		u.caFile = authorities(file, dir)
		if system.flag(false) && u.caFile != "" {
			system.warn("only the authorities in %s are trusted; remove ca_file to trust the system's in their place", u.caFile)
		}
	}
	u.certFile, u.keyFile = cert.path(), key.path()
	if (cert == nil) != (key == nil) {
		blocked = &blocker{cmp.Or(cert, key), "a client certificate needs both bridge_certfile and bridge_keyfile"}
	}
	u.alpn = u.get("bridge_alpn").text()
	if len(u.alpn) > 255 {
		blocked = &blocker{u.get("bridge_alpn"), "the name is longer than TLS allows"}
	}
	if given := u.get("bridge_insecure"); given.flag(false) {
		given.warn("layover always checks whose certificate the upstream has; if that does not name the host in url, " +
			"set server_name to the name that it does have, or pin to its key")
	}
	return true, blocked
}

// authorities returns the one path to use in place of Mosquitto's CA file and CA directory. Either may be nil.
func authorities(file, dir *line) string {
	if file != nil {
		dir.warn("only the certificates in %s are used; add these to that file if they are needed", file.key)
	}
	return cmp.Or(file, dir).path()
}
