package route_test

import (
	"fmt"
	"strings"
	"testing"

	"layover/gateway/route"
	"layover/internal/testrig"
)

var (
	withStandbys       = []route.Upstream{{Name: "wifi"}, {Name: "sat", StandbyFor: "wifi"}, {Name: "radio", StandbyFor: "sat"}, {Name: "plc"}}
	mainOnly, satAlone = []string{"wifi"}, []string{"sat"}
	mainAndStandby     = []string{"wifi", "sat"}
)

func TestWhatGoesToAStandbyMustGoToItsMainUpstream(t *testing.T) {
	sampled := route.Rule{Topic: "a/+/#", Upstreams: satAlone, Continue: true}
	for _, c := range []struct {
		rules []route.Rule
		want  string
	}{
		{[]route.Rule{sampled}, ""},
		{[]route.Rule{{Topic: "a", Upstreams: mainOnly, Continue: true}, {Topic: "a", Upstreams: satAlone}}, ""},
		{[]route.Rule{{Topic: "a", Upstreams: satAlone}}, `"a" would go to the standby "sat" alone`},
		{[]route.Rule{sampled, {Topic: "+/b/c", Direction: route.Local}}, `"a/b/c" would go to the standby "sat" alone`},
		{[]route.Rule{{Topic: "a", Upstreams: []string{"wifi", "radio"}}}, `the standby "radio" alone, and wait for as long as "sat" works`},
		{[]route.Rule{{Topic: "a", Upstreams: mainOnly, Direction: route.Down}}, ""},
		{[]route.Rule{{Topic: "a", Upstreams: satAlone, Direction: route.Down}}, `nothing would come down while "wifi" works`},
		{[]route.Rule{{Topic: "a", Upstreams: mainAndStandby, Direction: route.Down}, {Topic: "b", Upstreams: mainOnly, Direction: route.Down}}, "by both"},
	} {
		_, err := route.New(append(c.rules, route.Rule{Topic: "#", Upstreams: mainOnly}), withStandbys)
		if (err == nil) != (c.want == "") || !strings.Contains(fmt.Sprint(err), c.want) {
			t.Errorf("%+v: got %v, want %q", c.rules, err, c.want)
		}
	}
}

func TestWhatComesDownDoesNotGoUpByAStandby(t *testing.T) {
	table := testrig.Value(route.New([]route.Rule{{Topic: "#", Direction: route.Both, Upstreams: []string{"wifi", "sat", "radio", "plc"}}}, withStandbys))
	for origin, want := range map[string]int{"": 4, "wifi": 1, "sat": 1, "radio": 1, "plc": 3} {
		if copies := table.Up(route.Publish{Topic: "a", Origin: origin}); len(copies) != want {
			t.Errorf("from %q: %+v", origin, copies)
		}
	}
}
