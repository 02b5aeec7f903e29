package admin

import (
	"net/http"

	"layover/gateway/admin/api"
	"layover/gateway/admin/monitor"
	"layover/queue"
)

func (s *Server) pause(r *http.Request, control api.Control) ([]api.ControlResult, error) {
	return s.applyControl(r, control.Upstream, "paused an upstream", func(upstream string) (int, error) {
		pause := queue.Paused
		// If an office pauses the upstream that its own call came through, pause only the bulk traffic. A full pause would
		// disconnect the link, and the office could never resume it.
		if request := officeCallOf(r); control.Bulk || request != nil && request.Upstream == upstream {
			pause = queue.BulkPaused
		}
		return 0, s.queue.SetPause(r.Context(), upstream, pause)
	})
}

func (s *Server) resume(r *http.Request, control api.Control) ([]api.ControlResult, error) {
	return s.applyControl(r, control.Upstream, "resumed an upstream", func(upstream string) (int, error) {
		if err := s.queue.SetPause(r.Context(), upstream, queue.Running); err != nil {
			return 0, err
		}
		return s.queue.Flush(r.Context(), upstream)
	})
}

func (s *Server) flush(r *http.Request, control api.Control) ([]api.ControlResult, error) {
	return s.applyControl(r, control.Upstream, "flushed an upstream", func(upstream string) (int, error) {
		return s.queue.Flush(r.Context(), upstream)
	})
}

func (s *Server) applyControl(r *http.Request, name, done string, change func(upstream string) (woken int, err error)) ([]api.ControlResult, error) {
	upstreams, err := s.configured(name)
	if err == nil && len(upstreams) == 0 {
		err = refuse(http.StatusConflict, "no upstream is configured")
	}
	if err != nil {
		return nil, err
	}
	var results []api.ControlResult
	for _, upstream := range upstreams {
		woken, err := change(upstream)
		// Wake the uplink even after an error, because a change that could not be saved yet is already in force.
		s.options.Gateway.WakeUplink(upstream)
		result := api.ControlResult{Upstream: upstream, Pause: monitor.PauseOf(s.queue.Status().Upstreams[upstream].Pause), Woken: woken}
		s.auditEvent(r, err).Str("upstream", upstream).Str("pause", string(result.Pause)).Int("lanes_woken", woken).Msg(done)
		if err != nil {
			return nil, err
		}
		results = append(results, result)
	}
	return results, nil
}
