package admin

import (
	"cmp"
	"net/http"
	"slices"

	"layover/gateway/admin/api"
	"layover/gateway/admin/top"
	"layover/gateway/uplink/dial"
)

func (s *Server) top(r *http.Request, q *query) (result api.Top, err error) {
	window, upstream, limit := cmp.Or(api.Window(q.text("window")), api.WindowDay), q.text("upstream"), q.limit()
	if err := q.check(); err != nil {
		return result, err
	}
	if !slices.Contains([]api.Window{api.WindowHour, api.WindowDay, api.WindowMonth}, window) {
		return result, badRequest("the window must be hour, day or month")
	}
	if _, err := s.upstreams(upstream); err != nil {
		return result, err
	}
	recorder := s.options.Top
	if recorder == nil {
		recorder, err = top.Open(r.Context(), s.queue, dial.QueueClock(s.queue, nil))
		if err != nil {
			return result, err
		}
	}
	return recorder.Report(window, upstream, limit), nil
}
