package listen

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"path"
	"strconv"
	"strings"
)

var defaultPorts = map[string]int{"mqtt": 1883, "mqtts": 8883, "ws": 80, "wss": 443}

// Endpoint is where and how a listener listens.
type Endpoint struct {
	// Scheme is mqtt, mqtts, ws, wss or unix.
	Scheme string
	// Host is an address or a name. Empty means every address.
	Host string
	Port int
	// Path is a Unix socket's, which has no host or port.
	Path string
}

// maxSocketPath fits the address of a Unix socket on Linux, macOS and the BSDs.
const maxSocketPath = 103

// ParseURL reads a listener's URL. Its errors do not repeat the text, which may hold a password.
func ParseURL(text string) (Endpoint, error) {
	u, err := url.Parse(text)
	if err == nil && u.Scheme == "unix" {
		return parseUnixURL(u)
	}
	if err != nil || u.Host == "" {
		return Endpoint{}, errors.New(`expected a URL such as "mqtt://127.0.0.1:1883"`)
	}
	e := Endpoint{Scheme: u.Scheme, Host: strings.ToLower(u.Hostname()), Port: defaultPorts[u.Scheme]}
	switch {
	case e.Port == 0:
		return Endpoint{}, errors.New("the URL must start with mqtt://, mqtts://, ws://, wss:// or unix://")
	case u.User != nil:
		return Endpoint{}, errors.New("a listener's URL takes no user or password; those go in a password file")
	case u.RawQuery != "" || u.Fragment != "" || len(u.Path) > 1 && !e.WebSocket():
		return Endpoint{}, errors.New("the URL must end after the port")
	case strings.Contains(e.Host, ":") && !strings.HasPrefix(u.Host, "["):
		return Endpoint{}, errors.New(`an IPv6 address needs brackets, as in "mqtt://[::1]:1883"`)
	}
	if u.Port() != "" {
		port, err := strconv.ParseUint(u.Port(), 10, 16)
		if err != nil {
			return Endpoint{}, errors.New("the port must be at most 65535")
		}
		e.Port = int(port)
	}
	if strings.Contains(e.Host, "%") {
		e.Host = u.Hostname() // an interface's name keeps its case
	}
	return e, nil
}

func parseUnixURL(u *url.URL) (Endpoint, error) {
	e := Endpoint{Scheme: u.Scheme, Path: path.Clean(u.Path)}
	switch {
	case u.Host != "" || u.User != nil || u.RawQuery != "" || u.Fragment != "" || len(e.Path) < 2 || strings.ContainsRune(e.Path, 0):
		return Endpoint{}, errors.New(`a Unix socket needs its whole path after two slashes, as in "unix:///run/layover/mqtt.sock"`)
	case len(e.Path) > maxSocketPath:
		return Endpoint{}, fmt.Errorf("the path of a Unix socket may be at most %d bytes long", maxSocketPath)
	}
	return e, nil
}

// Unix reports whether the listener is a Unix socket.
func (e Endpoint) Unix() bool { return e.Scheme == "unix" }

// TLS reports whether connections are encrypted.
func (e Endpoint) TLS() bool { return e.Scheme == "mqtts" || e.Scheme == "wss" }

// WebSocket reports whether MQTT travels in WebSocket frames.
func (e Endpoint) WebSocket() bool { return e.Scheme == "ws" || e.Scheme == "wss" }

// Loopback reports whether only this machine can connect. It looks no name up.
func (e Endpoint) Loopback() bool {
	ip, err := netip.ParseAddr(e.boundHost())
	return e.Unix() || err == nil && ip.IsLoopback()
}

// Clashes reports whether two listeners would need the same port on the same address, or the same path.
func (e Endpoint) Clashes(other Endpoint) bool {
	if e.Unix() {
		return e == other
	}
	return e.Port != 0 && e.Port == other.Port && (e.boundHost() == other.boundHost() || e.includes(other) || other.includes(e))
}

func (e Endpoint) String() string {
	if e.Unix() {
		return (&url.URL{Scheme: e.Scheme, Path: e.Path}).String()
	}
	return (&url.URL{Scheme: e.Scheme, Host: net.JoinHostPort(e.Host, strconv.Itoa(e.Port))}).String()
}

func (e Endpoint) listen() (net.Listener, error) {
	if e.Unix() {
		return listenUnix(e.Path)
	}
	return net.Listen(e.network(), e.address())
}

func (e Endpoint) address() string { return net.JoinHostPort(e.boundHost(), strconv.Itoa(e.Port)) }

// network keeps 0.0.0.0 to IPv4. Go would open IPv6 too, where a box behind NAT may have a public address.
func (e Endpoint) network() string {
	if net.ParseIP(e.Host).To4() != nil {
		return "tcp4"
	}
	return "tcp"
}

// includes reports whether e's address is a wildcard that takes in other's.
func (e Endpoint) includes(other Endpoint) bool {
	if e.Host == "0.0.0.0" {
		return !strings.Contains(other.Host, ":")
	}
	return e.Host == "" || net.ParseIP(e.Host).IsUnspecified()
}

// boundHost is the host to bind to. It maps localhost to 127.0.0.1 itself, so that the resolver cannot choose another
// address.
func (e Endpoint) boundHost() string {
	if e.Host == "localhost" {
		return "127.0.0.1"
	}
	return e.Host
}
