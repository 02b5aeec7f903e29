// Package invite keeps the register of the sites that an operator has invited.
//
// Its promises:
//
//   - A secret is stored only as a hash, and is in no error or log line (TestSecretsAreStoredHashed).
//   - An invitation or a removal is on disk when it is answered (TestTheRegisterSurvivesACrash).
//   - A site's secret works until a newer one is first used, or the site is removed (TestAnOldSecretWorksUntilANewerIsUsed).
//   - A name stays in the register for good, so that nobody else can take a removed site's place (TestARemovedNameStaysTaken).
package invite

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"slices"
	"sync"

	"github.com/rs/zerolog"

	"layover/mqtt/auth"
	"layover/queue"
)

const (
	// recordPrefix is followed by the site's name.
	recordPrefix = "g/invite/"
	// maxSecrets is how many of one site's secrets can work at once.
	maxSecrets = 8
)

// The causes of a refused login. They are for the log: a client must get the same answer for both.
var (
	ErrWrongSecret = errors.New("wrong secret for an invited site, or one that a newer secret has replaced")
	ErrRemoved     = errors.New("the site has been removed")
)

// Register is the invitations in a queue's store. It is safe for concurrent use.
type Register struct {
	queue *queue.Queue

	mutex sync.RWMutex // never held while waiting for the disk
	sites map[string]record
}

// record is what is stored for a name. Its slice is replaced and never changed.
type record struct {
	// Hashes are those of the secrets that work, oldest first. A removed site has none.
	Hashes []string `json:"hashes,omitempty"`
	// Used says that the site has logged in with the first secret in Hashes. The later secrets are always unused.
	Used bool `json:"used,omitzero"`
	// Pin is the pin in the newest invitation's URL, if that has one.
	Pin string `json:"pin,omitempty"`
}

// Invitation describes a name in the register.
type Invitation struct {
	Name    string
	Removed bool
	// Unused says that the newest secret has not been used yet.
	Unused bool
}

// Load reads the register. It changes nothing in the store.
func Load(ctx context.Context, q *queue.Queue, log zerolog.Logger) (*Register, error) {
	r := &Register{queue: q, sites: map[string]record{}}
	err := q.Records(ctx, []byte(recordPrefix), func(stored queue.Record) error {
		name := string(stored.Key[len(recordPrefix):])
		var site record
		err := json.Unmarshal(stored.Value, &site)
		if err != nil {
			log.Error().Str("site", name).Msg("a site's invitation is damaged, so the site counts as removed; invite it again")
			site = record{}
		}
		r.sites[name] = site
		return nil
	})
	return r, err
}

// hash needs neither salt nor slowness, because a secret is 130 random bits. For the same reason, the time that it takes
// to compare two hashes tells a guesser nothing.
func hash(secret []byte) string {
	sum := sha256.Sum256(secret)
	return hex.EncodeToString(sum[:])
}

// set changes a record, and does not wait for the save. The caller holds the lock, so that saves are in order.
func (r *Register) set(name string, site record) {
	r.sites[name] = site
	value, _ := json.Marshal(site) // this type cannot fail
	r.queue.Submit(queue.Write{Records: []queue.Change{{Key: []byte(recordPrefix + name), Value: value}}}, nil)
}

// change applies edit to a name's record, and waits until that is on disk. If the save fails, the change is in force all
// the same, and the queue tries again.
func (r *Register) change(ctx context.Context, name string, edit func(record) record) error {
	r.mutex.Lock()
	r.set(name, edit(r.sites[name]))
	r.mutex.Unlock()
	_, err := r.queue.Commit(ctx, queue.Write{})
	return err
}

// Invite gives a site a new secret, and notes the pin that goes with it. Past maxSecrets, the oldest secret that has never
// been used stops working.
func (r *Register) Invite(ctx context.Context, name, pin string) (secret string, err error) {
	err = auth.CheckSiteName(name)
	if err != nil {
		return "", err
	}
	secret = rand.Text()
	err = r.change(ctx, name, func(site record) record {
		site.Hashes, site.Pin = append(slices.Clone(site.Hashes), hash([]byte(secret))), pin
		switch {
		case len(site.Hashes) <= maxSecrets:
		case site.Used:
			site.Hashes = slices.Delete(site.Hashes, 1, 2)
		default:
			site.Hashes = site.Hashes[1:]
		}
		return site
	})
	if err != nil {
		return "", err
	}
	return secret, nil
}

// Remove ends all of an invited site's secrets. It does nothing for a name that was never invited.
func (r *Register) Remove(ctx context.Context, name string) error {
	if !r.Has(name) {
		return nil
	}
	return r.change(ctx, name, func(record) record { return record{} })
}

// Has implements broker.Invitations.
func (r *Register) Has(name string) bool {
	r.mutex.RLock()
	defer r.mutex.RUnlock()
	_, found := r.sites[name]
	return found
}

// Holds implements broker.Invitations.
func (r *Register) Holds(name, fingerprint string) bool {
	r.mutex.RLock()
	defer r.mutex.RUnlock()
	return slices.Contains(r.sites[name].Hashes, fingerprint)
}

// Verify implements broker.Invitations. The first use of a secret revokes the site's older secrets. That change is saved
// ahead of anything that the site goes on to send.
func (r *Register) Verify(name string, secret []byte) (fingerprint string, replaced bool, err error) {
	fingerprint = hash(secret)
	r.mutex.Lock()
	defer r.mutex.Unlock()
	site := r.sites[name]
	position := slices.Index(site.Hashes, fingerprint)
	switch {
	case len(site.Hashes) == 0:
		return "", false, ErrRemoved
	case position < 0:
		return "", false, ErrWrongSecret
	case position > 0 || !site.Used:
		site.Hashes, site.Used = site.Hashes[position:], true
		r.set(name, site)
	}
	return fingerprint, position > 0, nil
}

// List gives every name in the register, in order.
func (r *Register) List() []Invitation {
	r.mutex.RLock()
	all := make([]Invitation, 0, len(r.sites))
	for name, site := range r.sites {
		all = append(all, Invitation{
			Name: name, Removed: len(site.Hashes) == 0,
			Unused: len(site.Hashes) > 1 || len(site.Hashes) == 1 && !site.Used,
		})
	}
	r.mutex.RUnlock()
	slices.SortFunc(all, func(a, b Invitation) int { return cmp.Compare(a.Name, b.Name) })
	return all
}

// PinnedToOther lists, in order, the sites whose newest invitation has a pin for which present returns false.
func (r *Register) PinnedToOther(present func(pin string) bool) (names []string) {
	r.mutex.RLock()
	defer r.mutex.RUnlock()
	for name, site := range r.sites {
		if site.Pin != "" && !present(site.Pin) {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}
