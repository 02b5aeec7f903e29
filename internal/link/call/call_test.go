package call

import (
	"bytes"
	"context"
	"errors"
	"math/rand/v2"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"layover/internal/link"
	"layover/internal/testrig"
)

func noise(size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	return data
}

// fetch collects an answer in pieces of 1 KiB.
func fetch(a *Answerer, upstream string, id uint64) (response *Response, err error) {
	var collector Collector
	for response == nil && err == nil {
		pieces := make(chan *link.Answer, 1)
		a.Fetch(upstream, &link.Fetch{ID: id, Offset: collector.Offset()}, func(piece *link.Answer) { pieces <- piece })
		piece := <-pieces
		piece.Piece = piece.Piece[:min(len(piece.Piece), 1024)]
		response, err = collector.Add(piece)
	}
	return response, err
}

func start(a *Answerer, id uint64, send Send) {
	a.Start(Request{Call: &link.Call{ID: id}, Upstream: "office"}, send)
}

func lost(*link.Answer) {}

func TestAnAnswerOutlivesItsConnection(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		body, calls := noise(10_000), 0
		a := NewAnswerer(func(context.Context, Request) Response {
			calls++
			time.Sleep(time.Minute)
			return Response{Status: http.StatusOK, Body: body, Managed: true}
		})
		defer a.Close()
		start(a, 1, lost)
		start(a, 1, lost)
		got, err := fetch(a, "office", 1)
		testrig.Must(t, err)
		if !bytes.Equal(got.Body, body) || !got.Managed || calls != 1 {
			t.Errorf("%d calls gave %d bytes", calls, len(got.Body))
		}
		_, err = fetch(a, "another office", 1)
		if !errors.Is(err, ErrUnknown) {
			t.Errorf("another upstream got %v", err)
		}
		time.Sleep(keptFor + time.Second)
		_, err = fetch(a, "office", 1)
		if !errors.Is(err, ErrUnknown) {
			t.Errorf("an old answer gave %v", err)
		}
	})
}

func TestASiteHoldsFewCalls(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		release := make(chan struct{})
		a := NewAnswerer(func(_ context.Context, r Request) Response {
			<-release
			return Response{Status: http.StatusOK, Body: noise(int(r.ID))}
		})
		defer a.Close()
		refused := 0
		for id := range uint64(maxRunning + 3) {
			start(a, id, func(piece *link.Answer) {
				if piece.Status == http.StatusTooManyRequests {
					refused++
				}
			})
		}
		close(release)
		for id := range uint64(2 * maxKept) {
			synctest.Wait()
			start(a, 100+id, lost)
		}
		synctest.Wait()
		if refused != 3 || len(a.calls) != maxKept {
			t.Errorf("%d were refused, and %d are kept", refused, len(a.calls))
		}
		start(a, link.MaxAnswer+1, lost)
		got, err := fetch(a, "office", link.MaxAnswer+1)
		if err != nil || got.Status != http.StatusRequestEntityTooLarge {
			t.Errorf("a large answer gave %v, %v", got, err)
		}
	})
}

func TestBadAnswersAreRefused(t *testing.T) {
	bomb := compress(make([]byte, MaxBody+1))
	for name, answer := range map[string]link.Answer{
		"no progress": {Size: 5}, "too long": {Size: 1, Piece: []byte("ab")},
		"not compressed": {Size: 2, Piece: []byte{0xff, 0xff}}, "too large unpacked": {Size: len(bomb), Piece: bomb},
	} {
		answer.Status = http.StatusOK
		_, err := new(Collector).Add(&answer)
		if !errors.Is(err, ErrBadAnswer) {
			t.Errorf("%s: got %v", name, err)
		}
	}
}
