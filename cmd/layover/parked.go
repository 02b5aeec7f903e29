package main

import (
	"context"
	"errors"
	"io"
	"os"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"layover/gateway/admin/api"
	"layover/gateway/logging"
)

func (a *app) parkedCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "parked",
		Short: "See and mend the messages that an upstream would not take",
		Example: "  layover parked list\n" +
			"  layover parked retry --all",
		Args: cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			return usagef("say what to do: list, show, retry, amend or discard")
		},
	}
	command.AddCommand(
		a.parkedListCommand(), a.parkedShowCommand(), a.parkedAmendCommand(),
		a.parkedChangeCommand("retry", "Put parked messages at the tails of their lanes", "Queued again: %s.", (*api.Client).Retry),
		a.parkedChangeCommand("discard", "Remove parked messages for good", "Discarded %s.", (*api.Client).Discard),
	)
	return command
}

// withParkedFilter gives a command an optional id and the flags that select parked messages.
func (a *app) withParkedFilter(command *cobra.Command, run func(context.Context, api.ParkedFilter) error) *cobra.Command {
	var filter api.ParkedFilter
	var lane string
	flags := command.Flags()
	flags.StringVar(&filter.Upstream, "upstream", "", "only the upstream with this `NAME`")
	flags.StringVar(&lane, "lane", "", "only this `LANE`")
	flags.StringVar(&filter.Reason, "reason", "", "only this `REASON`: rejected or exhausted")
	flags.Uint64Var(&filter.Seq, "seq", 0, "with --upstream, the `NUMBER` that tells messages with one id apart")
	command.Args = cobra.MaximumNArgs(1)
	command.RunE = func(command *cobra.Command, args []string) error {
		if len(args) == 1 {
			filter.ID = args[0]
		}
		if flags.Changed("lane") {
			filter.Lane = &lane
		}
		if err := refuseEmpty(command, args, "upstream", "reason"); err != nil {
			return err
		}
		return run(command.Context(), filter)
	}
	return a.withAPIFlags(command)
}

// refuseEmpty rejects an empty first argument, or an empty value for one of the flags. Empty would mean no filter, so
// an unset shell variable could widen a change.
func refuseEmpty(command *cobra.Command, args []string, flags ...string) error {
	if len(args) > 0 && args[0] == "" {
		return usagef("the argument is empty")
	}
	for _, name := range flags {
		if flag := command.Flags().Lookup(name); flag.Changed && flag.Value.String() == "" {
			return usagef("--%s is empty", name)
		}
	}
	return nil
}

func (a *app) parkedListCommand() *cobra.Command {
	var limit int
	command := &cobra.Command{
		Use:     "list [ID]",
		Short:   "List parked messages, oldest first",
		Example: "  layover parked list --reason rejected",
	}
	a.withParkedFilter(command, func(ctx context.Context, filter api.ParkedFilter) error {
		list, err := callAPI(ctx, a, readStore, func(c *api.Client) (api.ParkedList, error) { return c.Parked(ctx, filter, limit) })
		if err != nil {
			return err
		}
		return show(a, list, func(s *screen) {
			if len(list.Parked) == 0 {
				s.row("No parked messages.")
				return
			}
			s.row("ID", "UPSTREAM", "TOPIC", "AGE", "REASON", "LAST ERROR")
			for _, p := range list.Parked {
				s.row(clip(p.ID, 100), p.Upstream, clip(p.Topic, 100), p.Age.String(), p.Reason, p.LastError)
			}
			if list.More {
				s.row("... and more")
			}
		})
	})
	command.Flags().IntVarP(&limit, "limit", "n", 100, "show at most `N`, up to 1000")
	return command
}

func (a *app) parkedShowCommand() *cobra.Command {
	var raw bool
	command := &cobra.Command{
		Use:     "show ID",
		Short:   "Show one parked message in full",
		Example: "  layover parked show 9f3c2a7d1b4e8f60-1042",
	}
	a.withParkedFilter(command, func(ctx context.Context, filter api.ParkedFilter) error {
		p, err := callAPI(ctx, a, readStore, func(c *api.Client) (api.Parked, error) { return c.ParkedMessage(ctx, filter) })
		switch {
		case err != nil:
			return err
		case raw && logging.IsTerminal(a.out):
			return show(a, p, func(s *screen) { s.row(payloadText(p.Payload)) })
		case raw:
			payload, err := p.Bytes()
			_, writeErr := a.out.Write(payload)
			return errors.Join(err, writeErr)
		}
		return show(a, p, func(s *screen) { s.parked(p) })
	})
	command.Flags().BoolVar(&raw, "raw", false, "write only the payload's bytes")
	command.MarkFlagsMutuallyExclusive("raw", "json")
	return command
}

func (s *screen) parked(p api.Parked) {
	received := p.Time.Format(time.RFC3339) + ", " + p.Age.String() + " ago"
	if p.TimeUncertain {
		received += " (the clock was not trusted)"
	}
	s.row("Id", p.ID)
	s.row("Upstream", p.Upstream+", seq "+strconv.FormatUint(p.Seq, 10))
	s.row("Lane", p.Lane)
	s.row("Topic", p.Topic)
	s.row("Retain", strconv.FormatBool(p.Retain))
	s.row("Received", received)
	s.row("Reason", p.Reason+": "+p.LastError)
	s.row("Size", api.Count(p.Size, "byte"))
	s.row("Payload", payloadText(p.Payload))
}

func (a *app) parkedChangeCommand(name, short, done string, change func(*api.Client, context.Context, api.ParkedFilter) (api.Changed, error)) *cobra.Command {
	var all bool
	command := &cobra.Command{
		Use:     name + " ID | --lane LANE | --reason REASON | --all",
		Short:   short,
		Example: "  layover parked " + name + " 9f3c2a7d1b4e8f60-1042\n  layover parked " + name + " --lane boat/engine",
	}
	a.withParkedFilter(command, func(ctx context.Context, filter api.ParkedFilter) error {
		filter.All = all
		changed, err := callAPI(ctx, a, changeStore, func(c *api.Client) (api.Changed, error) { return change(c, ctx, filter) })
		if err != nil {
			return err
		}
		return show(a, changed, func(s *screen) {
			s.linef(done, api.Count(changed.Messages, "message"))
			if changed.Unsendable > 0 {
				s.linef("Still parked: %s that nothing can send, because the upstream is no longer configured.", api.Count(changed.Unsendable, "message"))
			}
		})
	})
	command.Flags().BoolVar(&all, "all", false, "every parked message")
	return command
}

func (a *app) parkedAmendCommand() *cobra.Command {
	var topic, payload, file string
	command := &cobra.Command{
		Use:     "amend ID",
		Short:   "Queue a corrected message, with a new id, in place of a parked one",
		Example: "  layover parked show ID --raw > payload\n  layover parked amend ID --payload-file payload",
	}
	a.withParkedFilter(command, func(ctx context.Context, filter api.ParkedFilter) error {
		amendment := api.Amendment{ParkedFilter: filter, Topic: topic}
		if command.Flags().Changed("payload") {
			amendment.Payload = api.NewPayload([]byte(payload))
		} else if file != "" {
			content, err := a.readPayload(file)
			if err != nil {
				return err
			}
			amendment.Payload = api.NewPayload(content)
		}
		amended, err := callAPI(ctx, a, changeStore, func(c *api.Client) (api.Amended, error) { return c.Amend(ctx, amendment) })
		if err != nil {
			return err
		}
		return show(a, amended, func(s *screen) { s.linef("Amended, and queued as %s.", amended.ID) })
	})
	command.Flags().StringVar(&topic, "topic", "", "the new `TOPIC`, as the upstream is to see it")
	command.Flags().StringVar(&payload, "payload", "", "the new payload, as `TEXT`")
	command.Flags().StringVar(&file, "payload-file", "", "the `FILE` whose bytes are the new payload; - is standard input")
	command.MarkFlagsMutuallyExclusive("payload", "payload-file")
	command.MarkFlagsOneRequired("topic", "payload", "payload-file")
	return command
}

func (a *app) readPayload(path string) ([]byte, error) {
	const mqttMaximum = 256 << 20
	in := a.in
	if path != "-" {
		file, err := os.Open(path)
		if err != nil {
			return nil, err
		}
		defer file.Close()
		in = file
	}
	payload, err := io.ReadAll(io.LimitReader(in, mqttMaximum))
	if len(payload) == mqttMaximum {
		return nil, usagef("%s is larger than an MQTT message can be", path)
	}
	return payload, err
}
