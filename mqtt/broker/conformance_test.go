package broker_test

import (
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"

	"layover/mqtt/wire"
)

// rule is a row of the conformance table: the statements that a test holds the broker to, by their numbers
// in the OASIS texts of MQTT 3.1.1 and 5.0. "3.1.2-4,5" stands for MQTT-3.1.2-4 and MQTT-3.1.2-5, and "4..6"
// for a run. A rule runs in each version that it has numbers for.
type rule struct {
	name     string
	v311, v5 string
	test     func(*site)
}

func conformanceTable() []rule {
	return slices.Concat(formatRules(), connectionRules, willRules, publishRules, subscriptionRules, deliveryRules)
}

func TestConformance(t *testing.T) {
	for _, r := range conformanceTable() {
		for version, numbers := range map[wire.Version]string{wire.V311: r.v311, wire.V5: r.v5} {
			if numbers != "" {
				t.Run(fmt.Sprintf("%s/%s/%s", version, r.name, numbers), func(t *testing.T) { inSite(t, version, r.test) })
			}
		}
	}
}

// MQTT 3.1 has no numbered statements, but behaves the same where it is not laxer.
func TestVersion31FollowsTheSameRules(t *testing.T) {
	for _, r := range slices.Concat(willRules, publishRules, subscriptionRules, deliveryRules) {
		if r.v311 != "" {
			t.Run(r.name, func(t *testing.T) { inSite(t, wire.V31, r.test) })
		}
	}
}

// accounts say where each statement of a specification belongs, if not in the table.
var accounts = []struct {
	version wire.Version
	all     string
	// clients bind only the client. listener are about WebSocket, which package listen tests.
	clients, listener string
	// leftOut have no test, and the docs give the reason.
	leftOut string
}{{
	version: wire.V311,
	all: `1.5.3-1..3 2.2.2-1,2 2.3.1-1..7 3.1.0-1,2 3.1.2-1..24 3.1.3-1..11 3.1.4-1..5 3.2.0-1 3.2.2-1..6 3.3.1-1..12
		3.3.2-1..3 3.3.4-1 3.3.5-1,2 3.6.1-1 3.8.1-1 3.8.3-1..4 3.8.4-1..6 3.9.3-1,2 3.10.1-1 3.10.3-1,2 3.10.4-1..6
		3.12.4-1 3.14.1-1 3.14.4-1..3 4.1.0-1,2 4.3.1-1 4.3.2-1,2 4.3.3-1,2 4.4.0-1 4.5.0-1,2 4.6.0-1..6 4.7.1-1..3
		4.7.2-1 4.7.3-1..4 4.8.0-1,2 6.0.0-1..4`,
	clients:  "2.3.1-2,3 3.1.2-23 3.14.4-1,2 4.5.0-2 4.6.0-1..4",
	listener: "6.0.0-2..4",
	leftOut:  "3.8.3-2 6.0.0-1",
}, {
	version: wire.V5,
	all: `1.5.4-1..3 1.5.5-1 1.5.7-1 2.1.3-1 2.2.1-2..6 2.2.2-1 3.1.0-1,2 3.1.2-1..30 3.1.3-1..12 3.1.4-1..6 3.2.0-1,2
		3.2.2-1..22 3.3.1-1..13 3.3.2-1..20 3.3.4-1..10 3.4.2-1..3 3.5.2-1..3 3.6.1-1 3.6.2-1..3 3.7.2-1..3 3.8.1-1
		3.8.3-1..5 3.8.4-1..8 3.9.2-1,2 3.9.3-1,2 3.10.1-1 3.10.3-1,2 3.10.4-1..6 3.11.2-1,2 3.11.3-1,2 3.12.4-1
		3.14.0-1 3.14.1-1 3.14.2-1..4 3.14.4-1..3 3.15.1-1 3.15.2-1..3 4.1.0-1,2 4.2-1 4.3.1-1 4.3.2-1..5 4.3.3-1..13
		4.4.0-1,2 4.5.0-1,2 4.6.0-1..6 4.7.0-1 4.7.1-1,2 4.7.2-1 4.7.3-1..4 4.8.2-1..6 4.9.0-1..3 4.12.0-1..7
		4.12.1-1,2 4.13.1-1 4.13.2-1 6.0.0-1..4`,
	clients:  "3.1.2-20,21,30 3.2.2-4,5,11,14,18,21 3.3.2-10 3.3.4-8 4.5.0-2 4.6.0-1..4 4.12.0-3 4.12.1-1",
	listener: "4.2-1 6.0.0-2..4",
	leftOut:  "3.2.2-9,10,12,13 3.3.4-5,6 3.8.3-4 3.15.2-1..3 4.3.3-7 4.12.0-2,4,5 4.12.1-2 6.0.0-1",
}}

func statements(list string) (all []string) {
	for field := range strings.FieldsSeq(list) {
		section, numbers, _ := strings.Cut(field, "-")
		for run := range strings.SplitSeq(numbers, ",") {
			from, to, _ := strings.Cut(run, "..")
			first, _ := strconv.Atoi(from)
			last, _ := strconv.Atoi(to)
			for n := first; n <= max(first, last); n++ {
				all = append(all, fmt.Sprintf("%s-%d", section, n))
			}
		}
	}
	return all
}

func TestEveryStatementIsAccountedFor(t *testing.T) {
	docs, err := os.ReadFile("../../docs/broker.md")
	if err != nil {
		t.Fatal(err)
	}
	for _, account := range accounts {
		var tested []string
		for _, r := range conformanceTable() {
			tested = append(tested, statements(map[wire.Version]string{wire.V311: r.v311, wire.V5: r.v5}[account.version])...)
		}
		all, excused := statements(account.all), statements(account.clients+" "+account.listener+" "+account.leftOut)
		for _, number := range all {
			if slices.Contains(tested, number) == slices.Contains(excused, number) {
				t.Errorf("%s: %s must be either tested or excused", account.version, number)
			}
		}
		for _, number := range slices.Concat(tested, excused) {
			if !slices.Contains(all, number) {
				t.Errorf("%s has no statement %s", account.version, number)
			}
		}
		for _, number := range statements(account.leftOut) {
			if !strings.Contains(string(docs), "`"+number+"`") {
				t.Errorf("%s: the docs do not say why %s is left out", account.version, number)
			}
		}
		t.Logf("%s: %d statements, %d tested", account.version, len(all), len(all)-len(excused))
	}
}
