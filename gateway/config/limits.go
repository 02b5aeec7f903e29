package config

import (
	"time"

	"layover/mqtt/broker"
)

var limitKeys = []string{
	"max_message_size", "max_connections", "max_subscriptions", "max_sessions",
	"max_retained_bytes", "max_session_bytes", "max_memory", "connect_timeout",
}

func readLimits(t table) broker.Limits {
	// The ceiling fits an int on 32-bit ARM, so that one file serves every kind of box.
	memory := func(key string) int { return int(t.size(key, 64<<20, 1<<20, 1<<30)) }
	return broker.Limits{
		MaxMessageSize:   int(t.size("max_message_size", 4<<20, 1, 255<<20)),
		MaxConnections:   t.integer("max_connections", 10_000, 1, 1_000_000),
		MaxSubscriptions: t.integer("max_subscriptions", 20_000, 1, 1_000_000),
		MaxSessions:      t.integer("max_sessions", 100_000, 1, 1_000_000),
		MaxRetainedBytes: int(t.size("max_retained_bytes", 64<<20, 1<<10, 1<<30)),
		MaxSessionBytes:  memory("max_session_bytes"),
		MaxMemory:        memory("max_memory"),
		ConnectTimeout:   t.duration("connect_timeout", 10*time.Second, 100*time.Millisecond, 10*time.Minute),
	}
}
