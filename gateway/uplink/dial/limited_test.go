package dial_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"layover/gateway/uplink/dial"
	"layover/internal/testrig"
	"layover/queue"
)

func TestALimitIsPrintedAsItIsConfigured(t *testing.T) {
	for _, text := range []string{"100/s", "50/10s", "7000/h", "64 KiB/min", "5/2day", "3/250ms"} {
		if got := testrig.Value(dial.ParseRateLimit(text)).String(); got != text {
			t.Errorf("%s is printed as %s", text, got)
		}
	}
}

func TestThePacerNamesTheLimitThatHoldsABacklog(t *testing.T) {
	for name, c := range map[string]struct {
		limits   []string
		answered int
		want     string
	}{
		"a short window":            {[]string{"2/s", "5000/h"}, 1000, "2/s"},
		"a long window":             {[]string{"100/s", "20/h"}, 1000, "20/h"},
		"no limit is reached":       {[]string{"5000/h"}, 1000, ""},
		"the answers have stopped":  {[]string{"20/h"}, 5, ""},
		"a message waits for bytes": {[]string{"250B/h"}, 1000, "250 B/h"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				q, pacer := openPacer(t, c.limits...)
				fill(q, 1, 200, func() int { return 100 })
				ctx, cancel := context.WithCancel(t.Context())
				defer synctest.Wait()
				defer cancel()
				go func() {
					link := q.Attach(upstream, queue.LinkOptions{})
					defer pacer.Close(link)
					for left := c.answered; ctx.Err() == nil; {
						batch, _ := pacer.Take(ctx, link, plenty)
						batch = batch[:min(left, len(batch))]
						left -= len(batch)
						settleAll(pacer, link, batch)
					}
				}()
				time.Sleep(10 * time.Second)
				for range 100 {
					time.Sleep(170 * time.Millisecond)
					if got := pacer.LimitedBy(); got != (dial.RateLimit{}) && got.String() != c.want || got == (dial.RateLimit{}) && c.want != "" {
						t.Fatalf("it is limited by %+v, want %q", got, c.want)
					}
				}
			})
		})
	}
}
