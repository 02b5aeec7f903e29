package monitor

import (
	"fmt"
	"strings"

	"github.com/dustin/go-humanize"

	"layover/gateway/admin/api"
	"layover/gateway/uplink"
	"layover/internal/problem"
	"layover/mqtt/broker"
)

func (f *findings) ofSessions(room broker.SessionRoom) {
	holds := func(use broker.SessionUse) string { return humanize.IBytes(uint64(use.Bytes)) }
	lost := func(use broker.SessionUse) string { return api.Count(use.Lost, "message") }
	if room.Filling && len(room.Largest) > 0 {
		f.add(stageRoom, "", problem.New(problem.SessionsFilling, "What waits for local subscribers takes %s of the %s that it may. "+
			"Most is for %s. With no room left, sessions that are away or stuck lose their oldest messages.",
			humanize.IBytes(uint64(room.Used)), humanize.IBytes(uint64(room.Limit)), nameSessions(room.Largest, holds)))
	}
	if len(room.Slowing) > 0 {
		f.add(stageRoom, "", problem.New(problem.SubscriberSlow, "There is no room for more, so publishers are waiting for %s to catch up.", nameSessions(room.Slowing, holds)))
	}
	if len(room.Trimmed) > 0 {
		f.add(stageLoss, "", problem.New(problem.SessionTrimmed, "In the last hour, sessions that were away or stuck lost their oldest messages for lack of room, "+
			"most recently %s.",
			nameSessions(room.Trimmed, lost)))
	}
}

// nameSessions lists sessions for a message, each with the text that figure returns: "panel" (2 MiB, away), "logger" (1
// MiB).
func nameSessions(sessions []broker.SessionUse, figure func(broker.SessionUse) string) string {
	var names []string
	for _, use := range sessions {
		detail := figure(use)
		if !use.Connected {
			detail += ", away"
		}
		names = append(names, fmt.Sprintf("%q (%s)", uplink.Excerpt(use.ClientID), detail))
	}
	return strings.Join(names, ", ")
}
