package config

import (
	"time"

	"layover/mqtt/broker"
)

var limitKeys = []string{
	"max_message_size", "max_connections", "max_subscriptions", "max_sessions",
	"max_retained_bytes", "max_session_bytes", "max_memory", "connect_timeout", "session_expiry",
}

func readLimits(t table) broker.Limits {
	// mostBytes fits in an int on 32-bit ARM, so that the same configuration file is valid on every platform.
	const mostBytes = 1 << 30
	size := func(key string, fallback int, least, most int64) int {
		return int(t.size(key, int64(fallback), least, most))
	}
	l := broker.DefaultLimits()
	l.MaxMessageSize = size("max_message_size", l.MaxMessageSize, 1, 255<<20)
	l.MaxConnections = t.integer("max_connections", l.MaxConnections, 1, 1_000_000)
	l.MaxSubscriptions = t.integer("max_subscriptions", l.MaxSubscriptions, 1, 1_000_000)
	l.MaxSessions = t.integer("max_sessions", l.MaxSessions, 1, 1_000_000)
	l.MaxRetainedBytes = size("max_retained_bytes", l.MaxRetainedBytes, 1<<10, mostBytes)
	l.MaxSessionBytes = size("max_session_bytes", l.MaxSessionBytes, 1<<20, mostBytes)
	l.MaxMemory = size("max_memory", l.MaxMemory, 1<<20, mostBytes)
	l.ConnectTimeout = t.duration("connect_timeout", l.ConnectTimeout, 100*time.Millisecond, 10*time.Minute)
	l.SessionExpiry = t.duration("session_expiry", 0, time.Second, 3650*day)
	return l
}
