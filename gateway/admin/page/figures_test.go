package page_test

import (
	"fmt"
	"strings"
	"testing"

	"layover/gateway/admin/api"
	"layover/internal/testrig/gatewaytest"
	"layover/internal/testrig/mqtttest"
	"layover/mqtt/wire"
)

// peaks is an expression for how often the chart's line rises well above zero and comes down again.
const peaks = `((svg) => {
	const ys = [...svg.querySelectorAll(".line")].flatMap((line) => line.getAttribute("d").slice(1).split("L")).map((point) => point.split(",")[1]);
	const high = ys.map((y) => y < Math.max(...ys) - 20);
	return high.filter((is, i) => is && high[i + 1] === false).length;
})(document.querySelector("#chart"))`

// secondsOffline is an expression for the length of the outage, as the upstream's card gives it.
const secondsOffline = `(([, minutes = 0, seconds]) => 60 * minutes + +seconds)(document.querySelector("#upstreams").textContent.match(/not connected for (?:(\d+)m\s)?(\d+)s/))`

func outagesOutliveTriesKillsAndRestarts(t *testing.T, browser chromium) {
	s := startSite(t)
	s.connect("sensor").publishMany("tank", 1)
	p := openPages(t, browser, s.tokenLink())
	p.expectInConsole("net::ERR_")
	p.see("#ledger", "Delivered1")
	cut := func(backlog int) {
		s.link.Down()
		s.connect("sensor").publishMany("tank", backlog)
		p.see("#upstreams [data-state=offline]", fmt.Sprint("Waiting", backlog))
	}
	restore := func() {
		s.link.Up()
		s.Run("flush")
		p.see("#headline", "Healthy")
		p.see("#upstreams", "Drained")
	}
	cut(30)
	restore()
	cut(60)

	before := evaluate[int](p[0], secondsOffline)
	stillOffline := func() {
		for _, tab := range p {
			tab.see("#pulse", "Live")
			tab.assert(fmt.Sprint(secondsOffline, " >= ", before-2)) // the tabs poll at different moments
			tab.see("#upstreams [data-state=offline]", "last delivery")
			tab.see("#readout", "a peak of 60 messages, and 2 outages")
		}
	}
	for _, tab := range p {
		tab.use("Try now: cloud")
		tab.see("#toast", "Trying cloud now")
	}
	stillOffline()

	s.Kill()
	p.see("#pulse", "No contact")
	s.Start()
	p.see("#legend", "No record")
	stillOffline()
	p.await(`/Room left(\d[\d,]* days|over 2 years)/.test(document.querySelector("#upstreams").textContent)`)

	restore()
	p.await(peaks + " === 2")
	s.Stop()
	s.Start()
	fresh := openPage(t, browser, s.tokenLink())
	fresh.see("#readout", "a peak of 60 messages, and 2 outages")
	fresh.assert(peaks + " === 2")
}

func twoOutagesAreBothInTheVerdict(t *testing.T, browser chromium) {
	s := startSite(t, gatewaytest.Upstream("mqtt://"+mqtttest.FreeAddr(t), `name = "backup"`),
		"[[route]]\ntopic = 'a'\nupstream = 'cloud'\n[[route]]\ntopic = '#'\nupstream = 'backup'")
	s.link.Down()
	sensor := s.connect("sensor")
	sensor.publishMany("a", 10)
	sensor.publishMany("b", 25)
	p := openPages(t, browser, s.tokenLink())
	p.await(`document.querySelectorAll("#chart .outage.offline").length === 2`)
	p.await(`((text) => text.includes('"cloud"') && text.includes('"backup"') && text.includes("35 messages"))(
		document.querySelector("#headline").textContent + document.querySelector("#verdict-detail").textContent)`)
	// The two overlap, and so count once.
	p.see("#readout", "and 1 outage,")
}

func figuresAgreeWithTheVerdict(t *testing.T, browser chromium) {
	s := startSite(t, `rate_limit = ["100/h"]`, "[queue]\nmax_size = '4MiB'")
	sensor := s.connect("sensor")
	sensor.publishMany("tank", 50)
	p := openPages(t, browser, s.tokenLink())
	p.see("#upstreams [data-state=idle]", "Delivering0/s")

	sensor.publishMany("tank", 100)
	p.see("#upstreams [data-state=limited]", "held to the rate limit")
	p.await(`!/stalled/i.test(document.querySelector("#board").textContent)`)

	big := wire.Publish{Topic: "camera", Payload: []byte(strings.Repeat("x", 64<<10)), QoS: 1}
	mqtttest.Eventually(t, "a refusal", func() bool { return sensor.client.Publish(big) == wire.QuotaExceeded })
	s.Await("a full queue", func(status api.Status) bool { return status.Upstreams[0].Full })
	p.see("#upstreams", "Room leftFull")
	p.see("#ledger", "No room left")
	p.await(`document.querySelector("#ledger progress").position === 1`)
}

// An office's link gathers messages for its batch_delay, and they count as in flight meanwhile.
func messagesInFlightAreNoBacklog(t *testing.T, browser chromium) {
	boat := startSite(t).startBoat("boat", `batch_delay = "5m"`)
	boat.connect("sensor").publishMany("tank", 5)
	p := openPages(t, browser, boat.tokenLink())
	p.see("#upstreams", "Waiting5")
	p.see("#upstreams [data-state=delivering]", "Keeping up")
}

func trafficIsRanked(t *testing.T, browser chromium) {
	s := startSite(t, `data_cap = "500MiB/month"`)
	s.connect("camera<b>").publish("frame"+markup, strings.Repeat("x", 9000))
	s.connect("sensor").publishMany("tank", 20)
	p := openPages(t, browser, s.plainLink()+"#view=top")
	for _, tab := range p {
		tab.use("Billing month")
		tab.see("[data-direction=sent] .facts", "Messages21")
		tab.see("[data-direction=sent] tr:first-child", "frame"+markup)
		tab.see("[data-direction=sent] tr:first-child", "camera<b>")
		tab.see("[data-direction=published] tr", "tank20")
		tab.assert(noMarkup + ` && location.hash === "#view=top&window=month"`)
		tab.fits()
	}
}
