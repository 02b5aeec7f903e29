package postgres

import (
	"errors"
	"io"
	"net"
	"net/url"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgproto3"

	"layover/gateway/uplink"
	"layover/gateway/uplink/dial"
	"layover/internal/problem"
)

// SSLMode says whether TLS is used, and what is checked. The modes are libpq's.
type SSLMode string

// Prefer and Require check no certificate.
const (
	Disable    SSLMode = "disable"
	Prefer     SSLMode = "prefer"
	Require    SSLMode = "require"
	VerifyCA   SSLMode = "verify-ca"
	VerifyFull SSLMode = "verify-full"
)

// readSSLMode gives the mode for one of an upstream's URLs. If the user has given a ca_file, a pin or a server_name, the
// mode is one that checks it.
func readSSLMode(t uplink.Keys, u uplink.Config, target *url.URL) SSLMode {
	mode, options := SSLMode(target.Query().Get("sslmode")), u.Dial
	switch {
	case mode != "" && mode != Disable && mode != Prefer && mode != Require && mode != VerifyCA && mode != VerifyFull:
		t.Fail("url", "sslmode must be disable, prefer, require, verify-ca or verify-full")
	case mode == Disable:
		t.Forbid("does nothing with sslmode=disable; remove one of them", "ca_file", "cert_file", "key_file", "alpn", "server_name", "pin")
	case len(options.Pins) > 0, (options.CAFile != "" || options.ServerName != "") && (mode == "" || mode == Prefer):
		return VerifyFull
	case mode == Require && options.ServerName != "":
		return VerifyFull
	case mode == Require && options.CAFile != "":
		return VerifyCA
	case mode == VerifyCA && options.CAFile == "":
		t.Fail("url", "sslmode=verify-ca needs ca_file, since a public authority signs for anybody; add it, or use verify-full")
	case mode == VerifyCA:
		t.Forbid("is not checked with sslmode=verify-ca; use verify-full, or remove it", "server_name")
	case mode == "" && options.Proxy == nil && !slices.ContainsFunc(u.URLs, isRemote):
		return Prefer
	case mode == "":
		// libpq's default would give the password, and the readings, to whoever answers.
		return VerifyFull
	}
	return mode
}

// isRemote reports whether a URL's host is anything but localhost or a loopback address. It makes no DNS lookup.
func isRemote(target *url.URL) bool {
	host := target.Hostname()
	return !strings.EqualFold(host, "localhost") && !net.ParseIP(host).IsLoopback()
}

func (m SSLMode) startTLS() *dial.StartTLS {
	switch m {
	case Disable:
		return nil
	case VerifyFull:
		return &dial.StartTLS{Ask: m.ask, Verify: dial.VerifyFull}
	case VerifyCA:
		return &dial.StartTLS{Ask: m.ask, Verify: dial.VerifyAuthority}
	}
	return &dial.StartTLS{Ask: m.ask, Verify: dial.VerifyNothing}
}

var (
	errNoTLS       = errors.New("the server has no TLS, and the url has no sslmode=disable to allow that")
	errNotPostgres = errors.New("the answer is not PostgreSQL's")
)

// ask sends an SSLRequest, and reports whether the server agrees to TLS. It reads exactly one byte, so that nothing which
// came in the clear can pass for part of the TLS session.
func (m SSLMode) ask(conn net.Conn) (agreed bool, err error) {
	request, _ := new(pgproto3.SSLRequest).Encode(nil) // which cannot fail
	if _, err := conn.Write(request); err != nil {
		return false, err
	}
	var answer [1]byte
	switch _, err := io.ReadFull(conn, answer[:]); {
	case errors.Is(err, io.EOF):
		return false, errors.New("the server hung up without an answer")
	case err != nil:
		return false, err
	case answer[0] == 'S':
		return true, nil
	case answer[0] != 'N':
		return false, errNotPostgres
	case m == "" || m == Prefer:
		return false, nil
	}
	return false, &uplink.Fault{Code: problem.UpstreamCertificate, Err: errNoTLS}
}
