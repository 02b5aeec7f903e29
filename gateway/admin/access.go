package admin

import (
	"context"
	"crypto/sha256"
	"crypto/subtle"
	"encoding/base64"
	"encoding/hex"
	"fmt"
	"net/http"
	"net/netip"
	"net/url"
	"strings"
	"time"

	"layover/gateway/admin/api"
)

// tokenRefusal is the answer to a request that needs the token and does not have it.
func tokenRefusal(r *http.Request) error {
	if bearerToken(r) != "" {
		return refuse(http.StatusUnauthorized, "that is not this gateway's token; 'layover page' prints a link with the right one")
	}
	return refuse(http.StatusUnauthorized, "this needs the token; 'layover page' prints a link that has it")
}

func bearerToken(r *http.Request) string {
	scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	if !strings.EqualFold(scheme, "Bearer") {
		return ""
	}
	return strings.TrimSpace(token)
}

type trustKey struct{}

// trusted marks every request as allowed to see payloads and make changes. It also lifts the server's deadlines,
// because an import or export can take any length of time.
func trusted(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		// These fail only on a connection that has closed.
		control := http.NewResponseController(w)
		_, _ = control.SetReadDeadline(time.Time{}), control.SetWriteDeadline(time.Time{})
		next.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), trustKey{}, true)))
	})
}

func isTrusted(r *http.Request) bool { return r.Context().Value(trustKey{}) != nil }

// guard authenticates requests on the TCP port before they reach the routes. It marks those that have the token as
// trusted, and the routes refuse payloads and changes to all others.
type guard struct {
	token string
	// loopback says that the port is bound to a loopback address.
	loopback bool
	next     http.Handler
}

func (g guard) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	header := w.Header()
	header.Set("X-Content-Type-Options", "nosniff")
	header.Set("X-Frame-Options", "DENY")
	header.Set("Cross-Origin-Resource-Policy", "same-origin")
	header.Set("Referrer-Policy", "same-origin")

	path := r.URL.Path
	static := (r.Method == http.MethodGet || r.Method == http.MethodHead) &&
		!strings.HasPrefix(path, api.Prefix) && path != metricsPath && path != healthPath
	followsLink := static && r.Header.Get("Sec-Fetch-Mode") == "navigate" && r.Header.Get("Sec-Fetch-Dest") == "document"
	hasToken := constantTimeEqual(bearerToken(r), g.token)

	switch {
	case fromAnotherSite(r) && !followsLink:
		writeError(w, refuse(http.StatusForbidden, "another site may not use this port"))
	case hasToken && path == loginPath && r.Method == http.MethodPost:
		http.SetCookie(w, &http.Cookie{Name: g.cookieName(), Value: g.deriveFromToken("page"), Path: "/", SameSite: http.SameSiteLaxMode})
	case hasToken:
		trusted(g.next).ServeHTTP(w, r)
	case g.loopback && addressedLocally(r), !g.loopback && path == healthPath, static && g.hasCookie(r):
		g.next.ServeHTTP(w, r)
	case static:
		serveLogin(w)
	default:
		writeError(w, tokenRefusal(r))
	}
}

func constantTimeEqual(a, b string) bool {
	return subtle.ConstantTimeCompare([]byte(a), []byte(b)) == 1
}

// fromAnotherSite reports whether a browser made the request for a page of another origin. Browsers send Sec-Fetch-Site
// only to loopback and over TLS, so it falls back on Origin, which they send with every request whose answer a script
// could read or that could change anything.
func fromAnotherSite(r *http.Request) bool {
	if site := r.Header.Get("Sec-Fetch-Site"); site != "" {
		return site != "same-origin" && site != "none"
	}
	origin := r.Header.Get("Origin")
	parsed, err := url.Parse(origin)
	return origin != "" && (err != nil || parsed.Host != r.Host)
}

// addressedLocally reports whether the request names a loopback host and did not come through a proxy. The check on the
// name defeats DNS rebinding, where an outside name is pointed at loopback.
func addressedLocally(r *http.Request) bool {
	host := (&url.URL{Host: r.Host}).Hostname()
	ip, _ := netip.ParseAddr(host)
	return (ip.IsLoopback() || strings.EqualFold(host, "localhost")) && !throughProxy(r)
}

// throughProxy looks for the traces that a reverse proxy leaves. nginx with a bare proxy_pass adds no header, but speaks
// HTTP/1.0, which otherwise only health checks do.
func throughProxy(r *http.Request) bool {
	has := func(header string) bool { return r.Header.Get(header) != "" }
	return !r.ProtoAtLeast(1, 1) && r.URL.Path != healthPath || has("Forwarded") || has("X-Forwarded-For")
}

// deriveFromToken hashes the token for use in a cookie. The cookie must not reveal the token, because browsers send a
// host's cookies to all its ports.
func (g guard) deriveFromToken(purpose string) string {
	sum := sha256.Sum256([]byte(purpose + "\x00" + g.token))
	return hex.EncodeToString(sum[:16])
}

func (g guard) cookieName() string { return "layover-" + g.deriveFromToken("name")[:8] }

func (g guard) hasCookie(r *http.Request) bool {
	cookie, err := r.Cookie(g.cookieName())
	return err == nil && constantTimeEqual(cookie.Value, g.deriveFromToken("page"))
}

// The page's link has the token in its fragment, which a browser never sends. So where the page's files need the token,
// the 401 response carries a script that exchanges the token for a cookie. It takes the token from the fragment, or else
// from where the page keeps it for the tab.
const (
	loginPath   = "/login"
	loginScript = `const token = new URLSearchParams(location.hash.slice(1)).get("token") ?? sessionStorage.getItem("layover-token");
addEventListener("hashchange", () => location.reload());
if (token) fetch("login", {method: "POST", headers: {Authorization: "Bearer " + token}}).then(answer => {
  if (answer.ok && document.cookie.includes("layover-")) location.reload();
  else document.querySelector("h1").textContent = answer.ok ? "This page needs a cookie, and the browser refused it."
    : answer.status === 401 ? "That is not this gateway's token." : "The gateway does not answer.";
});`
	loginDocument = `<!doctype html><html lang="en"><meta name="viewport" content="width=device-width"><meta name="color-scheme" content="light dark">
<title>layover</title><h1>This gateway needs its token.</h1><p>Run <code>sudo layover page</code> on the gateway, and open the link that it prints.</p>
<script>` + loginScript + `</script></html>`
)

func serveLogin(w http.ResponseWriter) {
	hash, header := sha256.Sum256([]byte(loginScript)), w.Header()
	header.Set("Content-Security-Policy", fmt.Sprintf("default-src 'none'; connect-src 'self'; script-src 'sha256-%s'", base64.StdEncoding.EncodeToString(hash[:])))
	header.Set("Content-Type", "text/html; charset=utf-8")
	header.Set("Cache-Control", "no-store")
	header.Set("WWW-Authenticate", "Bearer")
	w.WriteHeader(http.StatusUnauthorized)
	fmt.Fprint(w, loginDocument)
}
