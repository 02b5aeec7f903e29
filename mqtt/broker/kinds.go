package broker

import "bytes"

// RecordKind is the queue.RecordKind of the broker's records. The kind names are stored on disk. Each is a countable noun,
// because messages to the operator say how many records of a kind there are.
func RecordKind(key []byte) (kind string, byValue bool) {
	switch {
	case bytes.HasPrefix(key, []byte(retainedPrefix)):
		return "retained message", true
	case bytes.HasPrefix(key, []byte(willPrefix)):
		return "will", false
	case bytes.HasPrefix(key, []byte(sessionPrefix)):
		_, part, _ := bytes.Cut(key, []byte{0})
		if bytes.HasPrefix(part, []byte{kindSession}) {
			return "session", false
		}
		if bytes.HasPrefix(part, []byte{kindSubscription}) {
			return "subscription", false
		}
	}
	return "", false
}
