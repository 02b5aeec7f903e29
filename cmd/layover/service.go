package main

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"layover/gateway/config"
	"layover/gateway/diagnose"
	"layover/gateway/service"
	"layover/gateway/storage"
)

func (a *app) serviceCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "service",
		Short: "Install and control the system service",
		Long:  "Install and control layover as a service of systemd, OpenRC, procd, launchd or Windows.",
		Example: "  layover service install\n" +
			"  layover service start",
		Args: cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			return usagef("say what to do: install, uninstall, start, stop, restart, reload or status")
		},
	}
	install := a.managerCommand("install", "Make layover start at boot", a.installService,
		"Installed the service. Start it with: layover service start")
	install.Long = "Check the configuration, create the service's user and data directory, and make layover start at boot.\n" +
		"If there is no configuration at the default path, a commented one is written there."
	status := a.managerCommand("status", "Say whether the service is running; exit 1 if it is not", a.serviceStatus, "")
	a.jsonFlag(status)
	command.AddCommand(
		install,
		a.managerCommand("uninstall", "Stop and remove the service, and keep the data", (*service.Manager).Uninstall,
			"Removed the service. Its configuration, data and user are kept."),
		a.managerCommand("start", "Start the service", (*service.Manager).Start, "Started the service."),
		a.managerCommand("stop", "Stop the service", (*service.Manager).Stop, "Stopped the service."),
		a.managerCommand("restart", "Stop the service and start it again", (*service.Manager).Restart, "Restarted the service."),
		a.reloadCommand("layover service reload"),
		status,
	)
	return command
}

// managerCommand calls the machine's service manager, and then prints done unless that is empty.
func (a *app) managerCommand(name, short string, act func(*service.Manager) error, done string) *cobra.Command {
	return &cobra.Command{
		Use:     name,
		Short:   short,
		Example: "  layover service " + name,
		Args:    cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			manager, err := service.NewManager()
			if err != nil {
				return err
			}
			if err = act(manager); err == nil && done != "" {
				fmt.Fprintln(a.out, done)
			}
			return err
		},
	}
}

func (a *app) installService(manager *service.Manager) error {
	if err := manager.CanInstall(); err != nil {
		return err
	}
	if a.config.Path == "" {
		written, err := service.WriteSample(config.DefaultPath())
		if err != nil {
			return err
		}
		if written {
			fmt.Fprintf(a.out, "Wrote %s. Nothing is forwarded until it has an upstream.\n", config.DefaultPath())
		}
	}
	cfg, err := a.loadAsService()
	if err != nil {
		return err
	}
	if storage.InRAM(cfg.DataDir) {
		return usagef("the data directory %s is in RAM, so a reboot would lose every queued message; set data_dir in %s to a place that lasts", cfg.DataDir, cfg.File)
	}
	executable, executableErr := os.Executable()
	file, fileErr := filepath.Abs(cfg.File)
	if err := cmp.Or(executableErr, fileErr); err != nil {
		return err
	}
	return manager.Install(service.Paths{Executable: executable, ConfigFile: file, DataDir: cfg.DataDir}, func(user string) error {
		report := diagnose.Check(cfg, diagnose.Options{ServiceUser: user})
		for _, warning := range report.Warnings {
			fmt.Fprintln(a.errOut, "Warning:", warning.Message)
		}
		return report.Err()
	})
}

// loadAsService reads the configuration with the service's variables, and not this shell's.
func (a *app) loadAsService() (*config.Config, error) {
	lookUp, err := service.Environment()
	if err != nil {
		return nil, err
	}
	options := a.config
	options.LookupEnv = lookUp
	return config.Load(options)
}

func (a *app) serviceStatus(manager *service.Manager) error {
	status, err := manager.Status()
	if err != nil {
		return err
	}
	if a.json {
		err = printJSON(a.out, status)
	} else {
		_, err = fmt.Fprintln(a.out, strings.TrimSpace(fmt.Sprintf("%s (%s)\n%s", status.State, status.Manager, status.Text)))
	}
	if err == nil && status.State != service.Running {
		return errReported
	}
	return err
}
