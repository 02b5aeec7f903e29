package backlog_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/text/encoding/unicode"

	"layover/gateway/admin/api"
	"layover/gateway/admin/backlog"
	"layover/gateway/route/note"
	"layover/mqtt/wire"
	"layover/queue"
)

var options = backlog.Options{Configured: []string{"cloud"}, MaxPayload: 1000}

type box struct {
	*queue.Queue
	t *testing.T
}

// newBox remembers few ids, so that a small file is beyond them.
func newBox(t *testing.T, maxBytes int64) box {
	q, err := queue.Open(queue.NewMemoryStore(), queue.Options{
		Clock: queue.SystemClock(true), Limits: queue.Limits{RememberedIDs: 10}, Upstreams: map[string]queue.Policy{"cloud": {MaxBytes: maxBytes}},
	})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { q.Close() })
	b := box{q, t}
	b.publish()
	return b
}

func (b box) publish(messages ...queue.Message) {
	for _, m := range messages {
		m.Upstream = "cloud"
		b.Submit(queue.Write{Messages: []queue.Message{m}}, nil)
	}
	if _, err := b.Commit(b.t.Context(), queue.Write{}); err != nil {
		b.t.Fatal(err)
	}
}

func (b box) export() string {
	var out strings.Builder
	if err := backlog.Export(b.t.Context(), b.Queue, options.Configured, nil, &out); err != nil {
		b.t.Fatal(err)
	}
	return out.String()
}

func (b box) expectImport(file string, want api.Imported) {
	b.t.Helper()
	want.Messages = want.Queued + want.Duplicates + want.Expired
	if got, err := backlog.Import(b.t.Context(), b.Queue, strings.NewReader(file), options); err != nil || got != want {
		b.t.Fatalf("got %+v and %v, want %+v", got, err, want)
	}
}

// drain gives the first so many messages a verdict, and returns their payloads.
func (b box) drain(count int, verdict queue.Verdict) (payloads []string) {
	link := b.Attach("cloud", queue.LinkOptions{})
	defer b.publish()
	defer link.Close()
	for len(payloads) < count {
		batch, err := link.Take(b.t.Context(), queue.Budget{Messages: count - len(payloads), Bytes: 1 << 20})
		if err != nil {
			b.t.Fatal(err)
		}
		for i := range batch {
			payloads = append(payloads, string(batch[i].Payload))
			link.Settle(&batch[i], queue.Outcome{Verdict: verdict, Reason: "no"})
		}
	}
	return payloads
}

func lines(from, to int) string {
	var file strings.Builder
	for n := from; n < to; n++ {
		fmt.Fprintf(&file, `{"id":"00000000000000aa-%d","time":1700000000000,"topic":"a","payload":"%d"}`+"\n", n+1, n)
	}
	return file.String()
}

func TestEverythingSurvivesTheTrip(t *testing.T) {
	t.Parallel()
	properties := wire.MessageProperties{
		PayloadFormat: new(byte(1)), ContentType: "text/plain", ResponseTopic: "reply", CorrelationData: []byte{},
		User: []wire.UserProperty{{Key: "b", Value: "1"}, {Key: "a", Value: ""}, {Key: "b", Value: "2"}},
	}.Encode()
	sent := []queue.Message{
		{Lane: "", Topic: "empty", Retain: true},
		{Lane: "pump", Topic: "pump/é", Payload: []byte("\x00\u2028\ufeff\U000e0001<\r\n"), Priority: -9, Properties: properties,
			Note: note.Note{Stamp: "ts", Measurement: "m", Tags: []note.Tag{{Name: "a", Value: "1"}, {Name: "b", Value: "2"}}}.Encode()},
		{Lane: "binary", Topic: "b", Payload: []byte{0xff, 0xfe}, Priority: 3, ExtraCopy: true},
	}
	from, to := newBox(t, 0), newBox(t, 0)
	from.publish(sent...)
	saves, file := from.Status().Saves, from.export()
	if from.Status().Saves != saves {
		t.Error("the export saved something")
	}
	to.expectImport(file, api.Imported{Queued: 3})
	describe := func(b box) (all string) {
		_ = b.Messages(t.Context(), queue.Selection{}, func(m queue.Stored) error {
			all += fmt.Sprintf("%s %v %t %+v\n", m.ID, m.Time, m.TimeUncertain, m.Message)
			return nil
		})
		return all
	}
	if got, want := describe(to), describe(from); got != want || strings.Count(got, "\n") != 3 {
		t.Errorf("got\n%swant\n%s", got, want)
	}
}

func TestImportingTwiceQueuesOnce(t *testing.T) {
	t.Parallel()
	b, file := newBox(t, 0), lines(0, 3000)
	b.expectImport(file, api.Imported{Queued: 3000})
	b.expectImport(file, api.Imported{Duplicates: 3000})
	b.drain(3000, queue.Done)
	b.expectImport(file, api.Imported{Duplicates: 3000})

	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(file)
	for _, resaved := range []string{utf16, "\ufeff" + strings.ReplaceAll(file, "\n", " \r\n\r\n"), strings.TrimSpace(file)} {
		b.expectImport(resaved, api.Imported{Duplicates: 3000})
	}
}

func TestOverlappingExportsRepeatOnlyTheirEdges(t *testing.T) {
	t.Parallel()
	b := newBox(t, 0)
	b.expectImport(lines(0, 5000), api.Imported{Queued: 5000})
	b.drain(5000, queue.Done)
	got, err := backlog.Import(t.Context(), b.Queue, strings.NewReader(lines(777, 6000)), options)
	if err != nil || got.Queued < 1000 || got.Duplicates < 3000 {
		t.Errorf("got %+v and %v", got, err)
	}
}

func TestALiveMessageIsExportedButNotImported(t *testing.T) {
	t.Parallel()
	b := newBox(t, 0)
	b.Attach(options.Configured[0], queue.LinkOptions{})
	b.publish(queue.Message{Topic: "command", Live: true})
	b.publish(queue.Message{Topic: "reading"})
	newBox(t, 0).expectImport(b.export(), api.Imported{Queued: 1, Expired: 1})
}

func TestImportingWhereItCameFrom(t *testing.T) {
	t.Parallel()
	b := newBox(t, 0)
	b.publish(queue.Message{Topic: "a", Payload: []byte("old"), Retain: true})
	b.drain(1, queue.Rejected)
	for range 200 {
		b.publish(queue.Message{Topic: "a", Retain: true})
	}
	file := b.export()
	if first, _, _ := strings.Cut(file, "\n"); !strings.Contains(first, `"retain":false,"payload":"old","parked":{"reason":"rejected"`) {
		t.Errorf("the outdated parked message is %s", first)
	}
	b.expectImport(file, api.Imported{Duplicates: 201})
	if _, err := b.Purge(t.Context(), queue.Selection{}); err != nil {
		t.Fatal(err)
	}
	b.expectImport(file, api.Imported{Queued: 200, Duplicates: 1, Outdated: 199})
}

func TestAnImportThatDoesNotFitCarriesOnInOrder(t *testing.T) {
	t.Parallel()
	b, file := newBox(t, 200_000), lines(0, 5000)
	first, err := backlog.Import(t.Context(), b.Queue, strings.NewReader(file), options)
	if !errors.Is(err, queue.ErrFull) || !strings.Contains(err.Error(), fmt.Sprintf("line %d:", first.Queued+1)) {
		t.Fatalf("got %+v and %v", first, err)
	}
	b.Reconfigure(map[string]queue.Policy{"cloud": {}}, 0)
	b.expectImport(file, api.Imported{Queued: 5000 - first.Queued, Duplicates: first.Queued})
	for n, payload := range b.drain(5000, queue.Done) {
		if payload != fmt.Sprint(n) {
			t.Fatalf("message %d is %s", n, payload)
		}
	}
}

// The file is long enough to be parsed in many parts, and queued in several batches.
func TestALongImportStopsAtItsFirstBadLine(t *testing.T) {
	t.Parallel()
	b, start, rest := newBox(t, 0), lines(0, 7000), lines(7000, 8000)
	first, err := backlog.Import(t.Context(), b.Queue, strings.NewReader(start+"bad\n"+rest+"worse\n"), options)
	fault, _ := errors.AsType[*backlog.LineError](err)
	if pending := b.Status().Upstreams["cloud"].Pending; fault == nil || fault.Line != 7001 || first.Queued == 0 || uint64(first.Queued) != pending {
		t.Fatalf("got %+v and %v, and %d are pending", first, err, pending)
	}
	b.expectImport(start+rest, api.Imported{Queued: 8000 - first.Queued, Duplicates: first.Queued})
	for n, line := range strings.Split(strings.TrimSpace(b.export()), "\n") {
		if !strings.Contains(line, fmt.Sprintf(`"payload":"%d"`, n)) {
			t.Fatalf("line %d is %s", n+1, line)
		}
	}
	reader, closed := io.Pipe()
	reader.Close()
	if err := backlog.Export(t.Context(), b.Queue, options.Configured, nil, closed); !errors.Is(err, io.ErrClosedPipe) {
		t.Errorf("an export that cannot be written gave %v", err)
	}
}

func TestExpiryCountsFromTheReceiveTime(t *testing.T) {
	t.Parallel()
	b, hourAgo := newBox(t, 0), time.Now().Add(-time.Hour).UnixMilli()
	b.expectImport(fmt.Sprintf(`{"id":"1","time":%[1]d,"topic":"a","payload":"","expiry_seconds":60}
{"id":"2","time":%[1]d,"topic":"a","payload":"","expiry_seconds":7200}
{"id":"3","time":%[1]d,"topic":"a","payload":"","expiry_seconds":3600,"time_uncertain":true}`, hourAgo), api.Imported{Queued: 2, Expired: 1})
	_ = b.Messages(t.Context(), queue.Selection{}, func(m queue.Stored) error {
		if m.Expiry > time.Hour || m.Expiry < 50*time.Minute {
			t.Errorf("message %s has %v left", m.ID, m.Expiry)
		}
		return nil
	})

	// What is left must not be counted from the receive time again on the next leg.
	newBox(t, 0).expectImport(b.export(), api.Imported{Queued: 2})
}

type endless struct{}

func (endless) Read(buffer []byte) (int, error) {
	return copy(buffer, bytes.Repeat([]byte("x"), len(buffer))), nil
}

const good = `{"id":"1","topic":"a","payload":""`

var badLines = map[string]string{
	good:                                                     "cut short",
	good + `} {}`:                                            "something follows",
	good + `,"retian":true}`:                                 `unknown field "retian"`,
	good + `,"retain":"yes"}`:                                `"retain" cannot be a JSON string`,
	good + `,"payload_base64":"YQ=="}`:                       "one of payload and",
	good + `,"priority":10}`:                                 "-9 to 9",
	good + `,"time":-1}`:                                     "milliseconds",
	good + `,"expiry_seconds":1e30}`:                         "out of range",
	good + `,"upstream":"$local"}`:                           "not among those configured",
	good + `,"lane":"\u0000"}`:                               "NUL",
	good + `,"properties":{"user":[["a"]]}}`:                 "a name and a value",
	good + `,"properties":{"payload_format":7}}`:             `bad "properties"`,
	good + `,"properties":{"response_topic":"a/#"}}`:         `bad "properties"`,
	`[` + good + `}]`:                                        "not a JSON object",
	`{"topic":"a","payload":""}`:                             `no "id"`,
	`{"id":"1","payload":""}`:                                `bad "topic"`,
	`{"id":"1","topic":"a"}`:                                 "one of payload and",
	`{"id":"1","topic":"a","payload":{}}`:                    `"payload" cannot be a JSON object`,
	`{"id":"1","topic":"a","payload_base64":"?"}`:            "base64",
	"{\"id\":\"1\",\"topic\":\"a\",\"payload\":\"caf\xe9\"}": "not UTF-8",
	`{"id":"1","topic":"a","payload":"` + strings.Repeat("x", 1001) + `"}`: "max_message_size",
}

func TestABadLineIsNamed(t *testing.T) {
	t.Parallel()
	check := func(line io.Reader, want string) {
		_, err := backlog.Check(io.MultiReader(strings.NewReader(lines(0, 2)+"\n"), line), options)
		if fault, ok := errors.AsType[*backlog.LineError](err); !ok || fault.Line != 4 || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want line 4 with %q", err, want)
		}
	}
	for line, want := range badLines {
		check(strings.NewReader(line), want)
	}
	check(endless{}, "longer than any message")
}

// Whatever passes the check can be imported, and then exported in a form that passes it again.
func FuzzImport(f *testing.F) {
	f.Add(lines(0, 2) + good + `,"properties":{"user":[["a","b"]],"correlation_data_base64":""}}`)
	for line := range badLines {
		f.Add(line)
	}
	f.Fuzz(func(t *testing.T, file string) {
		checked, err := backlog.Check(strings.NewReader(file), options)
		if err != nil {
			return
		}
		b := newBox(t, 0)
		imported, err := backlog.Import(context.Background(), b.Queue, strings.NewReader(file), options)
		again, againErr := backlog.Check(strings.NewReader(b.export()), options)
		if err != nil || againErr != nil || imported.Messages != checked.Messages || again.Messages > imported.Queued {
			t.Fatalf("checked %+v, imported %+v (%v), exported %+v (%v)", checked, imported, err, again, againErr)
		}
	})
}

func TestCopiesAndWhatIsHeldBackAreEachImportedOnce(t *testing.T) {
	t.Parallel()
	b := newBox(t, 0)
	for _, level := range []string{"1", "2"} {
		history := queue.Message{Upstream: "cloud", Lane: "tank", Topic: "tank", Payload: []byte("history " + level)}
		sample := queue.Message{Upstream: "cloud", Lane: "now", Topic: "now", Payload: []byte("sample " + level), Thinning: &queue.Thinning{Sample: time.Hour}}
		b.Submit(queue.Write{Messages: []queue.Message{sample, history}}, nil)
	}
	b.publish()
	file := b.export()
	b.expectImport(file, api.Imported{Duplicates: 4})
	newBox(t, 0).expectImport(file, api.Imported{Queued: 4})
	if _, err := b.Purge(t.Context(), queue.Selection{Upstream: "cloud", Lane: new("tank")}); err != nil {
		t.Fatal(err)
	}
	b.expectImport(file, api.Imported{Queued: 2, Duplicates: 2})
}

// readCounter counts the bytes that are scanned from a store.
type readCounter struct {
	queue.Store
	bytes atomic.Int64
}

func (s *readCounter) Scan(span queue.Span) (queue.Page, error) {
	page, err := s.Store.Scan(span)
	for _, record := range page.Records {
		s.bytes.Add(int64(len(record.Value)))
	}
	return page, err
}

func TestAStalledExportHoldsOneLargeMessage(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		const size = 2 << 20
		store := &readCounter{Store: queue.NewMemoryStore()}
		q, err := queue.Open(store, queue.Options{Clock: queue.SystemClock(true)})
		if err != nil {
			t.Fatal(err)
		}
		defer q.Close()
		box{q, t}.publish(slices.Repeat([]queue.Message{{Topic: "a", Payload: bytes.Repeat([]byte("x"), size)}}, 12)...)
		reader, stalled := io.Pipe()
		defer reader.Close()
		go func() { _ = backlog.Export(t.Context(), q, options.Configured, nil, stalled) }()
		synctest.Wait()
		if read := store.bytes.Load() / size; read != 1 {
			t.Errorf("it has read %d messages", read)
		}
	})
}
