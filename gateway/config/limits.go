package config

// Limits bound what devices may ask of the broker.
type Limits struct {
	MaxMessageSize int
	MaxConnections int
}

var limitKeys = []string{"max_message_size", "max_connections"}

func readLimits(t table) Limits {
	return Limits{
		MaxMessageSize: int(t.size("max_message_size", 4<<20, 1, 255<<20)),
		MaxConnections: t.integer("max_connections", 10_000, 1, 1_000_000),
	}
}
