package queue_test

import (
	"context"
	"fmt"
	"log"

	"layover/queue"
)

func Example() {
	// With pebblestore.Open in place of the memory store, the backlog outlives a power cut.
	q, err := queue.Open(queue.NewMemoryStore(), queue.Options{})
	if err != nil {
		log.Fatal(err)
	}
	ctx, stop := context.WithCancel(context.Background())
	for _, reading := range []string{"20.1", "garbled", "20.3"} {
		message := queue.Message{Upstream: "cloud", Lane: "boiler", Topic: "boiler/temperature", Payload: []byte(reading)}
		if _, err := q.Commit(ctx, queue.Write{Messages: []queue.Message{message}}); err != nil {
			log.Fatal(err)
		}
	}

	_ = q.Deliver(ctx, "cloud", queue.DefaultConcurrency, func(_ context.Context, d *queue.Delivery) queue.Outcome {
		switch string(d.Payload) {
		case "garbled":
			return queue.Outcome{Verdict: queue.Rejected, Reason: "not a number"}
		case "20.3":
			stop()
		}
		fmt.Println("sent", d.Topic, string(d.Payload))
		return queue.Outcome{Verdict: queue.Done}
	})
	if err := q.Close(); err != nil {
		log.Fatal(err)
	}
	ledger := q.Status().Upstreams["cloud"]
	fmt.Println(ledger.Accepted, "accepted,", ledger.Delivered, "delivered,", ledger.Parked, "parked")
	// Output:
	// sent boiler/temperature 20.1
	// sent boiler/temperature 20.3
	// 3 accepted, 2 delivered, 1 parked
}
