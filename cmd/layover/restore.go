package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"layover/gateway/admin/api"
	"layover/gateway/backup"
	"layover/gateway/config"
	"layover/pebblestore"
)

func (a *app) restoreCommand() *cobra.Command {
	var force bool
	command := a.withAPIFlags(&cobra.Command{
		Use:   "restore FILE",
		Short: "Make a backup the contents of the data directory",
		Long: "Make a backup, from FILE or with - from standard input, the contents of the data directory. The gateway must be stopped.\n" +
			"If the file is damaged, nothing changes.",
		Example: "  layover restore /media/stick/office.backup",
		Args:    cobra.ExactArgs(1),
		RunE: func(command *cobra.Command, args []string) error {
			if err := refuseEmpty(command, args); err != nil {
				return err
			}
			site, err := config.LoadSite(a.config)
			if err != nil {
				return err
			}
			ctx, stop := untilInterrupted(command.Context())
			defer stop()
			restored, err := a.restore(ctx, args[0], backup.Target{DataDir: site.DataDir, MaxSize: site.Queue.MaxSize, Replace: force})
			if err != nil {
				return err
			}
			return show(a, restored, func(s *screen) { s.restored(restored, site.DataDir) })
		},
	})
	command.Flags().BoolVar(&force, "force", false, "delete the store and the key that the data directory has")
	return command
}

func (a *app) restore(ctx context.Context, path string, to backup.Target) (restored backup.Restored, err error) {
	in := a.in
	if path == "-" {
		path = "standard input"
	} else {
		// The data's owner may not be able to read it, so it is opened first.
		file, err := os.Open(path)
		if err != nil {
			return restored, err
		}
		defer file.Close()
		in = file
	}
	actAsCaller, err := actAsOwner(to.DataDir)
	if err != nil {
		return restored, err
	}
	defer func() { err = errors.Join(err, actAsCaller()) }()
	restored, err = backup.Restore(ctx, in, to)
	switch {
	case errors.Is(err, pebblestore.ErrInUse):
		err = fmt.Errorf("%s is in use; stop layover first. Nothing was changed", to.DataDir)
	case errors.Is(err, backup.ErrHasData):
		err = fmt.Errorf("%s already has a store or a key, perhaps the only copy of some messages; "+
			"export what waits there, and pass --force to replace it. Nothing was changed", to.DataDir)
	case errors.Is(err, backup.ErrDamaged), errors.Is(err, backup.ErrNotABackup):
		err = fmt.Errorf("%s: %w. Nothing was changed", path, err)
	case errors.Is(err, context.Canceled):
		err = errors.New("the restore was interrupted. Nothing was changed")
	case errors.Is(err, syscall.ENOSPC):
		err = fmt.Errorf("the disk of %s has no room for the backup's store, which must fit beside any that is there: %w", to.DataDir, err)
	case errors.Is(err, fs.ErrPermission):
		err = fmt.Errorf("%w; use sudo, or be the service's user", err)
	case err != nil:
		err = fmt.Errorf("restoring %s: %w", path, err)
	}
	return restored, err
}

func (s *screen) restored(r backup.Restored, dataDir string) {
	s.linef("Restored the backup of %s from %s into %s.", r.Host, r.Time.Format(time.RFC3339), dataDir)
	s.row("Messages", fmt.Sprintf("%s waiting, %s parked, %s for subscribers and sites", number(r.Pending), number(r.Parked), number(r.SessionMessages)))
	if r.Key {
		s.row("Key", "the listeners' own, so the sites' pins still match")
	}
	if len(r.Invitations) == 0 {
		s.row("Invitations", "none")
		return
	}
	s.row()
	s.row("SITE", "INVITATION")
	for _, invitation := range r.Invitations {
		s.row(invitation.Name, map[api.InvitationState]string{
			api.InvitationUsed: "works", api.InvitationUnused: "works; its newest secret is unused", api.InvitationRemoved: "removed",
		}[invitation.State])
	}
	s.row()
	s.row("These are the secrets of that time. If you have removed a site since, do so again before you")
	s.row("start layover: 'layover sites remove NAME'. One that was invited since needs a new invitation.")
}
