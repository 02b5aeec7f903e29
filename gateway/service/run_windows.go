package service

import kardianos "github.com/kardianos/service"

// runManaged returns when j has ended.
func runManaged(j *job) error {
	if kardianos.Interactive() {
		return j.work()
	}
	s, err := kardianos.New(j, &kardianos.Config{Name: Name})
	if err != nil {
		return err
	}
	dispatched := make(chan error, 1)
	go func() { dispatched <- s.Run() }()
	select {
	case err := <-dispatched:
		return err
	case <-j.done:
		if j.err != nil {
			// The dispatcher ends only on a request to stop, so it is left to end with the process. Windows takes an
			// exit that it did not ask for as a crash, and restarts the service.
			return j.err
		}
		return <-dispatched
	}
}
