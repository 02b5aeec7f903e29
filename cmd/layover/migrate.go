package main

import (
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"

	"layover/cmd/layover/migrate"
)

func (a *app) migrateCommand() *cobra.Command {
	var outage, version string
	command := &cobra.Command{
		Use:   "migrate MOSQUITTO_CONF",
		Short: "Print a layover.toml that does what a mosquitto.conf does",
		Long: "Translate a Mosquitto configuration, with its include_dir, and print the result. Nothing is changed.\n" +
			"It admits no client and forwards no topic that Mosquitto did not. Each line that was not carried\n" +
			"over is listed on standard error, and again in comments at the end. If the result holds a bridge's password,\n" +
			"a file that it is redirected to is closed to other users.\n\n" +
			"Mosquitto 1, 2.0 and 2.1 read the same file differently. It follows the one installed, or --mosquitto-version.\n\n" +
			"Under cleansession true, or at QoS 0, a bridge drops what is published during an outage. What came in that way\n" +
			"still comes only while connected. For what went out it asks, or follows --outage.",
		Example: "  layover migrate /etc/mosquitto/mosquitto.conf > layover.toml",
		Args:    cobra.ExactArgs(1),
		RunE: func(command *cobra.Command, args []string) error {
			choice := migrate.Outage(outage)
			if command.Flags().Changed("outage") && choice != migrate.Keep && choice != migrate.Drop {
				return usagef("--outage must be keep or drop")
			}
			options := migrate.Options{Decide: a.decideOutage(choice)}
			var err error
			if !command.Flags().Changed("mosquitto-version") {
				options.Installed = migrate.Installed(command.Context())
			} else if options.Named, err = migrate.ParseVersion(version); err != nil {
				return usagef("--mosquitto-version: %v", err)
			}
			result, err := migrate.File(args[0], options)
			if err != nil {
				return usageError{err}
			}
			if file, isFile := a.out.(*os.File); isFile && result.HasPassword() {
				if err := keepPrivate(file); err != nil {
					return fmt.Errorf("the result holds a password, and the file that it would go to cannot be made private: %w", err)
				}
			}
			if a.json {
				return printJSON(a.out, result)
			}
			if _, err := io.WriteString(a.out, result.TOML); err != nil {
				return err
			}
			fmt.Fprintf(a.errOut, "Followed the rules of %s. --mosquitto-version names another.\n", escapeControls(result.ReadAs))
			a.listNotes("Not carried over, and should need nothing from you:", result.Notes, false)
			a.listNotes("Review these lines. Devices or upstreams may notice the difference:", result.Notes, true)
			return nil
		},
	}
	command.Flags().StringVar(&outage, "outage", "", "`keep|drop` the outgoing messages that a bridge dropped during an outage")
	command.Flags().StringVar(&version, "mosquitto-version", "", "the `VERSION` that ran the file, such as 1.6; by default the one installed")
	a.jsonFlag(command)
	return command
}

func (a *app) listNotes(heading string, notes []migrate.Note, review bool) {
	listed := false
	for _, note := range notes {
		if note.Review != review {
			continue
		}
		if !listed {
			fmt.Fprintln(a.errOut, heading)
		}
		listed = true
		fmt.Fprintf(a.errOut, "  %s\n", note)
	}
}
