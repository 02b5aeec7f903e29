package backup

import (
	"cmp"
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"

	"github.com/rs/zerolog"

	"layover/gateway/admin/api"
	"layover/gateway/config"
	"layover/gateway/office/invite"
	"layover/gateway/sites"
	"layover/gateway/storage"
	"layover/internal/atomicfile"
	"layover/queue"
)

// ErrHasData refuses a data directory whose store or key a restore would replace.
var ErrHasData = errors.New("it already has a store or a key")

// Target is where a backup is restored.
type Target struct {
	DataDir string
	// MaxSize is as in storage.Settings.
	MaxSize int64
	// Replace lets the store and the key that are there be deleted.
	Replace bool
}

// Restored is what a restore has brought back.
type Restored struct {
	Header
	// Pending and Parked are summed over the upstreams. SessionMessages wait for local subscribers, or for sites.
	Pending         uint64 `json:"pending"`
	Parked          uint64 `json:"parked"`
	SessionMessages uint64 `json:"session_messages"`
	// Key says that the listeners' own key is back.
	Key         bool         `json:"key"`
	Invitations []Invitation `json:"invitations"`
}

// Invitation is a site whose secrets are again those that it had when the backup was made.
type Invitation struct {
	Name  string              `json:"name"`
	State api.InvitationState `json:"state"`
}

// Restore fills a data directory from a backup. It fails with pebblestore.ErrInUse if another process has the directory
// open.
func Restore(ctx context.Context, in io.Reader, to Target) (restored Restored, err error) {
	r, err := newReader(in)
	if err != nil {
		return restored, err
	}
	replacement, err := storage.NewReplacement(to.DataDir, to.MaxSize)
	if err != nil {
		return restored, err
	}
	defer func() { err = errors.Join(err, replacement.Close()) }()
	keyFile := filepath.Join(to.DataDir, config.OwnKeyName)
	_, keyErr := os.Lstat(keyFile)
	if !to.Replace && (storage.HasStore(to.DataDir) || keyErr == nil) {
		return restored, ErrHasData
	}

	store := replacement.Store
	err = r.readRest(func(changes []queue.Change) error { return cmp.Or(ctx.Err(), store.Save(changes)) })
	if err != nil {
		return restored, err
	}
	if err := queue.PrepareRestored(store); err != nil {
		return restored, err
	}
	if restored, err = describe(ctx, store); err != nil {
		return restored, err
	}
	restored.Header, restored.Key = r.Header, r.key != nil
	// Write the key before committing the store. A gateway that started with the store but no key would generate a new key,
	// which no site knows.
	if restored.Key {
		if err := atomicfile.Write(keyFile, r.key); err != nil {
			return restored, err
		}
	}
	return restored, replacement.Commit()
}

// describe counts what a restored store holds. Doing so also checks that the queue can open the store.
func describe(ctx context.Context, store queue.Store) (restored Restored, err error) {
	q, err := queue.Open(store, queue.Options{ReadOnly: true})
	if err != nil {
		return restored, err
	}
	defer func() { err = errors.Join(err, q.Close()) }()
	for name, upstream := range q.Status().Upstreams {
		if name == queue.Local {
			restored.SessionMessages = upstream.Pending
		} else {
			restored.Pending += upstream.Pending
			restored.Parked += upstream.Parked
		}
	}
	register, err := invite.Load(ctx, q, zerolog.Nop())
	restored.Invitations = []Invitation{}
	for _, invitation := range register.List() {
		restored.Invitations = append(restored.Invitations, Invitation{invitation.Name, sites.StateOf(invitation)})
	}
	return restored, err
}
