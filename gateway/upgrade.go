package gateway

import (
	"context"
	"encoding/json"
	"fmt"

	"layover/gateway/route"
	"layover/mqtt/broker"
	"layover/queue"
)

// format1RulesKey is the key of a record that every format 1 store has. The record is a JSON list, oldest first, of the
// sets of routes under which the backlog was queued. It is deleted when the store's upgrade is complete.
var format1RulesKey = []byte("g/rules")

// UpgradeStore gives the queue of a format 1 store what it needs to keep topics in order, and to keep an old retained value
// from replacing a newer one. Call it before anything is queued. It does nothing to a store of a later format, and can be
// repeated if it is cut short. If queue.AwaitsSave is true of its error, topics will stay in order and the queue can be
// used.
func UpgradeStore(ctx context.Context, q *queue.Queue) error {
	stored, found, err := q.Record(ctx, format1RulesKey)
	if !found {
		return err
	}
	var sets []struct {
		Rules     []route.Rule
		Upstreams []route.Upstream
		Until     uint64
	}
	if err := json.Unmarshal(stored, &sets); err != nil {
		return fmt.Errorf("reading the routes of the last run: %w", err)
	}
	var periods []queue.RulePeriod
	var last *route.Table
	for _, set := range sets {
		// Rules that are no longer accepted are left out.
		if table, err := route.New(set.Rules, set.Upstreams); err == nil {
			periods, last = append(periods, queue.RulePeriod{Text: table.LaneRules().Text(), Until: set.Until}), table
		}
	}
	if last != nil {
		q.AdoptRules(periods)
		if err := adoptRetained(ctx, q, last); err != nil {
			return fmt.Errorf("recording the retained topics of the last run: %w", err)
		}
	}
	q.Submit(queue.Write{Records: []queue.Change{{Key: format1RulesKey, Delete: true}}}, nil)
	return nil
}

// adoptRetained tells the queue which topics have a retained value. A format 1 queue kept no record of a retained message
// once it was delivered.
func adoptRetained(ctx context.Context, q *queue.Queue, routes *route.Table) error {
	const perSave = 1024
	var messages []queue.Message
	err := broker.StoredRetainedTopics(ctx, q, func(topic string) error {
		messages = append(messages, routes.Up(route.Publish{Topic: topic})...)
		if len(messages) < perSave {
			return nil
		}
		full := messages
		messages = nil
		return q.AdoptRetained(ctx, full)
	})
	if err != nil {
		return err
	}
	return q.AdoptRetained(ctx, messages)
}
