package gateway

import (
	"context"
	"net/http"

	"layover/gateway/sites"
	protocol "layover/internal/link"
	"layover/internal/link/call"
)

// The functions in this file give an office this gateway's status, and answer the office's API calls. The uplinks start
// before the admin server, so reportedStatus and answerOffice first wait for the server.

func (g *Gateway) awaitAdmin(ctx context.Context) (started bool) {
	select {
	case <-g.adminStarted:
		return true
	case <-ctx.Done():
		return false
	}
}

func (g *Gateway) reportedStatus(ctx context.Context) (protocol.Status, bool) {
	if !g.awaitAdmin(ctx) {
		return protocol.Status{}, false
	}
	return sites.StatusOf(new(g.admin.StatusWithin(ctx))), true
}

func (g *Gateway) answerOffice(ctx context.Context, request call.Request) call.Response {
	if !g.awaitAdmin(ctx) {
		return call.Response{Status: http.StatusServiceUnavailable, Body: []byte(`{"error":"layover is stopping"}`)}
	}
	return g.admin.AnswerOffice(ctx, request)
}
