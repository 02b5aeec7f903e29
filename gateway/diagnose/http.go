package diagnose

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"time"
)

// tryHTTP asks with OPTIONS, since a POST would be a delivery, and some webhooks fire even on GET and HEAD.
func (t *trial) tryHTTP(ctx context.Context) {
	conn := t.dial(ctx)
	if conn == nil {
		return
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	header := http.Header{"User-Agent": {"layover"}}
	for name, value := range t.upstream.HTTP.Headers {
		header.Set(name, value)
	}
	if value, err := authorization(t.upstream); err != nil {
		t.fail(Login, err.Error(), "Mend the file.")
		return
	} else if value != "" {
		header.Set("Authorization", value)
	}

	status, err := t.ask(conn, &http.Request{Method: http.MethodOptions, URL: t.target, Host: header.Get("Host"), Header: header})
	answer := strings.TrimSpace(fmt.Sprintf("OPTIONS was answered with %d %s", status, http.StatusText(status)))
	const onlyAMessage = `Only a real message can tell: publish one, and see "layover status".`
	switch {
	case isAlert(err):
		t.failClientCertificate(err)
	case err != nil:
		// The error may quote an answer that quotes the request.
		t.fail(HTTP, "no HTTP answer came", "Check the scheme and the port in url.")
	case status == http.StatusUnauthorized:
		t.fail(Login, answer, "Check token_file, or username and the password, or the key in headers.")
	case status/100 == 3:
		t.fail(HTTP, answer, "layover follows no redirect. Put the final address in url.")
	case status >= http.StatusBadGateway && status <= http.StatusGatewayTimeout:
		t.fail(HTTP, answer, "The service behind this address is down or busy. Messages would wait on disk.")
	case status == http.StatusNotFound:
		t.record(HTTP, Untested, answer, "The path in url may be wrong, or the server may know it only for POST. "+onlyAMessage)
	case status == http.StatusForbidden:
		t.record(Login, Untested, answer, "The credentials may be wrong, or the server may allow only POST. "+onlyAMessage)
	default:
		t.pass(HTTP, answer)
		t.record(Login, Untested, "not refused, but a server may look at credentials only in a POST", onlyAMessage)
	}
}

func (t *trial) ask(conn net.Conn, request *http.Request) (status int, err error) {
	_ = conn.SetDeadline(time.Now().Add(t.Timeout)) // if it fails, so does the read
	_ = request.Write(conn)                         // a server that has refused the handshake says why in the read
	in := bufio.NewReader(io.LimitReader(conn, 64<<10))
	if _, err := in.Peek(1); err != nil {
		return 0, err
	}
	response, err := http.ReadResponse(in, request) //nolint:bodyclose // the connection is closed instead
	if err != nil {
		return 0, err
	}
	return response.StatusCode, nil
}
