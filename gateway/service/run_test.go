package service

import (
	"cmp"
	"context"
	"errors"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"
)

// program does what its fields say, and counts its stops.
type program struct {
	start, reload func() error
	stopErr       error
	failed        chan error
	status        atomic.Pointer[string]
	hung          atomic.Bool
	turns         atomic.Uint64
	stops         atomic.Int32
}

func newProgram() *program {
	succeed := func() error { return nil }
	return &program{start: succeed, reload: succeed, failed: make(chan error, 1)}
}

func (p *program) Start() error         { return p.start() }
func (p *program) Reload() error        { return p.reload() }
func (p *program) Failed() <-chan error { return p.failed }

func (p *program) Status() string { return *cmp.Or(p.status.Load(), new("")) }

func (p *program) Stop() error {
	p.stops.Add(1)
	return p.stopErr
}

func (p *program) Progress() uint64 {
	if p.hung.Load() {
		return p.turns.Load()
	}
	return p.turns.Add(1)
}

const watchdog = 2 * time.Minute

// supervised is a program under supervise, on a test's fake clock.
type supervised struct {
	reloads chan os.Signal
	stop    context.CancelFunc
	ended   chan error

	mutex sync.Mutex
	sent  []string
}

func superviseForTest(t *testing.T, p Program) *supervised {
	ctx, stop := context.WithCancel(t.Context())
	s := &supervised{reloads: make(chan os.Signal, 1), stop: stop, ended: make(chan error, 1)}
	record := func(state string) {
		s.mutex.Lock()
		defer s.mutex.Unlock()
		s.sent = append(s.sent, state)
	}
	go func() { s.ended <- supervise(ctx, p, s.reloads, notifier{send: record, watchdog: watchdog}) }()
	return s
}

// after lets time pass, and returns what has been sent since the last call.
func (s *supervised) after(d time.Duration) (sent []string) {
	time.Sleep(d)
	synctest.Wait()
	s.mutex.Lock()
	defer s.mutex.Unlock()
	sent, s.sent = s.sent, nil
	return sent
}

func TestWatchdogIsFedOnlyWhileThereIsProgress(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newProgram()
		s := superviseForTest(t, p)
		for _, hung := range []bool{false, true, false} {
			p.hung.Store(hung)
			if fed := slices.Contains(s.after(watchdog/2), "WATCHDOG=1"); fed == hung {
				t.Errorf("hung is %v, and fed is %v", hung, fed)
			}
		}
	})
}

func TestSlowReloadDoesNotStarveTheWatchdog(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newProgram()
		p.reload = func() error { time.Sleep(watchdog); return nil }
		s := superviseForTest(t, p)
		s.reloads <- syscall.SIGHUP
		if sent := s.after(watchdog / 2); !slices.Contains(sent, "WATCHDOG=1") {
			t.Errorf("sent %q during the reload", sent)
		}
		s.stop()
		s.after(0)
		if p.stops.Load() != 0 {
			t.Error("stopped in the middle of a reload")
		}
		<-s.ended
	})
}

func TestSlowStartIsExtendedUpToALimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newProgram()
		salvaged := make(chan error)
		p.start = func() error { return <-salvaged }
		s := superviseForTest(t, p)
		for range maxStartTime / time.Minute {
			if sent := slices.Compact(s.after(time.Minute)); !slices.Equal(sent, []string{"EXTEND_TIMEOUT_USEC=90000000"}) {
				t.Fatalf("sent %q in a minute of starting", sent)
			}
		}
		if sent := s.after(time.Hour); sent != nil {
			t.Errorf("sent %q for a start that hangs", sent)
		}
		close(salvaged)
		if sent := s.after(0); !slices.Equal(sent, []string{"READY=1"}) {
			t.Errorf("sent %q once started", sent)
		}
	})
}

func TestItIsReadyAgainAfterAFailedReload(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newProgram()
		p.reload = func() error { return errors.New("line 3\nMAINPID=1") }
		s := superviseForTest(t, p)
		s.after(0)
		s.reloads <- syscall.SIGHUP
		if sent := s.after(0); len(sent) != 2 || !strings.HasPrefix(sent[0], "RELOADING=1\n") || sent[1] != "READY=1" {
			t.Errorf("sent %q", sent)
		}
	})
}

func TestEachNewStatusIsShownOnceEvenDuringTheStart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, repaired := newProgram(), make(chan error)
		defer close(repaired)
		p.start = func() error { return <-repaired }
		s := superviseForTest(t, p)
		for _, status := range []string{"Repairing: 1%", "Repairing: 2%", ""} {
			p.status.Store(&status)
			if sent := s.after(3 * time.Second); !slices.Equal(sent, []string{"STATUS=" + status}) {
				t.Errorf("sent %q for %q", sent, status)
			}
		}
	})
}

func TestFailedStartIsNeitherReadyNorStopped(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, cause := newProgram(), errors.New("bad configuration")
		p.start = func() error { return cause }
		s := superviseForTest(t, p)
		if err, sent := <-s.ended, s.after(watchdog); !errors.Is(err, cause) || sent != nil || p.stops.Load() != 0 {
			t.Errorf("returned %v, sent %q and stopped %d times", err, sent, p.stops.Load())
		}
	})
}

func TestRunStopsAFailedProgramAndReturnsBothErrors(t *testing.T) {
	p, cause := newProgram(), errors.New("the store is gone")
	p.failed <- cause
	p.stopErr = errors.New("cannot close")
	if err := Run(t.Context(), p); !errors.Is(err, cause) || !errors.Is(err, p.stopErr) || p.stops.Load() != 1 {
		t.Errorf("returned %v and stopped %d times", err, p.stops.Load())
	}
}
