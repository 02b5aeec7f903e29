package uplink_test

import (
	"bytes"
	"errors"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rs/zerolog"

	"layover/gateway/uplink"
	"layover/internal/problem"
)

func TestOnlyLastingTroubleIsAProblem(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var changes []bool
		var log bytes.Buffer
		health := uplink.NewHealth("cloud", zerolog.New(&log), func(state uplink.State) { changes = append(changes, state.Connected) })
		want := func(when string, problems ...problem.Code) {
			t.Helper()
			if !slices.EqualFunc(health.State().Problems, problems, func(p problem.Problem, code problem.Code) bool { return p.Code == code }) {
				t.Fatalf("%s: %v", when, health.State().Problems)
			}
		}
		fail := func() { health.Failed("mqtt://h", errors.New("no\x1b[2J\nroute")) }
		health.Connected("mqtt://h", "5")
		for range 9 {
			fail()
			time.Sleep(time.Second)
			want("in a brief outage")
		}
		time.Sleep(time.Second)
		want("after ten seconds", problem.UpstreamUnreachable)
		if message := health.State().Problems[0].Message; !strings.HasPrefix(message, `upstream "cloud": mqtt://h: no [2J route. Messages wait`) {
			t.Errorf("the problem reads %q", message)
		}
		if lines := strings.Count(log.String(), "\n"); lines != 2 || !slices.Equal(changes, []bool{true, false}) {
			t.Errorf("changes %v, log %s", changes, &log)
		}
		health.Connected("mqtt://h", "5")
		fail()
		want("when a connection did not last", problem.UpstreamUnreachable)
		health.Connected("mqtt://h", "5")
		time.Sleep(time.Minute)
		fail()
		want("at the start of the next outage")
		health.Failed("mqtt://h", &uplink.Fault{Code: problem.UpstreamLoginRefused, Err: errors.New("bad password")})
		want("on a fault", problem.UpstreamLoginRefused)
		health.Refused("the late answer to another request")
		if message := health.State().Problems[0].Message; !strings.Contains(message, "bad password") {
			t.Errorf("the problem has lost its cause, and reads %q", message)
		}
	})
}
