package api

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
)

// Repair is how far the repair of a damaged store has come.
type Repair struct {
	// Step is from 1 to 3, and Percent is of that step. Text says both in words.
	Step    int    `json:"step"`
	Percent int    `json:"percent"`
	Text    string `json:"text"`
}

// Health gives the answer of /healthz. It is an error if the gateway should be restarted.
func (c *Client) Health(ctx context.Context) (string, error) {
	response, err := c.getOnSocket(ctx, "/healthz")
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	return strings.TrimSpace(string(text)), err
}

// getOnSocket makes a GET request to the gateway itself, even on a client from AtSite. It is for the calls whose answer is
// not JSON, which an office cannot make at a site.
func (c *Client) getOnSocket(ctx context.Context, path string) (*http.Response, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://layover"+path, nil)
	if err != nil {
		return nil, err
	}
	response, err := c.http.Do(request)
	if err != nil {
		return nil, fmt.Errorf("no answer from the gateway: %w", errors.Unwrap(err))
	}
	if response.StatusCode == http.StatusOK {
		return response, nil
	}
	defer response.Body.Close()
	text, _ := io.ReadAll(response.Body) // if the body cannot be read, the status code is enough
	refusal := &Error{Status: response.StatusCode}
	if json.Unmarshal(text, refusal) != nil {
		refusal.Message = strings.TrimSpace(string(text))
	}
	return nil, refusal
}
