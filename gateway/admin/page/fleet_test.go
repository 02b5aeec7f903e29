package page_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/chromedp/chromedp/kb"

	"layover/gateway/admin/api"
	"layover/internal/linksim"
	"layover/internal/testrig"
	"layover/internal/testrig/gatewaytest"
	"layover/internal/testrig/mqtttest"
	"layover/mqtt/wire"
)

// startBoat starts a site whose office is s, and which takes commands on cmd/#. config follows its upstream's lines.
func (s *site) startBoat(name string, config ...string) *site {
	s.t.Helper()
	boat := &site{t: s.t, link: testrig.Value(linksim.Start(s.Addr, linksim.Options{}))}
	s.t.Cleanup(boat.link.Close)
	boat.Gateway = gatewaytest.Start(s.t, gatewaytest.Upstream("layover://"+name+"@"+boat.link.Addr(), `name = "office"`), strings.Join(config, "\n"),
		"[[route]]\ntopic = 'cmd/#'\ndirection = 'down'\nupstream = 'office'\n[[route]]\ntopic = '#'\nupstream = 'office'")
	boat.Await("the link", func(status api.Status) bool { return status.Upstreams[0].Connected })
	return boat
}

func theFleetIsListedWorstFirst(t *testing.T, browser chromium) {
	office := startSite(t)
	calm := office.startBoat("calm")
	office.startBoat("troubled", gatewaytest.Upstream("mqtt://"+mqtttest.FreeAddr(t), `name = "historian"`))
	subscriber := calm.connect("pump")
	subscriber.client.Subscribe(wire.Subscription{Filter: "cmd/pump", QoS: 0})

	p := openPage(t, browser, office.tokenLink())
	p.use("Sites")
	p.see("#view tr:first-child", `"historian"`)
	p.see("#view tr:last-child", "calm healthy")
	p.fits()
	p.focus("Search sites and problems")
	p.press("CAL")
	p.rows("#view", 1)
	p.use("calm")
	p.see("#contacts tr", "connected")

	operator := office.connect("operator")
	operator.publish("sites/calm/cmd/pump", "on")
	operator.publish("sites/calm/cmd/nobody", "on")
	p.see("#commands li", "cmd/pump reached a subscriber")
	p.see("#commands li", "cmd/nobody nobody heard it")

	calm.link.Down()
	p.await(`/Last heard\d.* ago/.test(document.querySelector(".report").textContent)`)
	operator.publish("sites/calm/cmd/late", markup)
	p.use("Cancel sites/calm/cmd/late")
	p.see("dialog .payload", markup)
	p.use("Cancel it")
	p.see("#commands li", "cmd/late cancelled")
	p.assert(noMarkup)
	p.fits()

	// What is published while the dialog is open was not shown, and stays.
	operator.publish("sites/calm/cmd/shown", "1")
	operator.publish("sites/calm/cmd/shown", "2")
	p.use("Cancel all 2…")
	operator.publish("sites/calm/cmd/unseen", "3")
	p.use("Cancel them")
	p.see("#toast", "Cancelled 2 commands")
	p.see("#commands li", "cmd/unseen waiting")

	// A site that is away is shown by its last report.
	p.expectInConsole("status of 503")
	p.assert(`location.hash = "site=calm"`)
	p.see("#view .error", "calm")
	p.see("#view .report", "last report")
	p.see("#pulse", "Not live")
}

func aSiteIsOpenedThroughItsLink(t *testing.T, browser chromium) {
	office := startSite(t)
	dead := gatewaytest.Upstream("mqtt://"+mqtttest.FreeAddr(t), `name = "historian"`) + "\n[[route]]\ntopic = 'log/#'\nupstream = 'historian'"
	managed, closed := office.startBoat("managed", "manage = true", dead), office.startBoat("closed", dead)
	for _, boat := range []*site{managed, closed} {
		boat.connect("sensor"+markup).publish("log/"+markup, "a secret")
	}

	p := openPage(t, browser, office.tokenLink()+"&view=site&name=managed")
	p.see(".report", "can be managed from here")
	p.use("Open through the link")
	p.see("#remote", "Site managed")
	p.see("#upstreams", "historian")
	p.see("#pulse", "As of")
	// The office is polled, and the site is not.
	polls := p.count("/v1/status")
	mqtttest.Eventually(t, "more polls", func() bool { return p.count("/v1/status") > polls+3 })
	if calls := p.count("/site/managed/"); calls != 1 {
		t.Errorf("the overview made %d calls through the link", calls)
	}
	p.use("Load the chart")
	p.see("#readout", "In the last")
	p.use("Devices")
	p.focus("Search devices")
	p.press("sensor" + kb.Enter)
	p.see("#view tr", "sensor"+markup)
	p.use("Lanes")
	p.use("Purge log/" + markup)
	p.see("dialog", "Purge 1 message at managed?")
	p.see("dialog .payload", "a secret")
	p.use("Purge")
	p.see("#view", "Nothing is waiting")
	p.assert(noMarkup)
	p.fits()

	p.expectInConsole("status of 403")
	p.assert(`location.hash = "site=closed&view=lanes"`)
	p.see("#remote", "need manage = true")
	p.use("Purge log/" + markup)
	p.see("#toast", "manage")
	if got := fmt.Sprint(managed.Status().Dropped, closed.Status().Dropped, office.Status().Dropped); got != "map[purged:1] map[] map[]" {
		t.Errorf("the drops are %s", got)
	}
}
