package page_test

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"layover/gateway/admin/api"
	"layover/internal/testrig"
	"layover/internal/testrig/gatewaytest"
	"layover/internal/testrig/mqtttest"
)

var screenshots = flag.String("screenshots", "", "save a picture of each view in this `directory`")

// TestScreenshots saves each view of a busy office, at both widths, light and dark.
func TestScreenshots(t *testing.T) {
	if *screenshots == "" {
		t.Skip("it is for looking at: run it with -screenshots DIR")
	}
	browser := startBrowser(t)
	office := startSite(t, `data_cap = "500MiB/month"`)
	office.startBoat("kestrel", "manage = true", gatewaytest.Upstream("mqtt://"+mqtttest.FreeAddr(t), `name = "historian"`)).connect("gps").publishMany("position", 40)
	office.startBoat("osprey").connect("gps").publishMany("position", 9)
	office.connect("operator").publish("sites/osprey/cmd/horn", "on")
	office.startBoat("petrel").link.Down()
	office.leaveSession("historian", "plant/#")
	sensor := office.connect("plant-meter")
	sensor.publish("sites/petrel/cmd/pump", `{"run":true}`)
	office.parkMany(sensor, "plant/camera", 2)
	office.park(sensor, "plant/"+strings.Repeat("long", 1250), "bad")
	sensor.publish("crew/forbidden", "x")
	office.Await("a stuck lane", func(status api.Status) bool { return status.WaitingLanes > 0 })
	office.link.Down()
	for n := range 28 {
		sensor.publishMany(fmt.Sprintf("plant/pump-%02d/pressure", n), 1+n%7)
	}

	p := openPage(t, browser, office.tokenLink())
	p.see("#upstreams", "offline")
	for _, view := range []struct{ name, address, text, button string }{
		{"overview", "", "Biggest lanes", ""},
		{"pause", "", "Biggest lanes", "Pause: cloud"},
		{"lanes", "view=lanes", "1 to 25", ""},
		{"purge", "view=lanes", "1 to 25", "Purge by topic or age…"},
		{"lane", "view=lane&name=plant/pump-03/pressure", "In flight", ""},
		{"parked", "view=parked", "rejected", ""},
		{"discard", "view=parked", "rejected", "Discard all 3…"},
		{"devices", "view=devices", "plant-meter", ""},
		{"sessions", "view=sessions", "away", ""},
		{"session", "view=session&name=historian", "plant/#", ""},
		{"top", "view=top", "Published here", ""},
		{"sites", "view=sites", "petrel", ""},
		{"site", "view=site&name=petrel", "cmd/pump", ""},
		{"remote", "site=kestrel", "Load the chart", ""},
	} {
		p.assert(script("(location.hash = %s, true)", view.address))
		p.await(script("document.querySelector('main').innerText.includes(%s)", view.text))
		if view.button != "" {
			p.use(view.button)
			p.await(`document.querySelector("dialog[open]")`)
		}
		for _, width := range []int64{desktop, phone} {
			p.do(chromedp.EmulateViewport(width, 800))
			for _, scheme := range []string{"light", "dark"} {
				testrig.Value(chromedp.Call(p.ctx, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{
					Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: scheme}},
				}))
				picture := testrig.Value(chromedp.Run(p.ctx, chromedp.FullScreenshot(100)))
				testrig.Must(t, os.WriteFile(filepath.Join(*screenshots, fmt.Sprintf("%s-%d-%s.png", view.name, width, scheme)), picture, 0o600))
			}
			p.fits()
		}
		p.press(kb.Escape)
	}
}

// TestScreenshotForTheReadme saves page.png, for the docs folder. It takes a minute of real traffic and outages.
func TestScreenshotForTheReadme(t *testing.T) {
	if *screenshots == "" {
		t.Skip("it is for looking at: run it with -screenshots DIR")
	}
	browser, s := startBrowser(t), startSite(t, `data_cap = "5GiB/month"`, "[queue]\nmax_size = '8GiB'")
	sensor := s.connect("engine-room")
	s.park(sensor, "ship/engine/exhaust", `{"celsius":"bad reading"}`)
	for i, seconds := range []time.Duration{5, 22, 12, 16} {
		if i%2 == 1 {
			s.link.Down()
		} else {
			s.link.Up()
			s.Run("flush")
		}
		for end := time.Now().Add(seconds * time.Second); time.Now().Before(end); time.Sleep(25 * time.Millisecond) {
			sensor.publish(fmt.Sprint("ship/tank/", time.Now().Nanosecond()%12), `{"litres":1843.5,"celsius":11.2}`)
		}
	}
	p := openPage(t, browser.at(1200), s.tokenLink())
	p.do(chromedp.EmulateViewport(1200, 1044))
	p.see("#parked .payload", "celsius")
	p.see("#readout", "2 outages")
	p.see("#pulse", "Live")
	testrig.Must(t, os.WriteFile(filepath.Join(*screenshots, "page.png"), testrig.Value(chromedp.Run(p.ctx, chromedp.CaptureScreenshot())), 0o600))
}
