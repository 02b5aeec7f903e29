package http

import (
	"bytes"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"time"

	"layover/gateway/uplink"
	"layover/gateway/uplink/batch"
	"layover/gateway/uplink/judge"
	"layover/internal/problem"
)

const (
	// maxRetryAfter keeps a server's mistake from silencing a site for days.
	maxRetryAfter = time.Hour
	// A 413 for no more than tinyRequest bytes may well be the server's answer to everything.
	tinyRequest = 1 << 10
)

// answer is a response, with the start of its body.
type answer struct {
	status int
	header http.Header
	body   []byte
	login  *login // that the request was made with
}

// outcome is the table of what each answer means, for a request of so many messages and bytes.
func (c *client) outcome(a *answer, messages, size int) error {
	if a.status/100 == 2 {
		if a.isPage() && !c.options.AcceptHTML {
			return &uplink.Fault{Code: problem.UpstreamWebPage, Err: fmt.Errorf("HTTP %d came with a web page, which is no acknowledgement", a.status)}
		}
		return nil
	}
	refusal := &batch.Refusal{Cause: judge.Failed, Reason: c.reason(a), RetryAfter: c.retryAfter(a.header)}
	switch a.status {
	case http.StatusTooManyRequests, http.StatusServiceUnavailable:
		return &batch.Busy{Reason: refusal.Reason, RetryAfter: refusal.RetryAfter, Unavailable: a.status == http.StatusServiceUnavailable}
	case http.StatusBadRequest, http.StatusUnprocessableEntity, http.StatusRequestHeaderFieldsTooLarge:
		refusal.Cause = judge.Refused
	case http.StatusRequestEntityTooLarge:
		refusal.Cause, refusal.TooLarge = judge.Refused, true
		if size > tinyRequest {
			refusal.Cause = judge.Rejected
		}
	case http.StatusRequestTimeout, http.StatusConflict:
		// The first try may still be running on the server. Only the same batch has the same Idempotency-Key, which keeps
		// the messages from being stored twice.
		refusal.Repeat = messages > 1
	case http.StatusUnauthorized, http.StatusForbidden:
		// A 403 may also come from a firewall that objects to this one request.
		refusal.Code, refusal.Repeat = problem.UpstreamLoginRefused, c.renewLogin(a.login)
		if a.status == http.StatusUnauthorized && !refusal.Repeat {
			return &uplink.Fault{Code: problem.UpstreamLoginRefused, Err: errors.New(refusal.Reason)}
		}
	case http.StatusMethodNotAllowed, http.StatusProxyAuthRequired, http.StatusNetworkAuthenticationRequired:
		return &uplink.Fault{Code: problem.UpstreamRefusing, Err: errors.New(refusal.Reason)}
	}
	if a.status < http.StatusBadRequest {
		return &uplink.Fault{Code: problem.UpstreamRefusing, Err: errors.New(refusal.Reason)}
	}
	return refusal
}

var documentTag = regexp.MustCompile(`(?i)<(!doctype\s+html|html)[\s>]`)

// isPage reports whether the answer is a web page. It looks at the body, because web frameworks label even a bare "ok" as
// HTML. The exception is a body that is compressed although the request did not ask for that. That is a stored file, since
// small devices keep their pages compressed, so its Content-Type decides.
func (a *answer) isPage() bool {
	if encoding := a.header.Get("Content-Encoding"); encoding != "" && !strings.EqualFold(encoding, "identity") {
		return a.labelledHTML()
	}
	return bytes.HasPrefix(a.text(), []byte("<")) && (a.labelledHTML() || documentTag.Match(a.body))
}

// diverted reports whether an answer is a redirect, or a web page in place of an acknowledgement.
func (a *answer) diverted() bool { return a.status/100 == 3 || a.status/100 == 2 && a.isPage() }

// mayBePage reports whether a 2xx answer is labelled as HTML, and none of its body arrived to show whether it is a page.
func (a *answer) mayBePage() bool { return a.status/100 == 2 && len(a.text()) == 0 && a.labelledHTML() }

func (a *answer) text() []byte { return bytes.TrimLeft(a.body, "\uFEFF \t\r\n") }

func (a *answer) labelledHTML() bool {
	return strings.Contains(strings.ToLower(a.header.Get("Content-Type")), "html")
}

// retryAfter reads a date against the server's own clock where it can, since ours may be wrong.
func (c *client) retryAfter(header http.Header) time.Duration {
	value := header.Get("Retry-After")
	if seconds, err := strconv.ParseUint(value, 10, 32); err == nil || errors.Is(err, strconv.ErrRange) {
		return min(time.Duration(seconds)*time.Second, maxRetryAfter)
	}
	until, err := http.ParseTime(value)
	if err != nil {
		return 0
	}
	now, err := http.ParseTime(header.Get("Date"))
	if err != nil {
		var trusted bool
		now, trusted = c.clock()
		if !trusted {
			return 0
		}
	}
	return min(max(until.Sub(now), 0), maxRetryAfter)
}

// reason puts an answer into words that are safe to show.
func (c *client) reason(a *answer) string {
	reason := strings.TrimSpace(fmt.Sprintf("HTTP %d %s", a.status, http.StatusText(a.status)))
	switch {
	case a.status/100 == 3:
		return reason + " (layover follows no redirect: put the final address in url)"
	case a.status == http.StatusUnauthorized || a.status == http.StatusForbidden || len(a.text()) == 0:
		return reason
	}
	return reason + ": " + uplink.Excerpt(c.redact(a.login, string(a.body)))
}
