package admin

import (
	"context"
	"errors"
	"fmt"
	stdlog "log"
	"net"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/rs/zerolog"
	"golang.org/x/net/netutil"

	"layover/gateway/admin/monitor"
	"layover/gateway/uplink/dial"
	"layover/internal/problem"
	"layover/queue"
)

const (
	defaultMaxPayload = 4 << 20
	maxConnections    = 128
	reopenEvery       = 2 * time.Second
	shutdownTimeout   = time.Second
)

// Server serves the API until it is closed.
type Server struct {
	options Options
	queue   *queue.Queue
	log     zerolog.Logger
	monitor *monitor.Monitor
	routes  http.Handler
	token   string

	rankings rankings
	// importing lets one import run at a time, which bounds their memory.
	importing chan struct{}

	running context.Context
	stop    context.CancelFunc
	workers sync.WaitGroup

	mutex    sync.Mutex
	address  *net.TCPAddr // nil until the port is open
	problems []problem.Problem
}

func newServer(options Options) *Server {
	s := &Server{options: options, queue: options.Queue, log: options.Log, importing: make(chan struct{}, 1)}
	s.running, s.stop = context.WithCancel(context.Background())
	s.monitor = monitor.New(s.queue, s.gatewayState)
	s.routes = s.newRoutes()
	return s
}

// Start serves on the Unix socket and the TCP port. Call it only while the store is open: the store's lock guarantees that
// no other gateway is using the socket. If the socket or the port cannot be opened, status reports a problem and the server
// keeps trying.
func Start(options Options) (*Server, error) {
	if options.Queue == nil || options.Gateway == nil || options.DataDir == "" {
		return nil, errors.New("admin needs a queue, a gateway and a data directory")
	}
	s := newServer(options)
	s.workers.Go(func() { s.monitor.Run(s.running, s.log) })
	s.keepTrying("The commands cannot reach this gateway: %v. Make room in the data directory, on a file system that can hold a socket.", s.openSocket)
	if options.Listen != "" {
		s.token = loadToken(options.DataDir)
		s.keepTrying("The token cannot be saved, so it will change at the next start: %v. Make room in the data directory.",
			func() error { return saveToken(options.DataDir, s.token) })
		s.keepTrying("The page and /metrics are not being served: %v. Free the port, or change admin.listen.", s.openPort)
	}
	return s, nil
}

// keepTrying calls attempt once before it returns. If that fails, it reports a problem and retries in the background
// until an attempt succeeds.
func (s *Server) keepTrying(format string, attempt func() error) {
	err := attempt()
	if err == nil {
		return
	}
	p := problem.Problem{Code: problem.AdminUnavailable, Message: fmt.Sprintf(format, err)}
	s.locked(func() { s.problems = append(s.problems, p) })
	s.workers.Go(func() {
		for dial.Sleep(s.running, reopenEvery) == nil {
			if attempt() == nil {
				s.locked(func() {
					s.problems = slices.DeleteFunc(s.problems, func(other problem.Problem) bool { return other == p })
				})
				return
			}
		}
	})
}

func (s *Server) locked(do func()) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	do()
}

func (s *Server) openPort() error {
	listener, err := net.Listen("tcp", s.options.Listen)
	if err != nil {
		return err
	}
	address := listener.Addr().(*net.TCPAddr)
	s.locked(func() { s.address = address })
	s.log.Info().Stringer("address", address).Msg("serving the page and metrics")
	s.serve(netutil.LimitListener(listener, maxConnections), guard{token: s.token, loopback: address.IP.IsLoopback(), next: s.routes})
	return nil
}

// serve serves HTTP on a listener in the background, and closes it when the server stops.
func (s *Server) serve(listener net.Listener, handler http.Handler) {
	server := &http.Server{
		Handler: handler, BaseContext: func(net.Listener) context.Context { return s.running },
		// The trusted wrapper lifts the read and write timeouts.
		ReadTimeout: 10 * time.Second, WriteTimeout: time.Minute, IdleTimeout: time.Minute, MaxHeaderBytes: 256 << 10,
		ErrorLog: stdlog.New(errorLog{s.log}, "", 0),
	}
	s.workers.Go(func() {
		if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			s.log.Error().Err(err).Msg("the admin API stopped serving")
		}
	})
	s.workers.Go(func() {
		<-s.running.Done()
		ctx, cancel := context.WithTimeout(context.Background(), shutdownTimeout)
		defer cancel()
		if server.Shutdown(ctx) != nil {
			server.Close()
		}
	})
}

type errorLog struct{ log zerolog.Logger }

func (l errorLog) Write(text []byte) (int, error) {
	l.log.Warn().Bytes("error", text).Msg("the admin API's server reports an error")
	return len(text), nil
}

func (s *Server) gatewayState() GatewayState {
	state := s.options.Gateway.State()
	s.locked(func() { state.Problems = slices.Concat(state.Problems, s.problems) })
	return state
}

func (s *Server) maxPayload() int {
	if size := s.options.Gateway.State().MaxMessageSize; size > 0 {
		return size
	}
	return defaultMaxPayload
}

// Status describes the gateway.
func (s *Server) Status() Status { return s.monitor.Status(s.running) }

// Address is that of the TCP port, or empty while none is open.
func (s *Server) Address() (address string) {
	s.locked(func() {
		if s.address != nil {
			address = s.address.String()
		}
	})
	return address
}

// Close ends the calls that are under way. Close the queue afterwards, which saves the history.
func (s *Server) Close() {
	s.stop()
	s.workers.Wait()
}
