package http_test

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	httpuplink "layover/gateway/uplink/http"
	"layover/internal/linksim"
	"layover/internal/testrig"
	"layover/internal/testrig/mqtttest"
	"layover/mqtt/wire"
	"layover/queue"
)

func TestMessagesArriveExactlyInEveryFormat(t *testing.T) {
	t.Parallel()
	everyByte := make([]byte, 256)
	for i := range everyByte {
		everyByte[i] = byte(i)
	}
	messages := []queue.Message{
		{Topic: "json", Payload: []byte("{ \"a\" : 1.0,\n\"b\":\"<&>\" }\r\n"), Retain: true},
		{Topic: "binary", Payload: everyByte},
		{Topic: "empty", Retain: true},
		{Topic: "text", Payload: []byte("\uFEFF\x00\u2028\uFFFD\"\\")},
		{Topic: "a\r\nX-Injected: 1\r\n\r\n/../../admin?b=%41&c é", Payload: []byte("x")},
	}
	for _, format := range []httpuplink.Format{httpuplink.NDJSON, httpuplink.JSON, httpuplink.Raw} {
		for _, gzip := range []bool{false, true} {
			t.Run(fmt.Sprint(format, " gzip ", gzip), func(t *testing.T) {
				t.Parallel()
				r := newRig(t, linksim.Options{})
				r.options.Format, r.options.Gzip, r.options.BatchDelay = format, gzip, 0
				r.options.Headers = map[string]string{"X-Site": "north", "Host": "ingest.test"}
				want, before := map[string]queue.Message{}, time.Now().UnixMilli()
				for _, message := range messages {
					want[r.put(message)] = message
				}
				r.start()
				r.drain(0)
				for _, got := range r.receiver.Accepted() {
					sent := want[got.ID]
					if got.Topic != sent.Topic || got.Payload != string(sent.Payload) || got.Retain != sent.Retain ||
						got.Time < before-1000 || got.Time > time.Now().UnixMilli()+1000 {
						t.Errorf("got %+v for %+v", got, sent)
					}
					delete(want, got.ID)
				}
				if len(want) > 0 {
					t.Errorf("missing: %v", want)
				}
				for _, post := range r.receiver.Posts() {
					if post.RequestURI != "/ingest" || post.Header.Get("X-Injected") != "" || post.Host != "ingest.test" ||
						post.Header.Get("X-Site") != "north" || (post.Header.Get("Content-Encoding") == "gzip") != gzip {
						t.Errorf("request for %s%s with %v", post.Host, post.RequestURI, post.Header)
					}
					if key := post.Header.Get("Idempotency-Key"); format == httpuplink.Raw && key != `"`+post.Records[0].ID+`"` {
						t.Errorf("key %s for id %s", key, post.Records[0].ID)
					}
				}
			})
		}
	}
}

func TestRecordHasTheDocumentedForm(t *testing.T) {
	t.Parallel()
	r := newRig(t, linksim.Options{})
	id := r.put(queue.Message{Topic: "a/b", Payload: []byte(`{"v":1}`), Note: []byte("ts"), Properties: wire.MessageProperties{
		ContentType: "application/json", CorrelationData: []byte{1},
		User: []wire.UserProperty{{Key: "k", Value: "v"}, {Key: "layover-time", Value: "1700000000000"}},
	}.Encode()})
	r.start()
	r.drain(0)
	want := `{"id":"` + id + `","time":1700000000000,"topic":"a/b","retain":false,"payload":"{\"ts\":1700000000000,\"v\":1}",` +
		`"properties":{"content_type":"application/json","correlation_data_base64":"AQ==","user":[["k","v"]]}}` + "\n"
	if got := string(r.receiver.Posts()[0].Sent); got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}

func TestRawKeepsAPublishersTextOutOfHeaders(t *testing.T) {
	t.Parallel()
	r := newRig(t, linksim.Options{})
	r.options.Format = httpuplink.Raw
	const id = "same\"\r\nX-Injected: 1"
	types := []string{"text/csv", "text/csv\r\nX-Injected: 1"}
	for i, contentType := range types {
		properties := wire.MessageProperties{ContentType: contentType, User: []wire.UserProperty{{Key: "layover-id", Value: id}}}
		testrig.Value(r.queue.Commit(context.Background(), queue.Write{ID: id, Messages: []queue.Message{{
			Upstream: upstream, Lane: "a", Topic: "a", Payload: fmt.Append(nil, "body ", i), Properties: properties.Encode(),
		}}}))
	}
	r.start()
	r.drain(0) // the receiver checks that the shared id did not become a shared key
	for i, want := range []string{"text/csv", "application/octet-stream"} {
		post := r.receiver.Posts()[i]
		if post.Header.Get("Content-Type") != want || post.Header.Get("X-Injected") != "" || post.Records[0].ID != id ||
			!strings.Contains(string(post.Records[0].Properties), "text/csv") {
			t.Errorf("request %d has %v", i, post.Header)
		}
	}
}

func TestARetryAfterARestartAndAClockStepIsTheSameRequest(t *testing.T) {
	t.Parallel()
	for _, format := range []httpuplink.Format{httpuplink.NDJSON, httpuplink.Raw} {
		t.Run(string(format), func(t *testing.T) {
			t.Parallel()
			r := newRig(t, linksim.Options{})
			clock := mqtttest.Boot(time.Unix(0, 0), false)
			r.options.Format, r.options.Clock = format, clock.Read
			r.reopen()
			r.put(queue.Message{Topic: "a", Payload: []byte("21.5"), Note: []byte("ts")})
			r.receiver.SetAnswer(always(http.StatusBadGateway))
			r.start()
			r.awaitPosts(1)
			clock.Set(time.Now(), true)
			r.reopen()
			r.receiver.SetAnswer(nil)
			r.start()
			r.drain(0)
			posts := r.receiver.Posts()
			first, last := posts[0], posts[len(posts)-1]
			if first.Header.Get("Idempotency-Key") != last.Header.Get("Idempotency-Key") || !last.Records[0].TimeUncertain {
				t.Errorf("first %q, last %q", first.Sent, last.Sent)
			}
		})
	}
}

func TestCopiesOfAMessageHaveDifferentKeys(t *testing.T) {
	t.Parallel()
	r := newRig(t, linksim.Options{})
	r.options.Format = httpuplink.Raw
	testrig.Value(r.queue.Commit(t.Context(), queue.Write{Messages: []queue.Message{
		{Upstream: upstream, Lane: "now/a", Topic: "now/a", Payload: []byte("21.5"), ExtraCopy: true},
		{Upstream: upstream, Lane: "a", Topic: "a", Payload: []byte("21.5")},
	}}))
	r.start()
	r.drain(0)
	posts := r.receiver.Posts()
	if len(posts) != 2 || posts[0].Records[0].ID != posts[1].Records[0].ID || posts[0].Header.Get("Idempotency-Key") == posts[1].Header.Get("Idempotency-Key") {
		t.Errorf("%d requests, two ids, or one key", len(posts))
	}
}

func TestARawKeyIsTheIDThatAnImportHasKept(t *testing.T) {
	t.Parallel()
	const id = "9f3c2a7d1b4e8f60-1042"
	r := newRig(t, linksim.Options{})
	r.options.Format = httpuplink.Raw
	imported := queue.Message{Upstream: upstream, Lane: "a", Topic: "a", Payload: []byte("21.5")}
	testrig.Value(r.queue.Commit(t.Context(), queue.Write{Messages: []queue.Message{imported}, ID: id, Received: time.Now()}))
	r.start()
	r.drain(0)
	if key := r.receiver.Posts()[0].Header.Get("Idempotency-Key"); key != `"`+id+`"` {
		t.Errorf("the key is %s", key)
	}
}
