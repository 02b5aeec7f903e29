package admin

import (
	"cmp"
	"context"
	"net/http"
	"slices"
	"unicode/utf8"

	"layover/gateway/admin/api"
	"layover/gateway/admin/monitor"
	"layover/queue"
)

// previewBytes is how much of a payload a list shows.
const previewBytes = 256

var laneOrders = orders[api.Lane]{
	string(api.BySize):     func(a, b api.Lane) int { return cmp.Compare(b.Bytes, a.Bytes) },
	string(api.ByMessages): func(a, b api.Lane) int { return cmp.Compare(b.Messages, a.Messages) },
	string(api.ByAge):      func(a, b api.Lane) int { return cmp.Compare(b.Oldest.Seconds, a.Oldest.Seconds) },
	string(api.ByName):     func(a, b api.Lane) int { return cmp.Compare(a.Name, b.Name) },
	string(api.ByTrouble):  func(a, b api.Lane) int { return cmp.Compare(b.Failures, a.Failures) },
}

func (s *Server) lanes(r *http.Request, q *query) (result api.Lanes, err error) {
	name, list, fresh := q.text("upstream"), listingOf(q, laneOrders, string(api.BySize)), q.flag("fresh")
	upstreams, err := s.upstreams(name)
	switch err := cmp.Or(q.check(), err); {
	case err != nil:
		return result, err
	case fresh && !isTrusted(r):
		return result, tokenRefusal(r)
	}
	var ranked *ranking
	if fresh {
		ranked, err = s.rankLanes(r.Context(), upstreams, list, list.depth(), true)
	} else {
		// A plain scan continues if its caller gives up, so that the next request finds the result cached. A search is
		// cancelled with its request, because the next search is likely to be for other words.
		ctx := s.running
		if list.search != "" {
			ctx = r.Context()
		}
		key := rankingKey{
			upstream: name, sort: list.sort, search: list.search, reverse: list.reverse, hidesQuotes: hidesQuotes(ctx),
			depth: (list.depth() + maxLimit - 1) / maxLimit * maxLimit,
		}
		ranked, err = s.rankings.get(key, func() (*ranking, error) { return s.rankLanes(ctx, upstreams, list, key.depth, false) })
	}
	if err != nil {
		return result, err
	}
	return api.Lanes{Time: ranked.readAt, Total: ranked.total, Lanes: list.page(slices.Clone(ranked.lanes))}, nil
}

func (s *Server) lane(r *http.Request, q *query) (found []api.LaneContents, err error) {
	name, limit := q.optional("name"), q.limit()
	upstreams, err := s.upstreams(q.text("upstream"))
	if err := cmp.Or(q.check(), err); err != nil {
		return nil, err
	}
	if name == nil {
		return nil, badRequest("give the lane's name")
	}
	for _, upstream := range upstreams {
		info, err := s.queue.Lane(r.Context(), upstream, *name)
		if err != nil {
			return nil, err
		}
		if info.Messages == 0 {
			continue
		}
		first, err := s.firstMessages(r.Context(), upstream, *name, limit)
		if err != nil {
			return nil, err
		}
		found = append(found, api.LaneContents{Lane: laneOf(info), First: first})
	}
	if found == nil {
		return nil, refuse(http.StatusNotFound, "nothing is waiting in lane %q", *name)
	}
	return found, nil
}

func (s *Server) firstMessages(ctx context.Context, upstream, lane string, limit int) ([]api.Message, error) {
	first := []api.Message{}
	err := s.queue.Messages(ctx, queue.Selection{Upstream: upstream, Lane: &lane}, func(m queue.Stored) error {
		first = append(first, previewOf(m))
		if len(first) == limit {
			return errStopIteration
		}
		return nil
	})
	return first, ignoreStop(err)
}

func laneOf(info queue.LaneInfo) api.Lane {
	return api.Lane{
		Upstream: info.Upstream, Name: info.Name, Priority: info.Priority, Messages: info.Messages, Bytes: info.Bytes,
		Oldest: monitor.AgeOf(info.Age), InFlight: info.InFlight, Failures: info.Failures, Attempts: info.Attempts,
		LastError: info.LastError, RetryInSeconds: info.RetryIn.Seconds(),
	}
}

// messageOf converts a stored message to the API's form, without its payload.
func messageOf(m queue.Stored) api.Message {
	return api.Message{
		ID: m.ID, Upstream: m.Upstream, Lane: m.Lane, Topic: m.Topic, Retain: m.Retain,
		Time: m.Time, TimeUncertain: m.TimeUncertain, Age: monitor.AgeOf(m.Age), Size: max(m.PayloadSize, len(m.Payload)),
	}
}

// previewOf is messageOf with the first previewBytes of the payload.
func previewOf(m queue.Stored) api.Message {
	message, end := messageOf(m), min(len(m.Payload), previewBytes)
	if len(m.Payload) < message.Size { // the queue has not loaded the payload
		message.Truncated = true
		return message
	}
	// Cut between characters, so that a UTF-8 payload is still shown as text.
	for end < len(m.Payload) && end > previewBytes-utf8.UTFMax && !utf8.RuneStart(m.Payload[end]) {
		end--
	}
	message.Payload, message.Truncated = api.NewPayload(slices.Clone(m.Payload[:end])), end < len(m.Payload)
	return message
}
