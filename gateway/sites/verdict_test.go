package sites

import (
	"strings"
	"testing"
	"time"

	"layover/gateway/admin/api"
	"layover/internal/problem"
)

func TestTheOfficesVerdict(t *testing.T) {
	now := time.Now()
	ago := func(d time.Duration) *time.Time { return new(now.Add(-d)) }
	healthy := &api.SiteReport{Verdict: api.Verdict{Level: api.OK, Text: "Healthy."}}
	calling := &api.SiteReport{Verdict: healthy.Verdict, DialEverySeconds: 900}
	full := &api.SiteReport{Verdict: api.Verdict{Level: api.Critical, Text: "Full."}, DialEverySeconds: 900}
	for _, c := range []struct {
		site        api.Site
		level       api.Level
		state, text string
	}{
		{api.Site{Invitation: api.InvitationUnused}, api.Notice, "invited", "not connected yet"},
		{api.Site{Connected: true, Report: healthy}, api.OK, "connected", "Healthy."},
		{api.Site{Connected: true}, api.OK, "connected", "no report"},
		{api.Site{Connected: true, Report: healthy, Waiting: problem.OfficeFull}, api.Warning, "connected", "office-full"},
		{api.Site{Connected: true, Report: full, Waiting: problem.OfficeFull}, api.Critical, "connected", "Full."},
		{api.Site{LastSeen: ago(time.Minute), Report: healthy}, api.Notice, "away", "Away for 1m 0s."},
		{api.Site{LastSeen: ago(14 * time.Minute), Report: calling, State: api.SiteBetweenCalls}, api.OK, "between calls", "15m 0s apart"},
		{api.Site{LastSeen: ago(31 * time.Minute), Report: calling}, api.Notice, "away", "Away for 31m"},
		{api.Site{LastSeen: ago(time.Minute), Report: full, State: api.SiteBetweenCalls}, api.Critical, "between calls", "It last said: Full."},
		{api.Site{LastSeen: ago(time.Hour), Report: calling, Silent: true}, api.Warning, "silent", "Silent for 1h 0m"},
		{api.Site{LastSeen: ago(time.Hour), Report: full, Silent: true}, api.Critical, "silent", "It last said: Full."},
	} {
		judge(&c.site, now)
		if got := c.site.Verdict; got.Level != c.level || string(c.site.State) != c.state || !strings.Contains(got.Text, c.text) {
			t.Errorf("want %s, %s and %q; got %s and %+v", c.level, c.state, c.text, c.site.State, got)
		}
	}
}
