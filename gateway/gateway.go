// Package gateway joins layover's parts: the store and its queue, the broker that devices talk to, the
// uplinks, and the operator's API.
//
// It starts the store first and the parts that face the network last, and the start never waits for the network. It stops
// them in the opposite direction, so that a clean stop loses nothing that was received.
package gateway

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"

	"layover/gateway/admin"
	"layover/gateway/admin/top"
	"layover/gateway/backup"
	"layover/gateway/config"
	"layover/gateway/office"
	"layover/gateway/office/commandlog"
	"layover/gateway/office/invite"
	"layover/gateway/sites"
	"layover/gateway/storage"
	"layover/gateway/uplink/dial"
	"layover/gateway/uplink/held"
	"layover/internal/link/call"
	"layover/mqtt/auth"
	"layover/mqtt/broker"
	"layover/pebblestore"
	"layover/queue"
)

// stopTimeout is how long a stop waits for devices to take their last acknowledgements.
const stopTimeout = 5 * time.Second

// Options say how to run a gateway.
type Options struct {
	// Config is read at the start, and again at each reload.
	Config  config.Options
	Log     zerolog.Logger
	Version string
	// Clock defaults to the system's.
	Clock queue.Clock
	// Logins checks passwords. The default is a new checker, which has seen no logins yet.
	Logins *auth.Checker

	// repair, if set, receives a sentence that describes the progress of a store repair. The sentence is set to "" when the
	// repair ends.
	repair *atomic.Pointer[string]
}

// Gateway is a running layover. It is safe for concurrent use.
type Gateway struct {
	options Options
	log     zerolog.Logger
	started time.Time
	clock   queue.Clock

	storage   *storage.Storage
	queue     *queue.Queue
	broker    *broker.Broker
	listeners *listeners
	uplinks   *uplinks
	admin     *admin.Server
	drops     *dropLog
	top       *top.Recorder

	invitations *invite.Register
	sites       *sites.Directory
	office      *office.Office
	commands    *commandlog.Log
	held        *held.Tracker
	// officeCalls answers API calls from the offices that this gateway is a site of. Calls wait until adminStarted is
	// closed.
	officeCalls  *call.Answerer
	adminStarted chan struct{}

	linkChanged chan struct{}
	stop        context.CancelFunc
	workers     sync.WaitGroup

	changing    sync.Mutex // held through a reload or the stop
	closed      bool
	config      atomic.Pointer[config.Config]
	reloadError atomic.Pointer[error]
}

// settings is a configuration with the files that it names.
type settings struct {
	*config.Config
	realm  auth.Realm
	realms map[string]*auth.Realm
}

func loadSettings(options Options) (s settings, err error) {
	if s.Config, err = config.Load(options.Config); err != nil {
		return s, err
	}
	s.realm, s.realms, err = loadRealms(s.Config, options.Logins)
	return s, err
}

func (s settings) storage() storage.Settings {
	attempts, toOffice := map[string]int{}, map[string]bool{}
	for _, upstream := range s.Upstreams {
		attempts[upstream.Name], toOffice[upstream.Name] = upstream.MaxAttempts, upstream.Settings.Traits().ToOffice
	}
	return storage.Settings{
		MaxSize: s.Queue.MaxSize, DropOldest: s.Queue.DropOldest, MaxAckDelay: s.Queue.MaxAckDelay, MaxAttempts: attempts,
		StandbyFor: mainsByStandby(s.Config), ToOffice: toOffice,
	}
}

func (g *Gateway) policy(s settings) broker.Policy {
	limits := s.Limits
	limits.MaxRetainedBytes = int(min(int64(limits.MaxRetainedBytes), max(g.storage.RetainedRoom(), 1)))
	return broker.Policy{Route: g.route, Realm: s.realm, Realms: s.realms, Invitations: g.invitations, SitePrefix: s.Office.Prefix, Limits: limits}
}

// Start returns once devices can connect.
func Start(options Options) (*Gateway, error) {
	if options.Logins == nil {
		options.Logins = auth.NewChecker(nil)
	}
	g, err := startOnce(options)
	if errors.Is(err, pebblestore.ErrDamaged) {
		// The store was found damaged while loading. Closing has marked it, so opening it again repairs it.
		return startOnce(options)
	}
	return g, err
}

func startOnce(options Options) (*Gateway, error) {
	s, err := loadSettings(options)
	if err != nil {
		return nil, err
	}
	g := &Gateway{options: options, log: options.Log, started: time.Now(), clock: options.Clock, linkChanged: make(chan struct{}, 1)}
	g.commands, g.officeCalls, g.adminStarted = commandlog.New(), call.NewAnswerer(g.answerOffice), make(chan struct{})
	g.held = held.New()
	if g.clock == nil {
		g.clock = queue.SystemClock(s.TrustClock)
	}
	g.config.Store(s.Config)
	ctx, stop := context.WithCancel(context.Background())
	g.stop = stop
	if err := g.start(ctx, s); err != nil {
		return nil, errors.Join(err, g.Close())
	}
	g.logStarted(s.Config)
	return g, nil
}

func (g *Gateway) start(ctx context.Context, s settings) (err error) {
	g.storage, err = g.openStorage(s)
	if err != nil {
		return err
	}
	g.queue = g.storage.Queue
	if err := UpgradeStore(ctx, g.queue); queue.AwaitsSave(err) {
		g.log.Warn().Err(err).Msg("cannot finish the store's upgrade; the next start tries again")
	} else if err != nil {
		return err
	}
	if g.invitations, err = invite.Load(ctx, g.queue, g.log); err != nil {
		return err
	}
	if g.office, err = g.openOffice(ctx); err != nil {
		return err
	}
	err = g.held.Open(ctx, g.queue)
	if err != nil {
		return err
	}
	if g.top, err = top.Open(ctx, g.queue, dial.QueueClock(g.queue, g.clock)); err != nil {
		return err
	}
	g.broker, err = broker.New(ctx, broker.Options{Queue: g.queue, Log: g.log, SpoolDir: g.storage.SpoolDir(), Office: g.office, OnPublish: g.countPublished(), Policy: g.policy(s)})
	if err != nil {
		return err
	}
	if g.drops, err = newDropLog(ctx, g.queue, g.log); err != nil {
		return err
	}
	if g.uplinks, err = newUplinks(ctx, g); err != nil {
		return err
	}
	g.listeners = newListeners(g.broker, dial.QueueClock(g.queue, g.clock), g.log)
	if err := g.listeners.apply(s.Listeners); err != nil {
		return err
	}
	if err := g.uplinks.apply(s.Config); err != nil {
		return err
	}
	g.top.Start(g.meteredLinks)
	g.sites = &sites.Directory{Gateway: g, Queue: g.queue, Register: g.invitations, Commands: g.commands}
	g.admin, err = admin.Start(admin.Options{
		DataDir: s.DataDir, Listen: s.Admin.Listen, Queue: g.queue, Log: g.log, Gateway: g, Sites: g.sites, Top: g.top,
		Backup: backup.Of(g.storage, g.options.Version).Write,
	})
	if err != nil {
		return err
	}
	g.reviewThinning()
	close(g.adminStarted)
	g.workers.Go(func() { g.office.Run(ctx) })
	g.workers.Go(func() { g.commands.Run(ctx) })
	g.workers.Go(func() { g.reportPeriodically(ctx) })
	g.workers.Go(func() { g.maintainRetained(ctx) })
	return nil
}

func (g *Gateway) logStarted(cfg *config.Config) {
	var pending uint64
	for name, upstream := range g.queue.Status().Upstreams {
		if name != queue.Local {
			pending += upstream.Pending
		}
	}
	g.log.Info().Str("version", g.options.Version).Str("data_dir", cfg.DataDir).Uint64("pending", pending).Msg("layover is running")
	if len(cfg.Upstreams) == 0 && !cfg.Office.Declared {
		g.log.Warn().Msg("no upstream is configured, so this is a local broker and queues nothing; add an [[upstream]] or pass --upstream")
	}
}

// Reload reads the configuration again, and applies it. If it is faulty the old one stays, and status says so.
func (g *Gateway) Reload() error {
	g.changing.Lock()
	defer g.changing.Unlock()
	if g.closed {
		return errors.New("layover is stopping")
	}
	if err := g.reload(); err != nil {
		g.reloadError.Store(&err)
		g.log.Error().Err(err).Msg("the reload failed")
		return err
	}
	g.reloadError.Store(nil)
	g.log.Info().Msg("reloaded the configuration")
	return nil
}

func (g *Gateway) reload() error {
	s, err := loadSettings(g.options)
	if err != nil {
		return err
	}
	old := g.config.Load()
	for key, changed := range map[string]bool{
		"data_dir": s.DataDir != old.DataDir, "admin.listen": s.Admin != old.Admin, "trust_clock": s.TrustClock != old.TrustClock,
	} {
		if changed {
			return fmt.Errorf("%s has changed, which takes a restart", key)
		}
	}
	// The steps that can fail come first. If one does, it undoes its own work, so the old configuration stays in force.
	if err := g.uplinks.check(s.Config); err != nil {
		return err
	}
	serve, err := g.listeners.prepare(s.Listeners)
	if err != nil {
		return err
	}
	g.config.Store(s.Config)
	g.storage.Configure(s.storage())
	// The new users and rules are in force before a new listener admits anybody.
	g.broker.SetPolicy(g.policy(s))
	g.reviewThinning()
	serve()
	return g.uplinks.apply(s.Config)
}

// URLs are the addresses that devices connect to.
func (g *Gateway) URLs() (urls []string) {
	statuses, _ := g.listeners.status()
	for _, listener := range statuses {
		urls = append(urls, listener.URL)
	}
	return urls
}

// Admin is the operator's API.
func (g *Gateway) Admin() *admin.Server { return g.admin }

// Close stops the gateway. It saves what devices have sent, and waits for the acknowledgements that are about to be made.
func (g *Gateway) Close() error {
	g.changing.Lock()
	closed := g.closed
	g.closed = true
	g.changing.Unlock()
	if closed {
		return nil
	}
	g.stop()
	g.workers.Wait()
	g.officeCalls.Close()
	if g.admin != nil {
		g.admin.Close()
	}
	// Close the uplinks before the broker, because they publish downlink messages through it. What devices send meanwhile
	// is queued.
	if g.uplinks != nil {
		g.uplinks.close()
	}
	if g.listeners != nil {
		g.listeners.close()
	}
	var errs []error
	if g.broker != nil {
		ctx, cancel := context.WithTimeout(context.Background(), stopTimeout)
		defer cancel()
		// If the deadline passes, only acknowledgements to devices are cut short, so that is not an error. Closing the
		// storage still saves the messages.
		if err := g.broker.Close(ctx); ctx.Err() == nil {
			errs = append(errs, err)
		}
		g.office.Save()
		g.commands.Save()
		if g.drops != nil {
			g.drops.close(ctx, g.broker.Stats())
		}
	}
	if g.top != nil {
		g.top.Close()
	}
	if g.storage != nil {
		errs = append(errs, g.storage.Close())
	}
	return errors.Join(errs...)
}
