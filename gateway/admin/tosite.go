package admin

import (
	"cmp"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"strings"
	"time"

	"layover/gateway/admin/api"
	"layover/gateway/office"
	"layover/internal/link"
	"layover/internal/link/call"
)

// callSite carries a request to a site's own API, and its answer back.
func (s *Server) callSite(w http.ResponseWriter, r *http.Request) {
	body, err := s.askSite(r)
	if err != nil {
		writeError(w, err)
		return
	}
	writeJSON(w, http.StatusOK, body)
}

func (s *Server) askSite(r *http.Request) (json.RawMessage, error) {
	name := r.PathValue("name")
	request, wait, err := siteCallOf(r)
	if err != nil {
		return nil, err
	}
	site, err := s.findSite(r.Context(), name)
	if err != nil {
		return nil, err
	}
	audit := func(err error, message string) {
		s.auditEvent(r, err).Str("site", name).Str("call", request.Method+" "+excerpt(request.Target)).Str("body", auditedBody(request)).Msg(message)
	}
	changes := request.Method != http.MethodGet
	if changes {
		audit(nil, "asking a site for a change") // log before the call, in case this process dies before the answer
	}
	response, err := s.options.Sites.Call(r.Context(), name, request, wait)
	var body json.RawMessage
	if err == nil {
		body, err = bodyOf(name, response)
	} else {
		err = unanswered(site, err, changes)
	}
	if changes || response != nil && response.Managed {
		audit(err, "called a site")
	}
	return body, err
}

// auditedBody returns a call's body for the audit log. It returns "" for an amendment, whose body holds a payload. The site
// logs the ids of the amended message itself.
func auditedBody(request link.Call) string {
	if strings.HasPrefix(request.Target, "/parked/amend") {
		return ""
	}
	return excerpt(string(request.Body))
}

func siteCallOf(r *http.Request) (request link.Call, wait time.Duration, err error) {
	request = link.Call{Method: r.Method, Target: "/" + r.PathValue("call"), By: callerOf(r)}
	if r.URL.RawQuery != "" {
		request.Target += "?" + r.URL.RawQuery
	}
	wait, err = time.ParseDuration(cmp.Or(r.Header.Get(api.WaitHeader), "0"))
	if err != nil || wait < 0 || wait > link.LongestSpan {
		return request, 0, badRequest("%s must be a duration, such as 20m", api.WaitHeader)
	}
	request.Body, err = io.ReadAll(io.LimitReader(r.Body, link.MaxCallBody+1))
	if len(request.Body) > link.MaxCallBody || len(request.Target) > link.MaxTarget {
		err = refuse(http.StatusRequestEntityTooLarge, "the link carries at most %d KiB of body and %d KiB of query; run this at the site",
			link.MaxCallBody>>10, link.MaxTarget>>10)
	}
	return request, wait, err
}

// bodyOf checks a site's response, which is not trusted, and returns its JSON body or an error. Nothing from the site
// becomes an HTTP header. A 401 or a redirect becomes a 502, so that a site cannot make its answer look like a wrong token
// or send the caller elsewhere.
func bodyOf(name string, response *call.Response) (json.RawMessage, error) {
	var said api.Error
	switch status := response.Status; {
	case status == http.StatusOK && json.Valid(response.Body):
		return json.RawMessage(strings.ToValidUTF8(string(response.Body), "\uFFFD")), nil
	case status < http.StatusBadRequest || status == http.StatusUnauthorized || json.Unmarshal(response.Body, &said) != nil:
		return nil, refuse(http.StatusBadGateway, "site %s: its answer is not valid", name)
	case status >= http.StatusInternalServerError:
		return nil, refuse(http.StatusBadGateway, "site %s: %s", name, excerpt(said.Message))
	default:
		return nil, refuse(status, "site %s: %s", name, excerpt(said.Message))
	}
}

// unanswered returns the error for a call that a site did not answer. changes says whether the call asked for a change,
// which the site may have made all the same.
func unanswered(site api.Site, err error, changes bool) error {
	status, detail := http.StatusGatewayTimeout, ""
	switch {
	case errors.Is(err, office.ErrAway) && site.LinkVersion == 0:
		return refuse(http.StatusServiceUnavailable, "site %s has never connected over a layover:// link", site.Name)
	case errors.Is(err, office.ErrAway):
		status, detail = http.StatusServiceUnavailable, "; --wait DURATION waits for it"
		if site.LastSeen != nil && !site.Connected {
			detail = ", and was last heard " + api.Span(time.Since(*site.LastSeen).Seconds()) + " ago" + detail
		}
	case errors.Is(err, call.ErrBadAnswer):
		status = http.StatusBadGateway
	}
	if changes && status != http.StatusServiceUnavailable {
		detail = "; the change may have been made, so look before you try again"
	}
	return refuse(status, "site %s: %v%s", site.Name, err, detail)
}
