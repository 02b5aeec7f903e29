package gateway

import (
	"context"
	"encoding/json"
	"fmt"
	"math"
	"slices"
	"sync"
	"sync/atomic"

	"layover/gateway/config"
	"layover/gateway/route"
	"layover/queue"
)

var rulesKey = []byte("g/rules")

// maxFormerRules bounds the work of routing when the rules change again and again during one outage.
const maxFormerRules = 16

// router applies the routes. When a change of rules moves a topic to another lane, its new messages must not
// overtake those queued in the old one. So earlier rules are kept, across restarts, until the backlog is gone.
type router struct {
	queue   *queue.Queue
	changes sync.Mutex
	rules   atomic.Pointer[[]ruleSet] // oldest first; the last is in force
}

// ruleSet is stored as JSON.
type ruleSet struct {
	Rules     []route.Rule
	Upstreams []route.Upstream
	// Until is the queue's generation when it was replaced.
	Until uint64

	table *route.Table
}

func newRouter(ctx context.Context, q *queue.Queue, cfg *config.Config) (*router, error) {
	stored, found, err := q.Record(ctx, rulesKey)
	var sets []ruleSet
	if found {
		err = json.Unmarshal(stored, &sets)
	}
	if err != nil {
		return nil, fmt.Errorf("reading the routes of the last run: %w", err)
	}
	for i := range sets {
		// Rules that a later release no longer accepts have no table, and are left out below.
		sets[i].table, _ = route.New(sets[i].Rules, sets[i].Upstreams)
	}
	sets = slices.DeleteFunc(sets, func(set ruleSet) bool { return set.table == nil })
	r := &router{queue: q}
	r.rules.Store(&sets)
	r.replace(cfg)
	return r, nil
}

func (r *router) replace(cfg *config.Config) {
	r.changes.Lock()
	defer r.changes.Unlock()
	next := ruleSet{Rules: cfg.Routes.Rules(), table: cfg.Routes}
	for _, upstream := range cfg.Upstreams {
		next.Upstreams = append(next.Upstreams, route.Upstream{Name: upstream.Name})
	}
	sets := slices.Clone(*r.rules.Load())
	last := len(sets) - 1
	if last < 0 || sameLanes(sets[last].Rules, next.Rules) {
		r.install(append(sets[:max(last, 0)], next))
		return
	}
	// Until the writes routed by the old rules are all in, any lane of theirs counts.
	sets[last].Until = math.MaxUint64
	interim := append(slices.Clone(sets), next)
	r.rules.Store(&interim)
	_, _ = r.queue.Commit(context.Background(), queue.Write{}) // they are in, even if the save failed
	sets[last].Until = r.queue.Status().Generation
	r.install(append(sets[max(0, len(sets)-maxFormerRules):], next))
}

func (r *router) install(sets []ruleSet) {
	r.rules.Store(&sets)
	value, _ := json.Marshal(sets) // plain data, which always encodes
	r.queue.Submit(queue.Write{Records: []queue.Change{{Key: rulesKey, Value: value}}}, nil)
}

func sameLanes(a, b []route.Rule) bool {
	named := func(rule route.Rule) bool { return rule.Lane != "" }
	if !slices.ContainsFunc(a, named) && !slices.ContainsFunc(b, named) {
		return true
	}
	return slices.EqualFunc(a, b, func(x, y route.Rule) bool { return x.Topic == y.Topic && x.Lane == y.Lane })
}

func (r *router) forgetFormerRulesIfDrained() {
	r.changes.Lock()
	defer r.changes.Unlock()
	sets := *r.rules.Load()
	if len(sets) == 1 {
		return
	}
	for name, upstream := range r.queue.Status().Upstreams {
		if name != queue.Local && upstream.Pending > 0 {
			return
		}
	}
	r.install(sets[len(sets)-1:])
}

func (r *router) current() *route.Table {
	sets := *r.rules.Load()
	return sets[len(sets)-1].table
}

// up gives a publish's upstream copies.
func (r *router) up(clientID, topic, origin string) []queue.Message {
	sets, publish := *r.rules.Load(), route.Publish{ClientID: clientID, Topic: topic, Origin: origin}
	copies := sets[len(sets)-1].table.Up(publish)
	for _, former := range sets[:len(sets)-1] {
		for _, was := range former.table.Up(publish) {
			for i := range copies {
				if copies[i].Upstream == was.Upstream {
					copies[i].Former = append(copies[i].Former, queue.FormerLane{Name: was.Lane, Until: former.Until})
				}
			}
		}
	}
	return copies
}
