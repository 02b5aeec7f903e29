package page_test

import (
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"layover/internal/testrig/gatewaytest"
)

func parkedMessagesAreMendedByKeyboard(t *testing.T, browser chromium) {
	s := startSite(t)
	sensor := s.connect("sensor")
	s.park(sensor, "amend", `{"level":"bad"}`)
	s.park(sensor, "discard", "bad")
	s.park(sensor, "retry", "bad")
	p := openPage(t, browser, s.tokenLink())
	p.expectInConsole("status of 400")
	p.see("#parked", `{"level":"bad"}`)
	p.see("#parked", "retry")

	p.choose("Amend amend")
	p.see("dialog", "15 bytes")
	p.press(kb.Enter, chromedp.ModifierCtrl)
	p.see("dialog .error", "nothing has changed")
	p.press("a", chromedp.ModifierCtrl)
	p.press(`{"level":7}`)
	p.tabTo("topic")
	p.press("tank/#" + kb.Enter)
	p.see("dialog .error", "bad topic")
	p.press(kb.Backspace + "level" + kb.Enter)
	s.awaitDelivery("tank/level", `{"level":7}`)
	p.see("#toast", "Amended")
	// The focus goes to the row that takes its place.
	p.await(`document.activeElement.matches("#parked li:first-child") && document.activeElement.textContent.startsWith("discard")`)

	// Discard asks, and the answer that is nearest to hand is no.
	p.choose("Discard discard")
	p.see("dialog", "Discard this message?")
	p.see("dialog .payload", "bad")
	p.await(`/id [0-9a-f]{16}-\d+/.test(document.querySelector("dialog[open]").textContent)`)
	p.press(kb.Enter)
	p.await(`!document.querySelector("dialog[open]")`)
	if parked := s.Status().Parked; parked != 2 {
		t.Fatalf("after a no, %d are parked", parked)
	}
	p.choose("Discard discard")
	p.see("dialog", "Discard this message?")
	p.choose("Discard")
	p.see("#ledger", "discarded1")

	s.lenient.Store(true)
	p.choose("Retry retry")
	s.awaitDelivery("retry", "bad")
	p.see("#parked", "None.")
	p.await(`document.activeElement.matches("#parked h2")`)
	for _, arrival := range s.cloud.Accepted() {
		if arrival.Topic == "discard" || arrival.Topic == "amend" {
			t.Errorf("the cloud got %q", arrival.Topic)
		}
	}
}

func amendingKeepsEveryByte(t *testing.T, browser chromium) {
	s := startSite(t)
	sensor := s.connect("sensor")
	var everyByte []byte
	for i := range 1024 {
		everyByte = append(everyByte, byte(i))
	}
	cases := []struct{ name, payload, typed, prefix string }{
		{"binary", string(everyByte), "fe ", "\xfe"},
		{"crlf", "one\r\ntwo\r", "41", "A"},
		{"bom", "\ufeffone", "41", "A"},
		{"text", "\n  é 😀\tend \n", "A", "A"},
		{"empty", "", "", ""},
	}
	for _, c := range cases {
		s.park(sensor, c.name+"/bad", c.payload)
	}
	p := openPage(t, browser, s.tokenLink())
	p.see("#parked", "hex 00 01 02 03")
	for _, c := range cases {
		p.see("#parked", c.name+"/bad")
		p.use("Amend " + c.name + "/bad")
		p.see("dialog", "Amend a parked message")
		p.press(c.typed)
		p.tabTo("format")
		p.press(kb.End)
		p.assert(`document.activeElement.value === "base64"`)
		if c.name == "binary" {
			p.press(kb.Home)
			p.see("dialog .error", "would change these bytes")
		}
		p.tabTo("topic")
		p.press(c.name + kb.Enter)
		s.awaitDelivery(c.name, c.prefix+c.payload)
		p.await(script(`!document.querySelector("#parked").textContent.includes(%s)`, c.name+"/bad"))
	}
}

func aDoubleClickRetriesOneMessage(t *testing.T, browser chromium) {
	s := startSite(t)
	sensor := s.connect("sensor")
	for _, topic := range []string{"a", "b", "c"} {
		s.park(sensor, topic, "bad")
	}
	s.lenient.Store(true)
	p := openPage(t, browser, s.tokenLink()+"&view=parked")
	at := p.centre("Retry a")
	p.do(chromedp.MouseClickXY(at[0], at[1]))
	p.rows("#view", 2)
	at = p.centre("Retry b") // the worst case, in which it has slid exactly under the pointer
	p.do(chromedp.MouseClickXY(at[0], at[1], chromedp.ClickCount(2)))
	// Nor does a second Enter reach the next row.
	p.use("Retry c")
	p.rows("#view", 1)
	p.press(kb.Enter)
	s.awaitDelivery("c", "bad")
	p.see("#view li", "b")
	if retries, parked := p.count("/parked/retry"), s.Status().Parked; retries != 2 || parked != 1 {
		t.Errorf("%d retries left %d parked", retries, parked)
	}
}

func nothingCanSendToARemovedUpstream(t *testing.T, browser chromium) {
	s := startSite(t)
	s.park(s.connect("sensor"), "tank", "bad")
	s.Configure(gatewaytest.Upstream(s.link.URL(), `name = "new"`))
	s.Reload()
	for _, p := range openPages(t, browser, s.tokenLink()) {
		p.expectInConsole("status of 409")
		p.see("#parked li", "Nothing can send it")
		p.use("Retry tank")
		p.see("#toast", `nothing can send to "cloud"`)
		p.rows("#parked", 1)
	}
}

func parkedMessagesGoInBulk(t *testing.T, browser chromium) {
	s := startSite(t)
	sensor := s.connect("sensor")
	s.parkMany(sensor, "pump", 30)
	s.parkMany(sensor, "tank", 3)
	p := openPage(t, browser, s.tokenLink())
	p.use("See all 33")
	p.see(".pager", "1 to 25 of 33")
	p.use("Next")
	p.rows("#view", 8)
	p.pick("Reason", "exhausted")
	p.see("#view", "No parked message matches")
	p.pick("Reason", "rejected")
	p.rows("#view", 25)

	// What is parked while the question is open was not shown, and stays.
	p.use("all in its lane")
	p.use("Discard all 30…")
	p.see("dialog", "Discard 30 messages?")
	p.see("dialog", "in the lane pump")
	p.see("dialog .payload", "bad 4")
	p.see("dialog", "and 25 more")
	p.fits()
	s.parkMany(sensor, "pump", 1)
	p.use("Discard")
	p.see("#toast", "Discarded 30 messages")
	p.rows("#view", 1)

	p.use("Show every lane")
	p.focus("Search topics, ids and errors")
	p.press("TANK")
	s.lenient.Store(true)
	p.use("Retry all 3…")
	p.see("dialog", "Retry 3 messages?")
	p.use("Retry")
	s.awaitDelivery("tank", "bad 2")
	if status := s.Status(); status.Parked != 1 || status.Dropped["discarded"] != 30 {
		t.Errorf("the ledger is %+v", status.Ledger)
	}
}
