package admin

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/rs/zerolog"

	"layover/gateway/admin/api"
	"layover/gateway/admin/page"
	"layover/mqtt/broker"
)

const (
	healthPath  = "/healthz"
	metricsPath = "/metrics"
)

func (s *Server) newRoutes() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET "+healthPath, s.health)
	mux.Handle("GET "+metricsPath, s.metrics())
	mux.Handle("/", page.Handler())
	mux.HandleFunc("/api/", func(w http.ResponseWriter, r *http.Request) {
		writeError(w, refuse(http.StatusNotFound, "there is no call %s %q", r.Method, r.URL.Path))
	})
	open := func(path string, handler http.Handler) { mux.Handle("GET "+api.Prefix+path, handler) }
	guarded := func(method, path string, handler http.Handler) {
		mux.HandleFunc(method+" "+api.Prefix+path, func(w http.ResponseWriter, r *http.Request) {
			if !isTrusted(r) {
				writeError(w, tokenRefusal(r))
				return
			}
			handler.ServeHTTP(w, r)
		})
	}
	open("/status", withQuery(func(r *http.Request, q *query) (api.Status, error) { return s.monitor.Status(r.Context()), q.check() }))
	open("/history", withQuery(func(_ *http.Request, q *query) (api.History, error) { return s.monitor.History(), q.check() }))
	open("/devices", withQuery(s.devices))
	open("/top", withQuery(s.top))
	open("/lanes", withQuery(s.lanes))
	open("/parked", withQuery(s.parkedList))
	open("/sites", withQuery(s.sites))
	guarded("GET", "/lane", withQuery(s.lane))
	guarded("GET", "/sessions", withQuery(s.sessions))
	guarded("GET", "/session", withQuery(s.session))
	guarded("GET", "/sites/commands", withQuery(s.commands))
	guarded("GET", "/site/{name}/{call...}", http.HandlerFunc(s.callSite))
	guarded("POST", "/site/{name}/{call...}", http.HandlerFunc(s.callSite))
	guarded("GET", "/parked/message", withQuery(s.parkedMessage))
	guarded("GET", "/export", http.HandlerFunc(s.export))
	guarded("GET", "/page", withQuery(s.pageLink))
	guarded("POST", "/parked/retry", withBody(s, s.retry))
	guarded("POST", "/parked/discard", withBody(s, s.discard))
	guarded("POST", "/parked/amend", withBody(s, s.amend))
	guarded("POST", "/purge", withBody(s, s.purge))
	guarded("POST", "/pause", withBody(s, s.pause))
	guarded("POST", "/resume", withBody(s, s.resume))
	guarded("POST", "/flush", withBody(s, s.flush))
	guarded("POST", "/import", withQuery(s.importBacklog))
	guarded("POST", "/retain", withBody(s, s.retain))
	guarded("POST", "/sites/invite", withBody(s, s.invite))
	guarded("POST", "/sites/cancel", withBody(s, s.cancelCommands))
	guarded("POST", "/sites/remove", withBody(s, s.removeSite))
	guarded("POST", "/reload", withBody(s, s.reload))
	return mux
}

func (s *Server) health(w http.ResponseWriter, _ *http.Request) {
	w.Header().Set("Cache-Control", "no-store")
	if err := s.monitor.Health(); err != nil {
		http.Error(w, err.Error(), http.StatusServiceUnavailable)
		return
	}
	fmt.Fprintln(w, "ok")
}

// auditEvent starts the log line for an operator's change, which is logged even if the change failed part way. The line
// has no level, so that it is never filtered out or collapsed.
func (s *Server) auditEvent(r *http.Request, err error) *zerolog.Event {
	return s.log.Log().Str("by", callerOf(r)).Err(err)
}

// callerOf says who made a request, for the audit log: "command" for the Unix socket, the remote address for TCP, or the
// caller that an office names.
func callerOf(r *http.Request) string {
	switch request := officeCallOf(r); {
	case request != nil:
		return fmt.Sprintf("%s, at the office behind upstream %s", excerpt(request.By), request.Upstream)
	case strings.Contains(r.RemoteAddr, ":"):
		return r.RemoteAddr
	}
	return "command"
}

// upstreams returns the named upstream. With no name it returns all of them, including removed ones that still have a
// ledger.
func (s *Server) upstreams(name string) ([]string, error) {
	names, _ := s.monitor.Upstreams()
	return selectUpstreams(names, name)
}

// configured is like upstreams, but leaves out those that have been removed from the configuration.
func (s *Server) configured(name string) ([]string, error) {
	names, count := s.monitor.Upstreams()
	return selectUpstreams(names[:count], name)
}

func selectUpstreams(names []string, name string) ([]string, error) {
	switch {
	case name == "":
		return names, nil
	case slices.Contains(names, name):
		return []string{name}, nil
	case len(names) == 0:
		return nil, refuse(http.StatusNotFound, "there is no upstream %q, nor any other", name)
	}
	return nil, refuse(http.StatusNotFound, "there is no upstream %q; there is: %s", name, strings.Join(names, ", "))
}

func (s *Server) reload(*http.Request, struct{}) (none struct{}, err error) {
	if err := s.options.Gateway.Reload(); err != nil {
		return none, refuse(http.StatusConflict, "%v", err)
	}
	return none, nil
}

func (s *Server) retain(r *http.Request, retained []api.Retained) (none struct{}, err error) {
	var messages []broker.Message
	for _, m := range retained {
		payload, err := m.Bytes()
		if err != nil {
			return none, badRequest("topic %q: %v", m.Topic, err)
		}
		if m.ExpirySeconds < 0 || m.ExpirySeconds >= 1<<32 {
			return none, badRequest("topic %q: expiry_seconds is out of range", m.Topic)
		}
		messages = append(messages, broker.Message{
			Topic: m.Topic, Payload: payload, QoS: m.QoS, Retain: true, Properties: m.Properties,
			Expiry: time.Duration(m.ExpirySeconds * float64(time.Second)),
		})
	}
	err = s.options.Gateway.Retain(r.Context(), messages)
	s.auditEvent(r, err).Int("messages", len(messages)).Msg("imported retained messages")
	if err != nil {
		return none, refuse(http.StatusConflict, "%v", err)
	}
	return none, nil
}
