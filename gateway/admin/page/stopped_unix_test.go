//go:build unix

package page_test

import (
	"syscall"
	"testing"

	"layover/internal/testrig"
)

// A stopped process keeps its connections open, so no call fails.
func aStoppedProcessIsNotLive(t *testing.T, browser chromium) {
	s := startSite(t)
	p := openPages(t, browser, s.tokenLink())
	p.see("#pulse", "Live")
	// The page must say so before any call has timed out, which would read "No contact".
	p.await(`((pulse) => new MutationObserver(() => window.noticed ||= pulse.textContent.startsWith("No answer"))
		.observe(pulse, {subtree: true, characterData: true}) ?? true)(document.querySelector("#pulse"))`)
	testrig.Must(t, syscall.Kill(s.PID(), syscall.SIGSTOP))
	p.await(`window.noticed && document.querySelector(".stale #board") && document.title.startsWith("No ")`)
	testrig.Must(t, syscall.Kill(s.PID(), syscall.SIGCONT))
	p.see("#pulse", "Live")
}
