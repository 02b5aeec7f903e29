package api

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"layover/mqtt/broker"
)

// Prefix starts the path of every call.
const Prefix = "/api/v1"

// Client calls the API. A refusal is returned as an *Error.
type Client struct {
	http http.Client
	// site and wait are set by AtSite.
	site string
	wait time.Duration
}

// NewClient makes a client for a transport that needs no token, such as the Unix socket. It keeps no connection between
// calls.
func NewClient(dial func(context.Context) (net.Conn, error)) *Client {
	return &Client{http: http.Client{Transport: &http.Transport{
		DialContext:       func(ctx context.Context, _, _ string) (net.Conn, error) { return dial(ctx) },
		DisableKeepAlives: true,
	}}}
}

func (c *Client) do(ctx context.Context, method, path string, query url.Values, body io.Reader) (io.ReadCloser, error) {
	request, err := http.NewRequestWithContext(ctx, method, "http://layover"+Prefix+c.site+path+"?"+query.Encode(), body)
	if err != nil {
		return nil, err
	}
	if c.wait > 0 {
		request.Header.Set(WaitHeader, c.wait.String())
	}
	response, err := c.http.Do(request)
	if err != nil {
		return nil, fmt.Errorf("no answer from the gateway: %w", errors.Unwrap(err))
	}
	if response.StatusCode == http.StatusOK {
		return response.Body, nil
	}
	defer response.Body.Close()
	refusal := &Error{Status: response.StatusCode}
	if json.NewDecoder(response.Body).Decode(refusal) != nil {
		refusal.Message = "the gateway answered " + response.Status
	}
	return nil, refusal
}

func call[Out any](ctx context.Context, c *Client, method, path string, query url.Values, body io.Reader) (out Out, err error) {
	answer, err := c.do(ctx, method, path, query, body)
	if err != nil {
		return out, err
	}
	defer answer.Close()
	err = json.NewDecoder(answer).Decode(&out)
	return out, err
}

func get[Out any](ctx context.Context, c *Client, path string, query url.Values) (Out, error) {
	return call[Out](ctx, c, http.MethodGet, path, query, nil)
}

func post[Out, In any](ctx context.Context, c *Client, path string, in In) (out Out, err error) {
	body, err := json.Marshal(in)
	if err != nil {
		return out, err
	}
	return call[Out](ctx, c, http.MethodPost, path, nil, bytes.NewReader(body))
}

// Status describes the gateway.
func (c *Client) Status(ctx context.Context) (Status, error) {
	return get[Status](ctx, c, "/status", nil)
}

// Lanes ranks the lanes of an upstream, or of all if upstream is empty, as they are now.
func (c *Client) Lanes(ctx context.Context, upstream string, order LaneOrder, limit int) (Lanes, error) {
	return get[Lanes](ctx, c, "/lanes", url.Values{
		"upstream": {upstream}, "sort": {string(order)}, "limit": {strconv.Itoa(limit)}, "fresh": {"true"},
	})
}

// Lane shows the lane of that name in an upstream, or in each that has one.
func (c *Client) Lane(ctx context.Context, upstream, name string, limit int) ([]LaneContents, error) {
	return get[[]LaneContents](ctx, c, "/lane", url.Values{"upstream": {upstream}, "name": {name}, "limit": {strconv.Itoa(limit)}})
}

// Sessions lists up to limit sessions, those with the most bytes waiting first.
func (c *Client) Sessions(ctx context.Context, limit int) (Sessions, error) {
	return get[Sessions](ctx, c, "/sessions", url.Values{"limit": {strconv.Itoa(limit)}})
}

// Session shows one session, with up to limit of its messages.
func (c *Client) Session(ctx context.Context, clientID string, limit int) (SessionContents, error) {
	return get[SessionContents](ctx, c, "/session", url.Values{"client_id": {clientID}, "limit": {strconv.Itoa(limit)}})
}

func (f ParkedFilter) query() url.Values {
	query := url.Values{"upstream": {f.Upstream}, "id": {f.ID}, "reason": {f.Reason}, "seq": {strconv.FormatUint(f.Seq, 10)}}
	if f.Lane != nil {
		query.Set("lane", *f.Lane)
	}
	return query
}

// Parked lists parked messages, each with the start of its payload. If a site does not let its office see payloads, the
// list comes without them.
func (c *Client) Parked(ctx context.Context, filter ParkedFilter, limit int) (ParkedList, error) {
	query := filter.query()
	query.Set("limit", strconv.Itoa(limit))
	query.Set("payloads", "true")
	list, err := get[ParkedList](ctx, c, "/parked", query)
	if refusal, ok := errors.AsType[*Error](err); ok && refusal.Status == http.StatusForbidden {
		query.Del("payloads")
		return get[ParkedList](ctx, c, "/parked", query)
	}
	return list, err
}

// ParkedMessage reads the one parked message that a filter picks.
func (c *Client) ParkedMessage(ctx context.Context, filter ParkedFilter) (Parked, error) {
	return get[Parked](ctx, c, "/parked/message", filter.query())
}

// Retry puts parked messages at the tails of their lanes.
func (c *Client) Retry(ctx context.Context, filter ParkedFilter) (Changed, error) {
	return post[Changed](ctx, c, "/parked/retry", filter)
}

// Discard removes parked messages for good.
func (c *Client) Discard(ctx context.Context, filter ParkedFilter) (Changed, error) {
	return post[Changed](ctx, c, "/parked/discard", filter)
}

// Amend queues a corrected message in place of a parked one.
func (c *Client) Amend(ctx context.Context, amendment Amendment) (Amended, error) {
	return post[Amended](ctx, c, "/parked/amend", amendment)
}

// Purge removes pending messages, or counts them.
func (c *Client) Purge(ctx context.Context, purge Purge) (Purged, error) {
	return post[Purged](ctx, c, "/purge", purge)
}

// Pause stops sending until Resume.
func (c *Client) Pause(ctx context.Context, control Control) ([]ControlResult, error) {
	return post[[]ControlResult](ctx, c, "/pause", control)
}

// Resume ends a pause, and flushes.
func (c *Client) Resume(ctx context.Context, control Control) ([]ControlResult, error) {
	return post[[]ControlResult](ctx, c, "/resume", control)
}

// Flush ends every backoff.
func (c *Client) Flush(ctx context.Context, control Control) ([]ControlResult, error) {
	return post[[]ControlResult](ctx, c, "/flush", control)
}

// Export copies the backlog of an upstream, or of all, to out.
func (c *Client) Export(ctx context.Context, upstream string, lane *string, out io.Writer) error {
	query := url.Values{"upstream": {upstream}}
	if lane != nil {
		query.Set("lane", *lane)
	}
	answer, err := c.do(ctx, http.MethodGet, "/export", query, nil)
	if err != nil {
		return err
	}
	defer answer.Close()
	if _, err = io.Copy(out, answer); errors.Is(err, io.ErrUnexpectedEOF) {
		return errors.New("the export broke off part way; the gateway's log says why")
	}
	return err
}

// Import queues an export. If upstream is set, every message goes to it. A dry run only checks each line.
func (c *Client) Import(ctx context.Context, in io.Reader, upstream, site string, dryRun bool) (Imported, error) {
	query := url.Values{"upstream": {upstream}, "dry_run": {strconv.FormatBool(dryRun)}}
	if site != "" {
		query.Set("site", site)
	}
	return call[Imported](ctx, c, http.MethodPost, "/import", query, io.NopCloser(in))
}

// Retain puts any number of messages into the local retained store, and forwards none.
func (c *Client) Retain(ctx context.Context, messages []broker.Message) error {
	var batch []Retained
	size := 0
	for i, m := range messages {
		batch = append(batch, Retained{
			Topic: m.Topic, Payload: NewPayload(m.Payload), QoS: m.QoS, Properties: m.Properties, ExpirySeconds: m.Expiry.Seconds(),
		})
		size += 32 + len(m.Topic) + len(m.Payload) + len(m.Properties)
		if size < 128<<10 && i < len(messages)-1 {
			continue
		}
		if _, err := post[struct{}](ctx, c, "/retain", batch); err != nil {
			return err
		}
		batch, size = nil, 0
	}
	return nil
}

// Reload makes the gateway read its configuration again.
func (c *Client) Reload(ctx context.Context) error {
	_, err := post[struct{}](ctx, c, "/reload", struct{}{})
	return err
}

// Page gives the link to the page.
func (c *Client) Page(ctx context.Context) (Page, error) { return get[Page](ctx, c, "/page", nil) }
