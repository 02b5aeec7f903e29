package admin

import (
	"cmp"
	"context"
	"net/http"

	"layover/gateway/admin/api"
	"layover/mqtt/broker"
	"layover/mqtt/topic"
	"layover/queue"
)

// commandLanes returns a site and the lanes in which its commands wait: the lane of its layover:// link, and those of any
// MQTT sessions that it has.
func (s *Server) commandLanes(ctx context.Context, name string) (site api.Site, lanes []string, err error) {
	site, err = s.findSite(ctx, name)
	if err != nil {
		return site, nil, err
	}
	sessions, err := s.options.Gateway.Sessions(ctx)
	for _, session := range sessions {
		owner, isSite := broker.SiteOfSession(session.ClientID)
		if isSite && owner == name && session.Lane != "" && site.Commands > 0 {
			lanes = append(lanes, session.Lane)
		}
	}
	return site, lanes, err
}

func (s *Server) commands(r *http.Request, q *query) (result api.Commands, err error) {
	name, limit := q.text("name"), q.limit()
	err = q.check()
	if err != nil {
		return result, err
	}
	mark := s.queue.Status().Generation
	site, lanes, err := s.commandLanes(r.Context(), name)
	if err != nil {
		return result, err
	}
	result = api.Commands{Total: site.Commands, Mark: mark, Waiting: []api.Command{}}
	for _, lane := range lanes {
		first, err := s.firstMessages(r.Context(), queue.Local, lane, limit)
		if err != nil {
			return result, err
		}
		for _, m := range first[:min(len(first), limit-len(result.Waiting))] {
			result.Waiting = append(result.Waiting, api.Command{
				ID: m.ID, Topic: m.Topic, State: api.CommandWaiting, Time: m.Time, Payload: m.Payload, Truncated: m.Truncated,
			})
		}
	}
	finished, err := s.options.Sites.FinishedCommands(r.Context(), name)
	// The commands that the site still holds come first in the list. Limit them and the others separately, so that commands
	// held for a device that never wakes do not hide the rest.
	held := 0
	for held < len(finished) && finished[held].State == api.CommandHeld {
		held++
	}
	result.Finished = append([]api.Command{}, finished[:min(held, limit)]...)
	result.Finished = append(result.Finished, finished[held:min(len(finished), held+limit)]...)
	return result, err
}

func (s *Server) cancelCommands(r *http.Request, cancel api.Cancel) (result api.Changed, err error) {
	switch {
	case (cancel.ID != "" || cancel.Topic != "") == cancel.All:
		return result, badRequest("say which commands: by id or topic, or else all")
	case cancel.Topic != "" && topic.CheckFilter(cancel.Topic) != nil:
		return result, badRequest("bad topic filter: %v", topic.CheckFilter(cancel.Topic))
	}
	_, lanes, err := s.commandLanes(r.Context(), cancel.Name)
	if err != nil {
		return result, err
	}
	selection, left := queue.Selection{Upstream: queue.Local, Before: cmp.Or(cancel.Mark, s.queue.Status().Generation)}, 0
	selection.Match = func(m *queue.Stored) bool {
		return (cancel.ID == "" || m.ID == cancel.ID) && (cancel.Topic == "" || topic.Match(cancel.Topic, m.Topic))
	}
	for i := 0; i < len(lanes) && err == nil; i++ {
		selection.Lane = &lanes[i]
		var purged queue.Purged
		purged, err = s.queue.Purge(r.Context(), selection)
		result.Messages += int(purged.Messages)
		if err == nil {
			err = s.queue.Messages(r.Context(), selection, func(queue.Stored) error {
				left++
				return nil
			})
		}
	}
	s.auditEvent(r, err).Interface("filter", cancel).Int("messages", result.Messages).Msg("cancelled commands")
	switch {
	case err == nil && left > 0:
		err = refuse(http.StatusConflict, "cancelled %d, but not %d more that had already left for the site", result.Messages, left)
	case err == nil && cancel.ID != "" && result.Messages == 0:
		err = refuse(http.StatusNotFound, "no command with the id %.100q waits for %s; 'layover sites commands %[2]s' lists them", cancel.ID, cancel.Name)
	}
	return result, err
}
