package migrate

import (
	"cmp"
	"net/netip"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"

	"layover/mqtt/listen"
)

var hostName = regexp.MustCompile(`^[A-Za-z0-9_][A-Za-z0-9_.-]{0,252}$`)

const bothFamilies = "layover would listen on IPv4 too; give the listener an IPv6 address of its own, or none at all for both"

var opensDefaultPort = index(map[string]bool{
	"cafile capath certfile keyfile crlfile ciphers dhparamfile require_certificate use_identity_as_username use_subject_as_username " +
		"use_username_as_clientid max_connections max_qos protocol socket_domain password_file psk_file plugin": true,
})

// listener is one of Mosquitto's, in layover's terms.
type listener struct {
	*section
	old *mosquitto
	// security has the listener's password_file, acl_file and allow_anonymous. It may be the broker's section.
	security *section
	// firstLine is the line that declares the listener, where notes about all of it go. It is nil if the file has none.
	firstLine *line
	// implicit marks the one that Mosquitto opens when the file names none.
	implicit bool

	endpoint listen.Endpoint
	listenerTLS
	origins   []string
	anonymous bool
	auth      authFiles
	aclLine   *line
}

// blocker is a line that cannot be translated, so that its whole listener or bridge is left out.
type blocker struct {
	line *line
	why  string
}

func readListener(m *mosquitto, s *section, implicit bool) (*listener, *blocker, error) {
	l := &listener{section: s, old: m, security: &m.broker, implicit: implicit, firstLine: cmp.Or(s.get("listener"), s.get("port"), s.get("bind_address"))}
	if m.perListener {
		l.security = s
	}
	blocked, err := l.readAddress()
	if err != nil {
		return nil, nil, err
	}
	for _, step := range []func() *blocker{l.readAuthFiles, l.findUnsupported, l.readProtocol, l.readTLS, l.readLogin} {
		if blocked == nil {
			blocked = step()
		}
	}
	if blocked == nil && l.endpoint.WebSocket() {
		l.readOrigins()
	}
	return l, blocked, nil
}

func (l *listener) readAddress() (*blocker, error) {
	port, host := cmp.Or(l.get("port").word(), "1883"), l.get("bind_address").word()
	if named := l.get("listener"); named != nil {
		port = named.word()
		if len(named.words()) > 1 {
			host = named.words()[1]
		}
	}
	number, err := strconv.ParseUint(port, 10, 16)
	switch {
	case host == "::":
		// Mosquitto takes only IPv6 there.
		return &blocker{l.firstLine, bothFamilies}, nil
	case err != nil || number == 0 && host == "":
		return nil, l.firstLine.fault("the port must be a number from 1 to 65535")
	case number == 0:
		return l.readSocket(host), nil
	case l.implicit && l.old.Version >= Version20:
		host = "127.0.0.1"
		l.noteLoopback()
	case host != "" && !validHost(host):
		return nil, cmp.Or(l.get("bind_address"), l.firstLine).fault("the address must be an IP address or a host name")
	case host == "" && l.get("socket_domain").word() == "ipv4":
		host = "0.0.0.0"
	case host == "":
		host = "::"
	}
	if domain := l.get("socket_domain"); domain.word() == "ipv6" && host == "::" {
		return &blocker{domain, bothFamilies}, nil
	}
	l.endpoint = listen.Endpoint{Scheme: "mqtt", Host: host, Port: int(number)}
	if !strings.Contains(host, "%") {
		l.endpoint.Host = strings.ToLower(host)
	}
	return nil, nil
}

func (l *listener) readSocket(path string) *blocker {
	var err error
	l.endpoint, err = listen.ParseURL(listen.Endpoint{Scheme: "unix", Path: filepath.ToSlash(absolute(path))}.String())
	if err != nil {
		return &blocker{l.firstLine, err.Error()}
	}
	l.firstLine.warn("carried over, but the socket will belong to layover's user and group: put its clients in that group, " +
		"and let layover write to its directory, as the service can to /run/layover")
	return nil
}

// noteLoopback warns of the lines for which Mosquitto 2.0 opens port 1883 on every address, though the file names no listener.
func (l *listener) noteLoopback() {
	for _, given := range l.lines {
		if opensDefaultPort[canonicalName(given.key)] && !given.is("-1", "false", "mqtt") {
			given.warn(`with no listener line layover listens only on loopback, though this line makes Mosquitto 2.0 listen on every address; ` +
				`if other machines connect, put "listener 1883" above it in a copy of this file, and migrate that`)
		}
	}
}

func validHost(host string) bool {
	address, err := netip.ParseAddr(host)
	return err == nil && (address.Zone() == "" || hostName.MatchString(address.Zone())) || hostName.MatchString(host)
}

func (l *listener) findUnsupported() *blocker {
	for _, o := range []blocker{
		{l.old.broker.get("clientid_prefixes"), "layover cannot admit clients by their ids; use password_file"},
		{l.get("bind_interface"), "layover cannot bind to an interface; give the listener that interface's address"},
		{l.get("mount_point"), "layover has no mount points, so these clients would see every topic; confine them with acl_file"},
		{l.get("psk_hint"), "layover has no TLS-PSK; use certificates"},
		{cmp.Or(l.get("enable_proxy_protocol"), l.get("enable_proxy_protocol_v2")), "layover does not speak the PROXY protocol"},
	} {
		if o.line != nil {
			return &o
		}
	}
	return nil
}

func (l *listener) readProtocol() *blocker {
	switch protocol := l.get("protocol"); protocol.word() {
	case "", "mqtt":
	case "websockets":
		if l.endpoint.Unix() {
			return &blocker{protocol, "layover has no WebSocket on a Unix socket"}
		}
		l.endpoint.Scheme = "ws"
	default:
		return &blocker{protocol, "layover's listeners speak only MQTT and WebSocket"}
	}
	return nil
}

// readOrigins translates which web pages may connect. In layover that limits just the clients that prove no password.
func (l *listener) readOrigins() {
	listed := l.all("websockets_origin")
	for _, given := range listed {
		if origin, err := listen.ParseOrigin(given.word()); err == nil && origin != "*" {
			l.origins = append(l.origins, origin)
		} else {
			given.warn(`layover needs an origin such as "http://dashboard.local:1880" in allowed_origins`)
		}
		if l.auth.passwords != "" {
			given.warn("carried over, but a client that proves a password may come from any origin")
		}
	}
	if len(listed) == 0 && (l.anonymous || l.auth.passwords == "") {
		l.get("protocol").warn("carried over, but with no password a web page from another host or port is refused, so that a stranger's " +
			`cannot get in; list your own in allowed_origins, or write allowed_origins = "*" to admit all as Mosquitto did`)
	}
}
