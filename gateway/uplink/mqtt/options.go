package mqtt

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"layover/gateway/uplink"
	"layover/gateway/uplink/dial"
	"layover/gateway/uplink/mqtt/preset"
	"layover/mqtt/topic"
	"layover/mqtt/wire"
	"layover/queue"
)

// Options configure an uplink. It needs a Name, a Queue, URLs and a ClientID; for the rest, the zero value
// is the default.
type Options struct {
	// Here URLs are mqtt, mqtts, ws or wss addresses.
	// Backoff defaults to a quarter of a second, doubling up to thirty, and ReturnAfter to 30 seconds.
	uplink.Options

	// Protocol is "auto", "5", "3.1.1" or "3.1".
	Protocol string
	// Preset names a service. By default the first URL's host chooses one.
	Preset string

	ClientID string
	// ClientIDConfigured says that the user chose ClientID, so no other may be derived from it.
	ClientIDConfigured bool
	// SharesSession is as in uplink.Site.
	SharesSession      []string
	Username, Password string
	// PasswordFile replaces Password, and is read for each connection.
	PasswordFile string

	// Keepalive defaults to a minute.
	Keepalive time.Duration
	// Concurrency is the most connections to open when the upstream's receive maximum is the limit: 4.
	Concurrency int
	// LaneWindow is how many messages of one lane may be in flight. By default the preset decides.
	LaneWindow int
	// OmitMetadata leaves out layover-id and layover-time, and StripRetain clears the retain flag.
	OmitMetadata, StripRetain bool
	// TryPrivate offers to connect over MQTT 3 as a bridge, which is an extension of Mosquitto's. An upstream that accepts
	// it keeps retain flags as they were published, and returns no message to its sender.
	TryPrivate bool
	// AcceptEchoes subscribes over MQTT 3 even where the site's own messages will come back.
	AcceptEchoes bool

	Status   Status
	Downlink uplink.Downlink
	// OnStateLost, if set, is called when the upstream has lost the session within the expiry that it granted, and so has
	// probably lost its retained messages too. The call comes before anything is sent on the new connection. Whatever it
	// submits to the queue is saved no later than the record of the loss. It must not block.
	OnStateLost func()
}

// Status tells the upstream's subscribers whether the gateway is there.
type Status struct {
	// Topic, if not empty, gets a retained heartbeat and a retained will.
	Topic string
	// Payload gives the heartbeat when online is true, and otherwise the will. It must not block, and may be
	// called from several goroutines.
	Payload func(online bool) []byte
	// Interval is the time between heartbeats on one connection: five minutes.
	Interval time.Duration
	// Once sends one heartbeat on each connection, for a payload that does not change.
	Once bool
}

// settings are checked Options with their defaults. They never change.
type settings struct {
	Options
	preset  preset.Preset
	version wire.Version // zero is auto
	timing  timing
}

// timing holds the waits that tests shorten.
type timing struct {
	// connect bounds the wait for CONNACK, after the dial.
	connect time.Duration
	// silence is how long an answer may be overdue, besides the time that its bytes need.
	silence time.Duration
	// slowestRate is the least speed that is allowed for, in bytes a second.
	slowestRate float64
	// skippedAck is the wait for an acknowledgement once a later message has had its own, and slowAck the
	// wait when only pings are answered.
	skippedAck, slowAck time.Duration
	// steady is the age at which a connection has proved itself.
	steady time.Duration
	// longestLogin bounds the use of a token that has to be renewed.
	longestLogin time.Duration
	// unsubscribe bounds the wait for UNSUBACK, which new subscriptions wait for.
	unsubscribe time.Duration
	// catchUpPing is the time between the pings that look for the end of the upstream's backlog.
	catchUpPing time.Duration
	// clockWait is how long after connecting a message with a TTL may wait for the clock to be set.
	clockWait time.Duration
	// saveForTTL is how often a connection's progress is saved where a TTL depends on it.
	saveForTTL time.Duration
}

var defaultTiming = timing{
	connect: 15 * time.Second, silence: 10 * time.Second, slowestRate: 500,
	skippedAck: 3 * time.Second, slowAck: 10 * time.Second, steady: 30 * time.Second,
	longestLogin: 24 * time.Hour, unsubscribe: 10 * time.Second,
	catchUpPing: time.Second, clockWait: time.Minute, saveForTTL: time.Minute,
}

var versions = map[string]wire.Version{"auto": 0, "5": wire.V5, "3.1.1": wire.V311, "3.1": wire.V31}

func newSettings(options Options) (*settings, error) {
	if err := options.check(); err != nil {
		return nil, err
	}
	service, err := preset.Choose(options.Preset, options.URLs[0].Hostname())
	if err != nil {
		return nil, err
	}
	s := &settings{Options: options, preset: service, timing: defaultTiming}
	if s.Protocol == "" || s.Protocol == "auto" {
		s.Protocol = cmp.Or(service.Protocol, "auto")
	}
	var known bool
	s.version, known = versions[s.Protocol]
	if !known {
		return nil, fmt.Errorf(`there is no protocol %q: use "auto", "5", "3.1.1" or "3.1"`, s.Protocol)
	}

	s.Backoff = cmp.Or(s.Backoff, queue.Backoff{First: 250 * time.Millisecond, Max: 30 * time.Second})
	s.ReturnAfter = cmp.Or(s.ReturnAfter, 30*time.Second)
	s.Keepalive = service.Keepalive(cmp.Or(s.Keepalive, time.Minute))
	s.Keepalive = min(max(s.Keepalive.Round(time.Second), time.Second), math.MaxUint16*time.Second)
	s.Concurrency = cmp.Or(s.Concurrency, 4)
	s.LaneWindow = cmp.Or(s.LaneWindow, service.LaneWindow)
	s.Status.Interval = cmp.Or(s.Status.Interval, 5*time.Minute)
	s.Downlink.MaxPayload = cmp.Or(s.Downlink.MaxPayload, 4<<20)
	if len(s.RateLimits) == 0 {
		s.RateLimits = service.RateLimits
	}
	if s.Status.Topic != "" {
		s.RateLimits = leaveRoomForHeartbeats(s.RateLimits, s.Status.Interval)
	}
	return s, nil
}

func (o *Options) check() error {
	switch {
	case len(o.URLs) == 0:
		return errors.New("an MQTT upstream needs a url")
	case o.ClientID == "":
		return errors.New("an MQTT upstream needs a client id")
	case max(len(o.ClientID), len(o.Username), len(o.Password)) > maxField:
		return errors.New("a client id, user name or password is longer than MQTT can carry")
	case min(o.Concurrency, o.LaneWindow, o.Downlink.MaxPayload) < 0, min(o.Keepalive, o.Status.Interval) < 0:
		return errors.New("a count or duration is negative")
	case o.Status.Topic != "" && o.Status.Payload == nil:
		return errors.New("a status topic needs a payload")
	case len(o.Downlink.Filters) > 0 && o.Downlink.Receive == nil:
		return errors.New("subscriptions need a receiver")
	}
	for _, target := range o.URLs {
		if !slices.Contains([]string{"mqtt", "mqtts", "ws", "wss"}, target.Scheme) || target.Hostname() == "" {
			return fmt.Errorf("%q is not an mqtt, mqtts, ws or wss address", uplink.Address(target))
		}
	}
	if err := topic.CheckName(o.Status.Topic); err != nil && o.Status.Topic != "" {
		return fmt.Errorf("status_topic: %w", err)
	}
	for _, filter := range o.Downlink.Filters {
		if err := topic.CheckFilter(filter); err != nil {
			return fmt.Errorf("the filter %q: %w", filter, err)
		}
	}
	return nil
}

// leaveRoomForHeartbeats lowers limits on messages, since heartbeats do not pass through the pacer.
func leaveRoomForHeartbeats(limits []dial.RateLimit, interval time.Duration) []dial.RateLimit {
	limits = slices.Clone(limits)
	for i, limit := range limits {
		if !limit.Bytes {
			limits[i].Amount = max(limit.Amount-1-int64(limit.Per/interval), 1)
		}
	}
	return limits
}

// whyOneConnection says what rules out further connections, if anything does.
func (s *settings) whyOneConnection() string {
	switch {
	case s.preset.OneConnection:
		return "the service allows one connection"
	case s.ClientIDConfigured:
		return "client_id is set"
	case s.Downlink.CanEcho:
		return "routes go both ways on the same topics"
	case s.Concurrency == 1:
		return "concurrency is 1"
	}
	return ""
}

// maxHeading bounds the topic and properties of a message from the upstream.
const maxHeading = 128 << 10

// maxIncoming is the largest packet that is read whole.
func (s *settings) maxIncoming() int {
	return min(s.Downlink.MaxPayload, wire.MaxLength-2*maxHeading) + 2*maxHeading
}
