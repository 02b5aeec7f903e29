package admin

// Server serves the API.
type Server struct{ options Options }

// Start serves.
func Start(options Options) (*Server, error) { return &Server{options}, nil }

// Close stops serving.
func (s *Server) Close() {}

// Status describes the gateway.
func (s *Server) Status() Status { return Status{} }
