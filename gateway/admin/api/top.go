package api

import (
	"context"
	"net/url"
	"strconv"
	"time"
)

// Window is the stretch of time that Top covers.
type Window string

// The windows. The hour and the day end now, and the month is the billing month so far.
const (
	WindowHour  Window = "hour"
	WindowDay   Window = "day"
	WindowMonth Window = "month"
)

// Direction says where the messages of a Flow went.
type Direction string

// The directions.
const (
	// Published: to this gateway, by its devices and sites, before any route has copied or thinned them.
	Published Direction = "published"
	// Sent: to an upstream. A message that was refused and sent again counts each time.
	Sent Direction = "sent"
	// Received: from an upstream.
	Received Direction = "received"
)

// Top ranks topics and devices by bytes.
type Top struct {
	Time   time.Time `json:"time"`
	Window Window    `json:"window"`
	// Flows has what was sent to each upstream, then what was received from it if anything was, and last what was published.
	Flows []Flow `json:"flows"`
}

// Traffic is an amount of messages. Bytes are those of topics, payloads and properties, before compression and headers.
type Traffic struct {
	Messages uint64 `json:"messages"`
	Bytes    uint64 `json:"bytes"`
}

// Flow is the traffic in one direction. Its own totals are never estimates.
type Flow struct {
	Direction Direction `json:"direction"`
	Upstream  string    `json:"upstream,omitempty"`
	// From is the start of what the figures cover.
	From time.Time `json:"from"`
	Traffic
	Topics Ranking `json:"topics"`
	// Devices is empty for Received.
	Devices Ranking `json:"devices"`

	// The rest is only for Sent. WireBytes is what the link carried both ways in the window, as data_cap counts it.
	WireBytes uint64    `json:"wire_bytes,omitempty"`
	Forecast  *Forecast `json:"forecast,omitempty"`
}

// Ranking lists names, the most bytes first. Its Rows and Other add up to the flow's totals.
type Ranking struct {
	Rows  []Ranked `json:"rows"`
	Other Traffic  `json:"other"`
}

// Ranked is one topic's or device's traffic. A device with no name is the gateway itself.
type Ranked struct {
	Name string `json:"name"`
	Traffic
	// UncountedBytes is absent if the figures are exact. Otherwise there were too many names to track this one for the
	// whole window, and up to UncountedBytes more of its bytes are counted in Other.
	UncountedBytes uint64 `json:"uncounted_bytes,omitempty"`
}

// Forecast is an upstream's bytes on the wire at the end of its billing period, if it goes on at its recent rate.
type Forecast struct {
	// Period is "month", or "day" for a daily cap.
	Period string    `json:"period"`
	Ends   time.Time `json:"ends"`
	// UsedBytes is the period's count so far, and Bytes the forecast.
	UsedBytes int64 `json:"used_bytes"`
	Bytes     int64 `json:"bytes"`
	CapBytes  int64 `json:"cap_bytes,omitempty"`
	// CapReached is absent unless the cap is still to be reached, and will be before the period ends.
	CapReached time.Time `json:"cap_reached,omitzero"`
	// BasisSeconds is the span that the rate was taken over.
	BasisSeconds float64 `json:"basis_seconds"`
}

// Top ranks up to limit topics and devices of each flow. If upstream is not empty, only that upstream's flows are included.
func (c *Client) Top(ctx context.Context, window Window, upstream string, limit int) (Top, error) {
	return get[Top](ctx, c, "/top", url.Values{"window": {string(window)}, "upstream": {upstream}, "limit": {strconv.Itoa(limit)}})
}
