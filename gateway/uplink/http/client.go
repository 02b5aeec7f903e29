package http

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"sync/atomic"
	"time"

	"layover/gateway/uplink"
	"layover/gateway/uplink/batch"
	"layover/gateway/uplink/dial"
	"layover/gateway/uplink/judge"
	"layover/queue"
)

const (
	// maxAnswerBytes bounds an answer's headers, and its body. bodyTime bounds the wait for the body.
	maxAnswerBytes = 64 << 10
	bodyTime       = 2 * time.Second
)

// client is the batch.Client for one URL.
type client struct {
	options   *Options
	target    *url.URL
	clock     dial.Clock
	login     atomic.Pointer[login]
	transport *http.Transport
}

func newClient(options *Options, target *url.URL, connect batch.Dial, clock dial.Clock) (batch.Client, error) {
	first, err := options.readLogin()
	if err != nil {
		return nil, err
	}
	// The dialer sees to TLS and proxies, which also keeps the transport to HTTP/1.1: one request on a
	// connection at a time, so that a connection's progress is a request's.
	dialContext := func(context.Context, string, string) (net.Conn, error) {
		conn, err := connect()
		if err != nil {
			return nil, err
		}
		return conn, nil
	}
	c := &client{options: options, target: target, clock: clock, transport: &http.Transport{
		DialContext: dialContext, DialTLSContext: dialContext,
		MaxIdleConnsPerHost: options.Concurrency, IdleConnTimeout: batch.IdleLimit,
		DisableCompression: true, MaxResponseHeaderBytes: maxAnswerBytes,
	}}
	c.login.Store(&first)
	return c, nil
}

// Ping asks with OPTIONS, since some webhooks fire even on GET and HEAD. Any status will do.
func (c *client) Ping(ctx context.Context) error {
	_, err := c.request(ctx, http.MethodOptions, c.login.Load(), http.Header{}, nil)
	return err
}

func (c *client) Send(ctx context.Context, messages []queue.Delivery) error {
	if c.options.Format == Influx {
		return c.sendLines(ctx, messages)
	}
	body, header := encode(c.options.Format, c.options.Gzip, messages)
	return c.post(ctx, header, body, func(a *answer) error { return c.outcome(a, len(messages), len(body)) })
}

// post sends a body, and gives the outcome of its answer.
func (c *client) post(ctx context.Context, header http.Header, body []byte, outcome func(*answer) error) error {
	a, err := c.request(ctx, http.MethodPost, c.login.Load(), header, body)
	if err != nil {
		return err
	}
	err = outcome(a)
	if fault, ok := errors.AsType[*uplink.Fault](err); ok && a.diverted() && c.pingGetsThrough(ctx) {
		return &batch.Refusal{Cause: judge.Failed, Reason: fault.Err.Error(), Code: fault.Code}
	}
	return err
}

// pingGetsThrough reports whether a ping is answered without being diverted. A captive portal or a wrong address diverts
// every request, pings included. A firewall that objects to one request's content diverts only that request.
func (c *client) pingGetsThrough(ctx context.Context) bool {
	a, err := c.request(ctx, http.MethodOptions, c.login.Load(), http.Header{}, nil)
	return err == nil && !a.diverted()
}

func (c *client) Close() { c.transport.CloseIdleConnections() }

// request goes straight to the transport, which follows no redirect.
func (c *client) request(ctx context.Context, method string, as *login, header http.Header, body []byte) (*answer, error) {
	// With no GetBody the transport cannot resend it behind the back of the pacer.
	request := c.options.newRequest(method, c.target, as, header)
	if len(body) > 0 {
		request.Body, request.ContentLength = io.NopCloser(bytes.NewReader(body)), int64(len(body))
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var connected atomic.Bool
	trace := &httptrace.ClientTrace{GotConn: func(info httptrace.GotConnInfo) {
		connected.Store(true)
		batch.Watch(ctx, info.Conn.(*dial.Conn))
	}}
	response, err := c.transport.RoundTrip(request.WithContext(httptrace.WithClientTrace(ctx, trace)))
	if err != nil && connected.Load() {
		return nil, fmt.Errorf("the connection ended without an answer: %s", c.redact(as, err.Error()))
	} else if err != nil {
		return nil, err
	}
	defer response.Body.Close()

	// The status stands whatever becomes of the body, which is read so that the connection can be kept.
	defer time.AfterFunc(bodyTime, cancel).Stop()
	a := &answer{status: response.StatusCode, header: response.Header, login: as}
	if a.status != http.StatusSwitchingProtocols { // whose body is the bare connection, which no context would interrupt
		a.body, err = io.ReadAll(io.LimitReader(response.Body, maxAnswerBytes))
	}
	if err != nil && method == http.MethodPost && a.mayBePage() && !c.options.AcceptHTML {
		return nil, errors.New("the answer, which may be a web page, was cut short")
	}
	return a, nil
}

func (o *Options) newRequest(method string, target *url.URL, as *login, header http.Header) *http.Request {
	header.Set("User-Agent", "layover")
	for name, value := range o.Headers {
		header.Set(name, value)
	}
	if as.header != "" {
		header.Set("Authorization", as.header)
	}
	return &http.Request{Method: method, URL: target, Host: header.Get("Host"), Header: header}
}
