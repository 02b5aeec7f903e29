package migrate

import (
	"fmt"
	"strings"
	"unicode"

	"layover/gateway/route"
	"layover/internal/printable"
)

// document is a layover.toml.
type document struct {
	site
	upstreams []*upstream
	routes    []route.Rule
}

func (d *document) render(source, readAs string, notes []Note) string {
	var w writer
	w.comment(`Made from %s by "layover migrate". Test it with "layover check --connect".`, source)
	w.comment("It follows the rules of %s.", readAs)
	w.text("sys_interval", d.sysInterval)
	for _, l := range d.listeners {
		w.listener(l, d.auth)
	}
	if d.auth != (authFiles{}) || d.wholeLevelPatterns {
		w.table("auth")
		w.text("password_file", d.auth.passwords)
		w.text("acl_file", d.auth.acl)
		w.flag("whole_level_patterns", d.wholeLevelPatterns)
	}
	w.table("limits")
	if d.maxMessageSize == mostBytes {
		w.comment("Mosquitto had no limit. Without this line it is 4MiB, which is safer where memory is short.")
		w.text("max_message_size", "255MiB")
	} else {
		w.number("max_message_size", d.maxMessageSize)
	}
	w.number("max_connections", d.maxConnections)
	w.text("session_expiry", d.sessionExpiry)
	for _, u := range d.upstreams {
		w.upstream(u)
	}
	for _, rule := range d.routes {
		w.route(rule, len(d.upstreams) > 1)
	}
	w.notes("Review these lines. Devices or upstreams may notice the difference.", notes, true)
	w.notes("These lines were not carried over, or not in full, and should need nothing from you.", notes, false)
	return w.String()
}

// writer leaves out keys whose values are empty. It exists because no TOML library writes comments between tables.
type writer struct{ strings.Builder }

func (w *writer) listener(l *listener, shared authFiles) {
	w.table("[listener]")
	w.text("url", l.endpoint.String())
	w.flag("allow_anonymous", l.anonymous)
	if shared.passwords == "" {
		w.text("password_file", l.auth.passwords)
	}
	if shared.acl == "" {
		w.text("acl_file", l.auth.acl)
	}
	w.list("allowed_origins", l.origins)
	w.text("cert_file", l.certFile)
	w.text("key_file", l.keyFile)
	w.text("chain_file", l.chainFile)
	w.text("client_ca_file", l.clientCAFile)
	w.text("crl_file", l.crlFile)
	w.text("certificate_user", l.certificateUser)
	w.flag("strict_certificates", l.clientCAFile != "")
	w.text("min_tls_version", l.minVersion)
	if l.legacyCiphers {
		w.comment("Mosquitto took these too. Remove this line if no old modem needs them.")
		w.flag("legacy_ciphers", true)
	}
}

func (w *writer) upstream(u *upstream) {
	w.table("[upstream]")
	w.text("name", u.name)
	w.list("url", u.urls)
	w.text("protocol", u.protocol)
	w.text("client_id", u.clientID)
	w.text("username", u.username)
	w.text("password", u.password)
	w.text("ca_file", u.caFile)
	w.text("cert_file", u.certFile)
	w.text("key_file", u.keyFile)
	w.text("alpn", u.alpn)
	if u.keepalive > 0 {
		w.text("keepalive", fmt.Sprintf("%ds", u.keepalive))
	}
	if !u.retain {
		w.WriteString("retain = false\n")
	}
	w.flag("try_private", u.tryPrivate)
	w.flag("accept_echoes", u.acceptEchoes)
	w.text("notification_topic", u.notificationTopic)
	w.flag("notifications_local_only", u.notificationsLocalOnly)
}

func (w *writer) route(rule route.Rule, severalUpstreams bool) {
	if rule.Direction == route.Local {
		w.WriteString("\n# As in Mosquitto, all else stays on the site. Without this route it would go up.\n[[route]]\n")
	} else {
		w.table("[route]")
	}
	w.text("topic", rule.Topic)
	w.text("direction", string(rule.Direction))
	if severalUpstreams {
		w.list("upstream", rule.Upstreams)
	}
	w.text("rewrite", rule.Rewrite)
	switch {
	case rule.Direction != route.Both || rule.LiveUp == rule.LiveDown:
		if rule.LiveUp || rule.LiveDown {
			w.text("keep", "live")
		}
	case rule.LiveUp:
		w.WriteString(`keep = { up = "live", down = "all" }` + "\n")
	default:
		w.WriteString(`keep = { up = "all", down = "live" }` + "\n")
	}
}

func (w *writer) notes(heading string, notes []Note, review bool) {
	for _, note := range notes {
		if note.Review != review {
			continue
		}
		if heading != "" {
			w.WriteString("\n# " + heading + "\n")
			heading = ""
		}
		w.comment("  %s", note)
	}
}

func (w *writer) comment(format string, args ...any) {
	w.WriteString("# " + printable.Escape(fmt.Sprintf(format, args...)) + "\n")
}

func (w *writer) table(name string) { w.WriteString("\n[" + name + "]\n") }

func (w *writer) text(key, value string) {
	if value != "" {
		w.WriteString(key + " = " + quote(value) + "\n")
	}
}

func (w *writer) flag(key string, set bool) {
	if set {
		w.WriteString(key + " = true\n")
	}
}

func (w *writer) number(key string, value int64) {
	if value != 0 {
		fmt.Fprintf(w, "%s = %d\n", key, value)
	}
}

func (w *writer) list(key string, values []string) {
	if len(values) < 2 {
		w.text(key, strings.Join(values, ""))
		return
	}
	var quoted []string
	for _, value := range values {
		quoted = append(quoted, quote(value))
	}
	w.WriteString(key + " = [" + strings.Join(quoted, ", ") + "]\n")
}

func quote(text string) string {
	var quoted strings.Builder
	for _, r := range text {
		switch {
		case r == '"' || r == '\\':
			quoted.WriteString(`\` + string(r))
		case unicode.IsPrint(r):
			quoted.WriteRune(r)
		default:
			fmt.Fprintf(&quoted, `\U%08X`, r)
		}
	}
	return `"` + quoted.String() + `"`
}
