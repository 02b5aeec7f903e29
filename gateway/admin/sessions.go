package admin

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"slices"

	"layover/gateway/admin/api"
	"layover/gateway/admin/monitor"
	"layover/mqtt/broker"
	"layover/queue"
)

var sessionOrders = orders[api.Session]{
	"size": func(a, b api.Session) int {
		return cmp.Or(cmp.Compare(b.Bytes, a.Bytes), cmp.Compare(b.Messages, a.Messages), cmp.Compare(a.ClientID, b.ClientID))
	},
	"age": func(a, b api.Session) int {
		return cmp.Or(cmp.Compare(b.Oldest.Seconds, a.Oldest.Seconds), cmp.Compare(a.ClientID, b.ClientID))
	},
	"name": func(a, b api.Session) int { return cmp.Compare(a.ClientID, b.ClientID) },
}

func (s *Server) sessions(r *http.Request, q *query) (result api.Sessions, err error) {
	list := listingOf(q, sessionOrders, "size")
	if err := q.check(); err != nil {
		return result, err
	}
	sessions, err := s.options.Gateway.Sessions(r.Context())
	if err != nil {
		return result, err
	}
	all, byLane := make([]api.Session, len(sessions)), make(map[string]int, len(sessions))
	for i, session := range sessions {
		all[i], byLane[session.Lane] = sessionOf(session, queue.LaneInfo{}), i
	}
	err = s.queue.Lanes(r.Context(), queue.Local, func(lane queue.LaneInfo) error {
		if i, listed := byLane[lane.Name]; listed {
			all[i] = sessionOf(sessions[i], lane)
		}
		return nil
	})
	all = slices.DeleteFunc(all, func(session api.Session) bool { return !list.search.finds(session.ClientID, session.User) })
	return api.Sessions{Total: len(all), Sessions: list.page(all)}, err
}

func (s *Server) session(r *http.Request, q *query) (contents api.SessionContents, err error) {
	clientID, limit := q.text("client_id"), q.limit()
	if err := q.check(); err != nil {
		return contents, err
	}
	session, err := s.findSession(r.Context(), clientID)
	if err != nil {
		return contents, err
	}
	lane, err := s.queue.Lane(r.Context(), queue.Local, session.Lane)
	if err != nil {
		return contents, err
	}
	contents = api.SessionContents{Session: sessionOf(session, lane), Filters: append([]string{}, session.Subscriptions...)}
	contents.First, err = s.firstMessages(r.Context(), queue.Local, session.Lane, limit)
	return contents, err
}

func (s *Server) findSession(ctx context.Context, clientID string) (broker.Session, error) {
	if clientID == "" {
		return broker.Session{}, badRequest("give the session's client id")
	}
	sessions, err := s.options.Gateway.Sessions(ctx)
	at := slices.IndexFunc(sessions, func(session broker.Session) bool { return session.ClientID == clientID })
	if at < 0 {
		return broker.Session{}, cmp.Or(err, noSession(clientID))
	}
	return sessions[at], nil
}

func noSession(clientID string) error {
	return refuse(http.StatusNotFound, "there is no session with the client id %q; 'layover sessions' lists them", clientID)
}

func sessionOf(session broker.Session, lane queue.LaneInfo) api.Session {
	result := api.Session{
		ClientID: session.ClientID, User: session.User, Persistent: session.Persistent, State: api.Connected,
		Subscriptions: len(session.Subscriptions), Messages: lane.Messages + uint64(session.Buffered), Bytes: lane.Bytes, Trimmed: session.Trimmed,
	}
	if lane.Messages > 0 {
		result.Oldest = monitor.AgeOf(lane.Age)
	}
	if !session.Connected {
		result.State, result.AwaySeconds = api.Away, session.Away.Seconds()
	} else if session.Stuck {
		result.State = api.Stuck
	}
	return result
}

func (s *Server) purgeSession(r *http.Request, p api.Purge) (result api.Purged, err error) {
	if p.Upstream != "" || p.Lane != nil || p.Topic != "" || p.OlderThanSeconds != 0 || p.All {
		return result, badRequest("a session is purged whole, so give no upstream, lane, topic, age or all with it")
	}
	session, err := s.findSession(r.Context(), p.Session)
	if err != nil {
		return result, err
	}
	if p.DryRun {
		result = api.Purged{DryRun: true, Mark: s.queue.Status().Generation, Messages: uint64(session.Buffered)}
		err = s.previewPurge(r.Context(), queue.Selection{Upstream: queue.Local, Lane: &session.Lane, Before: result.Mark}, &result)
		return result, err
	}
	purged, err := s.options.Gateway.PurgeSession(r.Context(), session, p.Mark)
	if errors.Is(err, broker.ErrNoSession) {
		return result, noSession(p.Session)
	}
	s.auditEvent(r, err).Interface("filter", p).Uint64("messages", purged.Messages).Msg("purged messages")
	return api.Purged{Messages: purged.Messages, Bytes: purged.Bytes}, err
}
