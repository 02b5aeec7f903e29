//go:build unix

package service

import kardianos "github.com/kardianos/service"

// runManaged runs j through kardianos/service, with or without a service manager, and returns when it has ended. It replaces
// that library's own wait, which would hook signals too late, and would not notice that j had failed.
func runManaged(j *job) error {
	s, err := kardianos.New(j, &kardianos.Config{Name: Name, Option: kardianos.KeyValue{"RunWait": func() { <-j.done }}})
	if err != nil {
		return err
	}
	return s.Run()
}
