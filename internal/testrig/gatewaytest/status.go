package gatewaytest

import (
	"encoding/json"
	"net/http"

	"layover/gateway/admin/api"
	"layover/internal/problem"
	"layover/internal/testrig"
	"layover/internal/testrig/mqtttest"
)

// Status is what layover status --json says.
func (g *Gateway) Status() (status api.Status) {
	g.t.Helper()
	testrig.Must(g.t, json.Unmarshal([]byte(g.Run("status", "--json")), &status))
	return status
}

// PollStatus is Status without the cost of a process, while the admin port answers.
func (g *Gateway) PollStatus() (status api.Status) {
	g.t.Helper()
	response, err := http.Get("http://" + g.AdminAddr + "/api/v1/status")
	if err != nil {
		return g.Status()
	}
	defer response.Body.Close()
	if err := json.NewDecoder(response.Body).Decode(&status); err != nil || response.StatusCode != http.StatusOK {
		g.t.Fatalf("asking for the status: %s, %v", response.Status, err)
	}
	return status
}

// PollSites is what layover sites --json says, from the admin port.
func (g *Gateway) PollSites() (sites api.Sites) {
	g.t.Helper()
	response, err := http.Get("http://" + g.AdminAddr + "/api/v1/sites")
	testrig.Must(g.t, err)
	defer response.Body.Close()
	testrig.Must(g.t, json.NewDecoder(response.Body).Decode(&sites))
	return sites
}

// Await returns the first status for which a condition holds. Each time that it looks, it also checks that the
// ledgers add up.
func (g *Gateway) Await(what string, holds func(api.Status) bool) (status api.Status) {
	g.t.Helper()
	held := false
	defer func() {
		if !held {
			g.t.Logf("the last status: %+v", status)
		}
	}()
	mqtttest.Eventually(g.t, what, func() bool {
		status = g.PollStatus()
		for _, ledger := range []api.Ledger{status.Ledger, status.Sessions} {
			total := ledger.Delivered + ledger.Pending + ledger.Parked
			for _, dropped := range ledger.Dropped {
				total += dropped
			}
			if total != ledger.Accepted {
				g.t.Fatalf("a ledger does not add up: %+v", ledger)
			}
		}
		held = holds(status)
		return held
	})
	return status
}

// ProblemMessage is the message of the problem with a code, or empty if there is none.
func ProblemMessage(status api.Status, code problem.Code) string {
	for _, p := range status.Problems {
		if p.Code == code {
			return p.Message
		}
	}
	return ""
}

// HasProblem is a condition for Await.
func HasProblem(code problem.Code) func(api.Status) bool {
	return func(status api.Status) bool { return ProblemMessage(status, code) != "" }
}
