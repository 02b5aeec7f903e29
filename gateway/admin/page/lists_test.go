package page_test

import (
	"fmt"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"layover/gateway/admin/api"
)

func lanesAreFoundOpenedAndPurged(t *testing.T, browser chromium) {
	s := startSite(t)
	p := openPage(t, browser, s.tokenLink())
	p.use("Pause: cloud")
	p.use("Pause it")
	p.see("#upstreams [data-state=paused]", "Resume")
	sensor := s.connect("sensor")
	for n := range 30 {
		sensor.publish(fmt.Sprintf("pump/%02d", n), fmt.Sprint("level ", n))
	}
	sensor.publish("debug/a", "x")
	sensor.publish("debug/b", "x")

	// The address has the whole view.
	p.use("Lanes")
	p.focus("Search lanes")
	p.press("pump")
	p.see(".pager", "1 to 25 of 30")
	p.pick("Sort", "name")
	p.use("Reverse")
	p.use("Next")
	p.see("#view tr:first-child", "pump/04")
	p.assert(`location.hash === "#view=lanes&search=pump&sort=name&reverse=true&page=2"`)
	p.do(chromedp.Reload())
	p.see(".pager", "26 to 30 of 30")
	p.assert(control("Search lanes") + `.value === "pump" && ` + control("Sort") + `.value === "name"`)
	p.fits()

	p.use("pump/03")
	p.see("#view .payload", "level 3")
	p.fits()
	p.assert(`history.back() ?? true`)
	p.see(".pager", "26 to 30 of 30")
	p.use("Purge pump/03")
	p.see("dialog", "Purge 1 message?")
	p.see("dialog .payload", "level 3")
	p.use("Purge")
	p.await(`document.activeElement.matches("tr") && document.activeElement.textContent.startsWith("pump/02")`)

	p.use("Purge by topic or age…")
	p.focus("age")
	p.press("soon" + kb.Enter)
	p.see("dialog .error", "not an age")
	p.paste("7d")
	p.press(kb.Enter)
	p.see("dialog .error", "no waiting message matches")
	p.paste(" ")
	p.focus("topic")
	p.press("debug/#" + kb.Enter)
	p.see("dialog", "Purge 2 messages?")
	sensor.publish("debug/c", "after the preview")
	p.use("Purge")
	p.see("#toast", "Purged 2 messages")

	p.use("Overview")
	p.use("Resume: cloud")
	s.awaitDelivery("debug/c", "after the preview")
	s.Await("the rest to be delivered", func(status api.Status) bool { return status.Delivered == 30 && status.Dropped["purged"] == 3 })
}

func devicesAndSessionsAreListed(t *testing.T, browser chromium) {
	s := startSite(t)
	s.leaveSession("historian", "tank/#")
	for n := range 26 {
		s.connect(fmt.Sprintf("meter-%02d", n))
	}
	s.connect("sensor").publish("tank/level", "for the historian")

	p := openPage(t, browser.at(phone), s.tokenLink()+"&view=devices")
	p.see(".pager", "1 to 25 of 27")
	p.pick("Sort", "published")
	p.see("#view tr:first-child", "sensor")
	p.focus("Search devices")
	p.press("meter-2")
	p.rows("#view", 6)
	p.fits()

	p.use("Sessions")
	p.see("#view tr:first-child", "historian away")
	p.fits()
	p.use("historian")
	p.see("#view", "tank/#")
	p.use("Purge historian")
	p.see("dialog .payload", "for the historian")
	p.use("Purge")
	p.see("#view .facts", "Waiting0")

	p.expectInConsole("status of 409")
	s.Configure("nonsense = true")
	p.use("Reload the configuration…")
	p.use("Reload")
	p.see("dialog .error", "nonsense")
}
