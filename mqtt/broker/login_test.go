package broker_test

import (
	"testing"
	"time"

	"layover/mqtt/wire"
)

func TestAbandonedLoginsDoNotDisplaceTheLatest(t *testing.T) {
	inSite(t, wire.V311, func(s *site) {
		checked := make(chan struct{})
		s.broker.DelayLogins(checked)
		for range 20 {
			abandoned := s.dial()
			abandoned.Send(hello("pump", as("ann")))
			s.sleep(time.Second)
			abandoned.Close()
		}
		latest := s.dial()
		latest.Send(hello("pump", as("ann")))
		s.sleep(time.Second)
		close(checked)
		latest.Expect(&wire.Connack{})
		s.sleep(time.Second)
		latest.Ping()
	}, withAuth("", "ann"))
}
