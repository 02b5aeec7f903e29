package office_test

import (
	"bytes"
	"compress/flate"
	"context"
	"errors"
	"net/http"
	"testing"
	"time"

	"layover/gateway/office"
	"layover/internal/link"
	"layover/internal/link/call"
	"layover/internal/problem"
	"layover/internal/testrig"
	"layover/internal/testrig/mqtttest"
)

func (o *testOffice) greetedBox(t *testing.T, name string) *box {
	b := o.newBox(t, name, toOffice)
	b.send(&link.Hello{Stream: 1, Instance: 1})
	o.awaitConnected(name, true)
	return b
}

type callResult struct {
	*call.Response
	err error
}

func (o *testOffice) call(ctx context.Context, method string, wait time.Duration) <-chan callResult {
	result := make(chan callResult, 1)
	go func() {
		response, err := o.office.Call(ctx, "boat", link.Call{Method: method, Target: "/x"}, wait)
		result <- callResult{response, err}
	}()
	return result
}

func deflated(text string) []byte {
	var packed bytes.Buffer
	writer := testrig.Value(flate.NewWriter(&packed, flate.NoCompression))
	testrig.Value(writer.Write([]byte(text)))
	writer.Close()
	return packed.Bytes()
}

func TestAChangeIsAnsweredAcrossACutAndNotMadeAgain(t *testing.T) {
	t.Parallel()
	o := startOffice(t, database)
	b, body := o.greetedBox(t, "boat"), deflated("done")
	result := o.call(t.Context(), http.MethodPost, 0)
	id := await[*link.Call](b).ID
	b.send(&link.Answer{ID: id + 1, Status: 500, Size: 1, Piece: []byte("x")}, &link.Answer{ID: id, Status: 200, Size: len(body), Piece: body[:3]})
	await[*link.Fetch](b)
	b.socket.Close()
	o.awaitConnected("boat", false)

	b = o.greetedBox(t, "boat")
	if fetch := await[*link.Fetch](b); *fetch != (link.Fetch{ID: id, Offset: 3}) {
		t.Fatalf("it asks for %+v", fetch)
	}
	b.send(&link.Answer{ID: id, Status: 200, Size: len(body), Offset: 3, Piece: body[3:]})
	if got := <-result; got.err != nil || string(got.Body) != "done" {
		t.Errorf("got %+v", got)
	}
}

func TestACallToASiteThatGoesAway(t *testing.T) {
	t.Parallel()
	o := startOffice(t, database)
	b := o.greetedBox(t, "boat")
	result := o.call(t.Context(), http.MethodGet, 0)
	await[*link.Call](b)
	b.socket.Close()
	if got := <-result; !errors.Is(got.err, office.ErrCut) {
		t.Errorf("a cut gave %v", got.err)
	}
	if got := <-o.call(t.Context(), http.MethodPost, 0); !errors.Is(got.err, office.ErrAway) {
		t.Errorf("its absence gave %v", got.err)
	}

	abandoned, cancel := context.WithCancel(t.Context())
	result = o.call(abandoned, http.MethodPost, time.Hour)
	cancel()
	<-result
	result = o.call(t.Context(), http.MethodGet, time.Hour)
	b = o.greetedBox(t, "boat")
	request := await[*link.Call](b)
	b.send(&link.Answer{ID: request.ID})
	if got := <-result; request.Method != http.MethodGet || !errors.Is(got.err, call.ErrUnknown) {
		t.Errorf("on its return it got %+v, which gave %v", request, got.err)
	}
}

func TestManyCallsTakeTurns(t *testing.T) {
	t.Parallel()
	o := startOffice(t, database)
	b, body := o.greetedBox(t, "boat"), deflated("{}")
	var results []<-chan callResult
	for range 30 {
		results = append(results, o.call(t.Context(), http.MethodGet, 0))
	}
	for range results {
		b.send(&link.Answer{ID: await[*link.Call](b).ID, Status: 200, Size: len(body), Piece: body})
	}
	for _, result := range results {
		testrig.Must(t, (<-result).err)
	}
}

func TestAReportSurvivesACrash(t *testing.T) {
	t.Parallel()
	o := startOffice(t, database)
	b, status := o.greetedBox(t, "boat"), link.Status{Severity: link.Critical, Verdict: "Full.", Version: "1.2.3", Pending: 7}
	status.Problems[0].Code = problem.QueueFull
	b.send(new(link.Status).Since(nil), status.Since(&link.Status{}))
	mqtttest.Eventually(t, "the report", func() bool { report := o.site("boat").Report; return report != nil && report.Status == status })
	o.ledger(database)
	o.disk.crash()
	o.start()

	site := o.office.Sites("boat")[0]
	if site.Report == nil || site.Report.Status != status || len(site.Contacts) != 1 || site.Silent {
		t.Errorf("after the crash it is %+v", site)
	}
	b = o.newBox(t, "boat", toOffice)
	if b.welcome.Reported != status.Digest() {
		t.Error("the site would have to send it all again")
	}
}
