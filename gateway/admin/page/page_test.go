package page_test

import (
	"context"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"

	"layover/gateway/admin/page"
)

// The scenarios share a browser, which is slow to start. Each has a gateway, and so an origin, of its own.
func TestInChromium(t *testing.T) {
	browser := startBrowser(t)
	for name, scenario := range map[string]func(*testing.T, context.Context, *site){
		"an outage appears and ends":               anOutageAppearsAndEnds,
		"it says when the gateway has gone":        itSaysWhenTheGatewayHasGone,
		"updates leave the operator alone":         updatesLeaveTheOperatorAlone,
		"a day of history fits the chart":          aDayOfHistoryFitsTheChart,
		"parked messages are mended by keyboard":   parkedMessagesAreMendedByKeyboard,
		"amending keeps every byte":                amendingKeepsEveryByte,
		"a long list is retried at once":           aLongListIsRetriedAtOnce,
		"the token leaves the address bar":         theTokenLeavesTheAddressBar,
		"markup stays text":                        markupStaysText,
		"another site can neither read nor change": anotherSiteCanNeitherReadNorChange,
		"it works behind a proxy":                  itWorksBehindAProxy,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			scenario(t, browser, startSite(t))
		})
	}
}

func fetch(method, path, etag string) *httptest.ResponseRecorder {
	request, answer := httptest.NewRequest(method, path, nil), httptest.NewRecorder()
	request.Header.Set("If-None-Match", etag)
	page.Handler().ServeHTTP(answer, request)
	return answer
}

func TestEveryFileHasATypeAPolicyAndATag(t *testing.T) {
	files, err := os.ReadDir("static")
	if err != nil {
		t.Fatal(err)
	}
	for _, file := range files {
		path := "/" + file.Name()
		answer := fetch(http.MethodGet, path, "")
		header := answer.Header()
		if answer.Code != http.StatusOK || header.Get("Content-Type") == "" || !strings.HasPrefix(header.Get("Content-Security-Policy"), "default-src 'none';") {
			t.Errorf("%s: %d, %v", path, answer.Code, header)
		}
		if again := fetch(http.MethodGet, path, header.Get("ETag")); again.Code != http.StatusNotModified {
			t.Errorf("%s, asked for again: %d", path, again.Code)
		}
	}
}

func TestNothingElseIsServed(t *testing.T) {
	for _, path := range []string{"/static/main.js", "/../page.go", "/missing.js", "/.", "//"} {
		if answer := fetch(http.MethodGet, path, ""); answer.Code != http.StatusNotFound {
			t.Errorf("%s: %d", path, answer.Code)
		}
	}
	if answer := fetch(http.MethodPost, "/", ""); answer.Code != http.StatusMethodNotAllowed {
		t.Errorf("POST: %d", answer.Code)
	}
}
