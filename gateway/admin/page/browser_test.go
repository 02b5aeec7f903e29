package page_test

import (
	"context"
	"encoding/json"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/chromedp/cdproto/input"
	"github.com/chromedp/cdproto/network"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"layover/internal/testrig/browsertest"
	"layover/internal/testrig/mqtttest"
)

// tab is a page in a real Chromium. It fails its test if the page asks another origin for anything, or if the
// console has an error that was not expected.
type tab struct {
	t   testing.TB
	ctx context.Context

	mutex    sync.Mutex
	requests []string
	console  []string
	expected []string
}

// chromium is a running browser, and the width at which it opens pages.
type chromium struct {
	ctx   context.Context
	width int64
}

const desktop, phone = 1280, 360

func (c chromium) at(width int64) chromium { return chromium{c.ctx, width} }

func startBrowser(t testing.TB) chromium { return chromium{browsertest.Start(t), desktop} }

// newTab is a tab that is not audited.
func newTab(t testing.TB, browser chromium) *tab {
	t.Helper()
	ctx, cancel := chromedp.NewContext(browser.ctx, chromedp.WithNewWindow(true))
	t.Cleanup(cancel)
	if err := chromedp.Do(ctx, chromedp.EmulateViewport(browser.width, 900)); err != nil {
		t.Fatal(err)
	}
	return &tab{t: t, ctx: ctx}
}

// openPage follows a link to the page, in a new tab.
func openPage(t testing.TB, browser chromium, link string) *tab {
	t.Helper()
	p := newTab(t, browser)
	listening, stop := context.WithCancel(p.ctx)
	if err := chromedp.Listen(listening, p.noteRequest); err != nil {
		t.Fatal(err)
	}
	messages := chromedp.Console(listening)
	var reading sync.WaitGroup
	reading.Go(func() {
		for message, err := range messages {
			if err != nil {
				return
			}
			p.console = append(p.console, message.Text)
		}
	})
	t.Cleanup(func() {
		if t.Failed() {
			text, _ := chromedp.Run(p.ctx, chromedp.Evaluate[string]("document.body.innerText"))
			t.Logf("the page says:\n%s", text)
		}
		stop()
		reading.Wait()
		p.audit(link)
	})
	p.do(chromedp.Navigate(link))
	return p
}

func (p *tab) noteRequest(event any) {
	if sent, ok := event.(*network.EventRequestWillBeSent); ok {
		p.mutex.Lock()
		defer p.mutex.Unlock()
		p.requests = append(p.requests, sent.Request.URL)
	}
}

// count is how many requests so far have had this in their URL.
func (p *tab) count(part string) int {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	return len(slices.DeleteFunc(slices.Clone(p.requests), func(url string) bool { return !strings.Contains(url, part) }))
}

// expectInConsole allows messages that have one of these in them.
func (p *tab) expectInConsole(parts ...string) { p.expected = append(p.expected, parts...) }

func (p *tab) audit(link string) {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	origin, fragment, _ := strings.Cut(link, "#")
	params, _ := url.ParseQuery(fragment)
	token, hasToken := params.Get("token"), params.Has("token")
	if len(p.requests) == 0 {
		p.t.Error("no request was seen, so none was checked")
	}
	for _, request := range p.requests {
		if !strings.HasPrefix(request, origin) || hasToken && strings.Contains(request, token) {
			p.t.Errorf("the page asked for %s", request)
		}
	}
	for _, message := range p.console {
		if !slices.ContainsFunc(p.expected, func(part string) bool { return strings.Contains(message, part) }) {
			p.t.Errorf("the console has: %s", message)
		}
	}
}

func (p *tab) do(steps ...chromedp.Action[chromedp.Void]) {
	p.t.Helper()
	ctx, cancel := context.WithTimeout(p.ctx, mqtttest.Patience)
	defer cancel()
	if err := chromedp.Do(ctx, steps...); err != nil {
		p.t.Fatal(err)
	}
}

// script puts each of args, as a literal, in the place of a %s.
func script(format string, args ...string) string {
	var literals []any
	for _, arg := range args {
		literal, _ := json.Marshal(arg)
		literals = append(literals, literal)
	}
	return fmt.Sprintf(format, literals...)
}

func evaluate[T any](p *tab, expression string) T {
	p.t.Helper()
	ctx, cancel := context.WithTimeout(p.ctx, mqtttest.Patience)
	defer cancel()
	value, err := chromedp.Run(ctx, chromedp.Evaluate[T](expression, chromedp.EvalAwaitPromise))
	if err != nil {
		p.t.Fatalf("%s: %v", expression, err)
	}
	return value
}

// await waits until an expression is truthy. It may throw meanwhile, as it does while a page loads.
func (p *tab) await(expression string) {
	p.t.Helper()
	mqtttest.Eventually(p.t, expression, func() bool {
		holds, err := chromedp.Run(p.ctx, chromedp.Evaluate[bool]("Boolean("+expression+")"))
		if !holds {
			time.Sleep(50 * time.Millisecond) // leaves the browser time to work
		}
		return err == nil && holds
	})
}

func (p *tab) assert(expression string) {
	p.t.Helper()
	if !evaluate[bool](p, "Boolean("+expression+")") {
		p.t.Errorf("this is false: %s", expression)
	}
}

// see waits until a visible element has a text.
func (p *tab) see(selector, text string) {
	p.t.Helper()
	p.await(script("[...document.querySelectorAll(%s)].some((e) => e.checkVisibility() && e.textContent.includes(%s))", selector, text))
}

// rows waits until there are so many rows in an element.
func (p *tab) rows(selector string, count int) {
	p.t.Helper()
	p.await(script("document.querySelectorAll(%s).length === ", selector+" [data-row]") + fmt.Sprint(count))
}

// control is an expression for the visible button, link or field with a label.
func control(label string) string {
	return script(`[...(document.querySelector("dialog:modal:focus-within") ?? document).querySelectorAll("button, a, input, select")]
		.find((e) => e.checkVisibility() && (e.ariaLabel ?? (e.name || e.firstChild?.textContent)) === %s)`, label)
}

// use waits for a control, and presses Enter on it. Unlike choose, it does not go there by the Tab key.
func (p *tab) use(label string) {
	p.t.Helper()
	p.focus(label)
	p.press(kb.Enter)
}

func (p *tab) focus(label string) {
	p.t.Helper()
	p.await(control(label) + ".focus() ?? true")
}

// pick chooses an option of the list with a label.
func (p *tab) pick(label, value string) {
	p.t.Helper()
	p.await(script(`((e) => (e.value = %s, e.dispatchEvent(new Event("change"))))(`, value) + control(label) + ")")
}

// centre scrolls to a control, and gives the place on the screen where it then is.
func (p *tab) centre(label string) [2]float64 {
	p.t.Helper()
	p.await(control(label) + `.scrollIntoView({block: "center"}) ?? true`)
	return evaluate[[2]float64](p, "((box) => [box.x + box.width / 2, box.y + box.height / 2])("+control(label)+".getBoundingClientRect())")
}

// fits checks that nothing makes the page scroll sideways.
func (p *tab) fits() {
	p.t.Helper()
	p.assert(`document.documentElement.scrollWidth <= innerWidth`)
}

// tabs are the same page at each width.
type tabs []*tab

func openPages(t *testing.T, browser chromium, link string) tabs {
	t.Helper()
	return tabs{openPage(t, browser.at(desktop), link), openPage(t, browser.at(phone), link)}
}

func (ps tabs) see(selector, text string) {
	for _, p := range ps {
		p.t.Helper()
		p.see(selector, text)
	}
}

func (ps tabs) await(expression string) {
	for _, p := range ps {
		p.t.Helper()
		p.await(expression)
	}
}

func (ps tabs) expectInConsole(parts ...string) {
	for _, p := range ps {
		p.expectInConsole(parts...)
	}
}

func (p *tab) press(key string, modifiers ...chromedp.Modifier) {
	p.t.Helper()
	p.do(chromedp.KeyEvent(key, chromedp.KeyModifiers(modifiers...)))
}

func (p *tab) focused() string {
	p.t.Helper()
	return evaluate[string](p, `((e) => e.ariaLabel ?? (e.name || e.textContent))(document.activeElement)`)
}

// tabTo presses Tab until the control with this label or name has the focus.
func (p *tab) tabTo(label string) {
	p.t.Helper()
	for range 80 {
		if p.focused() == label {
			return
		}
		p.press(kb.Tab)
	}
	p.t.Fatalf("the Tab key does not reach %q", label)
}

// choose activates a button by keyboard.
func (p *tab) choose(label string) {
	p.t.Helper()
	p.tabTo(label)
	p.press(kb.Enter)
}

// paste replaces what the focused field holds.
func (p *tab) paste(text string) {
	p.t.Helper()
	p.assert("document.activeElement.select() ?? true")
	if _, err := chromedp.Call(p.ctx, input.InsertText, input.InsertTextParams{Text: text}); err != nil {
		p.t.Fatal(err)
	}
}
