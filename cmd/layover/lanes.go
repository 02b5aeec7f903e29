package main

import (
	"strconv"

	"github.com/spf13/cobra"

	"layover/gateway/admin/api"
)

func (a *app) lanesCommand() *cobra.Command {
	var upstream, order string
	var limit int
	command := a.withAPIFlags(&cobra.Command{
		Use:   "lanes [LANE]",
		Short: "List the lanes that hold messages, or show one lane's messages",
		Example: "  layover lanes --sort trouble\n" +
			"  layover lanes boat/engine",
		Args: cobra.MaximumNArgs(1),
		RunE: func(command *cobra.Command, args []string) error {
			ctx := command.Context()
			if len(args) == 1 {
				found, err := callAPI(ctx, a, readStore, func(c *api.Client) ([]api.LaneContents, error) { return c.Lane(ctx, upstream, args[0], limit) })
				if err != nil {
					return err
				}
				return show(a, found, func(s *screen) { s.laneContents(found) })
			}
			lanes, err := callAPI(ctx, a, readStore, func(c *api.Client) (api.Lanes, error) { return c.Lanes(ctx, upstream, api.LaneOrder(order), limit) })
			if err != nil {
				return err
			}
			return show(a, lanes, func(s *screen) { s.lanes(lanes, api.LaneOrder(order)) })
		},
	})
	command.Flags().StringVar(&upstream, "upstream", "", "only the upstream with this `NAME`")
	command.Flags().StringVar(&order, "sort", string(api.BySize), "the `ORDER`: size, messages, age, name or trouble")
	command.Flags().IntVarP(&limit, "limit", "n", 20, "show at most `N`, up to 1000")
	return command
}

func (s *screen) lanes(lanes api.Lanes, order api.LaneOrder) {
	switch {
	case lanes.Total == 0 && order == api.ByTrouble:
		s.row("No lane is in trouble.")
		return
	case lanes.Total == 0:
		s.row("Nothing is waiting.")
		return
	}
	s.row("UPSTREAM", "LANE", "PRIORITY", "MESSAGES", "SIZE", "OLDEST", "STATE")
	for _, lane := range lanes.Lanes {
		s.row(lane.Upstream, clip(lane.Name, 100), strconv.Itoa(lane.Priority), number(lane.Messages), byteSize(lane.Bytes), lane.Oldest.String(), laneState(lane))
	}
	s.andMore(uint64(lanes.Total), len(lanes.Lanes))
}

func (s *screen) andMore(total uint64, shown int) {
	if total > uint64(shown) {
		s.linef("... and %s more", number(total-uint64(shown)))
	}
}

func laneState(lane api.Lane) string {
	state := "waiting"
	if lane.InFlight > 0 {
		state = "sending"
	} else if lane.RetryInSeconds > 0 {
		state = "retry in " + api.Span(lane.RetryInSeconds)
	}
	if lane.Failures > 0 {
		state += ", after " + api.Count(lane.Failures, "failure") + ": " + lane.LastError
	}
	return state
}

func (s *screen) laneContents(found []api.LaneContents) {
	for i, lane := range found {
		if i > 0 {
			s.row()
		}
		s.linef("Lane %s of %s: %s (%s), %s", lane.Name, lane.Upstream, api.Count(lane.Messages, "message"), byteSize(lane.Bytes), laneState(lane.Lane))
		s.messages(lane.First, lane.Messages)
	}
}

func (s *screen) messages(first []api.Message, total uint64) {
	s.row("ID", "AGE", "TOPIC", "PAYLOAD")
	for _, m := range first {
		payload := "(" + byteSize(int64(m.Size)) + ")"
		if m.Given() {
			payload = clip(payloadText(m.Payload), 60)
		}
		s.row(clip(m.ID, 60), m.Age.String(), clip(m.Topic, 100), payload)
	}
	s.andMore(total, len(first))
}
