package service

import (
	"context"
	"errors"
	"os"
	"os/signal"
	"sync"
	"syscall"

	"github.com/coreos/go-systemd/v22/daemon"
	kardianos "github.com/kardianos/service"
)

// Name is what the service and its user are called.
const Name = "layover"

// Program is what Run keeps running. Status may be called at any time, and Progress at any time between Start and Stop.
// Each of those two is called from its own goroutine, and must not block. The other methods are called one at a time.
type Program interface {
	// Start returns once the program serves. If it fails, it leaves nothing to stop.
	Start() error
	// Reload applies the configuration anew. After an error, which the program logs itself, the old one is in force.
	Reload() error
	// Progress rises every second or two unless the program hangs.
	Progress() uint64
	// Status is one line for the service manager to show, or empty.
	Status() string
	// Failed yields the error that the program cannot go on from.
	Failed() <-chan error
	Stop() error
}

// Run starts p, reloads it on SIGHUP, and stops it on SIGTERM or SIGINT, when the service manager asks, when ctx ends
// or when p fails. The error is nil if p was asked to stop and did so cleanly.
func Run(ctx context.Context, p Program) error {
	ctx, cancel := signal.NotifyContext(ctx, syscall.SIGTERM, os.Interrupt)
	defer cancel()
	reloads := make(chan os.Signal, 1)
	signal.Notify(reloads, syscall.SIGHUP)
	defer signal.Stop(reloads)

	return runManaged(&job{
		work:   func() error { return supervise(ctx, p, reloads, systemdNotifier()) },
		cancel: cancel,
		done:   make(chan struct{}),
	})
}

// job presents a blocking function as kardianos/service wants it: a Start that returns at once, and a Stop.
type job struct {
	work   func() error
	cancel context.CancelFunc
	done   chan struct{} // closed once err is set
	err    error
}

func (j *job) Start(kardianos.Service) error {
	go func() {
		defer close(j.done)
		j.err = j.work()
	}()
	return nil
}

func (j *job) Stop(kardianos.Service) error {
	j.cancel()
	<-j.done
	return j.err
}

// supervise starts, reloads and stops p, and tells the service manager of each step.
func supervise(ctx context.Context, p Program, reloads <-chan os.Signal, n notifier) error {
	defer background(func(ctx context.Context) { n.showStatus(ctx, p.Status) })()
	stopExtending := background(n.extendStart)
	err := p.Start()
	stopExtending()
	if err != nil {
		return err
	}
	n.send(daemon.SdNotifyReady)

	stopFeeding := background(func(ctx context.Context) { n.feedWatchdog(ctx, p.Progress) })
	err = serve(ctx, p, reloads, n)
	stopFeeding()

	n.send(daemon.SdNotifyStopping)
	return errors.Join(err, p.Stop())
}

func serve(ctx context.Context, p Program, reloads <-chan os.Signal, n notifier) error {
	for {
		select {
		case <-ctx.Done():
			return nil
		case err := <-p.Failed():
			return err
		case <-reloads:
			n.reload(p.Reload)
		}
	}
}

// background runs f until the returned function is called, which waits for it.
func background(f func(context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { f(ctx) })
	return func() {
		cancel()
		running.Wait()
	}
}
