package main

import (
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"layover/gateway/admin/api"
	"layover/gateway/config"
	"layover/gateway/logging"
)

type backupResult struct {
	File  string `json:"file"`
	Bytes int64  `json:"bytes"`
}

func (a *app) backupCommand() *cobra.Command {
	var force bool
	command := a.withAPIFlags(&cobra.Command{
		Use:   "backup FILE",
		Short: "Copy the store, the invitations and the listeners' key to a file",
		Long: "Copy the store as it is now, with the invitations and the listeners' own key, to FILE, or with - to standard output.\n" +
			"The gateway goes on meanwhile. The configuration and the files that it names are not included.",
		Example: "  layover backup /media/stick/office.backup",
		Args:    cobra.ExactArgs(1),
		RunE: func(command *cobra.Command, args []string) error {
			if err := refuseEmpty(command, args); err != nil {
				return err
			}
			ctx, stop := untilInterrupted(command.Context())
			defer stop()
			if args[0] != "-" {
				return a.backUpToFile(ctx, args[0], force)
			}
			if logging.IsTerminal(a.out) {
				return usagef("a backup is not text; redirect standard output, or name a FILE")
			}
			_, err := a.backUp(ctx, a.out)
			return err
		},
	})
	command.Flags().BoolVar(&force, "force", false, "replace FILE if it exists")
	return command
}

func (a *app) backUpToFile(ctx context.Context, path string, force bool) error {
	if err := checkOutputFile(path, force); err != nil {
		return err
	}
	dataDir, err := config.LoadDataDir(a.config)
	if err != nil {
		return err
	}
	if isInside(path, dataDir) {
		return usagef("%s is in the data directory, where it would take the queue's room and be lost with it; put it elsewhere", path)
	}
	result := backupResult{File: path}
	err = writeOutputFile(path, func(out io.Writer) (err error) {
		result.Bytes, err = a.backUp(ctx, out)
		return err
	})
	if err != nil {
		return fmt.Errorf("no backup was made: %w", err)
	}
	return show(a, result, func(s *screen) {
		s.linef("Backed up %s to %s (%s). It holds messages and keys unencrypted, so keep it private.", dataDir, path, byteSize(result.Bytes))
	})
}

func (a *app) backUp(ctx context.Context, out io.Writer) (bytes int64, err error) {
	return callAPI(ctx, a, readStore, func(client *api.Client) (int64, error) { return client.Backup(ctx, out) })
}

// isInside reports whether a file, which need not exist, is somewhere beneath a directory.
func isInside(path, dir string) bool {
	want, wantErr := os.Stat(dir)
	parent, parentErr := filepath.EvalSymlinks(filepath.Dir(path))
	parent, absErr := filepath.Abs(parent)
	if wantErr != nil || parentErr != nil || absErr != nil {
		return false
	}
	for below := ""; parent != below; parent, below = filepath.Dir(parent), parent {
		if info, err := os.Stat(parent); err == nil && os.SameFile(info, want) {
			return true
		}
	}
	return false
}
