package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/rs/zerolog"

	"layover/gateway"
	"layover/gateway/admin"
	"layover/gateway/admin/api"
	"layover/gateway/backup"
	"layover/gateway/config"
	"layover/gateway/logging"
	"layover/gateway/office"
	"layover/gateway/office/commandlog"
	"layover/gateway/office/invite"
	"layover/gateway/sites"
	"layover/gateway/storage"
	"layover/gateway/uplink"
	"layover/internal/link"
	"layover/internal/link/call"
	"layover/mqtt/broker"
	"layover/pebblestore"
	"layover/queue"
)

// storeUse is what a command does to the store of a gateway that is stopped.
type storeUse int

const (
	// noStore is for commands that need a running gateway.
	noStore storeUse = iota
	readStore
	changeStore
	createStore
)

// storeLockTimeout is how long to wait for a locked store. It may be held by another short command, or by a gateway
// that is starting or stopping and so has no socket.
const storeLockTimeout = 10 * time.Second

// withOwnClient calls do with a client of the admin API: on the running gateway's socket or, if the gateway is stopped,
// served in this process from its store.
func (a *app) withOwnClient(ctx context.Context, use storeUse, do func(*api.Client) error) error {
	dataDir, err := config.LoadDataDir(a.config)
	if err != nil {
		return err
	}
	for began := time.Now(); ; time.Sleep(100 * time.Millisecond) {
		client, err := admin.Connect(ctx, dataDir)
		switch {
		case err == nil:
			err = do(client)
		case errors.Is(err, admin.ErrNotRunning) && use != noStore:
			err = a.withStore(ctx, use, do)
		}
		if refusal, ok := errors.AsType[*api.Error](err); ok && refusal.Status == http.StatusBadRequest {
			return usageError{err}
		}
		if !errors.Is(err, pebblestore.ErrInUse) {
			return err
		}
		if time.Since(began) > storeLockTimeout {
			return fmt.Errorf("the store in %s is in use by another command, or by a gateway that has no socket; try again when that is done", dataDir)
		}
	}
}

// callAPI is withClient for one call that returns a value.
func callAPI[T any](ctx context.Context, a *app, use storeUse, call func(*api.Client) (T, error)) (answer T, err error) {
	err = a.withClient(ctx, use, func(client *api.Client) error {
		answer, err = call(client)
		return err
	})
	return answer, err
}

func (a *app) withStore(ctx context.Context, use storeUse, do func(*api.Client) error) (err error) {
	site, err := config.LoadSite(a.config)
	if err != nil {
		return err
	}
	stopped := &stoppedGateway{upstreams: site.UpstreamNames}
	clock := queue.SystemClock(false)
	// Use the rest of the configuration if it loads. A half-edited upstream must not lock the operator out.
	stopped.config, stopped.configErr = a.loadConfig()
	if stopped.configErr == nil {
		stopped.limits, clock = stopped.config.Limits, queue.SystemClock(stopped.config.TrustClock)
	}
	switch _, err := os.Stat(filepath.Join(site.DataDir, "store")); {
	case errors.Is(err, fs.ErrPermission):
		return fmt.Errorf("no permission to read %s; use sudo, or be the service's user", site.DataDir)
	case errors.Is(err, fs.ErrNotExist) && use != createStore:
		return fmt.Errorf("layover is not running, and has never run with the data directory %s; check --config and --data-dir", site.DataDir)
	}
	restore, err := actAsOwner(site.DataDir)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, restore()) }()

	log, flush := logging.New(a.errOut, zerolog.ErrorLevel)
	defer flush()
	commands := commandlog.New()
	stopped.storage, err = storage.Open(storage.Options{
		Dir: site.DataDir, ReadOnly: use == readStore, Clock: clock, Log: log, Settings: stopped.settings(site), OnLocalDrop: commands.Dropped,
	})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, stopped.storage.Close()) }()
	if notice := stopped.storage.CopyNotice(); notice != "" {
		fmt.Fprintln(a.errOut, "Warning:", notice)
	}
	if len(stopped.upstreams) == 0 {
		stopped.useStoredUpstreams(site, use)
	}
	if use == createStore { // as an import or an invitation does
		if err := gateway.UpgradeStore(ctx, stopped.storage.Queue); err != nil {
			return err
		}
	}
	err = commands.Open(ctx, stopped.storage.Queue)
	if err != nil {
		return err
	}
	if use != readStore {
		defer commands.Save()
	}
	directory := &sites.Directory{Gateway: stopped, Queue: stopped.storage.Queue, Commands: commands}
	if directory.Register, err = invite.Load(ctx, directory.Queue, log); err != nil {
		return err
	}
	server, client := admin.InProcess(admin.Options{
		Queue: stopped.storage.Queue, Log: log, Gateway: stopped, Sites: directory, Backup: backup.Of(stopped.storage, currentVersion()).Write,
	})
	defer server.Close()
	return do(client)
}

// stoppedGateway is an admin.Gateway and a sites.Gateway that has only a store.
type stoppedGateway struct {
	storage   *storage.Storage
	upstreams []string
	limits    broker.Limits
	config    *config.Config
	configErr error
}

// settings returns the store's settings, without drop-oldest: an import that does not fit must stop and say so.
func (g *stoppedGateway) settings(site *config.Site) storage.Settings {
	settings := storage.Settings{MaxSize: site.Queue.MaxSize, MaxAttempts: map[string]int{}}
	for _, name := range g.upstreams {
		settings.MaxAttempts[name] = 0
	}
	return settings
}

// useStoredUpstreams takes the upstreams' names from the store. A gateway that is run with --upstream has none in its
// configuration.
func (g *stoppedGateway) useStoredUpstreams(site *config.Site, use storeUse) {
	names := slices.Sorted(maps.Keys(g.storage.Queue.Status().Upstreams))
	g.upstreams = slices.DeleteFunc(names, func(name string) bool { return name == queue.Local })
	if len(g.upstreams) == 0 && use != readStore {
		g.upstreams = []string{"default"}
	}
	g.storage.Configure(g.settings(site))
}

func (g *stoppedGateway) State() admin.GatewayState {
	state := admin.GatewayState{Version: currentVersion(), Storage: g.storage.Report(), MaxMessageSize: g.limits.MaxMessageSize}
	for _, name := range g.upstreams {
		state.Links = append(state.Links, uplink.State{Name: name})
	}
	return state
}

func (*stoppedGateway) Clients() []broker.Client { return nil }
func (*stoppedGateway) Reload() error            { return admin.ErrNotRunning }
func (*stoppedGateway) WakeUplink(string)        {}
func (*stoppedGateway) Recheck()                 {}

func (g *stoppedGateway) Config() (*config.Config, error) { return g.config, g.configErr }

func (g *stoppedGateway) Sessions(ctx context.Context) ([]broker.Session, error) {
	return broker.StoredSessions(ctx, g.storage.Queue)
}

func (g *stoppedGateway) PurgeSession(ctx context.Context, session broker.Session, before uint64) (queue.Purged, error) {
	return g.storage.Queue.Purge(ctx, queue.Selection{Upstream: queue.Local, Lane: &session.Lane, Before: before})
}

func (g *stoppedGateway) Retain(ctx context.Context, messages []broker.Message) error {
	return g.withBroker(ctx, func(b *broker.Broker) error { return b.Retain(ctx, messages) })
}

func (g *stoppedGateway) ExpectSite(ctx context.Context, name string) error {
	if g.configErr != nil {
		return g.configErr
	}
	return g.withBroker(ctx, func(b *broker.Broker) error { return b.ExpectSite(ctx, name, g.config.Office.Prefix) })
}

func (g *stoppedGateway) DropSite(ctx context.Context, name string) error {
	err := g.withBroker(ctx, func(b *broker.Broker) error { return b.EndSiteSessions(ctx, name) })
	if err != nil {
		return err
	}
	return office.ForgetStored(ctx, g.storage.Queue, name)
}

func (g *stoppedGateway) Links(ctx context.Context, only string) ([]office.Site, error) {
	return office.StoredSites(ctx, g.storage.Queue, only)
}

func (*stoppedGateway) CallSite(context.Context, string, link.Call, time.Duration) (*call.Response, error) {
	return nil, admin.ErrNotRunning
}

// withBroker changes the store through a broker with no listener. The broker is closed long before its grace period for
// wills ends, so it publishes none.
func (g *stoppedGateway) withBroker(ctx context.Context, change func(*broker.Broker) error) error {
	b, err := broker.New(ctx, broker.Options{Queue: g.storage.Queue, Log: zerolog.Nop(), Policy: broker.Policy{Limits: g.limits}})
	if err != nil {
		return err
	}
	return errors.Join(change(b), b.Close(ctx))
}
