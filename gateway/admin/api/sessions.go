package api

// Sessions is a page of the local clients' sessions. By default, those with the most bytes waiting come first.
type Sessions struct {
	Total    int       `json:"total"`
	Sessions []Session `json:"sessions"`
}

// SessionState is what a session's client is doing, in a word.
type SessionState string

// The states of a session. Stuck means that the client is connected, but does not acknowledge what it is sent.
const (
	Connected SessionState = "connected"
	Stuck     SessionState = "stuck"
	Away      SessionState = "away"
)

// Session is a client id that is connected or has a persistent session, with what waits for it.
type Session struct {
	ClientID    string       `json:"client_id"`
	User        string       `json:"user,omitempty"`
	Persistent  bool         `json:"persistent"`
	State       SessionState `json:"state"`
	AwaySeconds float64      `json:"away_seconds,omitempty"`
	// Subscriptions is the number of the session's subscriptions.
	Subscriptions int `json:"subscriptions"`
	// Messages counts the QoS 1 and 2 messages that the client has not acknowledged. Bytes and Oldest cover only those that
	// are on disk.
	Messages uint64 `json:"messages"`
	Bytes    uint64 `json:"bytes"`
	Oldest   Age    `json:"oldest"`
	// Trimmed counts the messages that it has lost for lack of room, since the start.
	Trimmed uint64 `json:"trimmed"`
}

// SessionContents is a session with its subscriptions, and its first messages on disk.
type SessionContents struct {
	Session
	Filters []string  `json:"filters"`
	First   []Message `json:"first"`
}

// SessionRoom is how much of the queue's budget sessions take, and may take at present.
type SessionRoom struct {
	UsedBytes  int64 `json:"used_bytes"`
	LimitBytes int64 `json:"limit_bytes"`
}
