package page_test

import (
	"fmt"
	"testing"

	"github.com/chromedp/chromedp/kb"

	"layover/internal/testrig/mqtttest"
)

func anOutageAppearsAndEnds(t *testing.T, browser chromium) {
	s := startSite(t)
	sensor := s.connect("sensor")
	sensor.publish("tank/level", "first")
	p := openPages(t, browser, s.tokenLink())
	p.see("#headline", "Healthy")
	p.see("#devices", "sensor")
	p.see("#readout", "no outage")
	// Selected text is brought up to date like any other.
	const selectAll = `getSelection().selectAllChildren(document.body) ?? true`
	p.await(selectAll)

	s.link.Down()
	for i := range 37 {
		sensor.publish("tank/level", fmt.Sprint(i))
	}
	p.see("#headline", "Offline")
	p.see("#verdict-detail", "37 messages are waiting")
	p.see("#problems", "upstream-unreachable")
	p.see("#upstreams [data-state=offline]", "Waiting37")
	p.see("#lanes tr", "tank/level37")
	p.see("#readout", "a peak of 37 messages, and 1 outage")
	p.await(`document.querySelector("#chart .outage.offline").getBBox().width > 0 && document.title.startsWith("Offline")`)
	p.await(`getSelection().toString().includes("37 messages are waiting")`)

	p[0].tabTo("Messages waiting, over time. The arrow keys read it.")
	p[0].press(kb.End)
	p[0].see("#readout", "37 messages waiting")
	p[0].press(kb.Tab)

	p.await(selectAll)
	s.link.Up()
	s.Run("flush")
	p.see("#headline", "Healthy")
	p.see("#ledger", "Delivered38")
	p.see("#lanes", "Nothing is waiting")
	p.see("#pulse", "Live")
	// The band ends with the outage, and so falls behind the chart's newest point.
	p.await(`((band) => band.x + band.width < document.querySelector("#chart circle").cx.baseVal.value - 5)(document.querySelector("#chart .outage.offline").getBBox())`)
}

func itSaysWhenTheGatewayHasGone(t *testing.T, browser chromium) {
	s := startSite(t)
	p := openPage(t, browser, s.tokenLink())
	p.expectInConsole("net::ERR_")
	p.see("#pulse", "Live")

	s.Stop()
	p.see("#unreachable", "cannot reach the gateway")
	p.assert(`document.title.startsWith("No contact") && document.querySelector(".stale #board")`)

	s.Start()
	p.see("#pulse", "Live")
	p.see("#legend", "No record")
	p.assert(`!document.querySelector("#unreachable").checkVisibility()`)
}

func updatesLeaveTheOperatorAlone(t *testing.T, browser chromium) {
	s := startSite(t)
	sensor := s.connect("sensor")
	s.park(sensor, "one", "bad")
	s.park(sensor, "two", "bad")
	s.Run("pause")
	sensor.publish("small", "x")
	sensor.publish("large", "xxxxxxxxxxxxxxxx")
	p := openPage(t, browser, s.tokenLink())
	p.see("#lanes tbody tr:last-child", "small")
	p.see("#parked li", "two")

	// The focus stays on its message, and the selection on its text, while their rows move and their numbers grow.
	p.tabTo("Amend two")
	p.assert(`getSelection().selectAllChildren(document.querySelector("#lanes tbody tr:last-child .name")) ?? true`)
	for range 30 {
		sensor.publish("small", "xxxxxxxx")
	}
	s.Run("parked", "retry", "--lane", "one")
	p.see("#lanes tbody tr:first-child", "small")
	p.await(`document.querySelectorAll("#parked li").length === 1`)
	p.assert(`getSelection().toString() === "small"`)
	if focused := p.focused(); focused != "Amend two" {
		t.Errorf("the focus went to %q", focused)
	}
	p.see("#lanes tr", "small31")

	p.press(kb.Enter)
	p.see("dialog", "Amend a parked message")
	p.paste("half a thoug")
	before := p.count("/parked?")
	s.Run("resume")
	p.await(`document.querySelectorAll("#parked li").length === 2`)
	mqtttest.Eventually(t, "the list to be read again", func() bool { return p.count("/parked?") > before })
	p.press("ht")
	p.assert(`document.activeElement.value === "half a thought"`)

	// Escape asks first, however often it is pressed.
	for range 2 {
		p.press(kb.Escape)
		p.see("dialog", "Discard your edit?")
		p.press(kb.Escape)
		p.await(`document.activeElement.value === "half a thought"`)
	}
	p.press(kb.Escape)
	p.use("Discard the edit")
	p.await(`!document.querySelector("dialog[open]") && document.activeElement.ariaLabel === "Amend two"`)
}

func aDayOfHistoryFitsTheChart(t *testing.T, browser chromium) {
	s := startSite(t)
	p := openPage(t, browser.at(phone), s.plainLink())
	p.see("#pulse", "Live")
	// No test can wait a day, so the gateway's answer is given a past.
	p.assert(`(() => {
		const real = fetch, ago = (minutes) => new Date(Date.now() - minutes * 60000).toISOString();
		window.fetch = (url, options) => !url.includes("history") ? real(url, options) : Response.json({
			time: ago(0),
			points: Array.from({length: 720}, (_, i) => ({time: ago(1438 - 2 * i + 1), pending: i === 300 ? 2500000 : i, pending_bytes: i})),
			outages: [{upstream: "cloud", state: "offline", from: ago(900), to: ago(800)}, {upstream: "other", state: "offline", from: ago(890), to: ago(780)},
				{upstream: "", state: "stopped", from: ago(400), to: ago(399)}],
		});
		return document.dispatchEvent(new Event("visibilitychange"));
	})()`)
	p.see("#readout", "a peak of 2,500,000 messages, and 1 outage, 2h")
	p.assert(`document.querySelectorAll("#chart .line").length === 2`)
	p.assert(`((svg) => [...svg.querySelectorAll("path, rect, text")].map((e) => e.getBBox()).every((box) =>
		box.x >= 0 && box.y >= 0 && box.x + box.width <= svg.clientWidth))(document.querySelector("#chart"))`)
	p.choose("2 h")
	p.see("#readout", "a peak of 719 messages, and no outage")
}
