package gateway

import (
	"errors"
	"net"
	"sync"
	"time"

	"github.com/rs/zerolog"

	"layover/gateway/admin"
	"layover/gateway/config"
	"layover/gateway/uplink/dial"
	"layover/internal/problem"
	"layover/mqtt/listen"
)

// reopenDelay is the wait between attempts to listen on an address that is not available yet.
const reopenDelay = time.Second

// port is the net.Listener that the broker serves for one configured listener. The socket beneath it may be missing for
// a while, or be replaced by a reload, without affecting the connected devices.
type port struct {
	clock  dial.Clock
	log    zerolog.Logger
	served chan struct{} // closed when the broker first asks for a connection
	once   sync.Once
	closed chan struct{}

	mutex   sync.Mutex
	config  config.Listener
	socket  *listen.Listener
	failure error
}

func newPort(cfg config.Listener, clock dial.Clock, log zerolog.Logger) *port {
	return &port{config: cfg, clock: clock, log: log, served: make(chan struct{}), closed: make(chan struct{})}
}

func (p *port) isClosed() bool {
	select {
	case <-p.closed:
		return true
	default:
		return false
	}
}

// open returns the socket, and opens it if need be.
func (p *port) open() (*listen.Listener, error) {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	if p.isClosed() {
		return nil, net.ErrClosed
	}
	if p.socket == nil {
		options := p.config.Options
		options.Now, options.Log = p.clock, p.log
		p.socket, p.failure = listen.Open(options)
		if p.failure != nil {
			return nil, p.failure
		}
		p.log.Info().Str("url", p.socket.URL()).Msg("listening")
	}
	return p.socket, nil
}

func (p *port) change(cfg config.Listener) {
	p.mutex.Lock()
	p.config = cfg
	p.closeSocket()
	p.mutex.Unlock()
	_, _ = p.open() // Accept keeps trying, and status shows the failure
}

func (p *port) closeSocket() {
	if p.socket != nil {
		p.socket.Close()
		p.socket = nil
	}
}

// Accept implements net.Listener.
func (p *port) Accept() (net.Conn, error) {
	p.once.Do(func() { close(p.served) })
	for reported := false; !p.isClosed(); {
		socket, err := p.open()
		if err == nil {
			if conn, err := socket.Accept(); !errors.Is(err, net.ErrClosed) {
				return conn, err
			}
			continue
		}
		if !reported && !errors.Is(err, net.ErrClosed) {
			reported = true
			p.log.Warn().Err(err).Msg("cannot listen yet; will keep trying")
		}
		select {
		case <-p.closed:
		case <-time.After(reopenDelay):
		}
	}
	return nil, net.ErrClosed
}

// Close implements net.Listener.
func (p *port) Close() error {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	p.once.Do(func() { close(p.served) })
	if !p.isClosed() {
		close(p.closed)
	}
	p.closeSocket()
	return nil
}

// Addr implements net.Listener.
func (p *port) Addr() net.Addr {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	if p.socket == nil {
		return &net.TCPAddr{}
	}
	return p.socket.Addr()
}

func (p *port) inUse() config.Listener {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	cfg := p.config
	if p.socket != nil {
		cfg.URL = p.socket.URL()
	}
	return cfg
}

func (p *port) status() (status admin.ListenerStatus, troubles []problem.Problem) {
	p.mutex.Lock()
	url, ownKey, socket, failure := p.config.URL, p.config.OwnKeyFile != "", p.socket, p.failure
	p.mutex.Unlock()
	if socket == nil {
		if failure != nil {
			troubles = append(troubles, problem.New(problem.ListenerUnavailable,
				"Devices cannot connect to %s: %v.", url, failure))
		}
		return admin.ListenerStatus{URL: url}, troubles
	}
	certificate, secure := socket.Certificate()
	if certificate.ReloadError != nil {
		troubles = append(troubles, problem.New(problem.CertificateUnreadable,
			"The certificate files of %s cannot be used, so the previous ones still are: %v.", url, certificate.ReloadError))
	}
	now, _ := p.clock()
	if warning := certificate.Revocations.Warning(now); warning != "" {
		troubles = append(troubles, problem.New(problem.CertificateExpiring, "The crl_file of %s %s.", url, warning))
	}
	status = admin.ListenerStatus{URL: socket.URL(), OwnKey: ownKey}
	if secure {
		status.Pin = certificate.Pin.String()
	}
	if !ownKey {
		status.CertificateExpires = certificate.NotAfter
	}
	return status, troubles
}
