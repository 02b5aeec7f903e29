package admin

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"slices"
	"unicode/utf8"

	"layover/gateway/admin/api"
	"layover/mqtt/topic"
	"layover/mqtt/wire"
	"layover/queue"
)

// parkedBatch is how many parked messages are changed at a time.
const parkedBatch = 1024

// parkedChange is a retry or a discard.
type parkedChange struct {
	verb  string
	apply func(context.Context, []queue.ParkedRef) (int, error)
	// sends is true if the change queues the message for sending. Such a change skips messages whose upstream has been
	// removed.
	sends bool
}

func (s *Server) retry(r *http.Request, request api.ParkedChange) (api.Changed, error) {
	return s.changeParked(r, request, parkedChange{verb: "retried", apply: s.queue.RetryAll, sends: true})
}

func (s *Server) discard(r *http.Request, request api.ParkedChange) (api.Changed, error) {
	return s.changeParked(r, request, parkedChange{verb: "discarded", apply: s.queue.DiscardAll})
}

func errNothingCanSend(upstream string) error {
	return refuse(http.StatusConflict, "nothing can send to %q, which is no longer configured, so its messages stay parked; "+
		"configure it again, or move them to another upstream with 'layover export' and 'layover import'", upstream)
}

func (s *Server) changeParked(r *http.Request, request api.ParkedChange, change parkedChange) (result api.Changed, err error) {
	f := request.ParkedFilter
	if hasCriteria(f) == f.All {
		return result, badRequest("say which messages: by id, seq, lane, reason or search, or else all")
	}
	configured, _ := s.configured("") // it cannot fail without a name
	var unsendable error
	visit := func(each func(queue.Parked) error) error {
		return s.visitParked(r.Context(), f, func(p queue.Parked) error {
			if !change.sends || slices.Contains(configured, p.Upstream) {
				return each(p)
			}
			result.Unsendable++
			if unsendable == nil {
				unsendable = errNothingCanSend(p.Upstream)
			}
			return nil
		})
	}
	if request.DryRun {
		f.Mark, err = s.queue.ParkedMark(r.Context())
		if err != nil {
			return result, err
		}
		result.DryRun, result.Mark = true, f.Mark
		err = visit(func(p queue.Parked) error {
			result.Messages++
			if len(result.First) < dryRunExamples {
				result.First = append(result.First, parkedOf(p, previewOf(p.Stored)))
			}
			return nil
		})
	} else {
		var changed int
		changed, err = s.applyToParked(r, f, change, visit)
		result.Messages = changed
	}
	if err == nil && result.Messages == 0 {
		err = unsendable
		if err == nil && (f.ID != "" || f.Seq != 0) {
			err = queue.ErrNotFound
		}
	}
	return result, err
}

// applyToParked changes the messages that visit finds, in batches, and logs that.
func (s *Server) applyToParked(r *http.Request, f api.ParkedFilter, change parkedChange, visit func(func(queue.Parked) error) error) (changed int, err error) {
	defer s.rankings.forget()
	var refs []queue.ParkedRef
	var removed removals
	apply := func() error {
		count, err := change.apply(r.Context(), refs)
		changed, refs = changed+count, nil
		return err
	}
	err = visit(func(p queue.Parked) error {
		removed.add(&p.Stored)
		refs = append(refs, p.Ref)
		if len(refs) == parkedBatch {
			return apply()
		}
		return nil
	})
	if err == nil {
		err = apply()
	}
	// A change that failed or was cancelled may still have been saved, so it is logged too.
	if changed > 0 || err != nil && len(removed.lanes) > 0 {
		s.logRemovals(r, err, &removed, change.verb+" from a lane's parked messages")
		s.auditEvent(r, err).Interface("filter", f).Int("messages", changed).Msg(change.verb + " parked messages")
	}
	return changed, err
}

func (s *Server) amend(r *http.Request, a api.Amendment) (result api.Amended, err error) {
	if a.Topic == "" && !a.Given() {
		return result, badRequest("an amendment needs a new topic or a new payload")
	}
	p, err := s.oneParked(r.Context(), a.ParkedFilter)
	if err != nil {
		return result, err
	}
	if _, err := s.configured(p.Upstream); err != nil {
		return result, errNothingCanSend(p.Upstream)
	}
	amendment := queue.Amendment{Topic: cmp.Or(a.Topic, p.Topic), Payload: p.Payload}
	if err := topic.CheckName(amendment.Topic); err != nil {
		return result, badRequest("bad topic: %v", err)
	}
	if a.Given() {
		if amendment.Payload, err = a.Bytes(); err != nil {
			return result, badRequest("%v", err)
		}
		if len(amendment.Payload) > s.maxPayload() {
			return result, badRequest("the payload is larger than limits.max_message_size, %d bytes", s.maxPayload())
		}
	}
	if amendment.Properties, err = amendedProperties(p.Properties, amendment.Payload); err != nil {
		return result, err
	}
	if result.ID, err = s.queue.Amend(r.Context(), p.Ref, amendment); !errors.Is(err, queue.ErrNotFound) {
		s.auditEvent(r, err).Str("upstream", p.Upstream).Str("id", p.ID).Str("new_id", result.ID).Str("topic", amendment.Topic).Msg("amended a parked message")
	}
	return result, err
}

// amendedProperties returns a message's properties without those that an amendment makes untrue. The publisher's id goes,
// because a receiver would take the amended message for a repeat. The payload format indicator goes if the new payload is
// not UTF-8.
func amendedProperties(encoded, payload []byte) ([]byte, error) {
	properties, err := wire.DecodeMessageProperties(encoded)
	properties.User = slices.DeleteFunc(properties.User, func(user wire.UserProperty) bool { return user.Key == wire.IDProperty })
	if !utf8.Valid(payload) {
		properties.PayloadFormat = nil
	}
	return properties.Encode(), err
}
