package admin

import (
	"bytes"
	"context"
	"net/http"
	"net/url"

	"layover/gateway/admin/api"
	"layover/gateway/uplink"
	"layover/internal/link/call"
	"layover/internal/printable"
)

// officeCalls lists every API call that an office may make at this site. A call that needs the token over TCP needs manage
// = true here. Nothing else is available over the link: not the token, a backup, an export or an import, nor a call to one
// of this gateway's own sites.
var officeCalls = map[string]bool{
	"GET /status": true, "GET /history": true, "GET /devices": true, "GET /lanes": true, "GET /parked": true, "GET /top": true,
	"GET /lane": true, "GET /parked/message": true, "GET /sessions": true, "GET /session": true,
	"POST /parked/retry": true, "POST /parked/discard": true, "POST /parked/amend": true, "POST /purge": true,
	"POST /pause": true, "POST /resume": true, "POST /flush": true, "POST /reload": true,
}

type fromOfficeKey struct{}

// officeCallOf gives nil unless a request came from an office.
func officeCallOf(r *http.Request) *call.Request {
	request, _ := r.Context().Value(fromOfficeKey{}).(*call.Request)
	return request
}

// hidesQuotes reports whether text quoted from an upstream must be hidden from the caller. That is so for an office without
// manage = true: it may not see payloads, and an upstream's error can quote one.
func hidesQuotes(ctx context.Context) bool {
	request, fromOffice := ctx.Value(fromOfficeKey{}).(*call.Request)
	return fromOffice && !request.Manage
}

// searchedError returns the part of an error text that the caller may see, and therefore search. If the hidden part were
// searchable, the caller could work it out letter by letter.
func searchedError(ctx context.Context, text string) string {
	if hidesQuotes(ctx) {
		return uplink.WithoutQuote(text)
	}
	return text
}

// StatusWithin is Status for a report to the office. It waits for the disk no longer than the context lasts.
func (s *Server) StatusWithin(ctx context.Context) Status { return s.monitor.Status(ctx) }

// AnswerOffice answers a call that has come over the link.
func (s *Server) AnswerOffice(ctx context.Context, request call.Request) call.Response {
	target, err := url.ParseRequestURI(request.Target)
	if err != nil || !officeCalls[request.Method+" "+target.Path] {
		return refusal(refuse(http.StatusNotFound, "an office cannot call %.8s %.100q at this site", request.Method, request.Target))
	}
	ctx = context.WithValue(ctx, fromOfficeKey{}, &request)
	// Try the call first as a caller without the token. /lanes is the exception and is always trusted: it shows no
	// payloads, and needs the token only for an uncached scan.
	response, r := s.serveOffice(ctx, request, target, target.Path == "/lanes")
	if response.Status != http.StatusUnauthorized {
		if !request.Manage {
			response.Body = uplink.JSONWithoutQuotes(response.Body)
		}
		return response
	}
	if request.Manage {
		response, r = s.serveOffice(ctx, request, target, true)
		response.Managed = true
	} else {
		response = refusal(refuse(http.StatusForbidden,
			"payloads and changes need manage = true in upstream %q of the site's configuration", request.Upstream))
	}
	s.auditEvent(r, nil).Str("call", request.Method+" "+excerpt(request.Target)).Int("status", response.Status).Msg("answered the office")
	return response
}

func (s *Server) serveOffice(ctx context.Context, request call.Request, target *url.URL, trust bool) (call.Response, *http.Request) {
	if trust {
		ctx = context.WithValue(ctx, trustKey{}, true)
	}
	// NewRequestWithContext cannot fail, because the method and the path are both from officeCalls.
	r, _ := http.NewRequestWithContext(ctx, request.Method, api.Prefix+target.Path, bytes.NewReader(request.Body))
	r.URL.RawQuery = target.RawQuery
	answer := recorder{header: http.Header{}}
	s.routes.ServeHTTP(&answer, r)
	return answer.Response, r
}

func refusal(err error) call.Response {
	answer := recorder{header: http.Header{}}
	writeError(&answer, err)
	return answer.Response
}

// recorder is the http.ResponseWriter of a call from an office.
type recorder struct {
	call.Response
	header http.Header
}

func (r *recorder) Header() http.Header    { return r.header }
func (r *recorder) WriteHeader(status int) { r.Status = status }

func (r *recorder) Write(data []byte) (int, error) {
	r.Body = append(r.Body, data...)
	return len(data), nil
}

// excerpt shortens and escapes text from a site or an office, so that it is safe for a log or a terminal.
func excerpt(text string) string { return printable.Escape(printable.Clip(text, 1000)) }
