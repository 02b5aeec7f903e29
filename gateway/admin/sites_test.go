package admin_test

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"layover/gateway/admin/api"
	"layover/internal/link"
	"layover/internal/link/call"
	"layover/internal/problem"
	"layover/internal/testrig"
	"layover/internal/testrig/mqtttest"
	"layover/mqtt/wire"
	"layover/queue"
)

// someSites is an office whose site "boat" answers each call with the status and body that the call's own body names.
type someSites struct{}

func (someSites) List(_ context.Context, only string) ([]api.Site, error) {
	report := &api.SiteReport{Time: time.Now(), Pending: 5, Version: strings.Repeat("é", 200), RoomDays: new(2.0), Problems: []api.Problem{
		{Code: problem.QueueFull, Level: api.Critical}, {Code: "made-up", Level: api.Warning}, {Code: "made-up-too", Level: api.Warning},
	}}
	all := []api.Site{
		{Name: "barge", Verdict: api.Verdict{Level: api.OK}},
		{Name: "boat", Verdict: api.Verdict{Level: api.Warning}, LastSeen: new(time.Now()), Outcomes: map[api.CommandState]uint64{api.CommandUnheard: 2}},
		{Name: "ferry", Verdict: api.Verdict{Level: api.Warning}, Silent: true, State: api.SiteSilent},
		{Name: "gone", Invitation: api.InvitationRemoved},
		{Name: "tug", Verdict: api.Verdict{Level: api.Critical}, Report: report},
	}
	return slices.DeleteFunc(all, func(site api.Site) bool { return only != "" && site.Name != only }), nil
}

func (someSites) Call(_ context.Context, _ string, request link.Call, _ time.Duration) (*call.Response, error) {
	response := &call.Response{Status: http.StatusOK, Body: []byte("{}")}
	if len(request.Body) > 0 {
		var said struct {
			Status int
			Body   string
		}
		err := json.Unmarshal(request.Body, &said)
		return &call.Response{Status: said.Status, Body: []byte(said.Body)}, err
	}
	return response, nil
}

func (someSites) Prefix(string) (string, error)                                   { return "sites/boat/", nil }
func (someSites) Remove(context.Context, api.Site) error                          { return nil }
func (someSites) FinishedCommands(context.Context, string) ([]api.Command, error) { return nil, nil }

func (someSites) Invite(context.Context, api.Invite) (api.Invitation, error) {
	return api.Invitation{URL: secret}, nil
}

func TestSitesAreListedWorstFirst(t *testing.T) {
	t.Parallel()
	r := newRig(t).start("127.0.0.1:0")
	for query, want := range map[string]string{
		"": "tug ferry boat barge", "offset=1&limit=2": "ferry boat", "sort=pending&limit=1": "tug", "sort=name": "barge boat ferry tug",
		"search=B": "boat barge", "search=queue-full": "tug", "search=silent": "ferry", "name=gone": "gone",
	} {
		var found api.Sites
		testrig.Must(t, json.Unmarshal([]byte(r.fetch("GET /api/v1/sites?"+query).body), &found))
		var names []string
		for _, site := range found.Sites {
			names = append(names, site.Name)
		}
		if got := strings.Join(names, " "); got != want {
			t.Errorf("?%s gave %s", query, got)
		}
	}
}

func TestASiteCannotChooseItsSeries(t *testing.T) {
	t.Parallel()
	metrics := scrape(t)
	for _, line := range []string{
		`layover_site_level{site="tug"} 3`, `layover_site_silent{site="ferry"} 1`, `layover_site_commands_total{outcome="unheard",site="boat"} 2`,
		`layover_site_problems{code="queue-full",level="critical",site="tug"} 1`, `layover_site_problems{code="other",level="warning",site="tug"} 2`,
		`layover_site_build_info{site="tug",version="` + strings.Repeat("é", 64) + `"} 1`,
	} {
		if !strings.Contains(metrics, line+"\n") {
			t.Errorf("there is no %s", line)
		}
	}
	if strings.Contains(metrics, `"gone"`) {
		t.Error("a removed site has metrics")
	}
}

func TestASitesAnswerIsOnlyJSON(t *testing.T) {
	t.Parallel()
	r := newRig(t).start("127.0.0.1:0")
	for _, c := range []struct {
		status int
		body   string
		want   int
	}{
		{200, "{\"text\":\"\u009b31m\u202e\"}", 200}, {200, "<script>", 502}, {302, "{}", 502}, {401, "{}", 502}, {503, "{}", 502},
		{409, `{"error":"\u001b[2J` + strings.Repeat("x", 5000) + `"}`, 409},
	} {
		said := testrig.Value(json.Marshal(struct {
			Status int
			Body   string
		}{c.status, c.body}))
		got := r.fetch("POST /api/v1/site/boat/flush "+string(said), "Authorization: Bearer "+r.token())
		if got.status != c.want || got.header.Get("Content-Type") != "application/json" || len(got.body) > 1100 ||
			strings.ContainsAny(got.body, "\x1b\u009b\u202e<") || strings.Contains(got.body, `\u001b`) {
			t.Errorf("%d %.40q became %d %.80q", c.status, c.body, got.status, got.body)
		}
	}
}

func TestAnUpstreamsErrorGivesNoPayloadAway(t *testing.T) {
	t.Parallel()
	for _, lead := range []string{"HTTP 400 Bad Request", "SQLSTATE 22P02", "the upstream answered " + wire.TopicNameInvalid.Describe(""), "it is not valid line protocol"} {
		r := newRig(t).start("127.0.0.1:0")
		r.publish(secret, "parked", "stuck")
		ctx, cancel := context.WithCancel(t.Context())
		var worker sync.WaitGroup
		worker.Go(func() {
			_ = r.queue.Deliver(ctx, "cloud", 64, func(_ context.Context, d *queue.Delivery) queue.Outcome {
				verdict := map[string]queue.Verdict{"parked": queue.Rejected, "stuck": queue.Later}[d.Lane]
				return queue.Outcome{Verdict: verdict, Reason: fmt.Sprintf(`%s: cannot parse "\%s"`, lead, d.Payload)}
			})
		})
		ask := func(target string, manage bool) string {
			return string(r.server.AnswerOffice(t.Context(), call.Request{Call: &link.Call{Method: "GET", Target: target}, Manage: manage}).Body)
		}
		mqtttest.Eventually(t, "both errors", func() bool {
			return strings.Contains(ask("/parked", true), secret) && strings.Contains(ask("/lanes?fresh=true", true), secret)
		})
		for _, list := range []string{"/parked", "/lanes"} {
			if got := ask(list, false); strings.Contains(got, secret) || !strings.Contains(got, lead) || !json.Valid([]byte(got)) {
				t.Errorf("%s gave %s", list, got)
			}
			search := list + "?search=" + url.QueryEscape(secret)
			if !strings.Contains(ask(search, true), lead) || strings.Contains(ask(search, false), lead) {
				t.Errorf("%s finds %s", search, ask(search, false))
			}
		}
		cancel()
		worker.Wait()
	}
}

func TestWhatAnOfficeMayCall(t *testing.T) {
	t.Parallel()
	for _, manage := range []bool{false, true} {
		r := newRig(t).start("127.0.0.1:0")
		r.publish(secret, "parked")
		r.parkAll()
		r.publish(secret, "waiting")
		r.hold(secret, "panel")
		managed := map[bool]int{false: http.StatusForbidden, true: http.StatusOK}[manage]
		for line, want := range map[string]int{
			"GET /status": 200, "GET /lanes?fresh=true": 200, "GET /parked": 200, "GET /history": 200, "GET /devices": 200,
			"GET /parked?payloads=true": managed, "GET /lane?name=waiting": managed, "GET /parked/message?lane=parked": managed,
			"GET /sessions": managed, "POST /flush": managed, `POST /purge {"all":true,"dry_run":true}`: managed,
			"GET /page": 404, "GET /export": 404, "GET /backup": 404, "POST /import": 404, "POST /retain []": 404, "GET /sites": 404,
			`POST /sites/invite {"name":"x"}`: 404, "GET /site/boat/status": 404, "GET /status/../page": 404, "GET /../../metrics": 404,
			"POST /status": 404, "GET status": 404, "GET /%zz": 404,
		} {
			parts := append(strings.SplitN(line, " ", 3), "")
			got := r.server.AnswerOffice(t.Context(), call.Request{
				Call: &link.Call{Method: parts[0], Target: parts[1], By: "ann\x1b", Body: []byte(parts[2])}, Upstream: "cloud", Manage: manage,
			})
			if got.Status != want || strings.Contains(string(got.Body), secret) && !got.Managed || got.Managed && !manage {
				t.Errorf("with manage = %v, %s gave %d, managed %v: %.100s", manage, line, got.Status, got.Managed, got.Body)
			}
		}
	}
}
