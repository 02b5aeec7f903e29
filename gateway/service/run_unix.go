//go:build unix

package service

import kardianos "github.com/kardianos/service"

// runManaged returns when j has ended. The library's own wait would hook signals late, and miss a failure.
func runManaged(j *job) error {
	s, err := kardianos.New(j, &kardianos.Config{Name: Name, Option: kardianos.KeyValue{"RunWait": func() { <-j.done }}})
	if err != nil {
		return err
	}
	return s.Run()
}
