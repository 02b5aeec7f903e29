package sites

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"layover/gateway/admin/api"
	"layover/gateway/config"
	"layover/gateway/office/invite"
	"layover/internal/pin"
	"layover/mqtt/auth"
	"layover/mqtt/listen"
)

// Invite gives a site a new secret, and the URL to use it with. Whatever can be refused is checked before anything changes.
func (d *Directory) Invite(ctx context.Context, request api.Invite) (api.Invitation, error) {
	none := api.Invitation{}
	address, err := parseAddress(request.Address)
	if err = errors.Join(auth.CheckSiteName(request.Name), err); err != nil {
		return none, refusal(http.StatusBadRequest, err)
	}
	cfg, err := d.Gateway.Config()
	if err == nil {
		err = checkNotAUser(cfg, request.Name)
	}
	if err != nil {
		return none, refusal(http.StatusConflict, err)
	}
	target, err := chooseListener(cfg.Listeners, address, request.ListenerPort)
	if err != nil {
		return none, refusal(http.StatusConflict, err)
	}
	pinned, err := target.pinFor(address.Host)
	if err != nil {
		return none, refusal(http.StatusConflict, fmt.Errorf("listener %s: %w", target.URL, err))
	}

	notes := target.notes(address, pinned != "")
	if slices.ContainsFunc(d.Register.List(), func(known invite.Invitation) bool { return known.Name == request.Name && !known.Removed }) {
		notes = append(notes, "This site was invited before. Its old URL works until this one is first used.")
	}
	secret, err := d.Register.Invite(ctx, request.Name, pinned)
	d.Gateway.Recheck() // a client that has been using the name without a secret must go
	if err != nil {
		return none, err
	}
	err = d.Gateway.ExpectSite(ctx, request.Name)
	if err != nil { // the secret is in force, so the URL must still be given
		notes = append(notes, fmt.Sprintf("No commands are kept for this site until it has connected: %v.", err))
	}
	link := url.URL{Scheme: "layover", User: url.UserPassword(request.Name, secret), Host: net.JoinHostPort(address.Host, strconv.Itoa(address.Port))}
	if target.endpoint.TLS() {
		link.Scheme = "layovers"
	}
	if pinned != "" {
		link.RawQuery = pin.Parameter + "=" + pinned
	}
	return api.Invitation{Name: request.Name, URL: link.String(), Notes: notes}, nil
}

func refusal(status int, err error) error { return &api.Error{Status: status, Message: err.Error()} }

var hostName = regexp.MustCompile(`^[A-Za-z0-9_][A-Za-z0-9._-]{0,252}$`)

// parseAddress reads the HOST:PORT that sites dial.
func parseAddress(text string) (listen.Endpoint, error) {
	host, portText, err := net.SplitHostPort(text)
	port, portErr := strconv.ParseUint(portText, 10, 16)
	ip, ipErr := netip.ParseAddr(host)
	switch {
	case err != nil || ipErr != nil && !hostName.MatchString(host):
		return listen.Endpoint{}, errors.New("the address must be HOST:PORT as the site reaches this machine, such as office.example.com:8883 or [2001:db8::1]:8883")
	case portErr != nil || port == 0:
		return listen.Endpoint{}, errors.New("the address's port must be from 1 to 65535")
	case ip.IsUnspecified():
		return listen.Endpoint{}, fmt.Errorf("no site can connect to %s; give the name or address at which it reaches this machine", host)
	}
	return listen.Endpoint{Host: host, Port: int(port)}, nil
}

// checkNotAUser reads the password files afresh, since a user may have been added since the last reload.
func checkNotAUser(cfg *config.Config, name string) error {
	if name == cfg.Login.User {
		return fmt.Errorf("%q is the user that the devices log in as; choose another name", name)
	}
	files, _ := cfg.AuthFiles()
	for _, file := range files {
		passwords, err := auth.LoadPasswords(file)
		if err != nil {
			return err
		}
		if passwords.Fingerprint(name) == "" {
			continue
		}
		command := "layover passwd --delete " + name
		if file != cfg.Auth.PasswordFile {
			command += " --file " + file
		}
		return fmt.Errorf("%q is a user in %s; choose another name, or first run '%s'", name, file, command)
	}
	return nil
}

// listener is a configured listener with its URL parsed.
type listener struct {
	config.Listener
	endpoint listen.Endpoint
}

// chooseListener finds the listener that an address leads to, going by the port. If no listener has the address's port, a
// router must be forwarding that port. The likeliest listener is then chosen: one that other machines can reach, and one
// with TLS.
func chooseListener(configured []config.Listener, address listen.Endpoint, listenerPort int) (listener, error) {
	var all []listener
	for _, l := range configured {
		endpoint, _ := listen.ParseURL(l.URL) // the configuration has been checked
		all = append(all, listener{l, endpoint})
	}
	if listenerPort != 0 {
		all = slices.DeleteFunc(all, func(l listener) bool { return l.endpoint.Port != listenerPort })
		if len(all) == 0 {
			return listener{}, fmt.Errorf("no listener has port %d", listenerPort)
		}
	}
	all = prefer(all, func(l listener) bool { return l.endpoint.Port == address.Port })
	all = slices.DeleteFunc(all, func(l listener) bool { return l.endpoint.WebSocket() || l.endpoint.Unix() })
	all = prefer(all, func(l listener) bool { return strings.EqualFold(l.endpoint.Host, address.Host) })
	all = prefer(all, func(l listener) bool { return !l.endpoint.Loopback() })
	all = prefer(all, func(l listener) bool { return l.endpoint.TLS() })
	switch {
	case len(all) == 0:
		return listener{}, errors.New(`sites cannot use a WebSocket listener or a Unix socket; give the port of another, or add a [[listener]] with url = "mqtts://0.0.0.0:8883"`)
	case slices.ContainsFunc(all, func(l listener) bool { return l.CertFile != all[0].CertFile }):
		return listener{}, fmt.Errorf("port %d may lead to several listeners, whose certificates differ; name one's port with --listener-port", address.Port)
	}
	return all[0], nil
}

// prefer keeps the listeners that are wanted, or all of them if none is.
func prefer(all []listener, wanted func(listener) bool) []listener {
	if !slices.ContainsFunc(all, wanted) {
		return all
	}
	return slices.DeleteFunc(all, func(l listener) bool { return !wanted(l) })
}

// pinFor gives the pin that a site needs in order to trust the listener. It is empty without TLS, and for a certificate
// from a public authority, whose renewals often change the key.
func (l listener) pinFor(host string) (string, error) {
	if !l.endpoint.TLS() {
		return "", nil
	}
	err := listen.MakeOwnKey(l.OwnKeyFile)
	if err != nil {
		return "", err
	}
	chain, err := listen.Chain(l.Options)
	if err != nil {
		return "", err
	}
	if l.OwnKeyFile == "" && publiclyTrusted(chain, host) {
		return "", nil
	}
	return pin.Of(chain[0]).String(), nil
}

func publiclyTrusted(chain []*x509.Certificate, host string) bool {
	options := x509.VerifyOptions{DNSName: host, Intermediates: x509.NewCertPool()}
	for _, intermediate := range chain[1:] {
		options.Intermediates.AddCert(intermediate)
	}
	_, err := chain[0].Verify(options)
	return err == nil
}

// notes lists what may keep the URL from working, or from being safe.
func (l listener) notes(address listen.Endpoint, pinned bool) []string {
	notes := []string{}
	add := func(applies bool, format string, args ...any) {
		if applies {
			notes = append(notes, fmt.Sprintf(format, args...))
		}
	}
	add(l.endpoint.Port != address.Port, "No listener has port %d, so it must be forwarded to %s.", address.Port, l.URL)
	add(l.endpoint.Loopback() && !address.Loopback(),
		`Other machines cannot reach %s. Unless a tunnel leads to it, add an [office] table and a [[listener]] with url = "mqtts://0.0.0.0:8883", `+
			"and invite the site again.", l.URL)
	add(!l.endpoint.TLS() && !address.Loopback(), "%s has no TLS, so the secret and the readings cross the network in the clear.", l.URL)
	add(pinned && l.CertFile != "", "The URL pins the key of %s. Keep that key when you renew the certificate, or give the site a ca_file in place of the pin.",
		l.CertFile)
	add(l.ClientCAFile != "", "%s asks for a client certificate, so the site also needs cert_file and key_file.", l.URL)
	return notes
}
