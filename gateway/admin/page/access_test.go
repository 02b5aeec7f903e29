package page_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"layover/internal/testrig"
	"layover/internal/testrig/nginxtest"
)

// markup would run, or show as an element, if it were ever taken for HTML.
const markup = `"'><img src=x onerror=window.ran=1><script>window.ran=1</script></textarea><b>&amp;`

const noMarkup = `!window.ran && !document.querySelector("body script, body b, img[onerror]")`

func theTokenLeavesTheAddressBar(t *testing.T, browser chromium) {
	s := startSite(t)
	s.park(s.connect("sensor"), "tank", "bad secret")

	p := openPage(t, browser, s.plainLink())
	p.expectInConsole("status of 401")
	p.see("#parked", "layover page")
	p.see("#devices", "sensor")
	p.see("#unlock", "Read-only")
	p.assert(`!document.body.textContent.includes("secret")`)

	p.do(chromedp.Evaluate[chromedp.Void](`location.hash = "token=stale"`))
	p.see("#unlock", "Wrong token")

	p.choose("Retry tank")
	p.see("dialog", "sudo layover page")
	p.press("wrong" + kb.Enter)
	p.see("dialog .error", "not this gateway's token")
	p.paste(" " + s.tokenLink() + " ")
	p.press(kb.Enter)
	p.see("#parked", "bad secret")

	linked := openPage(t, browser, s.tokenLink())
	linked.see("#parked", "bad secret")
	linked.assert(script("location.href === %s", s.plainLink()))
	linked.do(chromedp.Reload())
	linked.see("#parked", "bad secret")
}

// Through a proxy, as beyond loopback, even the page's own files need the token.
func itWorksBehindNginx(t *testing.T, browser chromium) {
	s := startSite(t)
	proxy := nginxtest.StartTLSProxy(t, "/gateway/", s.plainLink())
	s.park(s.connect("sensor"), "tank", "bad secret")
	proxied := func() string { return strings.Replace(s.tokenLink(), s.plainLink(), proxy, 1) }

	p := openPage(t, browser, proxy)
	p.expectInConsole("status of 401", "status of 502")
	p.see("h1", "needs its token")
	p.assert(`fetch("api/v1/status").then((answer) => window.refusal = answer.status)`)
	p.await(`window.refusal === 401`)
	p.assert(`location.hash = "token=wrong"`)
	p.see("h1", "not this gateway's token")
	p.assert(script(`location.href = %s`, proxied()+"&view=parked"))
	p.see("#view", "bad secret")
	p.assert(`location.protocol === "https:" && location.hash === "#view=parked"`)

	// Another tab has the cookie, which opens the files, but not the token.
	second := openPage(t, browser.at(phone), proxy)
	second.expectInConsole("status of 401", "status of 502")
	second.see("#unreachable", "needs its token")

	// The token is changed, which ends the cookie too.
	s.Stop()
	testrig.Must(t, os.Remove(filepath.Join(s.DataDir, "admin.token")))
	s.Start()
	p.see("#unreachable", "not this gateway's token")
	p.use("Wrong token · Unlock")
	p.paste(proxied())
	p.press(kb.Enter)
	p.see("#pulse", "Live")
	p.assert(`(window.old = true, location.reload(), true)`)
	p.await(`!window.old`)
	p.use("Discard tank")
	p.use("Discard")
	p.see("#toast", "Discarded 1 message")
}

func markupStaysText(t *testing.T, browser chromium) {
	s := startSite(t)
	long, stacked := strings.Repeat("W", 5000), "z"+strings.Repeat("\u0301", 60)
	sensor := s.connect("id" + markup)
	s.connect("mirror\u202etxt" + long[:200])
	s.connect(stacked)
	s.park(sensor, "topic"+markup, "bad"+markup)
	s.park(sensor, "start"+long+"end", "bad")
	sensor.publish(markup+"forbidden", "x")
	sensor.publish(long+"forbidden", "x")

	p := openPage(t, browser.at(320), s.tokenLink())
	p.see("#devices", "id"+markup)
	p.see("#devices", `mirror\u202etxt`)
	p.see("#devices", "z\u0301\u0301\u0301\u0301…")
	p.see("#parked .name", "topic"+markup)
	p.see("#parked .name", "WWWend")
	p.see("#parked .payload", "bad"+markup)
	p.see("#lanes .stuck", markup)
	p.see("#lanes table", markup)
	p.see("#lanes table", "WWWforbidden")
	p.assert(`[...document.querySelectorAll("[data-row], .stuck li, .problems li")].every((row) => row.offsetHeight < 400)`)
	p.use("Discard topic" + markup)
	p.see("dialog", "bad"+markup)
	p.press(kb.Escape)
	p.use("Amend topic" + markup)
	p.await(script("document.activeElement.value === %s", "bad"+markup))
	p.assert(noMarkup)
	p.fits()

	// Were a script ever to try, the browser would refuse.
	p.expectInConsole("TrustedHTML")
	p.assert(`(() => { try { document.body.innerHTML = "<b>" } catch { return true } })()`)
}

func anotherSiteCanNeitherReadNorChange(t *testing.T, browser chromium) {
	s := startSite(t)
	s.park(s.connect("sensor"), "tank", "bad secret")
	p := openPage(t, browser, s.tokenLink())
	p.see("#parked", "bad secret")
	_, token, _ := strings.Cut(s.tokenLink(), "#token=")

	other := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprint(w, "<!doctype html><title>Another site</title><body>")
	}))
	defer other.Close()
	// To a browser the first is another origin of the same site, and the second another site.
	for _, origin := range []string{other.URL, strings.Replace(other.URL, "127.0.0.1", "localhost", 1)} {
		visitor := newTab(t, browser)
		visitor.do(chromedp.Navigate(origin))
		visitor.assert(`document.title === "Another site"`)
		got := evaluate[[]string](visitor, script(`(async (gateway, token) => {
			const got = [], api = gateway + "api/v1/", headers = {Authorization: "Bearer " + token};
			const attempt = (name, url, options) => fetch(url, options).then((answer) => answer.text()).then((text) => text && got.push(name), () => {});
			const add = (tag, properties) => new Promise((done) => {
				const element = Object.assign(document.createElement(tag), properties, {onload: () => done(element), onerror: () => done()});
				document.body.append(element);
			});
			await attempt("itself", location.href);
			for (const url of [gateway, gateway + "metrics", api + "status", api + "parked?payloads=true"]) {
				for (const options of [{}, {mode: "no-cors", credentials: "include"}, {headers}]) await attempt(url, url, options);
			}
			for (const [call, body] of [["parked/discard", '{"all":true}'], ["pause", "{}"]]) {
				for (const options of [{mode: "no-cors", credentials: "include"}, {headers}]) await attempt(call, api + call, {...options, method: "POST", body});
			}
			if (await add("img", {src: gateway + "icon.svg"})) got.push("an image");
			if (await add("script", {src: api + "status"})) got.push("a script");

			const frame = await add("iframe", {src: gateway, name: "frame"});
			const form = Object.assign(document.createElement("form"), {action: api + "pause", method: "POST", target: "frame"});
			document.body.append(form);
			await new Promise((done) => { frame.onload = done; form.submit(); });
			return got;
		})(%s, %s)`, s.plainLink(), token))
		if len(got) != 1 || got[0] != "itself" {
			t.Errorf("%s could read %q", origin, got)
		}
	}
	if status := s.Status(); status.Parked != 1 || status.Upstreams[0].Pause != "" {
		t.Errorf("another site changed something: %+v", status)
	}
}
