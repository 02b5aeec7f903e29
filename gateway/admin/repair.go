package admin

import (
	"context"
	"fmt"
	"net/http"
	"time"

	"github.com/rs/zerolog"

	"layover/gateway/admin/api"
	"layover/internal/problem"
)

// StartForRepair serves the socket while the store is being repaired, when there is no queue yet. It answers the status and
// health calls, and refuses every other call with the repair's progress. The data directory must be locked. Close is the
// only method that may be called on the returned Server.
func StartForRepair(dataDir, version string, log zerolog.Logger, progress func() api.Repair) (*Server, error) {
	s := &Server{options: Options{DataDir: dataDir}, log: log}
	s.running, s.stop = context.WithCancel(context.Background())
	mux := http.NewServeMux()
	mux.HandleFunc("GET "+api.Prefix+"/status", func(w http.ResponseWriter, _ *http.Request) {
		writeJSON(w, http.StatusOK, repairStatus(version, progress()))
	})
	// Report healthy during the repair. A supervisor that restarted the gateway would only make the repair take longer.
	mux.HandleFunc("GET "+healthPath, func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintf(w, "repairing the store, %s\n", progress().Text)
	})
	mux.HandleFunc("/", func(w http.ResponseWriter, _ *http.Request) {
		writeError(w, refuse(http.StatusServiceUnavailable, "layover is repairing its store, %s; try again when 'layover status' says that it is done", progress().Text))
	})
	if err := s.serveSocket(mux); err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

func repairStatus(version string, repair api.Repair) api.Status {
	p := problem.New(problem.StoreRepairing, "The store is damaged and is being repaired, so devices cannot connect yet")
	return api.Status{
		Version: version, Time: time.Now(), Repair: &repair,
		Verdict:   api.Verdict{Level: api.Critical, Text: fmt.Sprintf("Repairing the store, %s.", repair.Text)},
		Problems:  []api.Problem{{Code: p.Code, Level: api.Critical, Message: p.Message}},
		Upstreams: []api.Upstream{}, Listeners: []api.Listener{},
	}
}
