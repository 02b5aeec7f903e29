package office

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"strconv"
	"time"

	"layover/internal/link"
	"layover/queue"
)

// The office's records. A LINK is one upstream of a site, and is a hash of the client id that it connects with.
//
//	g/office/a/SITE/LINK    its link.Account
//	g/office/h/SITE         historyRecord
//	g/office/p/SITE/LINK/   starts the records of its half-received messages
//	g/office/s/SITE         siteRecord
//	g/office/uptime         nanoseconds, in decimal
//
// Package commandlog owns the records under g/office/c/, g/office/e/ and g/office/k/.
const (
	historyPrefix = "g/office/h/"
	uptimeKey     = "g/office/uptime"
	accountPrefix = "g/office/a/"
	piecesPrefix  = "g/office/p/"
	sitePrefix    = "g/office/s/"
)

func linkOf(clientID string) string {
	sum := sha256.Sum256([]byte(clientID))
	return hex.EncodeToString(sum[:8])
}

func accountKey(site, linkID string) []byte { return []byte(accountPrefix + site + "/" + linkID) }
func piecesKey(site, linkID string) string  { return piecesPrefix + site + "/" + linkID + "/" }

// siteRecord is what is kept of a site beside its accounts.
type siteRecord struct {
	// Links are the ids of the site's links that have records, the most recently connected first.
	Links []string `json:"links"`
	// Subscriber is the link whose filters the site's session has.
	Subscriber string    `json:"subscriber,omitzero"`
	Address    string    `json:"address"`
	Version    int       `json:"version"`
	LastSeen   time.Time `json:"last_seen"`
	// SeenUptime is the office's uptime at LastSeen, and is zero while the site is connected.
	SeenUptime time.Duration `json:"seen_uptime,omitzero"`
	Counts     Counts        `json:"counts"`
	Backlog    Backlog       `json:"backlog"`
	// Restored is when Counts.Missing last rose.
	Restored time.Time `json:"restored,omitzero"`
}

func (s *site) change() queue.Change {
	value, _ := json.Marshal(s.siteRecord) // it fails only for a clock beyond the year 9999, which costs the counts
	return queue.Change{Key: []byte(sitePrefix + s.name), Value: value}
}

// historyRecord is apart from siteRecord because it is larger, and is written far less often.
type historyRecord struct {
	presence
	// Report is an encoded link.Status.
	Report     []byte    `json:"report,omitzero"`
	ReportedAt time.Time `json:"reported_at,omitzero"`
}

func (s *site) historyChange() queue.Change {
	record := historyRecord{presence: s.presence}
	if s.report != nil {
		record.Report, record.ReportedAt = s.report.Encode(), s.report.Time
	}
	value, _ := json.Marshal(record) // it can fail only as in site.change
	return queue.Change{Key: []byte(historyPrefix + s.name), Value: value}
}

// loadSites reads the sites and the office's uptime. A site whose record is damaged starts with an empty one. Its accounts
// are separate records, and stay valid.
func loadSites(ctx context.Context, q *queue.Queue) (sites map[string]*site, uptime time.Duration, err error) {
	stored, _, uptimeErr := q.Record(ctx, []byte(uptimeKey))
	nanoseconds, _ := strconv.ParseInt(string(stored), 10, 64)
	sites, uptime = map[string]*site{}, max(1, time.Duration(nanoseconds))
	err = q.Records(ctx, []byte(sitePrefix), func(stored queue.Record) error {
		s := &site{name: string(stored.Key[len(sitePrefix):])}
		if json.Unmarshal(stored.Value, &s.siteRecord) != nil {
			s.siteRecord = siteRecord{}
		}
		sites[s.name], uptime = s, max(uptime, s.SeenUptime)
		return nil
	})
	for _, s := range sites {
		if s.SeenUptime == 0 { // it was connected when the office crashed
			s.SeenUptime, s.unsaved = uptime, true
		}
	}
	return sites, uptime, errors.Join(uptimeErr, err, loadHistories(ctx, q, sites))
}

func loadHistories(ctx context.Context, q *queue.Queue, sites map[string]*site) error {
	return q.Records(ctx, []byte(historyPrefix), func(stored queue.Record) error {
		var record historyRecord
		s := sites[string(stored.Key[len(historyPrefix):])]
		if s != nil && json.Unmarshal(stored.Value, &record) == nil {
			s.presence = record.presence
			status, err := link.DecodeStatus(record.Report)
			if err == nil {
				s.report = &Report{status, record.ReportedAt}
			}
		}
		return nil
	})
}

// loadAccount reads the link's account. A damaged account is treated as empty, and the site then sends again what was in
// flight.
func (c *connection) loadAccount() (link.Account, error) {
	value, found, err := c.office.Queue.Record(c.ctx, accountKey(c.peer.Name, c.linkID))
	if !found {
		return link.Account{}, err
	}
	account, err := link.DecodeAccount(value)
	if err != nil {
		c.log.Error().Err(err).Msg("the record of what a site has sent is damaged, so some messages may come twice")
		return link.Account{}, nil
	}
	return account, nil
}

// deletionsUnder gives the changes that delete every record whose key starts with a prefix.
func deletionsUnder(ctx context.Context, q *queue.Queue, prefix string) (changes []queue.Change, err error) {
	err = q.Records(ctx, []byte(prefix), func(stored queue.Record) error {
		changes = append(changes, queue.Change{Key: stored.Key, Delete: true})
		return nil
	})
	return changes, err
}
