package gateway_test

import (
	"os/exec"
	"strings"
	"testing"
)

func TestImportsPointTowardTheQueue(t *testing.T) {
	t.Parallel()
	for _, rule := range []struct {
		packages string
		banned   []string
		why      string
	}{
		{"layover/queue/...", []string{"layover/mqtt", "layover/pebblestore", "layover/gateway", "github.com/cockroachdb", "github.com/eclipse"}, "the queue knows neither MQTT nor Pebble"},
		{"layover/pebblestore/...", []string{"layover/mqtt", "layover/gateway"}, "an adapter has no policy"},
		{"layover/mqtt/...", []string{"layover/pebblestore", "layover/gateway", "github.com/cockroachdb"}, "only the gateway joins MQTT to storage"},
		{"layover/cmd/layover", []string{"layover/mqtt/mqtttest", "layover/gateway/gatewaytest", "layover/queue/storetest"}, "test helpers do not ship"},
	} {
		output, err := exec.Command("go", "list", "-deps", rule.packages).Output()
		if err != nil {
			t.Fatal(err)
		}
		for dependency := range strings.FieldsSeq(string(output)) {
			for _, banned := range rule.banned {
				if strings.HasPrefix(dependency, banned) {
					t.Errorf("%s imports %s, but %s", rule.packages, dependency, rule.why)
				}
			}
		}
	}
}
