package admin

import (
	"net/http"
	"sync"

	"layover/gateway/uplink"
	"layover/queue"
)

// maxLoggedLanes is how many lanes the log names for one purge or discard. The others are only counted.
const maxLoggedLanes = 100

// removals gathers, lane by lane, the messages that an operator removes. It is safe for concurrent use, since the
// queue's writer may still add to it after the call has been cancelled.
type removals struct {
	mutex sync.Mutex
	lanes []*laneRemovals
	index map[[2]string]*laneRemovals // by upstream and lane
}

type laneRemovals struct {
	upstream, lane  string
	messages, bytes int
	first, last     messageName
}

type messageName struct{ id, topic string }

func (r *removals) add(m *queue.Stored) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	key, name := [2]string{m.Upstream, m.Lane}, messageName{m.ID, m.Topic}
	lane := r.index[key]
	if lane == nil {
		if len(r.lanes) == maxLoggedLanes {
			return
		}
		if r.index == nil {
			r.index = map[[2]string]*laneRemovals{}
		}
		lane = &laneRemovals{upstream: m.Upstream, lane: m.Lane, first: name}
		r.index[key], r.lanes = lane, append(r.lanes, lane)
	}
	lane.messages++
	lane.bytes += m.Size()
	lane.last = name
}

// logRemovals writes an audit line for each lane. err is the error of the operator's change, or nil.
func (s *Server) logRemovals(request *http.Request, err error, r *removals, message string) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	for _, lane := range r.lanes {
		s.auditEvent(request, err).Str("upstream", lane.upstream).Str("lane", uplink.Excerpt(lane.lane)).
			Int("messages", lane.messages).Int("bytes", lane.bytes).
			Str("first_id", uplink.Excerpt(lane.first.id)).Str("first_topic", uplink.Excerpt(lane.first.topic)).
			Str("last_id", uplink.Excerpt(lane.last.id)).Str("last_topic", uplink.Excerpt(lane.last.topic)).Msg(message)
	}
}
