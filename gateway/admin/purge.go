package admin

import (
	"context"
	"net/http"

	"layover/gateway/admin/api"
	"layover/mqtt/topic"
	"layover/queue"
)

// dryRunExamples is how many messages a dry run shows.
const dryRunExamples = 5

func (s *Server) purge(r *http.Request, p api.Purge) (result api.Purged, err error) {
	if p.Session != "" {
		return s.purgeSession(r, p)
	}
	upstreams, err := s.upstreams(p.Upstream)
	switch {
	case p.OlderThanSeconds < 0:
		return result, badRequest("an age cannot be negative")
	case (p.Lane != nil || p.Topic != "" || p.OlderThanSeconds > 0) == p.All:
		return result, badRequest("say which messages: by lane, topic or age, by session, or else all")
	case p.Topic != "" && topic.CheckFilter(p.Topic) != nil:
		return result, badRequest("bad topic filter: %v", topic.CheckFilter(p.Topic))
	case err != nil:
		return result, err
	}
	selection := queue.Selection{Lane: p.Lane, Before: p.Mark, Match: func(m *queue.Stored) bool {
		return m.Age.Elapsed.Seconds() >= p.OlderThanSeconds && (p.Topic == "" || topic.Match(p.Topic, m.Topic))
	}}
	var removed removals
	selection.Purged = removed.add
	if p.DryRun {
		result = api.Purged{DryRun: true, Mark: s.queue.Status().Generation}
		selection.Before = result.Mark
	}
	for _, selection.Upstream = range upstreams {
		if p.DryRun {
			err = s.previewPurge(r.Context(), selection, &result)
		} else {
			var purged queue.Purged
			purged, err = s.queue.Purge(r.Context(), selection)
			result.Messages += purged.Messages
			result.Bytes += purged.Bytes
		}
		if err != nil {
			break
		}
	}
	if !p.DryRun {
		s.rankings.forget()
		s.logRemovals(r, err, &removed, "purged from a lane")
		s.auditEvent(r, err).Interface("filter", p).Uint64("messages", result.Messages).Msg("purged messages")
	}
	return result, err
}

// previewPurge adds what a purge would remove to a dry run's result.
func (s *Server) previewPurge(ctx context.Context, selection queue.Selection, result *api.Purged) error {
	return s.queue.Messages(ctx, selection, func(m queue.Stored) error {
		result.Messages++
		result.Bytes += uint64(m.Size())
		if len(result.First) < dryRunExamples {
			result.First = append(result.First, previewOf(m))
		}
		return nil
	})
}
