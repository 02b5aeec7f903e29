package uplinktest

import (
	"context"
	"slices"
	"sync"
	"time"

	"layover/gateway/uplink"
	"layover/queue"
)

// standsBy makes the uplink a standby that calls once an hour. Its main upstream is of the same kind.
func (r *rig) standsBy() {
	const wifi = "wifi"
	r.queue.Reconfigure(map[string]queue.Policy{upstream: {StandbyFor: wifi}, wifi: {}}, 0)
	mainLink := r.addAddress(r.receiver)
	options := r.options
	options.Name, options.Queue, options.URLs, r.options.URLs = wifi, r.queue, options.URLs[1:], options.URLs[:1]
	main, err := r.subject.Open(options, 0)
	r.check(err)
	ctx, stop := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { main.Run(ctx) })
	defer running.Wait()
	defer stop()
	r.await("the main upstream", func() bool { return main.State().Connected })
	r.options.StandbyFor, r.options.Main, r.options.DialEvery = wifi, main.History, time.Hour
	r.start()

	publish := func(topic string, priority int) {
		copies := []queue.Message{{Upstream: wifi}, {Upstream: upstream}}
		for i := range copies {
			copies[i].Lane, copies[i].Topic, copies[i].Payload, copies[i].Priority = topic, topic, []byte("1"), priority
		}
		r.queue.Submit(queue.Write{Messages: copies}, nil)
	}
	waits := func(why uplink.Waiting, delivered, pending, dropped uint64) {
		r.Helper()
		r.await(string(why), func() bool {
			ledger := r.ledger()
			return r.uplink.State().Waiting == why && r.link.Counts().Open == 0 &&
				ledger.Delivered == delivered && ledger.Pending == pending && ledger.Dropped[queue.DroppedStandby] == dropped
		})
		if state := r.uplink.State(); state.Connected || len(state.Problems) > 0 || state.LastError != "" {
			r.Errorf("while it waits the state is %+v", state)
		}
	}
	publish("in-port", 0)
	waits(uplink.OnStandby, 0, 0, 1)
	if counts := r.link.Counts(); counts.Connections > 0 {
		r.Errorf("the standby has been used: %+v", counts)
	}

	mainLink.Down()
	publish("leaving", 0)
	publish("alarm", 1)
	waits(uplink.BetweenCalls, 2, 0, 1)
	publish("at-sea", 0)
	waits(uplink.BetweenCalls, 2, 1, 1)

	mainLink.Up()
	waits(uplink.OnStandby, 2, 0, 2)
	_, accepted := r.receiver.tally()
	for _, topic := range []string{"in-port", "leaving", "alarm", "at-sea"} {
		if !slices.ContainsFunc(accepted, func(a arrival) bool { return a.Topic == topic }) {
			r.Errorf("%s has not arrived", topic)
		}
	}
}
