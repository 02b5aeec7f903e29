package api

import (
	"net/url"
	"time"
)

// WaitHeader is the HTTP header that says how long a call to a site waits for the site to connect. Its value is a Go
// duration.
const WaitHeader = "Layover-Wait"

// AtSite returns a client whose calls the gateway relays to the named site. If the site is not connected, each call waits
// for it for up to wait.
func (c *Client) AtSite(name string, wait time.Duration) *Client {
	return &Client{http: c.http, site: "/site/" + url.PathEscape(name), wait: wait}
}

// Rank orders levels, from 0 for OK to 3 for Critical.
func (l Level) Rank() int {
	switch l {
	case OK:
		return 0
	case Notice:
		return 1
	case Warning:
		return 2
	default:
		return 3
	}
}
