package broker

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	"layover/queue"
)

// ErrNoSession means that no session has a client id.
var ErrNoSession = errors.New("no such session")

// Session describes a session. What waits for it is in its lane of queue.Local, and in Buffered.
type Session struct {
	ClientID string
	// User is empty for an anonymous client.
	User string
	// Lane is empty for a clean session that has had nothing stored.
	Lane                  string
	Persistent, Connected bool
	// Stuck is set for a connected client that has messages waiting, and has lately acknowledged none.
	Stuck bool
	// Away is how long it has not been connected.
	Away          time.Duration
	Subscriptions []string
	// Buffered counts the messages at QoS 1 and 2 that wait, or are unacknowledged, and are only in memory.
	Buffered int
	// Trimmed counts the messages that it has lost for lack of room since the broker started.
	Trimmed uint64
}

// Sessions lists all sessions, clean ones included, by client id.
func (b *Broker) Sessions() []Session {
	b.mu.Lock()
	all := slices.Collect(maps.Values(b.sessions))
	b.mu.Unlock()
	sessions := make([]Session, 0, len(all))
	const atOnce = 256 // so that publishers do not wait for the whole list
	for some := range slices.Chunk(all, atOnce) {
		b.locked(func() {
			for _, s := range some {
				sessions = append(sessions, s.describe(b.uptime()))
			}
		})
	}
	for _, s := range sessions {
		slices.Sort(s.Subscriptions)
	}
	slices.SortFunc(sessions, func(x, y Session) int { return cmp.Compare(x.ClientID, y.ClientID) })
	return sessions
}

func (s *session) describe(now time.Duration) Session {
	described := Session{
		ClientID: s.clientID, User: s.user, Lane: s.lane.name, Persistent: s.persistent, Connected: s.connected(),
		Stuck: s.stuck(now), Subscriptions: slices.Collect(maps.Keys(s.subscriptions)), Trimmed: s.trimmed,
	}
	if !s.connected() {
		described.Away = now - s.leftAt
	} else if s.conn != nil {
		described.Buffered = s.conn.out.unstored()
	}
	return described
}

// StoredSessions is Sessions for a queue that no broker is using, and changes nothing. A client that was connected
// at the end has no Away. Damaged records are passed over.
func StoredSessions(ctx context.Context, q *queue.Queue) (sessions []Session, err error) {
	err = q.Records(ctx, []byte(sessionPrefix), func(stored queue.Record) error {
		clientID, part, _ := strings.Cut(string(stored.Key[len(sessionPrefix):]), "\x00")
		// A session's own record sorts before those of its subscriptions.
		filter, isSubscription := strings.CutPrefix(part, string(kindSubscription))
		if last := len(sessions) - 1; isSubscription && last >= 0 && sessions[last].ClientID == clientID {
			sessions[last].Subscriptions = append(sessions[last].Subscriptions, filter)
		}
		var record sessionRecord
		if part == string(kindSession) && json.Unmarshal(stored.Value, &record) == nil {
			away, err := absenceSince(ctx, q, record.Left)
			sessions = append(sessions, Session{ClientID: clientID, User: record.User, Lane: clientID + record.Lane, Persistent: true, Away: away.elapsed})
			return err
		}
		return nil
	})
	return sessions, err
}

// PurgeSession cancels the messages that wait for a session, which keeps its subscriptions. If before is not zero,
// it is an earlier queue.Status.Generation, and what has been stored since stays.
func (b *Broker) PurgeSession(ctx context.Context, clientID string, before uint64) (purged queue.Purged, err error) {
	b.mu.Lock()
	s := b.sessions[clientID]
	if s == nil {
		b.mu.Unlock()
		return purged, ErrNoSession
	}
	// The queue cannot purge messages that a feed has taken, so the feed is stopped first, which gives them back.
	s.lane.purges++
	b.stopFeed(s)
	if s.conn != nil {
		purged = b.withdrawWaiting(s.conn)
	}
	name, lastFromSite := s.lane.name, s.lane.lastFromSite
	b.mu.Unlock()

	emptied := false
	if name != "" {
		var stored queue.Purged
		stored, err = b.queue.Purge(ctx, queue.Selection{Upstream: queue.Local, Lane: &name, Before: before})
		purged.Messages, purged.Bytes = purged.Messages+stored.Messages, purged.Bytes+stored.Bytes
		if errors.Is(err, queue.ErrUnknownUpstream) { // nothing was ever stored for any session
			err = nil
		}
		left, readErr := b.queue.Lane(ctx, queue.Local, name)
		emptied = readErr == nil && left.Messages == 0
	}
	b.locked(func() {
		s.lane.purges--
		if emptied && s.lane.lastFromSite == lastFromSite {
			s.lane.lastFromSite = 0
		}
		if s.conn != nil && s.lane.name != "" {
			b.startFeed(s)
		}
	})
	return purged, err
}

// withdrawWaiting takes the unsent messages at QoS 1 and 2 out of an outbox, and counts those that were only there.
func (b *Broker) withdrawWaiting(c *conn) (unstored queue.Purged) {
	out := &c.out
	if len(out.ready) > 0 {
		c.session.lane.cursor = out.ready[0].seq - 1
	}
	for _, entry := range slices.Concat(out.ready, out.ahead) {
		b.letGo(c, entry)
		if !entry.stored {
			unstored.Messages++
			unstored.Bytes += uint64(entry.cost() - messageOverhead)
		}
	}
	out.ready, out.ahead, out.replay.seq = nil, nil, 0
	return unstored
}
