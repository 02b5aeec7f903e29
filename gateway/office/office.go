package office

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/rs/zerolog"

	"layover/gateway/office/commandlog"
	"layover/internal/link"
	"layover/mqtt/broker"
	"layover/queue"
)

// unpackers is how many frames may be unpacked in memory at once. Sites wait for a slot in order of arrival.
const unpackers = 4

// Options configure an office.
type Options struct {
	Queue *queue.Queue
	Log   zerolog.Logger
	// ID tells this store from other offices', and stays the same in its backups.
	ID uint64
	// Upstreams gives the names of the office's upstreams as configured now. It must not block or call the broker.
	Upstreams func() []string
	// Commands is told of each command that a site acknowledges.
	Commands *commandlog.Log
	// RestAfter is how long a connection keeps its encoder after the last command. The default is 10 seconds.
	RestAfter time.Duration
}

// Office implements broker.Office. It is safe for concurrent use, and has no goroutines but those of its connections.
type Office struct {
	Options
	room      room
	unpacking chan struct{}
	// opened is when this run began, and ranBefore is the office's uptime from earlier runs.
	opened    time.Time
	ranBefore time.Duration

	// mutex guards the sites. It is never held during I/O or a call to the broker.
	mutex sync.Mutex
	sites map[string]*site
}

// Open reads what is known of the sites. It changes nothing in the store.
func Open(ctx context.Context, options Options) (*Office, error) {
	sites, uptime, err := loadSites(ctx, options.Queue)
	if err != nil {
		return nil, fmt.Errorf("reading the office's sites: %w", err)
	}
	options.RestAfter = cmp.Or(options.RestAfter, 10*time.Second)
	return &Office{
		Options: options, sites: sites, opened: time.Now(), ranBefore: uptime, unpacking: make(chan struct{}, unpackers),
		room: room{queue: options.Queue, unsaved: shares{}, taken: map[string]shares{}},
	}, nil
}

// Version implements broker.Office.
func (*Office) Version() string { return strconv.Itoa(link.Version) }

// Accepts implements broker.Office. A site of a later version is answered with ours, which it must then speak.
func (o *Office) Accepts(version string) error {
	_, err := agreeVersion(version)
	return err
}

func agreeVersion(asked string) (int, error) {
	version, err := strconv.Atoi(asked)
	if err != nil || version < 1 {
		return 0, fmt.Errorf("%.20q is not a version of the link between layovers", asked)
	}
	return min(version, link.Version), nil
}

// Reserve implements broker.Office.
func (o *Office) Reserve(site string, offer broker.Offer) broker.Reservation {
	raised := slices.ContainsFunc(offer.Upstreams, func(m queue.Message) bool { return m.Priority > 0 })
	reserved := shares{}
	lacking, never := o.room.reserve(needOf(offer, raised, nil), site, reserved)
	if lacking != "" {
		return broker.Reservation{Lacking: lacking, Never: never}
	}
	return broker.Reservation{Release: func() { o.room.release(reserved) }}
}

// Serve implements broker.Office.
func (o *Office) Serve(ctx context.Context, peer *broker.SiteConn) {
	newConnection(ctx, o, peer).serve()
}

func (o *Office) locked(action func()) {
	o.mutex.Lock()
	defer o.mutex.Unlock()
	action()
}
