package gateway

import (
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"layover/queue"
)

var restartBackoff = queue.Backoff{First: time.Second, Max: time.Hour}

// Program runs a gateway for a service manager. When the store is found damaged, it restarts the gateway within the
// process, which salvages the store, so a repair does not depend on a manager.
type Program struct {
	options  Options
	current  atomic.Pointer[Gateway] // nil while the gateway restarts for a repair
	progress atomic.Uint64           // the Progress made before the current gateway started
	failed   chan error
	stopping chan struct{}
	watcher  sync.WaitGroup
}

// NewProgram returns a Program that has not been started.
func NewProgram(options Options) *Program {
	options.repair = new(atomic.Pointer[string])
	return &Program{options: options, failed: make(chan error, 1), stopping: make(chan struct{})}
}

// Start returns once devices can connect.
func (p *Program) Start() error {
	g, err := Start(p.options)
	if err == nil {
		p.current.Store(g)
		p.watcher.Go(func() { p.watch(g) })
	}
	return err
}

func (p *Program) watch(g *Gateway) {
	for restarts := 0; ; restarts++ {
		select {
		case <-p.stopping:
			return
		case <-g.storage.Damaged():
		}
		// Back off, so that a failing SD card does not keep the site's broker restarting. Undamaged data is served
		// meanwhile.
		if time.Since(g.started) > restartBackoff.Max {
			restarts = 0
		}
		if restarts > 0 {
			select {
			case <-p.stopping:
				return
			case <-time.After(restartBackoff.Delay(restarts, 1)):
			}
		}
		p.options.Log.Warn().Msg("restarting to salvage the damaged store")
		p.current.Store(nil)
		p.progress.Add(g.queue.Status().Turns)
		_ = g.Close() // a damaged store may well not close cleanly
		var err error
		if g, err = Start(p.options); err != nil {
			p.failed <- err
			return
		}
		p.current.Store(g)
	}
}

// Reload reads the configuration again.
func (p *Program) Reload() error {
	if g := p.current.Load(); g != nil {
		return g.Reload()
	}
	return errors.New("layover is restarting, and will read the configuration then")
}

// Progress returns a counter for the watchdog. It rises every second or two, unless the queue's writer hangs. While the
// store is being salvaged, it rises with every call.
func (p *Program) Progress() uint64 {
	if g := p.current.Load(); g != nil {
		return p.progress.Load() + g.queue.Status().Turns
	}
	return p.progress.Add(1)
}

// Status is a line for the service manager to show, or empty if all is as usual.
func (p *Program) Status() string {
	if repair := p.options.repair.Load(); repair != nil && *repair != "" {
		return *repair
	}
	if g := p.current.Load(); g != nil && g.reloadError.Load() != nil {
		return `The last reload failed, so the old configuration is in force. See "layover status".`
	}
	return ""
}

// Failed yields the error that ended the program, if one does.
func (p *Program) Failed() <-chan error { return p.failed }

// Stop is a clean stop. Call it once.
func (p *Program) Stop() error {
	close(p.stopping)
	p.watcher.Wait()
	if g := p.current.Load(); g != nil {
		return g.Close()
	}
	return nil
}
