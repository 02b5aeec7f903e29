package layover

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"net/url"
	"strconv"
	"time"

	"layover/gateway/uplink"
	"layover/gateway/uplink/dial"
	"layover/internal/link"
	"layover/internal/problem"
	"layover/mqtt/client"
	"layover/mqtt/wire"
)

// maxConnack bounds the answer to a CONNECT.
const maxConnack = 16 << 10

// Login is how a site names itself.
type Login struct {
	// Username is the site's name. If it is empty, HostName is used, and if that is empty too, the machine's host name.
	Username, HostName string
	Password           uplink.Secret
	// PasswordFile replaces Password, and is read for each connection.
	PasswordFile string
}

// connect makes the CONNECT. Its client id is the upstream's name, by which an office tells a site's links apart.
func (l Login) connect(upstream string, keepalive time.Duration) (*wire.Connect, error) {
	password, err := dial.ReadPassword(string(l.Password), l.PasswordFile)
	if err != nil {
		return nil, err
	}
	connect := &wire.Connect{
		Version: wire.V5, ClientID: upstream, CleanStart: true, Link: strconv.Itoa(link.Version),
		KeepAlive: uint16(min(math.Ceil(keepalive.Seconds()), math.MaxUint16)),
	}
	client.Login(connect, l.Username, password)
	switch {
	case len(password) > math.MaxUint16:
		err = errors.New("the password is longer than 65,535 bytes")
	case l.Username != "":
	case l.HostName != "":
		connect.Site = l.HostName
	default:
		connect.Site, err = hostName()
	}
	if err != nil {
		return nil, &uplink.Fault{Code: problem.UpstreamCredentials, Err: err}
	}
	return connect, nil
}

// greeting is a connection on which an office has answered.
type greeting struct {
	conn    *link.Conn
	welcome *link.Welcome
	site    string // the name that the site logged in with
	// askedAt is when the CONNECT left, which is before the office's clock for this connection began.
	askedAt   time.Time
	roundTrip time.Duration
}

// logIn sends the CONNECT, and reads as far as the Welcome.
func logIn(socket net.Conn, secure bool, connect *wire.Connect) (*greeting, error) {
	g, reader := &greeting{site: connect.Site, askedAt: time.Now()}, bufio.NewReader(socket)
	if connect.Username != nil {
		g.site = cmp.Or(*connect.Username, g.site)
	}
	// A server that has refused the TLS handshake fails the write, and says why in the read.
	_, _ = socket.Write(connect.Append(nil, wire.V5))
	connack, err := readConnack(reader)
	if err == nil {
		err = checkConnack(connack)
	}
	if err != nil {
		if connack != nil && !connack.Reason.Failed() {
			_, _ = socket.Write((&wire.Disconnect{}).Append(nil, wire.V5))
		}
		return nil, err
	}
	g.conn, g.roundTrip = link.NewConn(reader, socket, !secure), time.Since(g.askedAt)
	frame, err := g.conn.Read()
	switch first := frame.(type) {
	case *link.Welcome:
		g.welcome = first
		return g, nil
	case *link.Close:
		return nil, closedBy(first)
	case nil:
		return nil, fmt.Errorf("waiting for the office's welcome: %w", err)
	}
	return nil, fmt.Errorf("%w: the office's first frame is no welcome", link.ErrProtocol)
}

func notLayover(what string) error {
	return &uplink.Fault{Code: problem.UpstreamNotLayover, Err: errors.New(what)}
}

var errOtherBroker = notLayover("this is an MQTT broker, but not a layover that has the link; use mqtt:// or mqtts:// in url")

func readConnack(reader *bufio.Reader) (*wire.Connack, error) {
	var header wire.Header
	for peek, size := 1, 0; size == 0; peek++ {
		start, err := reader.Peek(peek)
		if err != nil {
			return nil, fmt.Errorf("no answer to the login: %w", err)
		}
		if wire.Type(start[0]>>4) == wire.CONNACK {
			header, size, err = wire.ParseHeader(start)
		}
		if wire.Type(start[0]>>4) != wire.CONNACK || err != nil || header.Length > maxConnack {
			return nil, notLayover("what answers here is neither a layover nor an MQTT broker; check the scheme and the port in url")
		}
		_, _ = reader.Discard(size) // they have been peeked at
	}
	body := make([]byte, header.Length)
	_, err := io.ReadFull(reader, body)
	if err != nil {
		return nil, fmt.Errorf("no answer to the login: %w", err)
	}
	packet, err := wire.Decode(header, body, wire.V5)
	connack, ok := packet.(*wire.Connack)
	if err != nil || !ok || len(body) == 2 { // an MQTT 3 broker's CONNACK has a body of two bytes
		return nil, errOtherBroker
	}
	return connack, nil
}

func checkConnack(connack *wire.Connack) error {
	refusal := fmt.Errorf("the login was refused: %s", connack.Reason.Describe(connack.ReasonString))
	version, _ := strconv.Atoi(connack.Link)
	switch reason := connack.Reason; {
	case reason == wire.BadUserNameOrPassword, reason == wire.NotAuthorized, reason == wire.ClientIDNotValid:
		return &uplink.Fault{Code: problem.UpstreamLoginRefused, Err: refusal}
	case reason == wire.UnsupportedVersion && connack.Link == "":
		return errOtherBroker
	case reason.Failed():
		return &uplink.Fault{Code: problem.UpstreamRefusing, Err: refusal}
	case connack.Link == "":
		return errOtherBroker
	case version < 1 || version > link.Version:
		return notLayover(fmt.Sprintf("it answers with version %q of the link, and this layover has only up to %d", uplink.Excerpt(connack.Link), link.Version))
	}
	return nil
}

// closedBy gives the error for an office's Close.
func closedBy(frame *link.Close) error {
	err := fmt.Errorf("the office closed the link: %s", uplink.Excerpt(frame.Text))
	if !known(frame.Code) {
		return err
	}
	return &uplink.Fault{Code: frame.Code, Err: err}
}

func known(code problem.Code) bool { return code.Definition().Meaning != "" }

// open makes one attempt at a connection. It changes no record, since another session may still be running.
func (u *Uplink) open(ctx context.Context, target *url.URL) (uplink.Session, error) {
	connect, err := u.options.Login.connect(u.options.Name, u.options.Keepalive)
	if err != nil {
		return nil, err
	}
	socket, err := u.Dialer.Dial(ctx, target)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, 2*u.options.SilenceTimeout)
	defer cancel()
	disarm := context.AfterFunc(ctx, socket.Abort)
	s := &session{Uplink: u, target: target, socket: socket, streamsBefore: u.streams.Load(), login: u.logins.Add(1)}
	s.greeting, err = logIn(socket, u.options.Dial.Secure(target), connect)
	if !disarm() {
		err = fmt.Errorf("no answer to the login: %w", ctx.Err())
	}
	if err != nil {
		u.logins.CompareAndSwap(s.login, s.login-1)
		_ = socket.Close()
		return nil, err
	}
	return s, nil
}
