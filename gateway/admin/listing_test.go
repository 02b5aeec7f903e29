package admin_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"layover/gateway/admin/api"
	"layover/internal/testrig"
)

// callAs makes a call with the token, and decodes its answer.
func callAs[Out any](r *rig, call string) (out Out) {
	r.t.Helper()
	got := r.fetch(call, "Authorization: Bearer "+r.token())
	if got.status != http.StatusOK {
		r.t.Fatalf("%s: %d %s", call, got.status, got.body)
	}
	testrig.Must(r.t, json.Unmarshal([]byte(got.body), &out))
	return out
}

func TestListsAreSearchedSortedAndPaged(t *testing.T) {
	t.Parallel()
	r := newRig(t).start("127.0.0.1:0")
	r.moreSessions = 30
	r.hold("x", "panel")
	r.publish("x", numbered(2500)...)
	r.publish("long", "Pump/A")
	r.parkAll()
	r.publish("x", numbered(2500)...)
	r.publish("x", "lane/02222", "lane/00007", "lane/02222")

	type item struct {
		Name, Topic string
		ClientID    string `json:"client_id"`
	}
	for query, want := range map[string]string{
		"lanes?sort=messages&limit=2":                "2500: lane/02222 lane/00007",
		"lanes?sort=name&offset=2100&limit=2":        "2500: lane/02100 lane/02101",
		"lanes?sort=name&reverse=true&limit=1":       "2500: lane/02499",
		"lanes?search=+LANE/0222&offset=1&limit=2":   "10: lane/02220 lane/02221",
		"lanes?offset=2500":                          "2500: ",
		"parked?offset=1200&limit=2":                 "2501: lane/01200 lane/01201",
		"parked?reverse=true&limit=2":                "2501: Pump/A lane/02499",
		"parked?sort=size&limit=1":                   "2501: Pump/A",
		"parked?search=pump":                         "1: Pump/A",
		"parked?search=pump&reason=exhausted":        "0: ",
		"parked?sort=topic&offset=2500":              "2501: lane/02499",
		"devices?reverse=true":                       "2: b a",
		"devices?search=B":                           "1: b",
		"sessions?search=client-2&offset=9&limit=50": "11: client-28 client-29",
	} {
		list := callAs[struct {
			Total                            int
			Lanes, Parked, Devices, Sessions []item
		}](r, "GET /api/v1/"+query)
		var names []string
		for _, item := range slices.Concat(list.Lanes, list.Parked, list.Devices, list.Sessions) {
			names = append(names, item.Name+item.Topic+item.ClientID)
		}
		if got := fmt.Sprintf("%d: %s", list.Total, strings.Join(names, " ")); got != want {
			t.Errorf("%s: got %q, want %q", query, got, want)
		}
	}
	for _, query := range []string{"lanes?offset=9901", "parked?offset=18446744073709551615", "devices?sort=size", "devices?offset=-1"} {
		if got := r.fetch("GET /api/v1/" + query); got.status != http.StatusBadRequest {
			t.Errorf("%s: got %+v", query, got)
		}
	}
}

func TestAPurgedLaneLeavesTheCachedList(t *testing.T) {
	t.Parallel()
	r := newRig(t).start("127.0.0.1:0")
	r.publish("x", "a", "b")
	before := callAs[api.Lanes](r, "GET /api/v1/lanes")
	callAs[api.Purged](r, `POST /api/v1/purge {"lane":"a"}`)
	if after := callAs[api.Lanes](r, "GET /api/v1/lanes"); before.Total != 2 || after.Total != 1 {
		t.Errorf("%d lanes became %d", before.Total, after.Total)
	}
}

func TestADiscardSparesWhatWasParkedAfterItsDryRun(t *testing.T) {
	t.Parallel()
	r := newRig(t).start("127.0.0.1:0")
	r.publish("x", numbered(8)...)
	r.parkAll()
	r.publish("late", "lane/late")
	preview := callAs[api.Changed](r, `POST /api/v1/parked/discard {"search":"lane","dry_run":true}`)
	if preview.Messages != 8 || len(preview.First) != 5 || *preview.First[0].Text != "x" || r.server.Status().Parked != 8 {
		t.Errorf("the preview is %+v", preview)
	}
	r.parkAll()
	done := callAs[api.Changed](r, fmt.Sprintf(`POST /api/v1/parked/discard {"search":"lane","mark":%d}`, preview.Mark))
	if left := callAs[api.ParkedList](r, "GET /api/v1/parked"); done.Messages != 8 || left.Total != 1 || left.Parked[0].Topic != "lane/late" {
		t.Errorf("discarded %d, and left %+v", done.Messages, left)
	}
}

func TestAWrongTokenReadsDifferentlyFromNone(t *testing.T) {
	t.Parallel()
	for _, listen := range []string{"127.0.0.1:0", "0.0.0.0:0"} {
		r := newRig(t).start(listen)
		for _, call := range guardedCalls {
			none, wrong := r.fetch(call), r.fetch(call, "Authorization: Bearer old")
			if !strings.Contains(none.body, "needs the token") || !strings.Contains(wrong.body, "not this gateway's token") {
				t.Errorf("%s: %q and %q", call, none.body, wrong.body)
			}
		}
	}
}
