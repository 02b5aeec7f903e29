package admin

import (
	"cmp"
	"context"
	"net/http"

	"layover/gateway/admin/api"
	"layover/queue"
)

var parkedOrders = orders[api.Parked]{
	"age":   func(a, b api.Parked) int { return cmp.Compare(a.Seq, b.Seq) },
	"topic": func(a, b api.Parked) int { return cmp.Compare(a.Topic, b.Topic) },
	"size":  func(a, b api.Parked) int { return cmp.Compare(b.Size, a.Size) },
}

func (q *query) parkedFilter() api.ParkedFilter {
	return api.ParkedFilter{Upstream: q.text("upstream"), Seq: q.number("seq", 0), ID: q.text("id"), Lane: q.optional("lane"), Reason: q.text("reason")}
}

func hasCriteria(f api.ParkedFilter) bool {
	return f.Seq != 0 || f.ID != "" || f.Lane != nil || f.Reason != "" || searchFor(f.Search) != ""
}

// visitParked goes through the matching messages, upstream by upstream, until visit returns errStopIteration.
func (s *Server) visitParked(ctx context.Context, f api.ParkedFilter, visit func(queue.Parked) error) error {
	upstreams, err := s.upstreams(f.Upstream)
	reason, search := queue.ParkReason(f.Reason), searchFor(f.Search)
	matching := func(p queue.Parked) error {
		if f.ID != "" && p.ID != f.ID || f.Lane != nil && p.Lane != *f.Lane || reason != "" && p.Reason != reason ||
			f.Mark != 0 && p.Mark >= f.Mark || !search.finds(p.Topic, p.Lane, p.ID, searchedError(ctx, p.LastError)) {
			return nil
		}
		return visit(p)
	}
	switch {
	case err != nil:
		return err
	case reason != "" && reason != queue.ParkedRejected && reason != queue.ParkedExhausted:
		return badRequest("the reason is %s or %s", queue.ParkedRejected, queue.ParkedExhausted)
	case f.Seq != 0 && f.Upstream == "":
		return badRequest("seq needs an upstream")
	case f.Seq != 0:
		p, err := s.queue.ParkedAt(ctx, queue.ParkedRef{Upstream: f.Upstream, Seq: f.Seq})
		if err != nil {
			return err
		}
		return ignoreStop(matching(p))
	}
	for _, upstream := range upstreams {
		if err := s.queue.Parked(ctx, upstream, matching); err != nil {
			return ignoreStop(err)
		}
	}
	return nil
}

func (s *Server) oneParked(ctx context.Context, f api.ParkedFilter) (one queue.Parked, err error) {
	if !hasCriteria(f) {
		return one, badRequest("name one message: by id, or by upstream and seq")
	}
	found := false
	err = s.visitParked(ctx, f, func(p queue.Parked) error {
		if found {
			return refuse(http.StatusConflict, "several parked messages match, such as upstream %q seq %d and upstream %q seq %d; "+
				"name one by its upstream and seq", one.Upstream, one.Ref.Seq, p.Upstream, p.Ref.Seq)
		}
		one, found = p, true
		return nil
	})
	if err == nil && !found {
		err = queue.ErrNotFound
	}
	return one, err
}

func parkedOf(p queue.Parked, message api.Message) api.Parked {
	return api.Parked{Message: message, Seq: p.Ref.Seq, Reason: string(p.Reason), LastError: p.LastError}
}

func (s *Server) parkedList(r *http.Request, q *query) (result api.ParkedList, err error) {
	filter, list, payloads := q.parkedFilter(), listingOf(q, parkedOrders, "age"), q.flag("payloads")
	filter.Search = string(list.search)
	upstreams, err := s.upstreams(filter.Upstream)
	if err := cmp.Or(q.check(), err); err != nil {
		return result, err
	}
	describe := messageOf
	if payloads {
		describe = previewOf
		if !isTrusted(r) {
			return result, tokenRefusal(r)
		}
	}
	first := firstN[api.Parked]{n: list.depth(), compare: list.compare}
	add := func(p queue.Parked) error {
		first.add(parkedOf(p, describe(p.Stored)))
		return nil
	}
	if hasCriteria(filter) || list.sort != "age" || list.reverse {
		err = s.visitParked(r.Context(), filter, add)
		result.Total = first.total
	} else {
		result.Total, err = s.visitOldestParked(r.Context(), upstreams, list.depth(), add)
	}
	result.Parked, result.More = list.page(first.items), result.Total > list.depth()
	return result, err
}

// visitOldestParked reads only the first n of each upstream's parked messages, and takes their total from the ledgers.
func (s *Server) visitOldestParked(ctx context.Context, upstreams []string, n int, visit func(queue.Parked) error) (total int, err error) {
	for _, upstream := range upstreams {
		seen := 0
		err := s.queue.Parked(ctx, upstream, func(p queue.Parked) error {
			seen++
			if seen > n {
				return errStopIteration
			}
			return visit(p)
		})
		if ignoreStop(err) != nil {
			return 0, err
		}
		if seen > n {
			seen = max(seen, int(s.queue.Status().Upstreams[upstream].Parked))
		}
		total += seen
	}
	return total, nil
}

func (s *Server) parkedMessage(r *http.Request, q *query) (api.Parked, error) {
	filter := q.parkedFilter()
	if err := q.check(); err != nil {
		return api.Parked{}, err
	}
	p, err := s.oneParked(r.Context(), filter)
	message := messageOf(p.Stored)
	message.Payload = api.NewPayload(p.Payload)
	return parkedOf(p, message), err
}
