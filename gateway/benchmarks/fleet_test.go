package benchmarks

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/chromedp/cdproto/cdp"
	"github.com/chromedp/cdproto/network"
	"github.com/chromedp/chromedp"

	"layover/gateway/uplink"
	"layover/gateway/uplink/layover"
	"layover/internal/link"
	"layover/internal/problem"
	"layover/internal/testrig"
	"layover/internal/testrig/browsertest"
	"layover/internal/testrig/gatewaytest"
	"layover/internal/testrig/mqtttest"
	"layover/mqtt/wire"
	"layover/queue"
)

// BenchmarkFleet times an office's answers about 1,000 sites, each the slowest of ten. Every site has reported, and every
// tenth has two problems. Half are away, with a command waiting.
func BenchmarkFleet(b *testing.B) {
	const sites = 1000
	office := gatewaytest.Start(b, "")
	operator := mqtttest.Dial(b, office.Addr, wire.V5)
	operator.Connect(wire.Connect{})
	operator.Subscribe(wire.Subscription{Filter: "sites/+/sensor/#", QoS: 1}) // or every site would be told to wait
	var running sync.WaitGroup
	defer running.Wait()
	staying, stop := context.WithCancel(b.Context())
	defer stop()
	leaving, leave := context.WithCancel(staying)
	defer leave()
	for n := range sites {
		running.Go(func() { reportingSite([]context.Context{staying, leaving}[n%2], office.Addr, n) })
	}
	mqtttest.Eventually(b, "the reports", func() bool { return strings.Count(office.Metrics(), "layover_site_build_info{") == sites })
	leave()
	mqtttest.Eventually(b, "half to leave", func() bool { return office.PollStatus().Sites.Connected == sites/2 })
	for n := 1; n < sites; n += 2 {
		operator.Publish(wire.Publish{Topic: fmt.Sprintf("sites/site-%d/cmd", n), Payload: []byte("reboot"), QoS: 1})
	}

	get := func(path string) string {
		response, err := http.Get("http://" + office.AdminAddr + path)
		testrig.Must(b, err)
		defer response.Body.Close()
		return string(testrig.Value(io.ReadAll(response.Body)))
	}
	slowest := func(unit, marker string, want int, answer func() string) {
		var most time.Duration
		before := cpuTime(office.PID())
		for range 10 {
			began := time.Now()
			text := answer()
			most = max(most, time.Since(began))
			if got := strings.Count(text, marker); got != want {
				b.Fatalf("%s: %q comes %d times", unit, marker, got)
			}
		}
		b.ReportMetric(most.Seconds()*1000, unit+"-ms")
		b.ReportMetric(milliseconds(cpuTime(office.PID())-before)/10, unit+"-office-cpu-ms")
	}
	b.ReportMetric(0, "ns/op")
	slowest("status", `"verdict"`, 1, func() string { return get("/api/v1/status") }) // for comparison
	slowest("sites", "\nsite-", sites, func() string { return office.Run("sites") })
	slowest("api-all", `"commands":1,`, sites/2, func() string { return get("/api/v1/sites") })
	slowest("api-page", `"prefix"`, 50, func() string { return get("/api/v1/sites?limit=50&search=site") })
	slowest("metrics", "\nlayover_site_level{", sites, office.Metrics)

	// From following the link, with an empty cache, until the rows are there.
	browser := browsertest.Start(b)
	slowest("fleet-view", "site-", 25, func() string {
		testrig.Value(chromedp.Call(browser, network.ClearBrowserCache, cdp.Empty{}))
		testrig.Must(b, chromedp.Do(browser, chromedp.Navigate("about:blank"), chromedp.Navigate("http://"+office.AdminAddr+"/#view=sites")))
		return testrig.Value(chromedp.Run(browser, chromedp.Evaluate[string](`new Promise(function look(done) {
			const names = [...document.querySelectorAll("#view a.name")].map((name) => name.innerText);
			names.length > 0 ? done(names.join()) : requestAnimationFrame(() => look(done));
		})`, chromedp.EvalAwaitPromise)))
	})
}

func reportingSite(ctx context.Context, office string, n int) {
	q := testrig.Value(queue.Open(queue.NewMemoryStore(), queue.Options{}))
	defer q.Close()
	status := link.Status{Verdict: "Healthy. Connected, and nothing is waiting.", Version: "1.12.3", MonthBytes: uint64(n) << 12}
	if n%10 == 0 {
		status.Severity, status.Pending = link.Warning, uint64(n)
		for i, code := range []problem.Code{problem.QueueFilling, problem.LaneStuck} {
			status.Problems[i] = link.ReportedProblem{Code: code, Upstream: "office", Message: problem.New(code, "As of now.").Message}
		}
	}
	testrig.Value(layover.New(layover.Options{
		Options: uplink.Options{Name: "office", Queue: q, URLs: []*url.URL{{Scheme: "layover", Host: office}}},
		Login:   layover.Login{HostName: fmt.Sprint("site-", n)}, Downlink: uplink.Downlink{Filters: []string{"cmd"}},
		Operator: uplink.Operator{Status: func(context.Context) (link.Status, bool) { return status, true }},
	})).Run(ctx)
}
