package gateway

import (
	"errors"
	"fmt"
	"net"
	"reflect"
	"slices"
	"sync"
	"syscall"

	"github.com/rs/zerolog"

	"layover/gateway/admin"
	"layover/gateway/config"
	"layover/gateway/uplink/dial"
	"layover/internal/problem"
	"layover/mqtt/broker"
	"layover/mqtt/listen"
)

// listeners opens, changes and closes the broker's ports to match the configuration.
type listeners struct {
	broker  *broker.Broker
	clock   dial.Clock
	log     zerolog.Logger
	serving sync.WaitGroup

	mutex sync.Mutex
	ports []*port
}

func newListeners(b *broker.Broker, clock dial.Clock, log zerolog.Logger) *listeners {
	return &listeners{broker: b, clock: clock, log: log}
}

func (ls *listeners) apply(wanted []config.Listener) error {
	serve, err := ls.prepare(wanted)
	if err == nil {
		serve()
	}
	return err
}

// prepare does the steps of a change that can fail, such as opening new ports, without touching the ports in use. The
// returned function, serve, puts the change into effect.
func (ls *listeners) prepare(wanted []config.Listener) (serve func(), err error) {
	ls.mutex.Lock()
	old := slices.Clone(ls.ports)
	ls.mutex.Unlock()
	var next, added []*port
	authorities := make([]*listen.Authorities, len(wanted))
	for i, cfg := range wanted {
		if authorities[i], err = listen.ReadAuthorities(cfg.Options); err != nil {
			return nil, fmt.Errorf("listener %s: %w", endpointOf(cfg), err)
		}
	}
	for _, cfg := range wanted {
		p, err := ls.preparePort(cfg, old, next)
		if err != nil {
			for _, p := range added {
				p.Close()
			}
			return nil, err
		}
		next = append(next, p)
		if !slices.Contains(old, p) {
			added = append(added, p)
		}
	}

	return func() {
		for _, p := range old {
			if !slices.Contains(next, p) {
				ls.broker.DropListener(p)
				p.Close()
			}
		}
		names := realmNames(wanted)
		for i, p := range next {
			admits := broker.ListenerOptions{RealmName: names[i], AllowAnonymous: wanted[i].AllowAnonymous, CertificateHolds: authorities[i].Admit}
			if slices.Contains(added, p) {
				ls.serving.Go(func() { _ = ls.broker.Serve(p, admits) }) // it fails only if the broker is closed
				<-p.served
				continue
			}
			ls.broker.SetListenerOptions(p, admits)
			if !reflect.DeepEqual(p.config.Options, wanted[i].Options) {
				p.change(wanted[i])
			}
		}
		ls.mutex.Lock()
		defer ls.mutex.Unlock()
		ls.ports = next
	}, nil
}

// preparePort returns the existing port that a listener can reuse, so that its devices stay connected, or else opens a
// new one.
func (ls *listeners) preparePort(cfg config.Listener, old, taken []*port) (*port, error) {
	if err := listen.Check(cfg.Options); err != nil {
		return nil, err
	}
	endpoint := endpointOf(cfg)
	everyAddress := endpoint.Host == "" || net.ParseIP(endpoint.Host).IsUnspecified()
	occupied := false
	for _, p := range old {
		was := endpointOf(p.config)
		widened := everyAddress && was.Scheme == endpoint.Scheme && was.Clashes(endpoint)
		if (was == endpoint || widened) && !slices.Contains(taken, p) {
			return p, nil
		}
		occupied = occupied || was.Clashes(endpoint)
	}
	p := newPort(cfg, ls.clock, ls.log)
	if occupied {
		return p, nil // an old port has the address, so Accept opens this one after that has closed
	}
	_, err := p.open()
	_, unresolved := errors.AsType[*net.DNSError](err)
	switch {
	case err == nil || unresolved || errors.Is(err, syscall.EADDRNOTAVAIL):
		return p, nil // the LAN may not be up yet
	case errors.Is(err, syscall.EADDRINUSE):
		return nil, fmt.Errorf("%w; stop the program that has the address (often mosquitto, or another layover), or choose another", err)
	}
	return nil, err
}

func endpointOf(cfg config.Listener) listen.Endpoint {
	endpoint, _ := listen.ParseURL(cfg.URL) // the configuration has been checked
	return endpoint
}

func (ls *listeners) status() (statuses []admin.ListenerStatus, problems []problem.Problem) {
	ls.mutex.Lock()
	ports := ls.ports
	ls.mutex.Unlock()
	for _, p := range ports {
		status, troubles := p.status()
		statuses, problems = append(statuses, status), append(problems, troubles...)
	}
	return statuses, problems
}

// inUse returns the listeners' configurations. The URL of each open listener has the port number that it is really bound
// to.
func (ls *listeners) inUse() (all []config.Listener) {
	ls.mutex.Lock()
	ports := ls.ports
	ls.mutex.Unlock()
	for _, p := range ports {
		all = append(all, p.inUse())
	}
	return all
}

// close stops accepting. The devices that are connected stay until the broker closes.
func (ls *listeners) close() {
	ls.mutex.Lock()
	defer ls.mutex.Unlock()
	for _, p := range ls.ports {
		p.Close()
	}
	ls.serving.Wait()
}
