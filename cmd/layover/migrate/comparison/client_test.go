package comparison

import (
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"net/http"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/coder/websocket"

	"layover/internal/testrig"
	"layover/internal/testrig/mqtttest"
	"layover/mqtt/wire"
)

// login is one way to try a listener.
type login struct {
	id             string
	listener       int
	user, password string
	certificate    string
	// fromPage sends the Origin of a web page on another host.
	fromPage bool
}

// logins has, for each listener, no user, every user, a wrong password and a stranger; and some of those with each
// certificate, and from a web page.
func (m *machine) logins() (all []login) {
	users := append([][2]string{{}}, m.users...)
	withOthers := append(slices.Clone(users), [2]string{users[len(users)-1][0], "wrong"}, [2]string{"stranger", "guess"})
	withOthers = slices.DeleteFunc(withOthers, func(u [2]string) bool { return u[0] == "" && u[1] != "" })
	for i, l := range m.listeners {
		add := func(users [][2]string, certificate string, fromPage bool) {
			for _, u := range users {
				all = append(all, login{fmt.Sprint("device-", len(all)), i, u[0], u[1], certificate, fromPage})
			}
		}
		add(withOthers, "", false)
		if l.webSocket {
			add(users, "", true)
		}
		if l.asksForCertificate {
			add(withOthers, "sensor-1", false)
			add(users, "stolen", false)
			for _, certificate := range []string{"foreign", "nameless", "only a DNS name", "public"} {
				add(users, certificate, false)
			}
		}
	}
	return all
}

// client speaks MQTT 3.1.1, and keeps all that it is sent.
type client struct {
	t    *testing.T
	name string
	conn net.Conn

	mutex      sync.Mutex
	received   []wire.Publish
	unanswered int
	lastID     uint16
}

// connect returns nil if the login is refused, at whatever stage.
func (m *machine) connect(l login) *client {
	at := m.listeners[l.listener]
	conn, err := net.Dial(at.network, at.address)
	testrig.Must(m.t, err)
	raw := conn
	m.t.Cleanup(func() { raw.Close() })
	testrig.Must(m.t, raw.SetDeadline(time.Now().Add(mqtttest.Patience)))
	if at.tls {
		config := m.certs.root.ClientTLS()
		config.ServerName = "localhost"
		config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
			return new(m.certs.clients[l.certificate].TLS), nil
		}
		conn = tls.Client(conn, config)
	}
	if at.webSocket {
		conn = upgrade(m.t.Context(), conn, at.address, l.fromPage)
		if conn == nil {
			return nil
		}
	}
	connect := wire.Connect{ClientID: l.id}
	if l.user != "" {
		connect.Username, connect.Password = &l.user, []byte(l.password)
	}
	c := logIn(m.t, conn, connect)
	_ = raw.SetDeadline(time.Time{}) // it may be closed by now
	return c
}

func upgrade(ctx context.Context, conn net.Conn, address string, fromPage bool) net.Conn {
	options := &websocket.DialOptions{Subprotocols: []string{"mqtt"}, HTTPHeader: http.Header{}, HTTPClient: &http.Client{
		Transport: &http.Transport{DialContext: func(context.Context, string, string) (net.Conn, error) { return conn, nil }},
	}}
	if fromPage {
		options.HTTPHeader.Set("Origin", "http://dashboard.example:1880")
	}
	stream, _, err := websocket.Dial(ctx, "ws://"+address+"/mqtt", options) //nolint:bodyclose // Dial owns the body
	if err != nil {
		return nil
	}
	return websocket.NetConn(ctx, stream, websocket.MessageBinary)
}

func logIn(t *testing.T, conn net.Conn, connect wire.Connect) *client {
	connect.Version, connect.CleanStart = wire.V311, true
	in := wire.NewReader(conn, 4096)
	_, _ = conn.Write(connect.Append(nil, wire.V311)) // if it fails, so does the read
	answer, _ := in.Read(wire.V311)
	if connack, ok := answer.(*wire.Connack); !ok || connack.Reason.Failed() {
		return nil
	}
	c := &client{t: t, name: connect.ClientID, conn: conn}
	go c.read(in)
	return c
}

func (c *client) read(in *wire.Reader) {
	for {
		packet, err := in.Read(wire.V311)
		if err != nil {
			return
		}
		c.mutex.Lock()
		if m, ok := packet.(*wire.Publish); ok {
			c.received = append(c.received, wire.Publish{Topic: m.Topic, Payload: slices.Clone(m.Payload), Retain: m.Retain})
		} else {
			c.unanswered--
		}
		c.mutex.Unlock()
	}
}

// send sends packets that each have one answer, after giving them ids.
func (c *client) send(packets ...wire.Packet) {
	var bytes []byte
	for _, packet := range packets {
		c.lastID++
		switch packet := packet.(type) {
		case *wire.Publish:
			packet.ID = c.lastID
		case *wire.Subscribe:
			packet.ID = c.lastID
		}
		bytes = packet.Append(bytes, wire.V311)
	}
	c.mutex.Lock()
	c.unanswered += len(packets)
	c.mutex.Unlock()
	_, err := c.conn.Write(bytes)
	testrig.Must(c.t, err)
}

func (c *client) answered() bool {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	return c.unanswered == 0
}

func (c *client) messages() []wire.Publish {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	return slices.Clip(c.received)
}
