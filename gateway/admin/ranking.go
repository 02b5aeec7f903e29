package admin

import (
	"context"
	"slices"
	"sync"
	"time"

	"layover/gateway/admin/api"
	"layover/queue"
)

const (
	// A ranking is cached for rankingMinTTL, or for rankingTTLFactor times as long as it took to make if that is longer, so
	// that polling never keeps the writer busy.
	rankingMinTTL    = 2 * time.Second
	rankingTTLFactor = 50
	// cachedRankings is how many different requests are cached.
	cachedRankings = 8
	// With more than manyLanes, the sort by trouble reads only the lanes that are backing off, since those have an
	// index.
	manyLanes = 10_000
)

// rankingKey holds every parameter that affects a ranking, and is its key in the cache.
type rankingKey struct {
	upstream, sort string
	search         search
	reverse        bool
	hidesQuotes    bool
	// depth is rounded up, so that neighbouring pages share a ranking.
	depth int
}

// ranking is the result of one scan of the lanes. It does not change once it is made.
type ranking struct {
	key             rankingKey
	readAt, expires time.Time
	lanes           []api.Lane
	total           int
}

// rankLanes scans the lanes of some upstreams. It sorts those that match the listing's search, and keeps as many as depth
// says.
func (s *Server) rankLanes(ctx context.Context, upstreams []string, list listing[api.Lane], depth int, fresh bool) (*ranking, error) {
	began, first := time.Now(), firstN[api.Lane]{n: depth, compare: list.compare}
	onlyTrouble := list.sort == string(api.ByTrouble)
	for _, upstream := range upstreams {
		walk, stats := s.queue.Lanes, s.queue.Status().Upstreams[upstream]
		if onlyTrouble && stats.Lanes > manyLanes && (fresh || stats.WaitingLanes <= maxLimit) {
			walk = s.queue.WaitingLanes
		}
		err := walk(ctx, upstream, func(info queue.LaneInfo) error {
			if onlyTrouble && info.Failures == 0 && !info.Waiting || !list.search.finds(info.Name, searchedError(ctx, info.LastError)) {
				return nil
			}
			lane := laneOf(info)
			// Ages are taken as of the scan's start, or a long scan would favour the lanes that it reads last.
			lane.Oldest.Seconds = max(0, info.Age.Elapsed-time.Since(began)).Round(time.Millisecond).Seconds()
			first.add(lane)
			return nil
		})
		if err != nil {
			return nil, err
		}
	}
	expires := time.Now().Add(max(rankingMinTTL, rankingTTLFactor*time.Since(began)))
	return &ranking{readAt: began, expires: expires, lanes: first.sorted(), total: first.total}, nil
}

// rankings caches the latest rankings, and lets one scan run at a time.
type rankings struct {
	scanning sync.Mutex

	mutex  sync.Mutex
	latest []*ranking
	// forgotten is when an operator last changed the lanes.
	forgotten time.Time
}

// get returns the cached ranking, or calls scan if there is none that is current.
func (rs *rankings) get(key rankingKey, scan func() (*ranking, error)) (*ranking, error) {
	if r := rs.current(key); r != nil {
		return r, nil
	}
	rs.scanning.Lock()
	defer rs.scanning.Unlock()
	if r := rs.current(key); r != nil {
		return r, nil
	}
	r, err := scan()
	if err != nil {
		return nil, err
	}
	r.key = key
	rs.mutex.Lock()
	defer rs.mutex.Unlock()
	rs.latest = slices.Insert(rs.latest[:min(len(rs.latest), cachedRankings-1)], 0, r)
	return r, nil
}

func (rs *rankings) current(key rankingKey) *ranking {
	rs.mutex.Lock()
	defer rs.mutex.Unlock()
	now := time.Now()
	rs.latest = slices.DeleteFunc(rs.latest, func(r *ranking) bool { return now.After(r.expires) || !r.readAt.After(rs.forgotten) })
	at := slices.IndexFunc(rs.latest, func(r *ranking) bool { return r.key == key })
	if at < 0 {
		return nil
	}
	return rs.latest[at]
}

// forget invalidates every ranking, including one whose scan is still running, so that operators see at once what they have
// changed.
func (rs *rankings) forget() {
	rs.mutex.Lock()
	defer rs.mutex.Unlock()
	rs.forgotten = time.Now()
}
