package main

import (
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"layover/gateway/admin/api"
)

// healthTimeout is below the timeout of the image's health check, so that an engine gets the reason.
const healthTimeout = 8 * time.Second

// healthCommand never opens the store, since that would keep a gateway that is starting out of it.
func (a *app) healthCommand() *cobra.Command {
	command := &cobra.Command{
		Use:     "health",
		Short:   "Exit with 1 unless the gateway runs and its disk works",
		Long:    "Exit with 1 unless the gateway runs and its disk works. This is for a container's health check: an outage of the link is healthy.",
		Example: "  layover health",
		Args:    cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			ctx, cancel := context.WithTimeoutCause(command.Context(), healthTimeout, fmt.Errorf("it has been silent for %s", healthTimeout))
			defer cancel()
			text, err := callAPI(ctx, a, noStore, func(c *api.Client) (string, error) { return c.Health(ctx) })
			if err == nil {
				_, err = fmt.Fprintln(a.out, text)
			}
			return err
		},
	}
	a.dataDirFlag(command)
	return command
}
