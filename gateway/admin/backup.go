package admin

import (
	"net/http"

	"layover/gateway/admin/api"
)

// socketRoutes returns the routes of the Unix socket: the usual ones, plus the backup. A backup holds the listeners'
// private key, so it is never served over a network, even to a caller with the token.
func (s *Server) socketRoutes() http.Handler {
	mux := http.NewServeMux()
	mux.Handle("/", s.routes)
	mux.HandleFunc("GET "+api.Prefix+"/backup", s.backup)
	return trusted(mux)
}

func (s *Server) backup(w http.ResponseWriter, r *http.Request) {
	if err := queryOf(r).check(); err != nil {
		writeError(w, err)
		return
	}
	w.Header().Set("Content-Type", "application/gzip")
	w.Header().Set("Trailer", api.ErrorTrailer)
	w.WriteHeader(http.StatusOK)
	err := s.options.Backup(r.Context(), w)
	if err != nil {
		w.Header().Set(api.ErrorTrailer, err.Error())
		s.log.Warn().Err(err).Msg("a backup failed")
		return
	}
	s.log.Info().Msg("made a backup")
}
