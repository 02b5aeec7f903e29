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

// officeCalls are all the calls that an office may make. Those that need the token over TCP need manage = true.
// Nothing else goes over the link: no token, no backup, no export or import, and no call to a site of this gateway's own.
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

// hidesQuotes reports whether a call comes from an office that may not see payloads, which an upstream's error can quote.
func hidesQuotes(ctx context.Context) bool {
	request, fromOffice := ctx.Value(fromOfficeKey{}).(*call.Request)
	return fromOffice && !request.Manage
}

// searchedError is the part of an error that a caller may see. A search of the rest would give it away letter by letter.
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
	// The lanes hold no payloads, and need the token only to be read afresh.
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
	// Neither the method nor the path can be at fault, since they are on the list.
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

// excerpt makes the other end's words fit for a log or a terminal.
func excerpt(text string) string { return printable.Escape(printable.Clip(text, 1000)) }
