package admin

import (
	"net/http"

	"layover/gateway/admin/api"
	"layover/gateway/admin/monitor"
	"layover/queue"
)

func (s *Server) pause(r *http.Request, steer api.Steer) ([]api.Steered, error) {
	pause := queue.Paused
	if steer.Bulk {
		pause = queue.BulkPaused
	}
	return s.steer(r, steer.Upstream, "paused an upstream", func(upstream string) (int, error) {
		return 0, s.queue.SetPause(r.Context(), upstream, pause)
	})
}

func (s *Server) resume(r *http.Request, steer api.Steer) ([]api.Steered, error) {
	return s.steer(r, steer.Upstream, "resumed an upstream", func(upstream string) (int, error) {
		if err := s.queue.SetPause(r.Context(), upstream, queue.Running); err != nil {
			return 0, err
		}
		return s.queue.Flush(r.Context(), upstream)
	})
}

func (s *Server) flush(r *http.Request, steer api.Steer) ([]api.Steered, error) {
	return s.steer(r, steer.Upstream, "flushed an upstream", func(upstream string) (int, error) {
		return s.queue.Flush(r.Context(), upstream)
	})
}

func (s *Server) steer(r *http.Request, name, done string, change func(upstream string) (woken int, err error)) ([]api.Steered, error) {
	upstreams, err := s.configured(name)
	if err == nil && len(upstreams) == 0 {
		err = refuse(http.StatusConflict, "no upstream is configured")
	}
	if err != nil {
		return nil, err
	}
	var results []api.Steered
	for _, upstream := range upstreams {
		woken, err := change(upstream)
		// A change that is not on disk yet is in force all the same.
		s.options.Gateway.Nudge(upstream)
		result := api.Steered{Upstream: upstream, Pause: monitor.PauseOf(s.queue.Status().Upstreams[upstream].Pause), Woken: woken}
		s.change(r, err).Str("upstream", upstream).Str("pause", string(result.Pause)).Int("lanes_woken", woken).Msg(done)
		if err != nil {
			return nil, err
		}
		results = append(results, result)
	}
	return results, nil
}
