package main

import (
	"bytes"
	"context"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"layover/gateway/admin/api"
	"layover/gateway/logging"
)

type exportResult struct {
	File     string `json:"file"`
	Messages int    `json:"messages"`
	Removed  uint64 `json:"removed"`
}

// exportScope says which messages. Its zero value is all of them.
type exportScope struct {
	upstream string
	lane     *string
}

func (a *app) exportCommand() *cobra.Command {
	var scope exportScope
	var lane string
	var force, remove bool
	command := a.withAPIFlags(&cobra.Command{
		Use:   "export [FILE]",
		Short: "Copy the waiting and parked messages to a file",
		Long:  "Copy the waiting and parked messages, as NDJSON, to FILE or standard output. Without --remove, nothing in the queue changes.",
		Example: "  layover export backlog.ndjson\n" +
			"  layover export --lane camera/1 --remove camera.ndjson",
		Args: cobra.MaximumNArgs(1),
		RunE: func(command *cobra.Command, args []string) error {
			if err := refuseEmpty(command, args, "upstream"); err != nil {
				return err
			}
			if command.Flags().Changed("lane") {
				scope.lane = &lane
			}
			if len(args) == 0 || args[0] == "-" {
				if remove {
					return usagef("--remove needs a FILE, which it can sync before it removes anything")
				}
				_, err := a.export(command.Context(), scope, a.out)
				return err
			}
			path := args[0]
			if err := checkOutputFile(path, force); err != nil {
				return err
			}
			if remove {
				return a.exportAndRemove(command.Context(), scope, path)
			}
			count, err := a.exportFile(command.Context(), scope, path)
			if err != nil {
				return err
			}
			return show(a, exportResult{File: path, Messages: count}, func(s *screen) { s.linef("Exported %s to %s.", api.Count(count, "message"), path) })
		},
	})
	command.Flags().StringVar(&scope.upstream, "upstream", "", "only the upstream with this `NAME`")
	command.Flags().StringVar(&lane, "lane", "", "only this `LANE`")
	command.Flags().BoolVar(&remove, "remove", false, "once FILE is synced, purge the waiting messages that it holds")
	command.Flags().BoolVar(&force, "force", false, "replace FILE if it exists")
	return command
}

// exportAndRemove purges only what was queued before the export began, so nothing goes that the file lacks.
func (a *app) exportAndRemove(ctx context.Context, scope exportScope, path string) error {
	purge := api.Purge{Upstream: scope.upstream, Lane: scope.lane, All: scope.lane == nil, DryRun: true}
	call := func(c *api.Client) (api.Purged, error) { return c.Purge(ctx, purge) }
	preview, err := callAPI(ctx, a, changeStore, call)
	if err != nil {
		return err
	}
	count, err := a.exportFile(ctx, scope, path)
	if err != nil {
		return err
	}
	purge.DryRun, purge.Mark = false, preview.Mark
	purged, err := callAPI(ctx, a, changeStore, call)
	if err != nil {
		return fmt.Errorf("%s is whole, but not all of it was removed from the queue: %w", path, err)
	}
	return show(a, exportResult{path, count, purged.Messages}, func(s *screen) {
		s.linef("Exported %s to %s, and removed %d from the queue.", api.Count(count, "message"), path, purged.Messages)
	})
}

func (a *app) exportFile(ctx context.Context, scope exportScope, path string) (count int, err error) {
	err = writeOutputFile(path, func(out io.Writer) error {
		count, err = a.export(ctx, scope, out)
		return err
	})
	return count, err
}

func (a *app) export(ctx context.Context, scope exportScope, out io.Writer) (count int, err error) {
	return callAPI(ctx, a, readStore, func(client *api.Client) (int, error) {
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
			if scope.upstream == "" || up.Name == scope.upstream {
				bar.total += float64(up.Pending + up.Parked)
			}
		}
		err = client.Export(ctx, scope.upstream, scope.lane, io.MultiWriter(out, bar))
		return int(bar.done), err
	})
}
