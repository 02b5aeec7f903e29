package mqtt

import (
	"context"
	"errors"
	"net/url"
	"time"

	"layover/internal/problem"
	"layover/mqtt/wire"
)

const (
	// fallbackFor is how long a lesser offer is used without trying the best again.
	fallbackFor = 10 * time.Minute
	// hangUpsForFallback is how many hang-ups it takes to blame the offer and not the link. First the upstream must hang up
	// on the best offer this many times in a row. Then there must be this many rounds in which it hangs up on the best offer
	// and accepts a lesser one.
	hangUpsForFallback = 3
)

// dialect is a version of MQTT, and for version 3 whether it has Mosquitto's extension for bridges.
type dialect struct {
	version wire.Version
	bridge  bool
}

// suitsBridges reports whether subscriptions in it leave out the client's own messages, and keep retain flags.
func (d dialect) suitsBridges() bool { return d.version == wire.V5 || d.bridge }

// dialects lists those to try, best first. The version zero is auto.
func dialects(version wire.Version, tryPrivate bool) (all []dialect) {
	if version == 0 {
		all, version = []dialect{{version: wire.V5}}, wire.V311
	}
	if tryPrivate && version != wire.V5 {
		all = append(all, dialect{version: version, bridge: true})
	}
	return append(all, dialect{version: version})
}

// offer is one way to connect.
type offer struct {
	dialect
	// noWill leaves out the will, and clean discards the session.
	noWill, clean bool
}

// fallback is what an address has shown of the offers that it takes.
type fallback struct {
	hangUps int
	offer   offer
	until   time.Time
}

// offers lists the ways to open the first connection, best first.
func (s *settings) offers() (offers []offer) {
	for _, d := range dialects(s.version, s.TryPrivate && len(s.Downlink.Filters) > 0) {
		offers = append(offers, offer{dialect: d})
		if s.Status.Topic != "" {
			offers = append(offers, offer{dialect: d, noWill: true})
		}
	}
	return offers
}

// negotiate opens the first connection, with the best offer that the upstream takes.
func (k *connector) negotiate(ctx context.Context, target *url.URL) (*connection, error) {
	k.mutex.Lock()
	known := k.fallbacks[target]
	k.mutex.Unlock()
	c, taken, err := k.choose(ctx, target, &known)
	k.mutex.Lock()
	k.fallbacks[target] = known
	k.mutex.Unlock()

	if err == nil && k.sessions.foreign(target) {
		// MQTT 3 cannot discard one session and begin another with a single CONNECT.
		c.hangUp(keepWill)
		if c, err = k.attempt(ctx, target, offer{dialect: taken.dialect, noWill: true, clean: true}, 0); err == nil {
			c.hangUp(keepWill)
			c, err = k.attempt(ctx, target, taken, 0)
		}
	}
	switch {
	case err != nil:
	case taken.noWill:
		k.upstream.Health.Raise(problem.New(problem.WillRefused,
			"it refuses a connection with a will on %q, so layover has none, and that topic will not show when "+
				"the site goes offline.", k.Status.Topic))
	default:
		k.upstream.Health.Clear(problem.WillRefused)
	}
	return c, err
}

// choose connects with the best offer that works. It settles for a lesser offer only after enough rounds in which the best
// failed and the lesser was accepted. A bad link would hit all offers alike, so it is unlikely to cause that pattern.
func (k *connector) choose(ctx context.Context, target *url.URL, known *fallback) (*connection, offer, error) {
	if time.Now().Before(known.until) {
		c, err := k.attempt(ctx, target, known.offer, 0)
		return c, known.offer, err
	}
	for round := 1; ; round++ {
		c, taken, rounds, err := k.descend(ctx, target, known)
		if err != nil {
			return nil, taken, err
		}
		if round >= rounds {
			*known = fallback{}
			if rounds > 0 {
				known.offer, known.until = taken, time.Now().Add(fallbackFor)
			}
			return c, taken, nil
		}
		c.hangUp(keepWill)
		k.onStraySession()
	}
}

// descend tries the offers from best to worst, for as long as each failure is one that the next offer could cure. rounds is
// how many such passes it takes to be sure of the result. It is zero if the best offer was accepted.
func (k *connector) descend(ctx context.Context, target *url.URL, known *fallback) (c *connection, taken offer, rounds int, err error) {
	var unsupported dialect
	for i, next := range k.offers() {
		if next.dialect == unsupported {
			continue
		}
		if c, err = k.attempt(ctx, target, next, 0); err == nil {
			return c, next, rounds, nil
		}
		refused, stated := errors.AsType[refusal](err)
		_, hungUp := errors.AsType[unanswered](err)
		switch {
		case stated && refused.code == wire.UnsupportedVersion:
			unsupported, rounds = next.dialect, max(rounds, 1)
		case stated && k.Status.Topic != "" && !next.noWill && refused.code.MayConcernWill():
			rounds = max(rounds, 2)
		case hungUp && i == 0 && known.hangUps+1 < hangUpsForFallback:
			known.hangUps++
			return nil, next, 0, err
		case hungUp:
			rounds = hangUpsForFallback
		default:
			known.hangUps = 0
			return nil, next, 0, err
		}
	}
	known.hangUps = 0
	return nil, taken, 0, err
}
