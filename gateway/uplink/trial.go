package uplink

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net"
	"net/url"
	"slices"
	"strings"
	"time"

	"layover/gateway/uplink/dial"
	"layover/internal/problem"
)

// StepName is a stage on the way to an upstream.
type StepName string

// The steps, in their order.
const (
	StepDNS       StepName = "DNS"
	StepTCP       StepName = "TCP"
	StepProxy     StepName = "proxy"
	StepTLS       StepName = "TLS"
	StepClock     StepName = "clock"
	StepWebSocket StepName = "WebSocket"
	StepHTTP      StepName = "HTTP"
	StepLogin     StepName = "login"
	StepOffice    StepName = "office"
	StepSubscribe StepName = "subscribe"
	StepTable     StepName = "table"
	StepDatabase  StepName = "database"
	StepWill      StepName = "will"
)

// Outcome is how a step ended.
type Outcome string

// Untested means that the step could not be tried without harm, or that its answer proves nothing.
const (
	Passed   Outcome = "ok"
	Failed   Outcome = "failed"
	Untested Outcome = "untested"
)

// Step is what was found at one stage.
type Step struct {
	Name    StepName `json:"step"`
	Outcome Outcome  `json:"outcome"`
	Detail  string   `json:"detail"`
	// Fix is the likely next move, unless the step passed.
	Fix string `json:"fix,omitempty"`
}

// Trial is the test of one address of an upstream, for "layover check --connect".
type Trial struct {
	Config Config
	Target *url.URL
	// Filters and CanEcho are as in Downlink.
	Filters []string
	CanEcho bool

	// Timeout bounds each step.
	Timeout  time.Duration
	Clock    dial.Clock
	Resolver *net.Resolver

	// LoggedInAt is the address at which a running gateway is connected to this upstream, if it is.
	// GatewayErr is set if that is not known.
	LoggedInAt string
	GatewayErr error
	// OwnClientID allows a login under the configured client id, which disconnects whoever has it.
	OwnClientID bool

	Steps []Step
	// Notes are advice that is no fault.
	Notes []string
}

// Record adds the result of a step. If the step was recorded before, as when a second connection is made, the old result and
// all the steps after it are removed first.
func (t *Trial) Record(name StepName, outcome Outcome, detail, fix string) {
	if at := slices.IndexFunc(t.Steps, func(s Step) bool { return s.Name == name }); at >= 0 {
		t.Steps = t.Steps[:at]
	}
	t.Steps = append(t.Steps, Step{Name: name, Outcome: outcome, Detail: Excerpt(detail), Fix: fix})
}

// Pass records a step that passed.
func (t *Trial) Pass(name StepName, detail string) { t.Record(name, Passed, detail, "") }

// Fail records a step that failed, with the likely next move.
func (t *Trial) Fail(name StepName, detail, fix string) { t.Record(name, Failed, detail, fix) }

// Dial connects with the same dialer as the uplinks use, up to and including the TLS handshake, and records the steps. On an
// error it works out which step failed, and returns nil.
func (t *Trial) Dial(ctx context.Context, alpn ...string) net.Conn {
	options := t.Config.Dial
	options.Timeout, options.Resolver = t.Timeout, cmp.Or(t.Resolver, net.DefaultResolver)
	firstHop := cmp.Or(options.Proxy, t.Target)
	var conn *dial.Conn
	dialer, err := dial.New(options, t.Clock, nil)
	if err == nil {
		if !t.resolve(ctx, dialer, firstHop.Hostname()) {
			return nil
		}
		conn, err = dialer.Dial(ctx, t.Target, alpn...)
	}
	if CodeOf(err) == problem.UpstreamCredentials {
		t.Fail(StepTLS, err.Error(), "Mend the file.")
		return nil
	}
	if failed, ok := errors.AsType[*net.OpError](err); ok && failed.Op == "dial" {
		t.failTCP(failed)
		return nil
	}
	t.Pass(StepTCP, t.Config.Dial.HostPort(firstHop))
	if options.Proxy != nil {
		if err != nil && !t.tunnels(ctx, options) {
			t.Fail(StepProxy, err.Error(), "Check the proxy's kind and login in proxy, and that it may reach "+t.Config.Dial.HostPort(t.Target)+".")
			return nil
		}
		t.Pass(StepProxy, "it connected to "+t.Config.Dial.HostPort(t.Target))
	}
	if err != nil {
		t.failTLS(err)
		return nil
	}
	if secure, ok := conn.Conn.(*tls.Conn); ok {
		state := secure.ConnectionState()
		known := "a certificate until " + day(state.PeerCertificates[0].NotAfter)
		if pins, _ := options.PinsFor(t.Target); len(pins) > 0 {
			known = "the pinned key"
		} else if options.StartTLS != nil && options.StartTLS.Verify == dial.VerifyNothing {
			known = "a certificate that was not checked"
		}
		t.Pass(StepTLS, tls.VersionName(state.Version)+", with "+known)
	}
	return conn
}

func day(moment time.Time) string { return moment.UTC().Format(time.DateOnly) }

func (t *Trial) resolve(ctx context.Context, dialer *dial.Dialer, host string) bool {
	if net.ParseIP(host) != nil {
		return true
	}
	ctx, cancel := context.WithTimeout(ctx, t.Timeout)
	defer cancel()
	addresses, err := dialer.LookUp(ctx, host)
	switch failed, _ := errors.AsType[*net.DNSError](err); {
	case err == nil:
		t.Pass(StepDNS, host+" is "+strings.Join(addresses, ", "))
	case failed != nil && failed.IsNotFound:
		t.Fail(StepDNS, "there is no host "+host, "Check its spelling. If it is a private name, check that this machine uses the name server that knows it.")
	default:
		t.Fail(StepDNS, err.Error(), "The name server does not answer. Check that the link is up, and the machine's DNS settings.")
	}
	return err == nil
}

func (t *Trial) failTCP(err *net.OpError) {
	step, setting := StepTCP, "url"
	if t.Config.Dial.Proxy != nil {
		step, setting = StepProxy, "proxy"
	}
	fix := "Check the host and port in " + setting + ", that the server is running, and that this machine has a route to it."
	if err.Timeout() {
		fix = "Nothing answers. Check that the link is up, that no firewall drops this port, and the host in " + setting + "."
	}
	if name := t.Config.Dial.Interface; name != "" {
		fix += " Check that interface " + name + " is up, and has a route of its own."
	}
	t.Fail(step, err.Error(), fix)
}

// tunnels reports whether the proxy can reach the target when TLS is left out. That shows whether a failure was the proxy's
// or the TLS handshake's.
func (t *Trial) tunnels(ctx context.Context, options dial.Options) bool {
	if !t.Config.Dial.Secure(t.Target) {
		return false
	}
	plain := *t.Target
	plain.Scheme, plain.Host = "mqtt", t.Config.Dial.HostPort(t.Target)
	options.StartTLS = nil
	dialer, err := dial.New(options, t.Clock, nil)
	if err != nil {
		return false
	}
	conn, err := dialer.Dial(ctx, &plain)
	if err == nil {
		conn.Close()
	}
	return err == nil
}

func (t *Trial) failTLS(err error) {
	now, _ := t.Clock()
	invalid, isInvalid := errors.AsType[x509.CertificateInvalidError](err)
	_, wrongName := errors.AsType[x509.HostnameError](err)
	_, unknownAuthority := errors.AsType[x509.UnknownAuthorityError](err)
	_, notTLS := errors.AsType[tls.RecordHeaderError](err)
	switch {
	case CodeOf(err) == problem.ClockUnset, isInvalid && invalid.Reason == x509.Expired && now.Before(invalid.Cert.NotBefore):
		t.Fail(StepClock, err.Error(), "This machine says that it is "+day(now)+". Set the clock, or let NTP do so.")
	case CodeOf(err) == problem.UpstreamPin:
		t.Fail(StepTLS, err.Error(), problem.UpstreamPin.Definition().NextStep)
	case wrongName:
		t.Fail(StepTLS, err.Error(), "Put a name from the certificate in url or server_name, or pin its key. A common name counts only with ca_file.")
	case unknownAuthority:
		t.Fail(StepTLS, err.Error(), "Set ca_file to the certificate of the authority that signed the upstream's. For a public one, install ca-certificates.")
	case CodeOf(err) == problem.UpstreamCertificate:
		t.Fail(StepTLS, err.Error(), "The upstream needs a new certificate, unless this machine is wrong that it is "+day(now)+".")
	case IsAlert(err):
		t.FailClientCertificate(err)
	case notTLS:
		t.Fail(StepTLS, err.Error(), "This port does not speak TLS. Check the port in url.")
	default:
		t.Fail(StepTLS, err.Error(), "This port may not speak TLS. Check the port in url, and whether the upstream needs cert_file or alpn.")
	}
}

// IsAlert reports whether the server refused the handshake. In TLS 1.3 that shows only at the first read.
func IsAlert(err error) bool {
	failed, ok := errors.AsType[*net.OpError](err)
	return ok && failed.Op == "remote error"
}

// FailClientCertificate records an error for which IsAlert holds.
func (t *Trial) FailClientCertificate(err error) {
	fix := "The upstream may want a client certificate: set cert_file and key_file. Otherwise check alpn."
	if t.Config.Dial.CertFile != "" {
		fix = "Check that the upstream trusts the certificate in cert_file, and that it has not expired. Otherwise check alpn."
	}
	t.Fail(StepTLS, err.Error(), fix)
}
