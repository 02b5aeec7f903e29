// Package diagnose finds out what would keep a configuration from working.
//
// Its promises:
//
//   - Nothing in the data directory is opened, made or changed, and no port is bound.
//   - Check uses no network. Connect dials only the configured addresses and proxies, and the brokers that a Kafka
//     cluster names.
//   - Connect publishes and acknowledges nothing, and clears no session. It takes the configured client id only
//     when told to, and presents no credentials that the running gateway is connected with.
//   - No result holds a password, a token, or the path or query of a URL.
package diagnose

import (
	"crypto/tls"
	"errors"
	"fmt"
	"time"

	"layover/gateway/config"
	"layover/gateway/route"
	"layover/gateway/storage"
	"layover/gateway/uplink"
	"layover/internal/certs"
	"layover/internal/problem"
	"layover/mqtt/auth"
	"layover/mqtt/listen"
)

// expiryNotice is how long before its end a certificate is warned of.
const expiryNotice = 14 * 24 * time.Hour

// Options say whom to check for.
type Options struct {
	// ServiceUser must be able to read the files and write the data. That is tested only by root, and only if there
	// is such a user.
	ServiceUser string
}

// Report is what a configuration does, and what is wrong with it. Its lists are never nil.
type Report struct {
	// File is empty if the defaults are in use.
	File      string              `json:"file"`
	DataDir   string              `json:"data_dir"`
	Listeners []Listener          `json:"listeners"`
	Upstreams []Upstream          `json:"upstreams"`
	Routes    []route.Description `json:"routes"`
	// ServiceUser is set if that user's access was tested.
	ServiceUser string `json:"service_user,omitempty"`

	// Faults would stop the gateway, or an upstream. Warnings would not.
	Faults   []problem.Problem `json:"faults"`
	Warnings []problem.Problem `json:"warnings"`
}

// Listener says in words who is admitted at an address.
type Listener struct {
	URL    string `json:"url"`
	Admits string `json:"admits"`
}

// Upstream is a destination's addresses, in order of preference.
type Upstream struct {
	Name             string   `json:"name"`
	Addresses        []string `json:"addresses"`
	Interface        string   `json:"interface,omitempty"`
	StandbyFor       string   `json:"standby_for,omitempty"`
	DialEverySeconds float64  `json:"dial_every_seconds,omitempty"`
}

// Err is nil, or a *config.Error for each fault.
func (r *Report) Err() error {
	var all []error
	for _, fault := range r.Faults {
		all = append(all, &config.Error{Message: fault.Message})
	}
	return errors.Join(all...)
}

// Check loads every file that the configuration names, and looks at the place for the data.
func Check(cfg *config.Config, o Options) *Report {
	r := &Report{
		File: cfg.File, DataDir: cfg.DataDir, Routes: cfg.Routes.Describe(),
		Listeners: []Listener{}, Upstreams: []Upstream{}, Faults: []problem.Problem{}, Warnings: []problem.Problem{},
	}
	passwordFiles, aclFiles := cfg.AuthFiles()
	for _, file := range passwordFiles {
		_, err := auth.LoadPasswords(file)
		r.noteFile("password_file", err)
	}
	for _, file := range aclFiles {
		_, err := auth.LoadACL(file)
		r.noteFile("acl_file", err)
	}
	for _, l := range cfg.Listeners {
		r.checkListener(l, cfg.Login)
	}
	for _, u := range cfg.Upstreams {
		r.checkUpstream(u)
	}
	if len(cfg.Upstreams) == 0 && !cfg.Office.Declared {
		r.warn(problem.NoUpstream, "there is no upstream, so layover is a local broker and queues nothing. To forward, add an [[upstream]] with a url.")
	}
	r.Warnings = append(r.Warnings, storage.Inspect(cfg.DataDir)...)
	r.checkAccess(cfg, o.ServiceUser)
	return r
}

func (r *Report) fault(code problem.Code, format string, args ...any) {
	r.Faults = append(r.Faults, problem.Problem{Code: code, Message: fmt.Sprintf(format, args...)})
}

func (r *Report) warn(code problem.Code, format string, args ...any) {
	r.Warnings = append(r.Warnings, problem.Problem{Code: code, Message: fmt.Sprintf(format, args...)})
}

func (r *Report) noteFile(owner string, err error) {
	if err != nil {
		r.fault(problem.FileUnusable, "%s: %v", owner, err)
	}
}

func (r *Report) checkListener(l config.Listener, login config.Login) {
	admits, hasUsers := "anyone", l.Auth.PasswordFile != "" || login.User != ""
	switch {
	case l.ClientCAFile != "" && l.CertificateUser != listen.UserFromLogin:
		admits = "clients with a certificate"
	case hasUsers && l.AllowAnonymous:
		admits = "users with a password, and anonymous clients"
	case hasUsers:
		admits = "users with a password"
	case !l.AllowAnonymous:
		admits = "only invited sites"
	}
	if l.CertificateUser == listen.UserFromLogin {
		admits += ", with a certificate"
	}
	r.Listeners = append(r.Listeners, Listener{URL: l.URL, Admits: admits})
	if err := listen.Check(l.Options); err != nil {
		r.fault(problem.FileUnusable, "%v", err)
	} else if l.CertFile != "" {
		r.checkKeyPair("listener "+l.URL, l.CertFile, l.KeyFile)
	}
	authorities, err := listen.ReadAuthorities(l.Options)
	if err != nil {
		return // listen.Check has said why
	}
	if warning := authorities.Revocations().Warning(time.Now()); warning != "" {
		r.warn(problem.CertificateExpiring, "listener %s: %s %s. Issue a new one.", l.URL, l.CRLFile, warning)
	}
}

func (r *Report) checkUpstream(u config.Upstream) {
	owner := "upstream " + u.Name
	shown := Upstream{Name: u.Name, Interface: u.Dial.Interface, StandbyFor: u.StandbyFor, DialEverySeconds: u.DialEvery.Seconds()}
	for _, target := range u.URLs {
		shown.Addresses = append(shown.Addresses, uplink.Address(target))
	}
	r.Upstreams = append(r.Upstreams, shown)
	if u.Dial.CAFile != "" {
		_, err := certs.ReadAuthorities(u.Dial.CAFile)
		r.noteFile(owner+": ca_file", err)
	}
	if u.Dial.CertFile != "" {
		r.checkKeyPair(owner, u.Dial.CertFile, u.Dial.KeyFile)
	}
	r.noteFile(owner, u.Settings.CheckLogin(u))
	for _, warning := range u.Settings.Traits().Warnings {
		r.warn(warning.Code, "%s: %s", owner, warning.Message)
	}
}

func (r *Report) checkKeyPair(owner, certFile, keyFile string) {
	chain, err := certs.ReadPEM(certFile)
	r.noteFile(owner+": cert_file", err)
	key, keyErr := certs.ReadPEM(keyFile)
	r.noteFile(owner+": key_file", keyErr)
	if err != nil || keyErr != nil {
		return
	}
	pair, err := tls.X509KeyPair(chain, key)
	if err != nil {
		r.fault(problem.FileUnusable, "%s: cert_file %s with key_file %s: %v", owner, certFile, keyFile, err)
		return
	}
	if left := time.Until(pair.Leaf.NotAfter); left < expiryNotice {
		tense := "expires"
		if left < 0 {
			tense = "expired"
		}
		r.warn(problem.CertificateExpiring, "%s: the certificate in %s %s on %s. Renew it.", owner, certFile, tense, pair.Leaf.NotAfter.UTC().Format(time.DateOnly))
	}
}
