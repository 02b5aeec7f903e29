package listen

import (
	"bufio"
	"bytes"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"layover/internal/testrig"
	"layover/internal/testrig/mqtttest"
)

const upgradeRequest = "GET /any/path HTTP/1.1\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n" +
	"Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\nSec-WebSocket-Version: 13\r\n"

// upgrade sends a request with further headers and then frames, all at once, and returns the response's head.
func (r *rig) upgrade(headers, frames string) (response string, tcp, server net.Conn) {
	tcp, server = r.dial()
	_, err := io.WriteString(tcp, upgradeRequest+headers+"\r\n\r\n"+frames)
	testrig.Must(r.t, err)
	_, _ = Identify(r.t.Context(), server) // the response tells
	for lines := bufio.NewScanner(tcp); lines.Scan() && lines.Text() != ""; {
		response += lines.Text() + "\n"
	}
	return response, tcp, server
}

// frame is a masked binary frame of a short payload.
func frame(payload string) string {
	out := []byte{0x82, 0x80 | byte(len(payload)), 1, 1, 1, 1}
	for _, b := range []byte(payload) {
		out = append(out, b^1)
	}
	return string(out)
}

func TestSubprotocols(t *testing.T) {
	r := newRig(t, "ws")
	for offered, want := range map[string]string{"mqtt": "mqtt", "mqttv3.1": "mqttv3.1", "chat, mqttv3.1, mqtt": "mqtt"} {
		response, _, _ := r.upgrade("Host: x\r\nSec-WebSocket-Protocol: "+offered, "")
		if !strings.Contains(response, "\nSec-WebSocket-Protocol: "+want+"\n") {
			t.Errorf("offered %s, got %s", offered, response)
		}
	}
}

func TestOrigins(t *testing.T) {
	for _, test := range []struct {
		host, origin, allowed string
		known                 bool
	}{
		{"broker.example.com", "", "", true},
		{"127.0.0.1:9001", "https://other.example", "", false},
		{"127.0.0.1:9001", "http://127.0.0.1:1880", "", false},
		{"127.0.0.1:9001", "null", "", false},
		{"127.0.0.1:9001", "*", "", false},
		{"127.0.0.1:9001", "http://127.0.0.1:9001", "", true},
		{"[::1]:9001", "https://[::1]:9001", "", true},
		{"pi.local", "http://pi.local:80", "", true},
		{"raspberrypi:9001", "http://raspberrypi:9001", "", true},
		{"rebound.example:9001", "http://rebound.example:9001", "", false},
		{"pi.local.example:9001", "http://pi.local.example:9001", "", false},
		{"pi:9001", "https://dash.example", "HTTPS://Dash.example:443/", true},
		{"pi:9001", "http://dash.example", "https://dash.example", false},
		{"pi:9001", "https://dash.example.net", "https://dash.example", false},
		{"pi:9001", "file://", "file://", true},
		{"pi:9001", "https://any.example", "*", true},
	} {
		r := newRig(t, "ws", func(o *Options, _ *mqtttest.CA) { o.AllowedOrigins = strings.Fields(test.allowed) })
		_, _, server := r.upgrade("Host: "+test.host+"\r\nOrigin: "+test.origin, "")
		peer, err := Identify(t.Context(), server)
		if err != nil || test.known && peer.UnknownOrigin != "" || !test.known && peer.UnknownOrigin != test.origin {
			t.Errorf("%+v: got %+v, %v", test, peer, err)
		}
	}
}

func TestCutFrameYieldsNoFalseBytes(t *testing.T) {
	cut := frame("never finished")
	_, tcp, server := newRig(t, "ws").upgrade("Host: x", frame("who")+frame("")+frame("le")+cut[:len(cut)-3])
	tcp.Close()
	if got, err := io.ReadAll(server); string(got) != "whole" || err == nil {
		t.Errorf("read %q, %v", got, err)
	}
}

func TestSlipsInTheRequestPass(t *testing.T) {
	r := newRig(t, "ws")
	const (
		// The key and its answer are the example in RFC 6455.
		request = "GET /mqtt HTTP/1.1\r\nHost: x\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n" +
			"Sec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ==\r\nSec-WebSocket-Version: 13\r\n\r\n"
		answer = "s3pPLMBiTxaQ9kYGzzhZRbK+xOo="
	)
	for _, slip := range []struct{ right, wrong, answer string }{
		{"HTTP/1.1", "HTTP/1.0", answer},
		{"GET", "POST", answer},
		{"/mqtt", "", answer},
		{"/mqtt", "mqtt", answer},
		{"Version: 13", "Version: 8", answer},
		{"Sec-WebSocket-Version: 13\r\n", "", answer},
		{"dGhlIHNhbXBsZSBub25jZQ==", "abc", "zwKd5BnoWxQ6GxTxxSmBSHGHX9M="},
	} {
		tcp, server := r.dial()
		_, err := io.WriteString(tcp, strings.Replace(request, slip.right, slip.wrong, 1))
		testrig.Must(t, err)
		_, err = Identify(t.Context(), server)
		testrig.Must(t, err)
		response, err := http.ReadResponse(bufio.NewReader(tcp), nil)
		testrig.Must(t, err)
		response.Body.Close()
		if response.StatusCode != http.StatusSwitchingProtocols || response.Header.Get("Sec-WebSocket-Accept") != slip.answer {
			t.Errorf("%+v: got %v", slip, response)
		}
	}
}

func TestTextAndUnmaskedFramesPass(t *testing.T) {
	long := strings.Repeat("x", 300)
	frames := "\x81" + frame("\xfftext")[1:] + "\x82\x04bare" + "\x82\x7e\x01\x2c" + long + "\x82\x7f\x00\x00\x00\x00\x00\x00\x00\x01!" + frame("masked")
	_, tcp, server := newRig(t, "ws").upgrade("Host: x", frames)
	tcp.Close()
	if got, _ := io.ReadAll(server); string(got) != "\xfftextbare"+long+"!masked" {
		t.Errorf("read %q", got)
	}
}

// FuzzMasking checks that any stream is read to its end, and only ever grows by the masks.
func FuzzMasking(f *testing.F) {
	f.Add("\x82\x04bare" + frame("masked") + "\x82\x7f\xff\xff\xff\xff\xff\xff\xff\xffend")
	f.Fuzz(func(t *testing.T, frames string) {
		masked, _ := io.ReadAll(&maskingConn{in: bufio.NewReader(strings.NewReader(frames))})
		again, _ := io.ReadAll(&maskingConn{in: bufio.NewReader(bytes.NewReader(masked))})
		if len(masked) > 3*len(frames) || !bytes.Equal(masked, again) {
			t.Errorf("got %q, and then %q", masked, again)
		}
	})
}

func TestPingIsAnsweredAfterAWriteDeadlineHasPassed(t *testing.T) {
	p := newRig(t, "ws").connect()
	testrig.Must(t, p.server.SetWriteDeadline(time.Now()))
	testrig.Must(t, p.ws.Ping(p.ws.CloseRead(t.Context())))
}
