package page_test

import (
	"context"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
)

func parkedMessagesAreMendedByKeyboard(t *testing.T, browser context.Context, s *site) {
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
	p.await(`document.activeElement.id === "parked-title"`)

	// Discard asks, and the answer that is nearest to hand is no.
	p.choose("Discard discard")
	p.see("dialog", "Discard this message?")
	p.press(kb.Enter)
	p.await(`!document.querySelector("dialog[open]")`)
	if parked := s.Status().Parked; parked != 2 || p.count("/discard") != 0 {
		t.Fatalf("after a no, %d are parked", parked)
	}
	p.choose("Discard discard")
	p.choose("Discard")
	p.see("#ledger", "discarded1")

	s.lenient.Store(true)
	p.choose("Retry retry")
	s.awaitDelivery("retry", "bad")
	p.see("#parked", "None.")
	for _, arrival := range s.cloud.Accepted() {
		if arrival.Topic == "discard" || arrival.Topic == "amend" {
			t.Errorf("the cloud got %q", arrival.Topic)
		}
	}
}

func amendingKeepsEveryByte(t *testing.T, browser context.Context, s *site) {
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
		p.choose("Amend " + c.name + "/bad")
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

func aLongListIsRetriedAtOnce(t *testing.T, browser context.Context, s *site) {
	sensor := s.connect("sensor")
	topics := []string{"a", "b", "c", "d", "e", "f"}
	for _, topic := range topics {
		s.park(sensor, topic, "bad")
	}
	sensor.publish("forbidden", "x")
	p := openPage(t, browser, s.tokenLink())
	p.await(`document.querySelectorAll("#parked li").length === 5`)
	p.choose("Show more")
	p.await(`document.querySelectorAll("#parked li").length === 6`)
	// The button is away for the moment in which the stuck lane is being tried.
	p.await(`document.querySelector("#upstreams button").click() ?? true`)
	p.see("#toast", "Trying cloud now")

	s.Run("pause")
	s.lenient.Store(true)
	p.choose("Retry all 6 messages")
	p.see("#upstreams [data-state=paused]", "Waiting7")
	p.choose("Resume")
	for _, topic := range topics {
		s.awaitDelivery(topic, "bad")
	}
}
