package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"

	"layover/gateway/config"
	"layover/mqtt/auth"
)

// Exit codes besides success. The service manager does not restart after exitUsage.
const (
	exitFailure = 1
	exitUsage   = 2
)

// app is what every command shares.
type app struct {
	in          io.Reader
	out, errOut io.Writer

	// config holds --config and --data-dir, and the overrides of run.
	config config.Options
	json   bool
	// site and siteWait are --site and --wait.
	site     string
	siteWait time.Duration
}

// addGroup adds commands under one heading of the help.
func addGroup(root *cobra.Command, title string, commands ...*cobra.Command) {
	root.AddGroup(&cobra.Group{ID: title, Title: title + ":"})
	for _, command := range commands {
		command.GroupID = title
	}
	root.AddCommand(commands...)
}

func (a *app) rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "layover",
		Short: "An MQTT gateway for sites whose link comes and goes",
		Long: "layover is a site's MQTT broker. It keeps what devices publish on disk, in a lane per entity,\n" +
			"and forwards it upstream whenever the link is there.",
		Example: "  layover demo\n" +
			"  layover run --upstream mqtts://broker.example.com",
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.PersistentFlags().StringVar(&a.config.Path, "config", "", "the configuration `FILE` (default "+config.DefaultPath()+")")
	addGroup(root, "Set up and run",
		a.demoCommand(), a.runCommand(), a.checkCommand(), a.reloadCommand("layover reload"), a.serviceCommand(), a.passwdCommand(), a.migrateCommand())
	addGroup(root, "See the queue",
		a.statusCommand(), a.healthCommand(), a.topCommand(), a.pageCommand(), a.lanesCommand(), a.sessionsCommand())
	addGroup(root, "Change the queue",
		a.parkedCommand(), a.purgeCommand(), a.exportCommand(), a.importCommand())
	addGroup(root, "Keep a copy",
		a.backupCommand(), a.restoreCommand())
	addGroup(root, "Control the link",
		a.pauseCommand(), a.resumeCommand(), a.flushCommand())
	addGroup(root, "Be an office",
		a.inviteCommand(), a.sitesCommand())
	root.AddCommand(a.benchCommand(), a.versionCommand())
	a.siteFlags(root)
	return root
}

// dataDirFlag is for commands that use the data, or the gateway that has it.
func (a *app) dataDirFlag(command *cobra.Command) {
	command.Flags().StringVar(&a.config.Overrides.DataDir, "data-dir", "", "the data `DIR`ectory, in place of the configuration's")
}

// jsonFlag is for commands that print.
func (a *app) jsonFlag(command *cobra.Command) {
	command.Flags().BoolVar(&a.json, "json", false, "print JSON")
}

func printJSON[T any](out io.Writer, value T) error {
	encoder := json.NewEncoder(out)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	return encoder.Encode(value)
}

// usageError is a mistake in the command line that a command finds, as opposed to one that cobra finds.
type usageError struct{ error }

func usagef(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

// errReported ends a command with exitFailure when it has already said why.
var errReported = errors.New("failed")

// execute runs a command line, and returns the exit code.
func (a *app) execute(ctx context.Context, args []string) int {
	root := a.rootCommand()
	root.SetArgs(args)
	root.SetIn(a.in)
	root.SetOut(a.out)
	root.SetErr(a.errOut)
	started := false
	trackStart(root, &started)
	command, err := root.ExecuteContextC(ctx)
	if err == nil {
		return 0
	}
	if !errors.Is(err, errReported) {
		fmt.Fprintln(a.errOut, "layover:", err)
	}
	_, badCall := errors.AsType[usageError](err)
	_, badConfig := errors.AsType[*config.Error](err)
	_, badAuthFile := errors.AsType[*auth.FileError](err)
	switch {
	case badCall || !started:
		fmt.Fprintf(a.errOut, "See '%s --help'.\n", command.CommandPath())
		return exitUsage
	case badConfig || badAuthFile:
		return exitUsage
	}
	return exitFailure
}

// trackStart makes every command set *started when it begins to run. An error that comes before that is cobra's, and so
// is a usage error.
func trackStart(command *cobra.Command, started *bool) {
	if run := command.RunE; run != nil {
		command.RunE = func(command *cobra.Command, args []string) error {
			*started = true
			return run(command, args)
		}
	}
	for _, child := range command.Commands() {
		trackStart(child, started)
	}
}
