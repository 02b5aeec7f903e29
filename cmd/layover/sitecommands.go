package main

import (
	"cmp"
	"time"

	"github.com/spf13/cobra"

	"layover/gateway/admin/api"
)

func (a *app) commandsCommand() *cobra.Command {
	var limit int
	command := a.withAPIFlags(&cobra.Command{
		Use:     "commands NAME",
		Short:   "List the commands that wait for a site, and what became of the latest",
		Example: "  layover sites commands boat-7",
		Args:    cobra.ExactArgs(1),
		RunE: func(command *cobra.Command, args []string) error {
			ctx := command.Context()
			commands, err := callAPI(ctx, a, readStore, func(c *api.Client) (api.Commands, error) { return c.Commands(ctx, args[0], limit) })
			if err != nil {
				return err
			}
			return show(a, commands, func(s *screen) { s.commands(commands) })
		},
	})
	command.Flags().IntVar(&limit, "limit", 20, "show at most `N` waiting commands, and N held and N finished ones")
	return command
}

var commandNotes = map[api.CommandState]string{
	api.CommandDelivered: "reached a subscriber at the site",
	api.CommandHeld:      "reached the site, and waits there for a subscriber that is away",
	api.CommandKept:      "reached the site, which keeps it as a retained value or for another upstream",
	api.CommandUnheard:   "reached the site, where nobody subscribes to it",
	api.CommandArrived:   "reached the site, and a cut lost word of the rest",
}

func (s *screen) commands(commands api.Commands) {
	ago := func(c api.Command) string { return api.Span(time.Since(c.Time).Seconds()) }
	if commands.Total == 0 {
		s.row("No commands are waiting.")
	} else {
		s.linef("Waiting: %s, oldest first.", api.Count(commands.Total, "command"))
		s.row("ID", "AGE", "TOPIC", "PAYLOAD")
	}
	for _, c := range commands.Waiting {
		s.row(c.ID, ago(c), clip(c.Topic, 60), clip(payloadText(c.Payload), 60))
	}
	if len(commands.Finished) > 0 {
		s.row()
		s.row("Held at the site or finished, newest first.")
		s.row("ID", "AGO", "TOPIC", "OUTCOME")
	}
	for _, c := range commands.Finished {
		outcome := string(c.State)
		if note := cmp.Or(c.Reason, commandNotes[c.State]); note != "" {
			outcome += ": " + note
		}
		s.row(c.ID, ago(c), clip(c.Topic, 60), outcome)
	}
}

func (a *app) cancelCommand() *cobra.Command {
	var cancel api.Cancel
	command := a.withAPIFlags(&cobra.Command{
		Use:   "cancel NAME [ID]",
		Short: "Cancel commands that wait for a site",
		Example: "  layover sites cancel boat-7 9f3c2a7d1b4e8f60-1042\n" +
			"  layover sites cancel boat-7 --topic 'sites/boat-7/cmd/pump/#'\n" +
			"  layover sites cancel boat-7 --all",
		Args: cobra.RangeArgs(1, 2),
		RunE: func(command *cobra.Command, args []string) error {
			err := refuseEmpty(command, args)
			if err != nil {
				return err
			}
			cancel.Name = args[0]
			if len(args) == 2 {
				cancel.ID = args[1]
			}
			ctx := command.Context()
			changed, err := callAPI(ctx, a, changeStore, func(c *api.Client) (api.Changed, error) { return c.CancelCommands(ctx, cancel) })
			if err != nil {
				return err
			}
			return show(a, changed, func(s *screen) { s.linef("Cancelled %s.", api.Count(changed.Messages, "command")) })
		},
	})
	command.Flags().StringVar(&cancel.Topic, "topic", "", "those that match this `FILTER`, with the site's prefix")
	command.Flags().BoolVar(&cancel.All, "all", false, "every command that waits for it")
	return command
}
