package main

import (
	"io"
	"os"

	"github.com/rs/zerolog"
	"github.com/spf13/cobra"

	"layover/gateway"
	"layover/gateway/config"
	"layover/gateway/logging"
	"layover/gateway/service"
	"layover/mqtt/auth"
)

func (a *app) runCommand() *cobra.Command {
	var verbose bool
	var logFile string
	command := &cobra.Command{
		Use:   "run",
		Short: "Run the gateway",
		Long:  "Run the gateway until it is stopped. It needs no configuration file. If it has one, 'layover reload' or SIGHUP reloads it.",
		Example: "  layover run --upstream mqtts://broker.example.com\n" +
			"  layover run --config layover.toml",
		Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			level := zerolog.InfoLevel
			if verbose {
				level = zerolog.DebugLevel
			}
			if err := a.runAsOwner(); err != nil {
				return err
			}
			logOut := a.errOut
			if logFile != "" {
				file, err := logging.OpenFile(logFile, logging.MaxFileSize)
				if err != nil {
					return usagef("--log-file: %w", err)
				}
				// The error that ends the process goes to both, so the file stays open.
				logOut, a.errOut = file, io.MultiWriter(a.errOut, file)
			}
			log, flush := logging.New(logOut, level)
			defer flush()
			releaseProgramPages()
			program := gateway.NewProgram(gateway.Options{Config: a.config, Log: log, Version: currentVersion(), Logins: loginChecker(log)})
			if err := service.Run(command.Context(), program); err != nil {
				return err
			}
			log.Info().Msg("stopped")
			return nil
		},
	}
	flags, overrides := command.Flags(), &a.config.Overrides
	flags.StringArrayVar(&overrides.Upstream, "upstream", nil, "the `URL` to forward to; repeat it for a failover list")
	flags.StringArrayVar(&overrides.Listen, "listen", nil, "a `URL` that devices connect to (default mqtt://127.0.0.1:1883); may be repeated")
	flags.BoolVar(&overrides.AllowAnonymous, "allow-anonymous", false, "let anyone connect, also beyond loopback")
	flags.BoolVarP(&verbose, "verbose", "v", false, "log more")
	flags.StringVar(&logFile, "log-file", "", "log to `FILE`, which is rotated at 4 MiB, in place of standard error")
	a.dataDirFlag(command)
	return command
}

// runAsOwner switches a gateway that root started to the owner of its data directory, so that it leaves no file there
// that the service cannot use.
func (a *app) runAsOwner() error {
	if os.Getuid() != 0 {
		return nil
	}
	site, err := config.LoadSite(a.config)
	if err != nil {
		return err
	}
	if _, err := actAsOwner(site.DataDir); err != nil {
		return err
	}
	return keepRootCapabilities()
}

// loginChecker has the passwords that matched before a restart, where the service manager can keep them.
func loginChecker(log zerolog.Logger) *auth.Checker {
	memory, err := service.KeptMemory("logins")
	if err != nil {
		log.Warn().Err(err).Msg("every password will be hashed again after a restart")
	}
	if memory == nil {
		return auth.NewChecker(nil)
	}
	return auth.NewChecker(memory)
}
