package page_test

import (
	"context"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
)

func theTokenLeavesTheAddressBar(t *testing.T, browser context.Context, s *site) {
	s.park(s.connect("sensor"), "tank", "bad secret")

	p := openPage(t, browser, s.plainLink())
	p.expectInConsole("status of 401")
	p.see("#parked", "layover page")
	p.see("#devices", "sensor")
	p.assert(`!document.body.textContent.includes("secret")`)

	p.do(chromedp.Evaluate[chromedp.Void](`location.hash = "token=stale"`))
	p.see("#toast", "does not accept that token")
	p.see("#unlock", "Read-only")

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
func itWorksBehindAProxy(t *testing.T, browser context.Context, s *site) {
	s.park(s.connect("sensor"), "tank", "bad secret")
	gateway := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: s.AdminAddr})
	gateway.ErrorLog = log.New(io.Discard, "", 0) // a reload breaks off requests
	proxy := httptest.NewServer(gateway)
	t.Cleanup(proxy.Close)

	p := openPage(t, browser, strings.Replace(s.tokenLink(), s.plainLink(), proxy.URL+"/", 1))
	p.expectInConsole("status of 401")
	p.see("#parked", "bad secret")
	p.assert(`location.hash === ""`)

	// Another tab has the cookie, which opens the files, but not the token.
	second := openPage(t, browser, proxy.URL+"/")
	second.expectInConsole("status of 401")
	second.see("#unreachable", "needs its token")
	second.choose("Read-only · Unlock")
	second.paste(s.tokenLink())
	second.press(kb.Enter)
	second.see("#devices", "sensor")
}

func markupStaysText(t *testing.T, browser context.Context, s *site) {
	const markup = `"'><img src=x onerror=window.ran=1><script>window.ran=1</script></textarea><b>&amp;`
	long := strings.Repeat("W", 2000)
	sensor := s.connect("id" + markup)
	s.connect("mirror\u202etxt" + long[:200])
	s.park(sensor, "topic"+markup+long, "bad"+markup)
	sensor.publish("lane"+markup+long+"forbidden", "x")

	p := openPage(t, browser, s.tokenLink())
	p.do(chromedp.EmulateViewport(320, 640))
	p.see("#devices", "id"+markup)
	p.see("#devices", `mirror\u202etxt`)
	p.see("#parked .name", "topic"+markup)
	p.see("#parked .payload", "bad"+markup)
	p.see("#lanes .stuck", "lane"+markup)
	p.see("#lanes table", "lane"+markup)
	p.choose("Discard topic" + markup + long)
	p.see("dialog", "topic"+markup)
	p.press(kb.Escape)
	p.choose("Amend topic" + markup + long)
	p.await(script("document.activeElement.value === %s", "bad"+markup))
	p.assert(`!window.ran && !document.querySelector("body script, body b, img[onerror]")`)
	p.assert(`document.documentElement.scrollWidth <= 320`)

	// Were a script ever to try, the browser would refuse.
	p.expectInConsole("TrustedHTML")
	p.assert(`(() => { try { document.body.innerHTML = "<b>" } catch { return true } })()`)
}

func anotherSiteCanNeitherReadNorChange(t *testing.T, browser context.Context, s *site) {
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
