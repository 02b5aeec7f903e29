package admin

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/http"
	"os"
	"path/filepath"

	"layover/gateway/admin/api"
)

const (
	socketName = "layover.sock"
	// maxSocketPath is under the limit of every system: 104 or 108 bytes with a NUL.
	maxSocketPath = 100
)

// ErrNotRunning means that no gateway listens in a data directory.
var ErrNotRunning = errors.New("layover is not running")

// withSocketPath calls use with the socket's path. If that is too long for a Unix socket, it goes through a temporary
// symbolic link to the directory.
func withSocketPath[T any](dir string, use func(path string) (T, error)) (result T, err error) {
	if dir, err = filepath.Abs(dir); err != nil {
		return result, err
	}
	if path := filepath.Join(dir, socketName); len(path) <= maxSocketPath {
		return use(path)
	}
	private, err := os.MkdirTemp("", "l")
	if err != nil {
		return result, err
	}
	link := filepath.Join(private, "d")
	defer os.Remove(private)
	if err := os.Symlink(dir, link); err != nil {
		return result, err
	}
	defer os.Remove(link)
	return use(filepath.Join(link, socketName))
}

func (s *Server) openSocket() error { return s.serveSocket(s.socketRoutes()) }

func (s *Server) serveSocket(handler http.Handler) error {
	path := filepath.Join(s.options.DataDir, socketName)
	_ = os.Remove(path) // a crash may have left the socket; if it cannot be removed, listening fails below
	listener, err := withSocketPath(s.options.DataDir, func(short string) (*net.UnixListener, error) {
		return net.ListenUnix("unix", &net.UnixAddr{Name: short})
	})
	if err != nil {
		return err
	}
	listener.SetUnlinkOnClose(false)
	if err := os.Chmod(path, 0o600); err != nil {
		return errors.Join(err, listener.Close())
	}
	s.serve(listener, handler)
	s.workers.Go(func() {
		<-s.running.Done()
		_ = os.Remove(path) // a stale one does no harm
	})
	return nil
}

// Connect gives a client for the gateway that runs in a data directory, or ErrNotRunning.
func Connect(ctx context.Context, dataDir string) (*api.Client, error) {
	dial := func(ctx context.Context) (net.Conn, error) {
		return withSocketPath(dataDir, func(path string) (net.Conn, error) { return new(net.Dialer).DialContext(ctx, "unix", path) })
	}
	conn, err := dial(ctx)
	switch {
	case errors.Is(err, fs.ErrPermission):
		return nil, fmt.Errorf("no permission to reach the gateway in %s; use sudo, or be the service's user", dataDir)
	case ctx.Err() != nil:
		return nil, ctx.Err()
	case err != nil:
		return nil, ErrNotRunning
	}
	return api.NewClient(dial), conn.Close()
}

// InProcess serves the API of a stopped gateway to the client that it returns, and to nobody else. It opens no file or
// port, and leaves the history alone. The Gateway's State must leave Started zero.
func InProcess(options Options) (*Server, *api.Client) {
	s := newServer(options)
	pipes := &pipeListener{conns: make(chan net.Conn), closed: s.running.Done()}
	s.serve(pipes, s.socketRoutes())
	return s, api.NewClient(pipes.dial)
}

type pipeListener struct {
	conns  chan net.Conn
	closed <-chan struct{}
}

func (l *pipeListener) dial(context.Context) (net.Conn, error) {
	ours, theirs := net.Pipe()
	select {
	case l.conns <- theirs:
		return ours, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

func (l *pipeListener) Accept() (net.Conn, error) {
	select {
	case conn := <-l.conns:
		return conn, nil
	case <-l.closed:
		return nil, http.ErrServerClosed
	}
}

func (*pipeListener) Close() error   { return nil }
func (*pipeListener) Addr() net.Addr { return &net.UnixAddr{Net: "pipe"} }
