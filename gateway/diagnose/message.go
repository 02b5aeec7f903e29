package diagnose

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"layover/gateway/config"
	"layover/gateway/route"
	"layover/gateway/uplink"
	"layover/mqtt/topic"
	"layover/queue"
)

// Message is what would become of a publish.
type Message struct {
	Topic string `json:"topic"`
	// Route is the first that matches. It is nil if none matches, as for most topics that start with $.
	Route *route.Description `json:"route"`
	// Routes are all that apply, in order.
	Routes []route.Description `json:"routes"`
	Copies []Copy              `json:"copies"`
}

// Copy is what an upstream would get by one route.
type Copy struct {
	Route    route.Description `json:"route"`
	Upstream string            `json:"upstream"`
	Lane     string            `json:"lane"`
	Priority int               `json:"priority"`
	// Thinned means that the route's thinning may leave the message out. Compared is set if deadband, or the fields of
	// on_change, can be applied to this payload.
	Thinned  bool `json:"thinned,omitempty"`
	Compared bool `json:"compared,omitempty"`
	uplink.Preview
	// Dropped or Parked is the reason, if it would not be sent.
	Dropped string `json:"dropped,omitempty"`
	Parked  string `json:"parked,omitempty"`
}

// Follow takes a publish through the routes, as if it had been received just now. An error is why the broker would
// refuse it.
func Follow(cfg *config.Config, publish route.Publish, payload []byte) (*Message, error) {
	if err := topic.CheckName(publish.Topic); err != nil {
		return nil, fmt.Errorf("a message cannot have that topic: %w", err)
	}
	if most := cfg.Limits.MaxMessageSize; len(payload) > most {
		return nil, fmt.Errorf("the payload has %d bytes, and limits.max_message_size allows %d", len(payload), most)
	}
	followed := &Message{Topic: publish.Topic, Routes: []route.Description{}, Copies: []Copy{}}
	delivery := queue.Delivery{Nonce: rand.Uint64(), Seq: 1, Time: time.Now().Truncate(time.Millisecond)}
	delivery.ID = queue.JoinID(delivery.Nonce, delivery.Seq)
	for i, match := range cfg.Routes.Explain(publish) {
		if i == 0 {
			followed.Route = &match.Route
		}
		followed.Routes = append(followed.Routes, match.Route)
		for _, m := range match.Copies {
			delivery.Message, delivery.Payload = m, payload
			followed.Copies = append(followed.Copies, copyOf(cfg, match.Route, &delivery))
		}
	}
	return followed, nil
}

func copyOf(cfg *config.Config, by route.Description, m *queue.Delivery) Copy {
	u := cfg.Upstreams[slices.IndexFunc(cfg.Upstreams, func(u config.Upstream) bool { return u.Name == m.Upstream })]
	c := Copy{Route: by, Upstream: m.Upstream, Lane: m.Lane, Priority: m.Priority, Thinned: m.Thinning != nil}
	c.Compared = c.Thinned && m.Thinning.CanCompare(m.Payload)
	switch preview, err := u.Settings.Preview(u, m); {
	case errors.Is(err, uplink.ErrEmpty):
		c.Dropped = err.Error()
	case err != nil:
		c.Parked = err.Error()
	default:
		c.Preview = preview
	}
	return c
}
