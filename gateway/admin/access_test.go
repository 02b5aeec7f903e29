package admin_test

import (
	"net/http"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"layover/internal/testrig"
)

const secret = "a-secret-payload"

var (
	pageFiles = []string{"GET /"}
	openCalls = []string{
		"GET /metrics", "GET /api/v1/status", "GET /api/v1/history", "GET /api/v1/devices", "GET /api/v1/lanes", "GET /api/v1/parked",
		"GET /api/v1/sites",
	}
	guardedCalls = []string{
		"GET /api/v1/lanes?fresh=true", "GET /api/v1/lane?name=waiting", "GET /api/v1/parked?payloads=true",
		"GET /api/v1/parked/message?lane=p1", "GET /api/v1/export", "GET /api/v1/page",
		`POST /api/v1/sites/invite {"name":"boat","address":"office:8883"}`, `POST /api/v1/sites/remove {"name":"boat"}`,
		"GET /api/v1/sites/commands?name=boat", `POST /api/v1/sites/cancel {"name":"boat","all":true}`,
		"GET /api/v1/site/boat/status", "POST /api/v1/site/boat/flush",
		"GET /api/v1/sessions", "GET /api/v1/session?client_id=panel", `POST /api/v1/purge {"session":"panel"}`,
		`POST /api/v1/parked/amend {"lane":"p1","payload":"x"}`, `POST /api/v1/parked/retry {"lane":"p2"}`,
		`POST /api/v1/parked/discard {"all":true}`, `POST /api/v1/purge {"all":true}`, "POST /api/v1/pause", "POST /api/v1/flush",
		"POST /api/v1/resume", `POST /api/v1/import {"id":"1","topic":"a","payload":""}`, "POST /api/v1/retain []",
	}
	healthCall = []string{"GET /healthz"}
	everyCall  = slices.Concat(healthCall, pageFiles, openCalls, guardedCalls)
)

func TestWhoMayDoWhat(t *testing.T) {
	t.Parallel()
	const loopback, beyond, token = "127.0.0.1:0", "0.0.0.0:0", "Authorization: Bearer TOKEN"
	for name, c := range map[string]struct {
		listen  string
		headers []string
		allowed []string
		refusal int
	}{
		"on loopback":                {loopback, nil, slices.Concat(healthCall, pageFiles, openCalls), 401},
		"as localhost, by a tunnel":  {loopback, []string{"Host: LocalHost:9000"}, slices.Concat(healthCall, pageFiles, openCalls), 401},
		"with a wrong token":         {loopback, []string{token + "x"}, slices.Concat(healthCall, pageFiles, openCalls), 401},
		"with an empty token":        {beyond, []string{"Authorization: Bearer "}, healthCall, 401},
		"with the token":             {loopback, []string{token}, everyCall, 0},
		"from the page":              {loopback, []string{token, "Sec-Fetch-Site: same-origin"}, everyCall, 0},
		"under a rebound name":       {loopback, []string{"Host: other.example", "Sec-Fetch-Site: same-origin"}, nil, 401},
		"under a look-alike name":    {loopback, []string{"Host: 127.0.0.1.other.example"}, nil, 401},
		"through a proxy":            {loopback, []string{"X-Forwarded-For: 192.0.2.1"}, nil, 401},
		"through a proxy, token":     {loopback, []string{token, "Host: gateway.example", "Origin: https://gateway.example"}, everyCall, 0},
		"from another site":          {loopback, []string{token, "Sec-Fetch-Site: cross-site"}, nil, 403},
		"from another local port":    {loopback, []string{"Sec-Fetch-Site: same-site"}, nil, 403},
		"from another origin":        {beyond, []string{token, "Origin: http://other.example"}, nil, 403},
		"from a sandbox":             {loopback, []string{"Origin: null"}, nil, 403},
		"in another site's frame":    {loopback, []string{"Sec-Fetch-Site: cross-site", "Sec-Fetch-Mode: navigate", "Sec-Fetch-Dest: iframe"}, nil, 403},
		"by a link on another site":  {loopback, []string{"Sec-Fetch-Site: cross-site", "Sec-Fetch-Mode: navigate", "Sec-Fetch-Dest: document"}, pageFiles, 403},
		"beyond loopback":            {beyond, nil, healthCall, 401},
		"beyond loopback with token": {beyond, []string{token}, everyCall, 0},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t).start(c.listen)
			r.publish(secret, "p1", "p2", "p3")
			r.parkAll()
			r.publish(secret, "waiting")
			r.hold(secret, "panel")
			before, headers := r.queue.Status().Upstreams["cloud"], slices.Clone(c.headers)
			for i := range headers {
				headers[i] = strings.Replace(headers[i], "TOKEN", r.token(), 1)
			}
			for _, call := range everyCall {
				got, want := r.fetch(call, headers...), c.refusal
				if slices.Contains(c.allowed, call) {
					want = http.StatusOK
				}
				if got.status != want || got.header.Get("Access-Control-Allow-Origin") != "" {
					t.Errorf("%s: got %d, want %d: %.200s", call, got.status, want, got.body)
				}
				if c.refusal != 0 && (strings.Contains(got.body, secret) || strings.Contains(got.body, r.token())) {
					t.Errorf("%s gave away a secret: %s", call, got.body)
				}
			}
			if after := r.queue.Status().Upstreams["cloud"]; (after == before) != (c.refusal != 0) {
				t.Errorf("the queue went from %+v to %+v", before, after)
			}
			if strings.Contains(r.takeLog(), r.token()) {
				t.Error("the token is in the log")
			}
		})
	}
}

func TestTheCookieOpensOnlyThePagesFiles(t *testing.T) {
	t.Parallel()
	r := newRig(t).start("0.0.0.0:0")
	if got := r.fetch("POST /login"); got.status != http.StatusUnauthorized || got.header.Get("Set-Cookie") != "" {
		t.Errorf("with no token: %+v", got)
	}
	cookie, _, _ := strings.Cut(r.fetch("POST /login", "Authorization: Bearer "+r.token()).header.Get("Set-Cookie"), ";")
	if strings.Contains(cookie, r.token()) {
		t.Error("the cookie has the token")
	}
	if got := r.fetch("GET /", "Cookie: "+cookie+"0"); got.status != http.StatusUnauthorized {
		t.Errorf("a wrong cookie got %d", got.status)
	}
	disguised := []string{"GET /x/../api/v1/status", "GET /%61pi/v1/status", "GET //metrics", "GET /api%2Fv1/status"}
	for _, call := range slices.Concat(pageFiles, openCalls, guardedCalls, disguised) {
		if got := r.fetch(call, "Cookie: "+cookie); (got.status == http.StatusOK) != slices.Contains(pageFiles, call) {
			t.Errorf("%s got %d", call, got.status)
		}
	}
}

func TestTheTokenAndSocketArePrivateAndTheTokenLasts(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.dir = filepath.Join(r.dir, strings.Repeat("too long for a socket ", 8))
	if err := os.Mkdir(r.dir, 0o755); err != nil {
		t.Fatal(err)
	}
	for _, name := range []string{"admin.token", "layover.sock"} {
		if err := os.WriteFile(filepath.Join(r.dir, name), []byte("cut"), 0o666); err != nil {
			t.Fatal(err)
		}
	}
	first := r.start("127.0.0.1:0").token()
	r.server.Close()
	link := testrig.Value(r.start("127.0.0.1:0").client.Page(t.Context())).URL
	if len(first) < 26 || link != "http://"+r.server.Address()+"/#token="+first {
		t.Errorf("the token was %q, and the link is %q", first, link)
	}
	for _, name := range []string{"admin.token", "layover.sock"} {
		if mode := testrig.Value(os.Stat(filepath.Join(r.dir, name))).Mode(); mode.Perm() != 0o600 && runtime.GOOS != "windows" {
			t.Errorf("%s has mode %v", name, mode)
		}
	}
}
