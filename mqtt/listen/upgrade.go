package listen

import (
	"bufio"
	"bytes"
	"crypto/sha1"
	"encoding/base64"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"net/http"
	"net/textproto"

	"github.com/coder/websocket"
)

// Devices' WebSocket clients are often written by hand and tested only against Mosquitto, which checks little of RFC 6455.
// The WebSocket library checks all of it, so this file corrects the harmless deviations before the library sees them.

const (
	maxRequestBytes = 32 << 10
	// keySuffix is appended to the client's key, and the hash of both is the answer.
	keySuffix = "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
)

// acceptWebSocket answers a client's request, and returns its headers.
func acceptWebSocket(under net.Conn) (*websocket.Conn, http.Header, error) {
	limited := &io.LimitedReader{R: under, N: maxRequestBytes}
	reader := bufio.NewReaderSize(limited, 256)
	header, err := readRequest(reader)
	switch {
	case err != nil && limited.N == 0:
		return nil, nil, fmt.Errorf("the request is longer than %d KiB", maxRequestBytes>>10)
	case err != nil:
		return nil, nil, err
	}
	limited.N = math.MaxInt64

	response := &upgradeResponse{conn: &maskingConn{Conn: under, in: reader}, header: http.Header{}, key: header.Get("Sec-WebSocket-Key")}
	header.Set("Sec-WebSocket-Version", "13") // the drafts since 7 have the same frames
	if response.key != "" {
		header.Set("Sec-WebSocket-Key", base64.StdEncoding.EncodeToString(make([]byte, 16)))
	}
	request := &http.Request{Method: http.MethodGet, ProtoMajor: 1, ProtoMinor: 1, Header: header}
	ws, err := websocket.Accept(response, request, &websocket.AcceptOptions{
		Subprotocols:       []string{"mqtt", "mqttv3.1"},
		InsecureSkipVerify: true, // the origin is judged together with the login
	})
	if err != nil {
		return nil, nil, errors.Join(err, response.send())
	}
	ws.SetReadLimit(-1) // messages are streamed, and the broker limits packets
	return ws, header, nil
}

// readRequest passes over the request's first line, since a listener answers any method, path and version.
func readRequest(reader *bufio.Reader) (http.Header, error) {
	// Check the first byte before reading a line: an MQTT or TLS client sends no line end, so both sides would wait.
	first, err := reader.Peek(1)
	if err != nil {
		return nil, err
	}
	if first[0] < 'A' || first[0] > 'Z' {
		return nil, errors.New("the client does not speak HTTP; check the scheme and port that it uses")
	}
	lines := textproto.NewReader(reader)
	_, err = lines.ReadLine()
	var header textproto.MIMEHeader
	if err == nil {
		header, err = lines.ReadMIMEHeader()
	}
	if err != nil && !errors.As(err, new(*net.OpError)) {
		return nil, errors.New("the HTTP request is malformed") // the parser's own words may quote a credential
	}
	return http.Header(header), err
}

// upgradeResponse is the http.ResponseWriter for the one request that a connection makes.
type upgradeResponse struct {
	conn   net.Conn
	key    string // as the client gave it
	header http.Header
	status int
	body   bytes.Buffer
}

func (r *upgradeResponse) Header() http.Header         { return r.header }
func (r *upgradeResponse) WriteHeader(status int)      { r.status = status }
func (r *upgradeResponse) Write(p []byte) (int, error) { return r.body.Write(p) }

func (r *upgradeResponse) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	answer := sha1.Sum([]byte(r.key + keySuffix))
	r.header.Set("Sec-WebSocket-Accept", base64.StdEncoding.EncodeToString(answer[:]))
	return r.conn, bufio.NewReadWriter(bufio.NewReader(r.conn), bufio.NewWriter(r.conn)), r.send()
}

// send writes the response in one piece, since small clients parse only what one read gives them.
func (r *upgradeResponse) send() error {
	var out bytes.Buffer
	fmt.Fprintf(&out, "HTTP/1.1 %d %s\r\n", r.status, http.StatusText(r.status))
	for name, values := range r.header {
		// Such clients also compare header names exactly, in the standard's spelling.
		fmt.Fprintf(&out, "%s: %s\r\n", bytes.Replace([]byte(name), []byte("Websocket"), []byte("WebSocket"), 1), values[0])
	}
	fmt.Fprintf(&out, "\r\n%s", &r.body)
	_, err := out.WriteTo(r.conn)
	return err
}

// maskingConn gives a mask of zeros to each frame that a client has left unmasked. Masks protect proxies from browsers, and
// browsers always mask.
type maskingConn struct {
	net.Conn
	in      *bufio.Reader
	buffer  [14]byte // the longest header of a frame
	header  []byte   // what is still to be read of it
	payload uint64   // and how much of the frame follows that
}

func (c *maskingConn) Read(p []byte) (n int, err error) {
	if len(c.header) == 0 && c.payload == 0 {
		err = c.readHeader()
		if err != nil {
			return 0, err
		}
	}
	if len(c.header) > 0 {
		n = copy(p, c.header)
		c.header = c.header[n:]
		return n, nil
	}
	n, err = c.in.Read(p[:min(uint64(len(p)), c.payload)])
	c.payload -= uint64(n)
	return n, err
}

func (c *maskingConn) readHeader() error {
	const maskedBit, maskSize = 0x80, 4
	start, err := c.in.Peek(2)
	if err != nil {
		return err
	}
	length, size := uint64(start[1]&^maskedBit), 2
	switch length {
	case 126:
		size += 2
	case 127:
		size += 8
	}
	sent := size
	if start[1]&maskedBit != 0 {
		sent += maskSize
	}
	c.buffer = [len(c.buffer)]byte{}
	_, err = io.ReadFull(c.in, c.buffer[:sent])
	if err != nil {
		return err
	}
	switch length {
	case 126:
		length = uint64(binary.BigEndian.Uint16(c.buffer[2:]))
	case 127:
		length = binary.BigEndian.Uint64(c.buffer[2:])
	}
	c.buffer[1] |= maskedBit
	c.header, c.payload = c.buffer[:size+maskSize], length
	return nil
}
