package broker

import (
	"bytes"
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"time"

	"layover/mqtt/topic"
	"layover/mqtt/wire"
	"layover/queue"
)

// recovery reads the records back. Nothing is timed or published until all have been read.
type recovery struct {
	*Broker
	sessionsAway map[*session]absence
	willsAway    map[*will]absence
}

// absence is how long a client has been gone. For a client that was still connected when the broker stopped, the time counts
// from the restart.
type absence struct {
	elapsed      time.Duration
	wasConnected bool
}

func (b *Broker) recover(ctx context.Context) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	r := recovery{Broker: b, sessionsAway: map[*session]absence{}, willsAway: map[*will]absence{}}
	for prefix, restore := range map[string]func(context.Context, []byte, []byte) error{
		retainedPrefix: r.restoreRetained, sessionPrefix: r.restoreSession, willPrefix: r.restoreWill, clearPrefix: r.restoreClear,
	} {
		err := b.queue.Records(ctx, []byte(prefix), func(record queue.Record) error {
			err := restore(ctx, record.Key[len(prefix):], record.Value)
			if errors.Is(err, errDamaged) {
				b.log.Error().Bytes("key", record.Key).Msg("a damaged record of the broker's was discarded")
				b.save(deletion(record.Key))
				return nil
			}
			return err
		})
		if err != nil {
			return err
		}
	}

	lanesEmpty := b.queue.Status().Upstreams[queue.Local].Pending == 0
	for s, away := range r.sessionsAway {
		r.resumeSession(s, away, lanesEmpty)
	}
	for w, away := range r.willsAway {
		b.chargeClient(w.clientID, w.cost())
		w.fromLastRun = away.wasConnected
		b.scheduleWill(w, seconds(w.Delay)-away.elapsed)
	}
	return nil
}

func (r *recovery) resumeSession(s *session, away absence, lanesEmpty bool) {
	lane := &s.lane
	lane.last = max(lane.last, lane.sent, lane.done)
	if away.wasConnected {
		lane.sent = lane.last
		s.noteProgress(r.uptime()) // it may be back in a moment
		r.save(s.record(new(r.queue.Now())), s.progressRecord())
	}
	if lanesEmpty {
		lane.done, lane.early = lane.last, nil
	} else {
		lane.skipUsedNumbers(r.queue.Now())
	}
	s.leftAt = r.uptime() - away.elapsed
	r.expireSession(s)
}

// absenceSince returns how long ago a client left. A period of unknown length counts as zero, which errs towards keeping the
// session.
func absenceSince(ctx context.Context, q *queue.Queue, left *queue.Moment) (absence, error) {
	if left == nil {
		return absence{wasConnected: true}, nil
	}
	age, err := q.Age(ctx, *left)
	return absence{elapsed: age.Elapsed}, err
}

func (r *recovery) restoreRetained(ctx context.Context, name, value []byte) error {
	m, was, err := decodeRetained(bytes.Clone(value)) // without a copy, the message would keep the store's whole page in memory
	if err != nil || m.topic != string(name) {
		return errDamaged
	}
	if was.expiry > 0 {
		age, err := r.queue.Age(ctx, was.stored)
		if err != nil {
			return err
		}
		m.expires = time.Now().Add(was.expiry - age.Elapsed)
		if !age.Known {
			r.retained.undated[m] = was
		}
	}
	r.retained.add(m)
	r.version = max(r.version, m.version) // damage may have set the queue's clock back
	return nil
}

func (r *recovery) restoreWill(ctx context.Context, clientID, value []byte) (err error) {
	var record willRecord
	if json.Unmarshal(value, &record) != nil || record.QoS > 2 || topic.CheckName(record.Topic) != nil {
		return errDamaged
	}
	w := &will{
		Will: wire.Will{Topic: record.Topic, Payload: record.Payload, QoS: record.QoS, Retain: record.Retain,
			Properties: record.Properties, Expiry: record.Expiry, Delay: record.Delay},
		identity:  identity{clientID: string(clientID), user: record.User, realmName: record.Realm, ownFiles: record.OwnFiles},
		keepAlive: seconds(record.KeepAlive),
	}
	r.willsAway[w], err = absenceSince(ctx, r.queue, record.Left)
	return err
}

func (r *recovery) restoreSession(ctx context.Context, key, value []byte) (err error) {
	clientID, rest, _ := bytes.Cut(key, []byte{0})
	if len(rest) == 0 {
		return errDamaged
	}
	if rest[0] != kindSession {
		if s := r.sessions[string(clientID)]; s != nil && r.restorePart(s, rest[0], rest[1:], value) {
			return nil
		}
		return errDamaged
	}
	var record sessionRecord
	if len(rest) > 1 || json.Unmarshal(value, &record) != nil {
		return errDamaged
	}
	s := r.addSession(string(clientID), true)
	s.user, s.certified, s.expiry = record.User, record.Certified, record.Expiry
	s.realmName, s.ownFiles = record.Realm, record.OwnFiles
	s.lane.name = s.clientID + record.Lane
	r.sessionsAway[s], err = absenceSince(ctx, r.queue, record.Left)
	return err
}

func (r *recovery) restorePart(s *session, kind byte, name, value []byte) (ok bool) {
	switch kind {
	case kindCounter:
		return takeUvarint(&value, &s.lane.last) && (len(value) == 0 || takeUvarint(&value, &s.lane.lastFromSite))
	case kindOnce, kindReceipt:
		if len(name) == 2 {
			r.markReceived(s, binary.BigEndian.Uint16(name))
			return true
		}
	case kindWithheld:
		if len(name) == 2 {
			return r.markWithheld(s, binary.BigEndian.Uint16(name))
		}
	case kindProgress:
		var record progressRecord
		if json.Unmarshal(value, &record) == nil {
			s.lane.sent, s.lane.done, s.lane.early, s.lane.releasing = record.Sent, record.Done, record.Early, record.Releasing
			return true
		}
	case kindSubscription:
		var record subscriptionRecord
		if json.Unmarshal(value, &record) != nil || record.QoS > 2 {
			return false
		}
		options := wire.Subscription{Filter: string(name), QoS: record.QoS, NoLocal: record.NoLocal, RetainAsPublished: record.RetainAsPublished}
		if sub, err := newSubscription(s, options, record.ID); err == nil {
			r.addSubscription(sub)
			if record.Replay != nil {
				r.beginReplay(sub, record.Replay)
			}
			return true
		}
	}
	return false
}
