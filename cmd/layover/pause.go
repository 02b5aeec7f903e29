package main

import (
	"context"

	"github.com/spf13/cobra"

	"layover/gateway/admin/api"
)

func (a *app) pauseCommand() *cobra.Command {
	var control api.Control
	command := a.linkCommand("pause", "Stop sending and close the connection, until resume", &control, (*api.Client).Pause)
	command.Example += "\n  layover pause --bulk"
	command.Flags().BoolVar(&control.Bulk, "bulk", false, "stay connected, and let raised priorities through")
	return command
}

func (a *app) resumeCommand() *cobra.Command {
	return a.linkCommand("resume", "End a pause, and try at once", &api.Control{}, (*api.Client).Resume)
}

func (a *app) flushCommand() *cobra.Command {
	return a.linkCommand("flush", "Try now, whatever the backoff", &api.Control{}, (*api.Client).Flush)
}

func (a *app) linkCommand(name, short string, control *api.Control, call func(*api.Client, context.Context, api.Control) ([]api.ControlResult, error)) *cobra.Command {
	return a.withAPIFlags(&cobra.Command{
		Use:     name + " [UPSTREAM]",
		Short:   short,
		Example: "  layover " + name + "\n  layover " + name + " cloud",
		Args:    cobra.MaximumNArgs(1),
		RunE: func(command *cobra.Command, args []string) error {
			if err := refuseEmpty(command, args); err != nil {
				return err
			}
			if len(args) == 1 {
				control.Upstream = args[0]
			}
			ctx := command.Context()
			results, err := callAPI(ctx, a, changeStore, func(c *api.Client) ([]api.ControlResult, error) { return call(c, ctx, *control) })
			if err != nil {
				return err
			}
			return show(a, results, func(s *screen) {
				for _, result := range results {
					s.linef("%s: %s", result.Upstream, controlResultText(result))
				}
				if a.site != "" && name == "pause" && !control.Bulk {
					s.linef("The site's link to this office is only ever paused for bulk, so that 'layover --site %s resume' can reach it.", a.site)
				}
			})
		},
	})
}

func controlResultText(result api.ControlResult) string {
	switch {
	case result.Pause == api.PauseAll:
		return "paused. Nothing goes up until 'layover resume'."
	case result.Pause == api.PauseBulk:
		return "paused for bulk. Only raised priorities go up until 'layover resume'."
	case result.Woken > 0:
		return "free to send. Ended the backoff of " + api.Count(result.Woken, "lane") + "."
	}
	return "free to send."
}
