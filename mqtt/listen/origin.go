package listen

import (
	"errors"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
)

// localSuffixes end names that nobody can register in the public DNS.
var localSuffixes = []string{".localhost", ".local", ".internal", ".home.arpa", ".lan"}

type origins []string

// ParseOrigin gives an origin in the form that browsers send. "*" stands for every origin, and "null" is what a
// page from a local file or a sandbox sends.
func ParseOrigin(text string) (string, error) {
	text = strings.ToLower(text)
	if text == "*" || text == "null" || text == "file://" {
		return text, nil
	}
	u, err := url.Parse(text)
	if err != nil || u.Scheme == "" || u.Host == "" || strings.Contains(u.Host, "*") ||
		u.User != nil || len(u.Path) > 1 || u.RawQuery != "" || u.Fragment != "" {
		return "", errors.New(`an origin is a scheme, a host and perhaps a port, such as "http://dashboard.local:1880", or "*" for all`)
	}
	if u.Scheme == "http" && u.Port() == "80" || u.Scheme == "https" && u.Port() == "443" {
		u.Host = strings.TrimSuffix(u.Host, ":"+u.Port())
	}
	return u.Scheme + "://" + u.Host, nil
}

func parseOrigins(texts []string) (origins, error) {
	var parsed origins
	for _, text := range texts {
		origin, err := ParseOrigin(text)
		if err != nil {
			return nil, err
		}
		parsed = append(parsed, origin)
	}
	return parsed, nil
}

// unknown gives the origin of a request that may come from a web page that the operator has not allowed, and else "".
//
// Browsers always send the page's origin. Other clients send none, or the listener's own address. A hostile page sends
// that address too if its owner has pointed its name at us (DNS rebinding). So the listener's own address is accepted
// only over TLS, which verifies the name, or if the name cannot be registered in the public DNS.
func (o origins) unknown(request http.Header, secure bool) string {
	sent := request.Get("Origin")
	if sent == "" || slices.Contains(o, "*") {
		return ""
	}
	origin, err := ParseOrigin(sent)
	if err != nil {
		return sent
	}
	if slices.Contains(o, origin) {
		return ""
	}
	scheme, host, _ := strings.Cut(origin, "://")
	own, err := ParseOrigin(scheme + "://" + request.Get("Host"))
	if err == nil && own == origin && (secure || localName((&url.URL{Host: host}).Hostname())) {
		return ""
	}
	return origin
}

func localName(host string) bool {
	return net.ParseIP(host) != nil || !strings.Contains(host, ".") ||
		slices.ContainsFunc(localSuffixes, func(suffix string) bool { return strings.HasSuffix(host, suffix) })
}
