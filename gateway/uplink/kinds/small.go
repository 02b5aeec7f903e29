//go:build small

package kinds

import "layover/gateway/uplink"

// large lists stand-ins for the kinds that this build leaves out. They know the schemes and keys of the real ones, so
// that a configuration is refused for the missing kind, and not for an unknown key.
func large() []uplink.Kind {
	return []uplink.Kind{
		leftOut("PostgreSQL", []string{"postgres", "postgresql"}, "table", "batch_delay"),
		leftOut("Kafka", []string{"kafka", "kafkas"}, "topic", "sasl", "token_file", "compression", "batch_delay"),
	}
}

func leftOut(name string, schemes []string, keys ...string) uplink.Kind {
	return uplink.Kind{
		Name: name, Schemes: schemes, Keys: keys,
		StartsTLS: true, // so the keys for TLS pass, and Read reports the missing kind
		Read: func(t uplink.Keys, _ uplink.Config) uplink.Settings {
			t.Fail("url", `this layover was built with the tag "small", which leaves %s out; use the full build, or send to an office that has it`, name)
			return nil
		},
	}
}
