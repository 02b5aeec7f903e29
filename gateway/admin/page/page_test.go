package page_test

import (
	"io/fs"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"

	"layover/gateway/admin/page"
	"layover/internal/testrig"
)

type scenario func(*testing.T, chromium)

// atBothWidths is for a scenario that acts. One that only watches opens a tab of each width.
func atBothWidths(run scenario) scenario {
	return func(t *testing.T, browser chromium) {
		t.Run("desktop", func(t *testing.T) { run(t, browser.at(desktop)) })
		t.Run("phone", func(t *testing.T) { run(t, browser.at(phone)) })
	}
}

// The scenarios share a browser, which is slow to start. Each has a gateway, and so an origin, of its own. They mostly
// wait, so more of them run at once than t.Parallel would allow on a small machine.
func TestInChromium(t *testing.T) {
	browser := startBrowser(t)
	var running errgroup.Group
	running.SetLimit(4)
	for name, run := range map[string]scenario{
		"an outage appears and ends":                anOutageAppearsAndEnds,
		"it says when the gateway has gone":         itSaysWhenTheGatewayHasGone,
		"outages outlive tries, kills and restarts": outagesOutliveTriesKillsAndRestarts,
		"two outages are both in the verdict":       twoOutagesAreBothInTheVerdict,
		"figures agree with the verdict":            figuresAgreeWithTheVerdict,
		"messages in flight are no backlog":         messagesInFlightAreNoBacklog,
		"traffic is ranked":                         trafficIsRanked,
		"the fleet is listed worst first":           atBothWidths(theFleetIsListedWorstFirst),
		"a site is opened through its link":         atBothWidths(aSiteIsOpenedThroughItsLink),
		"a stopped process is not live":             aStoppedProcessIsNotLive,
		"updates leave the operator alone":          updatesLeaveTheOperatorAlone,
		"a day of history fits the chart":           aDayOfHistoryFitsTheChart,
		"parked messages are mended by keyboard":    parkedMessagesAreMendedByKeyboard,
		"amending keeps every byte":                 amendingKeepsEveryByte,
		"a double click retries one message":        atBothWidths(aDoubleClickRetriesOneMessage),
		"nothing can send to a removed upstream":    nothingCanSendToARemovedUpstream,
		"parked messages go in bulk":                atBothWidths(parkedMessagesGoInBulk),
		"lanes are found, opened and purged":        atBothWidths(lanesAreFoundOpenedAndPurged),
		"devices and sessions are listed":           devicesAndSessionsAreListed,
		"the token leaves the address bar":          theTokenLeavesTheAddressBar,
		"markup stays text":                         markupStaysText,
		"another site can neither read nor change":  anotherSiteCanNeitherReadNorChange,
		"it works behind nginx":                     itWorksBehindNginx,
	} {
		running.Go(func() error {
			t.Run(name, func(t *testing.T) { run(t, browser) })
			return nil
		})
	}
	testrig.Must(t, running.Wait())
}

func fetch(method, path, etag string) *httptest.ResponseRecorder {
	request, answer := httptest.NewRequest(method, path, nil), httptest.NewRecorder()
	request.Header.Set("If-None-Match", etag)
	page.Handler().ServeHTTP(answer, request)
	return answer
}

func TestEveryFileHasATypeAPolicyAndATag(t *testing.T) {
	static := os.DirFS("static")
	for _, file := range slices.Concat(testrig.Value(fs.Glob(static, "*.*")), testrig.Value(fs.Glob(static, "*/*"))) {
		path := "/" + file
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
	for _, path := range []string{"/static/main.js", "/../page.go", "/missing.js", "/views", "/.", "//"} {
		if answer := fetch(http.MethodGet, path, ""); answer.Code != http.StatusNotFound {
			t.Errorf("%s: %d", path, answer.Code)
		}
	}
	if answer := fetch(http.MethodPost, "/", ""); answer.Code != http.StatusMethodNotAllowed {
		t.Errorf("POST: %d", answer.Code)
	}
}
