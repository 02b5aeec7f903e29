package api

import (
	"net/url"
	"time"
)

// WaitHeader holds how long a call to a site waits for that to connect, as a Go duration.
const WaitHeader = "Layover-Wait"

// AtSite gives a client whose calls this gateway carries to one of its sites. If that is away, each waits for as long as wait.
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
