package config

import (
	"cmp"
	"regexp"
	"strconv"
	"strings"

	"layover/mqtt/auth"
)

// The variables that stand in for a configuration file, as in a container.
const (
	upstreamVariable  = "LAYOVER_UPSTREAM"
	listenVariable    = "LAYOVER_LISTEN"
	userVariable      = "LAYOVER_DEVICE_USER"
	passwordVariable  = "LAYOVER_DEVICE_PASSWORD"
	anonymousVariable = "LAYOVER_ALLOW_ANONYMOUS"
	officeVariable    = "LAYOVER_OFFICE"
	adminVariable     = "LAYOVER_ADMIN_LISTEN"
)

// Login is a user that is in no password file. It is zero if there is none.
type Login struct{ User, Password string }

// variable returns the value of one of the variables above. It returns "" if there is a configuration file, because the
// file may use the same names for its own ${VARIABLE} substitutions.
func (d *document) variable(name string) string {
	if d.file != "" {
		return ""
	}
	value, _ := d.options.LookupEnv(name)
	return value
}

func (d *document) failVariable(name, message string) {
	if d.fault == nil {
		d.fault = &Error{Flag: name, Message: message}
	}
}

func (d *document) switchVariable(name string) bool {
	on, err := strconv.ParseBool(cmp.Or(strings.TrimSpace(d.variable(name)), "false"))
	if err != nil {
		d.failVariable(name, "it must be true or false")
	}
	return on
}

// commaList matches URLs that are separated by commas, which is refused. Such a list of HTTP addresses would otherwise be
// read as one URL, and messages would be posted to a wrong path.
var commaList = regexp.MustCompile(`(?i),\s*[a-z]+://`)

func (d *document) urlsVariable(name string) []string {
	value := d.variable(name)
	if commaList.MatchString(value) {
		d.failVariable(name, "put spaces between its URLs, and no commas; in one URL, write this comma as %2C")
	}
	return strings.Fields(value)
}

// applyEnvironment edits the values as if a file had them. The flags are applied on top.
func (t table) applyEnvironment() {
	var upstreams, listeners []any
	for _, url := range t.doc.urlsVariable(upstreamVariable) {
		upstreams = append(upstreams, url)
	}
	if upstreams != nil {
		t.override("upstream", []any{map[string]any{"url": upstreams}}, upstreamVariable)
	}
	for _, url := range t.doc.urlsVariable(listenVariable) {
		listeners = append(listeners, map[string]any{"url": url})
	}
	if listeners != nil {
		t.override("listener", listeners, listenVariable)
	}
	if address := strings.TrimSpace(t.doc.variable(adminVariable)); address != "" {
		t.override("admin", map[string]any{"listen": address}, adminVariable)
	}
	if t.doc.switchVariable(officeVariable) {
		t.override("office", map[string]any{}, officeVariable)
	}
	if t.doc.switchVariable(anonymousVariable) {
		t.doc.options.Overrides.AllowAnonymous = true
	}
}

func readLogin(d *document) Login {
	login := Login{User: d.variable(userVariable), Password: d.variable(passwordVariable)}
	switch userErr, passwordErr := auth.CheckUser(login.User), auth.CheckPassword([]byte(login.Password)); {
	case login == Login{}:
	case login.User == "":
		d.failVariable(passwordVariable, "set "+userVariable+" too")
	case login.Password == "":
		d.failVariable(userVariable, "set "+passwordVariable+" too")
	case userErr != nil:
		d.failVariable(userVariable, userErr.Error())
	case passwordErr != nil:
		d.failVariable(passwordVariable, passwordErr.Error())
	}
	return login
}
