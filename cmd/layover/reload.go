package main

import (
	"errors"
	"net/http"

	"github.com/spf13/cobra"

	"layover/gateway/admin/api"
)

// reloadCommand calls the gateway directly. A service manager could only send a signal, and would not learn whether
// the reload worked.
func (a *app) reloadCommand(example string) *cobra.Command {
	return a.withAPIFlags(&cobra.Command{
		Use:     "reload",
		Short:   "Apply the configuration to the running gateway",
		Long:    "Apply the configuration to the running gateway. If it is bad, this says why, and the old one stays in force.",
		Example: "  " + example,
		Args:    cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			ctx := command.Context()
			err := a.withClient(ctx, noStore, func(c *api.Client) error { return c.Reload(ctx) })
			if refusal, ok := errors.AsType[*api.Error](err); ok && refusal.Status == http.StatusConflict {
				return usagef("the old configuration stays in force: %w", err)
			}
			if err != nil {
				return err
			}
			return show(a, struct{}{}, func(s *screen) { s.row("Reloaded the configuration.") })
		},
	})
}
