package mqtt

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"layover/gateway/uplink"
	"layover/gateway/uplink/dial"
	"layover/gateway/uplink/mqtt/preset"
	"layover/internal/problem"
	"layover/mqtt/client"
	"layover/mqtt/wire"
)

var errNoQoS1 = &uplink.Fault{
	Code: problem.UpstreamLacksQoS1,
	Err:  errors.New("the upstream takes only QoS 0, so it could never confirm a message (see max_qos in Mosquitto)"),
}

// unanswered is a CONNECT that got no CONNACK.
type unanswered struct{ error }

func (u unanswered) Unwrap() error { return u.error }

// connector opens connections. It is safe for concurrent use.
type connector struct {
	*settings
	upstream *uplink.Upstream
	// listen gives the listener for a new connection.
	listen func(*connection) listener
	// onStraySession is called when a 3.x CONNECT may have started a session at the upstream, but gave no connection that is
	// used.
	onStraySession func()
	// noRetain is set once the upstream has refused the retain flag without having said that it would.
	noRetain atomic.Bool

	sessions *sessions

	mutex     sync.Mutex
	fallbacks map[*url.URL]fallback
	// latest has the last connection of each slot, and attemptedAt is when the last attempt ended.
	latest      map[int]*connection
	attemptedAt time.Time
}

// open makes one attempt at a further connection, which is one that runs in parallel with the first.
func (k *connector) open(ctx context.Context, target *url.URL, version wire.Version, slot int) (*connection, error) {
	return k.attempt(ctx, target, offer{dialect: dialect{version: version}}, slot)
}

// attempt connects once. Slot 0 is the first connection, which alone has the session and the will.
func (k *connector) attempt(ctx context.Context, target *url.URL, how offer, slot int) (*connection, error) {
	if err := k.awaitTurn(ctx, slot); err != nil {
		return nil, err
	}
	greeting, err := k.hello(target, how, slot)
	if err != nil {
		return nil, err
	}
	raw, err := k.upstream.Dialer.Dial(ctx, target, k.preset.ALPN(target, k.Dial.CertFile != "")...)
	if err != nil {
		return nil, err
	}
	c := newConnection(ctx, target, how.dialect, greeting)
	ctx, cancel := context.WithTimeoutCause(ctx, k.timing.connect, fmt.Errorf("no answer to CONNECT within %v", k.timing.connect))
	defer cancel()
	stream, err := client.Stream(ctx, raw, target, k.preset.WebSocketPath)
	if err != nil {
		err = fmt.Errorf("opening a WebSocket: %w", err)
		if errors.Is(err, client.ErrUpgradeForbidden) {
			err = &uplink.Fault{Code: problem.UpstreamLoginRefused, Err: err}
		}
		return nil, err
	}

	c.progress, c.listener = raw.Progress, k.listen(c)
	c.client = client.NewPipeline(stream, c.version, c.listener.options(raw.Abort, k.maxIncoming()))
	c.ctx, c.cancel = context.WithCancel(c.client.Context())
	c.backlog = &backlog{queue: k.Queue, client: c.client, dialect: c.dialect, interval: k.timing.catchUpPing, pace: k.preset.BacklogRate}
	start := time.Now()
	connack, err := c.client.Connect(ctx, greeting.packet(k.maxIncoming()))
	k.mutex.Lock()
	k.attemptedAt = time.Now()
	k.mutex.Unlock()
	if err != nil {
		return nil, k.explain(ctx, c, err)
	}
	c.terms, c.since = termsOf(connack), time.Now()
	c.roundTrip, c.lastWrite = c.since.Sub(start), c.since
	if slot == 0 {
		k.sessions.begin(c, connack)
	}
	c.client.Start()
	if c.session != nil {
		c.saving.Go(func() { k.sessions.follow(c) })
	}
	if connack.OnlyQoS0 {
		c.hangUp(keepWill)
		return nil, errNoQoS1
	}
	k.mutex.Lock()
	defer k.mutex.Unlock()
	k.latest[slot] = c
	return c, nil
}

// awaitTurn waits until a slot's previous connection has finished closing. If the new CONNECT overtook the old DISCONNECT,
// the upstream would see a takeover and publish the will. awaitTurn also waits out the preset's minimum time between
// CONNECTs.
func (k *connector) awaitTurn(ctx context.Context, slot int) error {
	k.mutex.Lock()
	last, attemptedAt := k.latest[slot], k.attemptedAt
	k.mutex.Unlock()
	if last != nil && last.ctx.Err() != nil {
		select {
		case <-last.closed:
		case <-ctx.Done():
		}
	}
	return dial.Sleep(ctx, time.Until(attemptedAt.Add(k.preset.ConnectInterval)))
}

// explain names the fault behind a CONNECT that failed.
func (k *connector) explain(ctx context.Context, c *connection, err error) error {
	if refused, ok := errors.AsType[*client.Refusal](err); ok {
		if refused.Reason == retainNotSupported {
			k.noRetain.Store(true)
		}
		return refusal{reason{refused.Reason, refused.Text}}.fault()
	}
	if c.version != wire.V5 {
		k.onStraySession()
	}
	if ctx.Err() != nil {
		return err
	}
	return unanswered{err}
}

func (k *connector) hello(target *url.URL, how offer, slot int) (h hello, err error) {
	given := preset.Login{Username: k.Username}
	if k.ClientIDConfigured {
		given.ClientID = k.ClientID
	}
	if given.Password, err = dial.ReadPassword(k.Password, k.PasswordFile); err != nil {
		return h, err
	}
	if h.Login, err = k.preset.Login(target.Hostname(), given, k.upstream.Clock); err != nil {
		return h, err
	}
	h.ClientID, h.keepalive = cmp.Or(h.ClientID, k.ClientID), k.Keepalive
	if slot > 0 {
		h.ClientID += "-" + strconv.Itoa(slot+1)
		return h, nil
	}
	h.bridge = how.bridge
	h.persistent = k.persistent(how.version) && !how.clean
	if k.Status.Topic != "" && !how.noWill {
		// A status that the service would refuse must not keep the backlog waiting. The heartbeat reports it.
		h.will, _ = k.statusMessage(h.ClientID, false)
	}
	return h, nil
}

func (k *connector) statusMessage(clientID string, online bool) (m *wire.Publish, err error) {
	m = &wire.Publish{QoS: 1, Payload: k.Status.Payload(online)}
	status := preset.Publish{Topic: k.Status.Topic, Payload: m.Payload, Retain: k.mayRetain()}
	if m.Topic, m.Retain, err = k.preset.Prepare(clientID, status); err != nil {
		return nil, err
	}
	return m, nil
}

func (k *connector) mayRetain() bool { return !k.StripRetain && !k.noRetain.Load() }
