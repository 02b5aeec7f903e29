package http_test

import (
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	httpuplink "layover/gateway/uplink/http"
	"layover/internal/linksim"
	"layover/internal/problem"
	"layover/internal/testrig/mqtttest"
	"layover/queue"
)

func (r *rig) parked() (all []queue.Parked) {
	r.Helper()
	err := r.queue.Parked(context.Background(), upstream, func(parked queue.Parked) error {
		all = append(all, parked)
		return nil
	})
	if err != nil {
		r.Fatal(err)
	}
	return all
}

func TestOnePoisonMessageIsParkedAlone(t *testing.T) {
	t.Parallel()
	for reason, answer := range map[string]mqtttest.Answer{
		"HTTP 400": always(400), "HTTP 413": always(413), "HTTP 422": always(422),
		"without an answer": always(mqtttest.HangUp), "silent": silence,
	} {
		for _, lanes := range []int{1, 20} {
			t.Run(fmt.Sprint(reason, " in ", lanes, " lanes"), func(t *testing.T) {
				t.Parallel()
				r := newRig(t, linksim.Options{})
				if reason == "silent" {
					r.options.SilenceTimeout = 300 * time.Millisecond
				}
				r.receiver.SetAnswer(onPayload("poison", answer))
				r.fill(lanes, 400)
				r.putText("lane/0", "poison")
				r.fill(lanes, 599)
				r.start()
				r.drain(1)
				if parked := r.parked()[0]; string(parked.Payload) != "poison" || !strings.Contains(parked.LastError, reason) {
					t.Errorf("parked %+v", parked)
				}
				if posts := len(r.receiver.Posts()); posts > 150 {
					t.Errorf("the search took %d requests", posts)
				}
			})
		}
	}
}

func TestAnUpstreamThatRefusesEverythingParksNothing(t *testing.T) {
	t.Parallel()
	for _, status := range []int{301, 307, 400, 401, 403, 404, 408, 409, 410, 413, 422, 429, 500, 502, 503, mqtttest.HangUp} {
		t.Run(fmt.Sprint(status), func(t *testing.T) {
			t.Parallel()
			r := newRig(t, linksim.Options{})
			elsewhere := mqtttest.StartReceiver(t, nil)
			r.receiver.SetAnswer(func(w http.ResponseWriter, _ *mqtttest.Post) int {
				w.Header().Set("Location", elsewhere.URL())
				return status
			})
			// This receiver redirects no ping, so its redirects might be about the messages.
			r.probed = !slices.Contains([]int{401, 429, 503}, status)
			r.fill(5, 200)
			r.start()
			switch status {
			case 429, 503:
				r.awaitPosts(6)
			case mqtttest.HangUp:
				r.awaitPosts(150)
			default:
				r.awaitPosts(60)
			}
			if ledger := r.ledger(); ledger.Pending != 200 || r.uplink.State().LastError == "" {
				t.Fatalf("ledger %+v, state %+v", ledger, r.uplink.State())
			}
			r.receiver.SetAnswer(nil)
			r.drain(0)
			if len(elsewhere.Posts()) > 0 {
				t.Error("a redirect was followed")
			}
			r.await("the problems to end", func() bool { return len(r.uplink.State().Problems) == 0 })
		})
	}
}

func TestARefusalFromBeforeTheUpstreamWasMendedParksNothing(t *testing.T) {
	t.Parallel()
	r := newRig(t, linksim.Options{})
	mended := make(chan struct{})
	r.receiver.SetAnswer(func(_ http.ResponseWriter, post *mqtttest.Post) int {
		select {
		case <-mended:
		case <-post.Context().Done():
		}
		return http.StatusBadRequest
	})
	r.fill(1, 1)
	r.start()
	r.awaitPosts(1)
	r.receiver.SetAnswer(nil)
	r.putText("other", "first")
	r.await("another to be accepted", func() bool { return r.ledger().Delivered == 1 })
	r.fill(1, 1)
	close(mended)
	r.drain(0)
}

func TestARefusingUpstreamIsANamedProblem(t *testing.T) {
	t.Parallel()
	for status, code := range map[int]problem.Code{
		302: problem.UpstreamRefusing, 400: problem.UpstreamRefusing, 401: problem.UpstreamLoginRefused, 404: problem.UpstreamRefusing, 500: problem.UpstreamRefusing,
	} {
		t.Run(fmt.Sprint(status), func(t *testing.T) {
			t.Parallel()
			r := newRig(t, linksim.Options{})
			r.receiver.SetAnswer(always(status))
			r.fill(100, 200)
			r.start()
			if message := r.awaitProblem(code); !strings.Contains(message, fmt.Sprint("HTTP ", status)) {
				t.Errorf("the problem reads %q", message)
			}
		})
	}
}

func TestAMessageThatAlwaysFailsSpendsOnlyItsOwnAttempts(t *testing.T) {
	t.Parallel()
	for _, status := range []int{408, 409, 500} {
		t.Run(fmt.Sprint(status), func(t *testing.T) {
			t.Parallel()
			r := newRig(t, linksim.Options{})
			r.receiver.SetAnswer(onPayload("poison", always(status)))
			r.fill(4, 40)
			r.putText("lane/0", "poison")
			r.fill(4, 40)
			r.start()
			r.await("its attempts to run out", func() bool {
				r.fill(4, 4)
				return r.ledger().Parked > 0
			})
			r.drain(1)
			if parked := r.parked()[0]; string(parked.Payload) != "poison" || parked.Reason != queue.ParkedExhausted {
				t.Errorf("parked %+v", parked)
			}
		})
	}
}

func TestAConflictIsRetriedUnderTheSameKey(t *testing.T) {
	t.Parallel()
	r := newRig(t, linksim.Options{})
	var calls atomic.Int32
	r.receiver.SetAnswer(func(http.ResponseWriter, *mqtttest.Post) int {
		if calls.Add(1) == 1 {
			return http.StatusConflict
		}
		return http.StatusOK
	})
	r.fill(1, 5)
	r.start()
	r.drain(0)
	if posts := r.receiver.Posts(); len(posts) != 2 || posts[0].Header.Get("Idempotency-Key") != posts[1].Header.Get("Idempotency-Key") {
		t.Errorf("%d requests, or two keys", len(posts))
	}
}

func TestAServersLimitOnBatchesIsLearnt(t *testing.T) {
	t.Parallel()
	r := newRig(t, linksim.Options{})
	var refused atomic.Int32
	r.receiver.SetAnswer(func(_ http.ResponseWriter, post *mqtttest.Post) int {
		if len(post.Sent) > 20_000 {
			refused.Add(1)
			return http.StatusRequestEntityTooLarge
		}
		return http.StatusOK
	})
	r.fill(1, 2500)
	r.start()
	r.drain(0)
	if n := refused.Load(); n == 0 || n > 8 {
		t.Errorf("%d batches were too large", n)
	}
}

func TestALoneOversizeMessageIsParkedAtOnce(t *testing.T) {
	t.Parallel()
	r := newRig(t, linksim.Options{})
	r.receiver.SetAnswer(always(http.StatusRequestEntityTooLarge))
	r.putText("camera", strings.Repeat("x", 100_000))
	r.start()
	r.drain(1)
}

func TestOrderHoldsWhenRequestsFailAtRandom(t *testing.T) {
	t.Parallel()
	for _, format := range []httpuplink.Format{httpuplink.NDJSON, httpuplink.Raw} {
		t.Run(string(format), func(t *testing.T) {
			t.Parallel()
			r := newRig(t, linksim.Options{})
			r.options.Format = format
			var calls atomic.Uint64
			r.receiver.SetAnswer(func(http.ResponseWriter, *mqtttest.Post) int {
				if random := rand.New(rand.NewPCG(calls.Add(1), 1)); random.IntN(12) == 0 {
					return []int{408, 409, 500, 502, 503, mqtttest.HangUp}[random.IntN(6)]
				}
				return http.StatusOK
			})
			r.start()
			for calls.Load() < 150 {
				r.fill(20, 40)
				r.await("room", func() bool { return r.ledger().Pending < 40 })
			}
			r.drain(0)
		})
	}
}

func TestRetryAfterHoldsTheWholeUpstream(t *testing.T) {
	t.Parallel()
	serverTime := time.Date(2001, 2, 3, 4, 5, 6, 0, time.UTC) // far from the gateway's
	for name, header := range map[string]http.Header{
		"seconds": {"Retry-After": {"2"}},
		"date":    {"Retry-After": {serverTime.Add(2 * time.Second).Format(http.TimeFormat)}, "Date": {serverTime.Format(http.TimeFormat)}},
	} {
		for _, status := range []int{429, 503} {
			t.Run(fmt.Sprint(name, status), func(t *testing.T) {
				t.Parallel()
				r := newRig(t, linksim.Options{})
				var calls atomic.Int32
				r.receiver.SetAnswer(func(w http.ResponseWriter, _ *mqtttest.Post) int {
					if calls.Add(1) > 1 {
						return http.StatusOK
					}
					for name, values := range header {
						w.Header()[name] = values
					}
					return status
				})
				r.fill(1, 1)
				r.start()
				r.await("the refusal", func() bool { return r.uplink.State().LastError != "" && r.ledger().InFlight == 0 })
				r.put(queue.Message{Topic: "alarm", Priority: 5})
				r.drain(0)
				if posts := r.receiver.Posts(); posts[1].At.Sub(posts[0].At) < 2*time.Second {
					t.Errorf("the next request came after %v", posts[1].At.Sub(posts[0].At))
				}
			})
		}
	}
}

func TestTokenFileIsReadAgainAfterA401(t *testing.T) {
	t.Parallel()
	r := newRig(t, linksim.Options{})
	r.options.TokenFile = filepath.Join(t.TempDir(), "token")
	rotate := func(file, header string) {
		if err := os.WriteFile(r.options.TokenFile, []byte(file), 0o600); err != nil {
			t.Fatal(err)
		}
		r.receiver.SetAnswer(func(_ http.ResponseWriter, post *mqtttest.Post) int {
			if post.Header.Get("Authorization") != header {
				return http.StatusUnauthorized
			}
			return http.StatusOK
		})
		r.fill(2, 10)
	}
	r.start()
	r.awaitProblem(problem.UpstreamCredentials)
	rotate("\uFEFFfirst\r\n", "Bearer first")
	r.drain(0)
	before := r.uplink.State()
	rotate("Token second\n", "Token second")
	r.drain(0)
	if after := r.uplink.State(); after.Since.Sub(before.Since).Abs() > 5*time.Millisecond || !after.Connected {
		t.Errorf("a rotation counted as an outage: %+v", after)
	}
	rotate("stale", "Bearer third")
	r.awaitProblem(problem.UpstreamLoginRefused)
	rotate("third", "Bearer third")
	r.drain(0)
}

func TestSecretsAndEscapesStayOutOfStatusLogsAndParkedMessages(t *testing.T) {
	t.Parallel()
	r := newRig(t, linksim.Options{})
	target := r.options.URLs[0]
	r.options.Username, r.options.Password = "site", "hunter2-password"
	target.Path, target.RawQuery = "/hooks/hunter2-path", "key=hunter2-query"
	r.options.Headers = map[string]string{"X-Key": "hunter2-header"}
	r.receiver.SetAnswer(onPayload("poison", func(w http.ResponseWriter, post *mqtttest.Post) int {
		user, password, _ := post.BasicAuth()
		http.Error(w, fmt.Sprint("\x1b[2J", user, " ", password, post.RequestURI, post.Header["X-Key"], post.Header["Authorization"]), http.StatusBadRequest)
		return 0
	}))
	r.link.Down()
	r.putText("lane/0", "poison")
	r.fill(1, 3)
	r.start()
	r.await("a failure", func() bool { return r.uplink.State().LastError != "" })
	shown := fmt.Sprint(r.uplink.State())
	r.link.Up()
	r.drain(1)
	r.stop()
	shown += fmt.Sprint(r.uplink.State(), r.parked()[0].LastError, r.log.String())
	if strings.Contains(shown, "hunter2") || strings.Contains(shown, "\x1b") || !strings.Contains(shown, "site ***") || !strings.Contains(shown, "Basic ***") {
		t.Errorf("shown: %s", shown)
	}
}

func TestAnUnaskedSwitchOfProtocolsIsARefusal(t *testing.T) {
	t.Parallel()
	r := newRig(t, linksim.Options{})
	r.receiver.SetAnswer(func(w http.ResponseWriter, _ *mqtttest.Post) int {
		conn, _, err := http.NewResponseController(w).Hijack()
		if err == nil {
			fmt.Fprint(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n")
			_, _ = io.Copy(io.Discard, conn)
			_ = conn.Close()
		}
		return 0
	})
	r.fill(1, 1)
	r.start()
	if message := r.awaitProblem(problem.UpstreamRefusing); !strings.Contains(message, "HTTP 101") {
		t.Errorf("the problem reads %q", message)
	}
}

func TestAnEndlessOrStalledAnswerStillCounts(t *testing.T) {
	t.Parallel()
	for _, endless := range []bool{true, false} {
		t.Run(fmt.Sprint("endless ", endless), func(t *testing.T) {
			t.Parallel()
			r := newRig(t, linksim.Options{Buffer: 64 << 10})
			r.receiver.SetAnswer(func(w http.ResponseWriter, post *mqtttest.Post) int {
				w.WriteHeader(http.StatusOK)
				err := http.NewResponseController(w).Flush()
				for endless && err == nil {
					_, err = w.Write(make([]byte, 4096))
				}
				<-post.Context().Done()
				return 0
			})
			r.putText("a", "b")
			r.start()
			r.drain(0)
			_, read := r.uplink.Meter.Streamed()
			if posts := len(r.receiver.Posts()); posts != 1 || read > 128<<10 {
				t.Errorf("%d requests, %d bytes read", posts, read)
			}
		})
	}
}

func TestOnlyAWebPageIsNoAcknowledgement(t *testing.T) {
	t.Parallel()
	for _, test := range []struct {
		kind, body       string
		allowed, arrives bool
	}{
		{"text/html", "<!DOCTYPE html><title>Log in</title>", false, false},
		{"text/plain", "\uFEFF\r\n<?xml version='1.0'?><HTML lang=en>", false, false},
		{"text/html", `<meta http-equiv="refresh" content="0; url=/login">`, false, false},
		{"text/html", "<html>stored</html>", true, true},
		{"text/html; charset=utf-8", "ok", false, true},
		{"application/json", `{"echo":"<html>"}`, false, true},
		{"application/xml", "<stored>3</stored>", false, true},
	} {
		t.Run(test.body, func(t *testing.T) {
			t.Parallel()
			r := newRig(t, linksim.Options{})
			r.options.AcceptHTML = test.allowed
			r.receiver.SetAnswer(func(w http.ResponseWriter, _ *mqtttest.Post) int {
				w.Header().Set("Content-Type", test.kind)
				fmt.Fprint(w, test.body)
				return 0
			})
			for lane := range 10 {
				r.putText(fmt.Sprint(lane), "b")
			}
			r.start()
			if test.arrives {
				r.drain(0)
			} else if message := r.awaitProblem(problem.UpstreamWebPage); !strings.Contains(message, "accept_html") || r.ledger().Pending != 10 {
				t.Errorf("the problem reads %q, and the ledger is %+v", message, r.ledger())
			}
		})
	}
}

func TestAnyAnswerCanBeAboutOneRequest(t *testing.T) {
	t.Parallel()
	for _, status := range []int{403, 404, 415, 502} {
		t.Run(fmt.Sprint(status), func(t *testing.T) {
			t.Parallel()
			r := newRig(t, linksim.Options{})
			var tooLarge atomic.Int32
			r.receiver.SetAnswer(func(_ http.ResponseWriter, post *mqtttest.Post) int {
				if len(post.Sent) > 8000 {
					tooLarge.Add(1)
					return status
				}
				return onPayload("poison", always(status))(nil, post)
			})
			r.probed = true
			r.putText("lane/0", "poison")
			r.fill(1, 2000)
			r.start()
			r.drain(1)
			if refused, all := int(tooLarge.Load()), len(r.receiver.Posts()); refused > all/4 {
				t.Errorf("%d of %d requests were too large", refused, all)
			}
		})
	}
}

func TestBatchesKeepToTheirCaps(t *testing.T) {
	t.Parallel()
	for _, format := range []httpuplink.Format{httpuplink.NDJSON, httpuplink.JSON} {
		for _, caps := range [][2]int{{7, 1 << 20}, {2500, 3000}} {
			r := newRig(t, linksim.Options{})
			r.options.Format, r.options.MaxBatchMessages, r.options.MaxBatchSize = format, caps[0], caps[1]
			r.fill(3, 300)
			r.start()
			r.drain(0)
			var messages, bytes int
			for _, post := range r.receiver.Posts() {
				messages, bytes = max(messages, len(post.Records)), max(bytes, len(post.Sent))
			}
			if messages > caps[0] || bytes > caps[1] || messages < 7 {
				t.Errorf("%s under %v: the largest request had %d messages and %d bytes", format, caps, messages, bytes)
			}
		}
	}
}

func TestRetryAfterOutlivesAReloadAndEndsAtAFlush(t *testing.T) {
	t.Parallel()
	r := newRig(t, linksim.Options{})
	r.receiver.SetAnswer(func(w http.ResponseWriter, _ *mqtttest.Post) int {
		w.Header().Set("Retry-After", "3600")
		return http.StatusTooManyRequests
	})
	r.fill(1, 1)
	r.start()
	r.await("the refusal", func() bool { return r.uplink.State().LastError != "" && r.ledger().InFlight == 0 })
	r.receiver.SetAnswer(nil)
	r.stop()
	r.start()
	r.awaitConnected(true)
	time.Sleep(300 * time.Millisecond) // in which nothing may happen
	if posts := len(r.receiver.Posts()); posts != 1 {
		t.Fatalf("%d requests were made", posts)
	}
	r.uplink.Flush()
	r.drain(0)
}
