package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"layover/gateway/admin/api"
	"layover/gateway/logging"
)

type exported struct {
	File     string `json:"file"`
	Messages int    `json:"messages"`
}

func (a *app) exportCommand() *cobra.Command {
	var upstream string
	var force bool
	command := a.operating(&cobra.Command{
		Use:   "export [FILE]",
		Short: "Copy the waiting and parked messages to a file",
		Long:  "Copy the waiting and parked messages, as NDJSON, to FILE or standard output. Nothing in the queue changes.",
		Args:  cobra.MaximumNArgs(1),
		RunE: func(command *cobra.Command, args []string) error {
			if err := refuseEmpty(command, args, "upstream"); err != nil {
				return err
			}
			if len(args) == 0 || args[0] == "-" {
				_, err := a.export(command.Context(), upstream, a.out)
				return err
			}
			path := args[0]
			if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
				return usagef("%s is not a plain file; name one, or redirect standard output", path)
			} else if err == nil && !force {
				return fmt.Errorf("%s exists, and may be the only copy of earlier messages; choose another name, or pass --force", path)
			}
			count, err := a.exportFile(command.Context(), upstream, path)
			if err != nil {
				return err
			}
			return show(a, exported{path, count}, func(s *screen) { s.linef("Exported %s to %s.", api.Count(count, "message"), path) })
		},
	})
	command.Flags().StringVar(&upstream, "upstream", "", "only the upstream with this `NAME`")
	command.Flags().BoolVar(&force, "force", false, "replace FILE if it exists")
	return command
}

// exportFile gives the file its name only when it is whole and on the medium, so that the stick can be pulled.
func (a *app) exportFile(ctx context.Context, upstream, path string) (count int, err error) {
	file, err := os.CreateTemp(filepath.Dir(path), filepath.Base(path)+".*.partial")
	if err != nil {
		return 0, fmt.Errorf("cannot write %s: %w", path, errors.Unwrap(err))
	}
	defer os.Remove(file.Name())
	count, err = a.export(ctx, upstream, file)
	if err := errors.Join(err, file.Sync(), file.Close()); err != nil {
		return 0, err
	}
	if err := os.Rename(file.Name(), path); err != nil {
		return 0, err
	}
	if dir, err := os.Open(filepath.Dir(path)); err == nil {
		_ = dir.Sync() // not every system can
		dir.Close()
	}
	return count, nil
}

func (a *app) export(ctx context.Context, upstream string, out io.Writer) (count int, err error) {
	return ask(ctx, a, readStore, func(client *api.Client) (int, error) {
		status, err := client.Status(ctx)
		if err != nil {
			return 0, err
		}
		bar := a.newProgress("Exporting", 0, func(data []byte) int { return bytes.Count(data, []byte("\n")) })
		if logging.IsTerminal(out) {
			bar.out = nil
		}
		defer bar.clear()
		for _, up := range status.Upstreams {
			if upstream == "" || up.Name == upstream {
				bar.total += float64(up.Pending + up.Parked)
			}
		}
		err = client.Export(ctx, upstream, io.MultiWriter(out, bar))
		return int(bar.done), err
	})
}
