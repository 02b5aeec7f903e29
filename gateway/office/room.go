package office

import (
	"sync"

	"layover/mqtt/broker"
	"layover/queue"
)

// A site's message is taken only if every destination that wants it has room, since no destination may miss its copy. No
// room is reserved in advance: there is not enough to set some aside for each of a thousand sites, and how many copies a
// message makes is known only when it arrives.

// The thresholds that apply as a destination fills, in percent of its room.
const (
	// Past fairFrom, a site may take no more than it leaves for the others.
	fairFrom = 70
	// Ordinary messages may fill a destination to ordinaryCeiling, and those of raised priority to raisedCeiling. Both are
	// below the level at which the broker begins to trim sessions.
	ordinaryCeiling, raisedCeiling = 90, 94
	// resumeMargin is the extra room that must be free before a waiting site may go on. It keeps stops rare, since each stop
	// wastes what the site has in flight.
	resumeMargin = 3
)

// shares are bytes by destination.
type shares map[string]int64

// claim is what a message would add to one destination, which is an upstream or queue.Local.
type claim struct {
	destination string
	bytes       int64
}

// need is the room that a message would take.
type need struct {
	claims []claim
	raised bool
}

func needOf(offer broker.Offer, raised bool, buffer []claim) need {
	for i := range offer.Upstreams {
		m := &offer.Upstreams[i]
		buffer = append(buffer, claim{m.Upstream, int64(m.Size() + queue.Overhead)})
	}
	if offer.SessionBytes > 0 {
		buffer = append(buffer, claim{queue.Local, offer.SessionBytes})
	}
	return need{buffer, raised}
}

// room shares the queue's room among the sites.
type room struct {
	queue *queue.Queue
	// mutex is taken inside the broker's lock, and by the queue's writer.
	mutex sync.Mutex
	// unsaved is what has been reserved, and may not be in the queue's status yet.
	unsaved shares
	// taken is what each site has added to the destinations that are past fairFrom.
	taken map[string]shares
}

// reserve reserves the room for a message, and adds the bytes to reserved and to what the site has taken. If there is no
// room, lacking names the destination that is short of it, and never says that the message will not fit however long the
// site waits.
func (r *room) reserve(n need, site string, reserved shares) (lacking string, never bool) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	status := r.queue.Status().Upstreams
	lacking, never = r.check(status, n, r.taken[site], 0)
	if lacking != "" {
		return lacking, never
	}
	for _, c := range n.claims {
		dest := status[c.destination]
		r.unsaved[c.destination] += c.bytes
		reserved[c.destination] += c.bytes
		over := dest.Used + r.unsaved[c.destination] - percent(dest.MaxBytes, fairFrom)
		if over <= 0 || dest.MaxBytes == 0 {
			delete(r.taken[site], c.destination)
			continue
		}
		if r.taken[site] == nil {
			r.taken[site] = shares{}
		}
		r.taken[site][c.destination] = min(r.taken[site][c.destination]+c.bytes, over)
	}
	return "", false
}

// release ends a reservation. Call it once the queue's status counts the messages that the room was reserved for.
func (r *room) release(reserved shares) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	for destination, bytes := range reserved {
		r.unsaved[destination] -= bytes
	}
}

func (r *room) forget(site string) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	delete(r.taken, site)
}

// lacks names a destination that has no room for the need plus margin percent, or gives "" if the site need not wait.
func (r *room) lacks(n need, site string, margin int64) string {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	lacking, never := r.check(r.queue.Status().Upstreams, n, r.taken[site], margin)
	if never {
		return "" // waiting cannot help, so let the site send the message and have it rejected
	}
	return lacking
}

func (r *room) check(status map[string]queue.UpstreamStatus, n need, taken shares, margin int64) (lacking string, never bool) {
	ceiling := int64(ordinaryCeiling)
	if n.raised {
		ceiling = raisedCeiling
	}
	local := status[queue.Local]
	var upstreamsHold int64 // room that the sessions could borrow if these upstreams were not using it
	for _, c := range n.claims {
		dest := status[c.destination]
		limit, used := dest.MaxBytes, dest.Used+r.unsaved[c.destination]
		if c.destination == queue.Local && limit > 0 {
			limit = max(1, limit-r.upstreamsUnsaved())
		}
		own := min(taken[c.destination], max(0, used-percent(limit, fairFrom)))
		spare := min(used, percent(limit, margin))
		switch {
		case dest.NoRoom:
			return c.destination, false
		case limit > 0 && used+own+spare+c.bytes > percent(limit, ceiling):
			return c.destination, used+upstreamsHold == 0 && limit == dest.MaxBytes && (c.destination != queue.Local || allEmpty(status))
		}
		if c.destination != queue.Local {
			upstreamsHold += used
		}
	}
	// A backlog for an upstream shrinks the sessions' room, and must not bring them to where they are trimmed.
	if local.MaxBytes > 0 && upstreamsHold > percent(local.MaxBytes, 1) && local.Used > percent(local.MaxBytes-r.upstreamsUnsaved(), raisedCeiling) {
		return queue.Local, false
	}
	return "", false
}

func (r *room) upstreamsUnsaved() (bytes int64) {
	for destination, unsaved := range r.unsaved {
		if destination != queue.Local {
			bytes += unsaved
		}
	}
	return bytes
}

func allEmpty(status map[string]queue.UpstreamStatus) bool {
	for name := range status {
		if status[name].Pending > 0 {
			return false
		}
	}
	return true
}

func percent(bytes, hundredths int64) int64 { return bytes * hundredths / 100 }
