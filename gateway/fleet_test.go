package gateway_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"layover/gateway/admin/api"
	"layover/internal/load"
	"layover/internal/problem"
	"layover/internal/testrig"
	"layover/internal/testrig/gatewaytest"
	"layover/internal/testrig/mqtttest"
	"layover/mqtt/wire"
)

func awaitSite(t *testing.T, office *gatewaytest.Gateway, what string, holds func(api.Site) bool) (site api.Site) {
	t.Helper()
	defer func() {
		if t.Failed() {
			t.Logf("the site was last %+v, with the report %+v", site, site.Report)
		}
	}()
	mqtttest.Eventually(t, what, func() bool {
		sites := office.PollSites().Sites
		if len(sites) > 0 {
			site = sites[0]
		}
		return len(sites) > 0 && holds(site)
	})
	return site
}

func expectText(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("there is no %q in:\n%s", part, text)
		}
	}
}

func TestAFullOfficeStillSeesAndManagesItsSite(t *testing.T) {
	t.Parallel()
	office := gatewaytest.Start(t, "[queue]\nmax_size = '2MiB'", gatewaytest.Upstream("mqtt://"+mqtttest.FreeAddr(t)))
	site := gatewaytest.Start(t, gatewaytest.Upstream("layover://boat@"+office.Addr, "name = 'office'"))
	testrig.Value(gatewaytest.NewFleet(10).Publish(t.Context(), site.Addr, load.Options{Window: 50, Count: 1000}))
	awaitSite(t, office, "the site to report the full office", func(s api.Site) bool {
		return s.Report != nil && s.Report.Pending > 0 && slices.ContainsFunc(s.Report.Problems, func(p api.Problem) bool { return p.Code == problem.OfficeFull })
	})
	office.Await("no devices, since a link is none", func(status api.Status) bool { return status.Broker.Devices == 0 })
	expectText(t, office.Run("sites"), "1 site: 1 warning", "office-full")
	expectText(t, office.Metrics(), `layover_site_problems{code="office-full",level="warning",site="boat"} 1`)
	expectText(t, office.Run("--site", "boat", "status"), "Upstream office")
	expectText(t, office.Run("--site", "boat", "lanes"), "site/sensor-000")
	office.Run("--site", "boat", "parked", "list")
	expectText(t, office.Run("--site", "boat", "top"), "site/sensor-000")
	for _, change := range [][]string{{"pause"}, {"flush"}, {"reload"}, {"purge", "--all", "--yes"}} {
		refused := office.Try(append(change, "--site", "boat")...)
		if refused.Code != 1 || !strings.Contains(refused.Stderr, "manage = true") {
			t.Errorf("without manage, %v gave %+v", change, refused)
		}
	}

	site.Configure(gatewaytest.Upstream("layover://boat@"+office.Addr, "name = 'office'", "manage = true"))
	site.Reload()
	awaitSite(t, office, "manage", func(s api.Site) bool { return s.Connected && s.Report.Manage })
	expectText(t, office.Run("--site", "boat", "pause"), "paused for bulk")
	before := office.PollStatus().Pending
	office.Run("--site", "boat", "purge", "--all", "--yes")
	office.Run("--site", "boat", "resume")
	if status := site.PollStatus(); status.Pending > 0 || status.Dropped["purged"] == 0 || status.Upstreams[0].Pause != "" || office.PollStatus().Pending < before {
		t.Errorf("after the purge the site has %+v", status.Upstreams)
	}
	awaitSite(t, office, "the purge to be reported", func(s api.Site) bool { return s.Report.Pending == 0 })
	expectText(t, site.Log(), "purged messages", "at the office behind upstream office", "POST /pause")
	expectText(t, office.Log(), "called a site", "POST /purge")

	// This reload replaces the link that carries it.
	site.Configure(gatewaytest.Upstream("layover://boat@"+office.Addr, "name = 'office'", "keepalive = '1m'"))
	expectText(t, office.Run("--site", "boat", "reload"), "Reloaded")
	awaitSite(t, office, "manage to end", func(s api.Site) bool { return !s.Report.Manage })

	site.Kill()
	awaitSite(t, office, "the site to be away", func(s api.Site) bool { return !s.Connected })
	expectText(t, office.Run("--site", "boat", "status"), "Not live", "Last report, ")
	if away := office.Try("--site", "boat", "lanes"); away.Code != 1 || !strings.Contains(away.Stderr, "Last report, ") {
		t.Errorf("lanes of a site that is away gave %+v", away)
	}
	office.Stop()
	expectText(t, office.Run("--site", "boat", "status", "--json"), `"live": false`, `"age_seconds"`, `"version"`)
}

func TestAnOfficeSeesNoPayloadThatAnUpstreamQuotes(t *testing.T) {
	t.Parallel()
	echo := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		http.Error(w, "cannot store the-payload", http.StatusServiceUnavailable)
	}))
	defer echo.Close()
	office := gatewaytest.Start(t, "")
	site := gatewaytest.Start(t, gatewaytest.Upstream("layover://boat@"+office.Addr, "name = 'office'"), gatewaytest.Upstream(echo.URL, "name = 'web'"),
		"[[route]]\ntopic = '#'\nupstream = 'web'")
	device(t, site.Addr, "sensor").Publish(reading("web/1", "the-payload"))
	mqtttest.Eventually(t, "the error at the site", func() bool { return strings.Contains(site.Run("status", "--json"), "the-payload") })
	awaitSite(t, office, "the site", func(s api.Site) bool { return s.Connected && s.Report != nil })
	seen := office.Run("--site", "boat", "status", "--json") + office.Run("--site", "boat", "lanes", "--json") + office.Run("sites", "--json")
	if strings.Contains(seen, "the-payload") || !strings.Contains(seen, "HTTP 503") {
		t.Errorf("the office sees %s", seen)
	}
}

func TestWhatBecameOfEachCommand(t *testing.T) {
	t.Parallel()
	office := gatewaytest.Start(t, "")
	site := gatewaytest.Start(t, gatewaytest.Upstream("layover://boat@"+office.Addr),
		"[[route]]\ntopic = 'cmd/hasty'\ndirection = 'down'\nttl = '1s'\n[[route]]\ntopic = 'cmd/#'\ndirection = 'down'")
	awaitSite(t, office, "the site", func(s api.Site) bool { return s.Connected })
	device(t, site.Addr, "pump").Subscribe(wire.Subscription{Filter: "cmd/pump", QoS: 1})
	sleeper := connect(t, site.Addr, wire.Connect{ClientID: "sleeper"})
	sleeper.Subscribe(wire.Subscription{Filter: "cmd/sleeper", QoS: 1})
	sleeper.Close()
	site.Run("pause")
	awaitSite(t, office, "the site to say that it is paused", func(s api.Site) bool { return !s.Connected && strings.Contains(s.Verdict.Text, "Paused") })

	operator := mqtttest.Dial(t, office.Addr, wire.V5)
	operator.Connect(wire.Connect{ClientID: "operator"})
	for _, name := range []string{"pump", "sleeper", "nobody", "hasty", "mistake", "old/1", "old/2"} {
		operator.Publish(reading("sites/boat/cmd/"+name, "\x1b[2J"))
	}
	brief := reading("sites/boat/cmd/brief", "")
	brief.Expiry = 2
	operator.Publish(brief)
	list := func() (commands api.Commands) {
		testrig.Must(t, json.Unmarshal([]byte(office.Run("sites", "commands", "boat", "--json")), &commands))
		return commands
	}
	expectText(t, office.Run("sites", "commands", "boat"), "sites/boat/cmd/pump", `\x1b[2J`)
	expectText(t, office.Run("sites", "cancel", "boat", list().Waiting[4].ID), "Cancelled 1 command.")
	office.Stop()
	expectText(t, office.Run("sites", "cancel", "boat", "--topic", "sites/boat/cmd/old/#"), "Cancelled 2 commands.")
	office.Start()
	awaitSite(t, office, "an expiry", func(s api.Site) bool { return s.Outcomes[api.CommandExpired] == 1 })
	site.Run("resume")
	awaitSite(t, office, "the commands to go down", func(s api.Site) bool { return s.Commands == 0 })

	office.Stop()
	var got []string
	for _, command := range list().Finished {
		got = append(got, fmt.Sprint(strings.TrimPrefix(command.Topic, "sites/boat/cmd/"), " ", command.State))
	}
	slices.Sort(got)
	want := []string{"brief expired", "hasty expired", "mistake cancelled", "nobody unheard", "old/1 cancelled", "old/2 cancelled", "pump delivered", "sleeper held"}
	if !slices.Equal(got, want) {
		t.Errorf("got %q", got)
	}
	site.Await("the count at the site", func(status api.Status) bool { return status.Upstreams[0].DownlinkDropped["unheard"] == 1 })
}

func TestACommandForASleepingDeviceIsFollowedToItsEnd(t *testing.T) {
	t.Parallel()
	office := gatewaytest.Start(t, "")
	site := gatewaytest.Start(t, gatewaytest.Upstream("layover://boat@"+office.Addr), "[[route]]\ntopic = 'cmd/#'\ndirection = 'down'")
	awaitSite(t, office, "the site", func(s api.Site) bool { return s.Connected })
	operator := mqtttest.Dial(t, office.Addr, wire.V5)
	operator.Connect(wire.Connect{ClientID: "operator"})
	for _, name := range []string{"early", "late", "reset", "purged", "never", "brief"} {
		sleeper := connect(t, site.Addr, wire.Connect{ClientID: name})
		sleeper.Subscribe(wire.Subscription{Filter: "cmd/" + name, QoS: 1})
		sleeper.Close()
	}
	site.Await("the devices to sleep", func(status api.Status) bool { return status.Broker.Devices == 0 })
	for _, name := range []string{"early", "late", "reset", "purged", "never", "brief", "retained"} {
		command := reading("sites/boat/cmd/"+name, "go")
		command.Retain, command.Expiry = name == "retained", map[string]uint32{"brief": 3}[name]
		operator.Publish(command)
	}
	awaitSite(t, office, "the commands to go down", func(s api.Site) bool { return s.Commands == 0 && s.Outcomes[api.CommandKept] == 1 })
	wake := func(name string) {
		sleeper := connect(t, site.Addr, wire.Connect{ClientID: name})
		sleeper.Acknowledge(mqtttest.Receive[*wire.Publish](sleeper))
	}
	wake("early")
	awaitSite(t, office, "the first to wake", func(s api.Site) bool { return s.Outcomes[api.CommandDelivered] == 1 })

	// The rest end after a crash of the site, with the office stopped.
	office.Stop()
	site.Kill()
	site.Start()
	wake("late")
	device(t, site.Addr, "reset")
	site.Run("purge", "--session", "purged", "--yes")
	office.Start()
	site.Run("flush")
	awaitSite(t, office, "all but one to end", func(s api.Site) bool { return s.Outcomes[api.CommandHeld] == 1 })
	var commands api.Commands
	testrig.Must(t, json.Unmarshal([]byte(office.Run("sites", "commands", "boat", "--json")), &commands))
	var got []string
	for _, command := range commands.Finished {
		got = append(got, fmt.Sprint(strings.TrimPrefix(command.Topic, "sites/boat/cmd/"), " ", command.State))
	}
	slices.Sort(got)
	if want := []string{"brief expired", "early delivered", "late delivered", "never held", "purged cancelled", "reset dropped", "retained kept"}; !slices.Equal(got, want) {
		t.Errorf("got %q", got)
	}
	expectText(t, office.Metrics(), `layover_site_held_commands{site="boat"} 1`, `layover_site_commands_total{outcome="delivered",site="boat"} 2`)
}

func TestASiteThatCallsIsHealthyBetweenCallsAndCanBeWaitedFor(t *testing.T) {
	t.Parallel()
	office := gatewaytest.Start(t, "")
	connect(t, office.Addr, wire.Connect{ClientID: "historian"}).Subscribe(wire.Subscription{Filter: "sites/#", QoS: 1})
	site := gatewaytest.Start(t, gatewaytest.Upstream("layover://buoy@"+office.Addr, "dial_every = '1h'", "manage = true"))
	awaitSite(t, office, "the call to end", func(s api.Site) bool { return s.State == api.SiteBetweenCalls && s.Verdict.Level == api.OK })
	office.Run("--site", "buoy", "status", "--check")
	if verdict := office.PollStatus().Verdict; verdict.Level != api.OK {
		t.Errorf("the office says %+v", verdict)
	}

	pause := office.Command("--site", "buoy", "pause", "--wait", "1m")
	testrig.Must(t, pause.Start())
	mqtttest.Eventually(t, "the office to wait", func() bool { return strings.Contains(office.Log(), "asking a site for a change") })
	site.Run("flush") // which calls at once
	testrig.Must(t, pause.Wait())
	awaitSite(t, office, "the pause to be reported", func(s api.Site) bool { return strings.Contains(s.Verdict.Text, "Paused for bulk") })
}
