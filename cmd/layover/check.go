package main

import (
	"cmp"
	"context"
	"errors"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"layover/gateway/admin"
	"layover/gateway/admin/api"
	"layover/gateway/config"
	"layover/gateway/diagnose"
	"layover/gateway/route"
	"layover/gateway/service"
	"layover/gateway/uplink"
	"layover/internal/problem"
)

// checkResult is what check --json prints. It has only OK and Faults if the configuration did not load.
type checkResult struct {
	OK bool `json:"ok"`
	*diagnose.Report
	Faults      []problem.Problem `json:"faults"`
	Connections []diagnose.Trial  `json:"connections,omitempty"`
	Message     *diagnose.Message `json:"message,omitempty"`
}

type checkFlags struct {
	connect, ownClientID bool
	user                 string
	// With follow set, publish and payload are the message to follow.
	follow  bool
	publish route.Publish
	payload string
}

func (a *app) checkCommand() *cobra.Command {
	var f checkFlags
	command := a.withAPIFlags(&cobra.Command{
		Use:   "check [--message TOPIC PAYLOAD]",
		Short: "Test the configuration, and say where each route sends things",
		Long: "Load the configuration and every file that it names, and say where each route sends things. The data is not touched.\n" +
			"With --connect, also try each address of each upstream, and name the step that fails. No message is sent.\n" +
			"With --message, show the route that a message would take, and what each upstream would get. Put -- before a\n" +
			"payload that starts with a dash.\n" +
			"The exit code is 2 for a fault in the configuration, and 1 if an address fails.",
		Example: "  layover check --config layover.toml\n" +
			"  layover check --connect\n" +
			"  layover check --message sites/north/boiler 61.5",
		Args: func(command *cobra.Command, args []string) error {
			if !command.Flags().Changed("message") {
				return cobra.NoArgs(command, args)
			} else if len(args) != 1 {
				return usagef("--message needs a topic and a payload; put the payload in single quotes if it has spaces")
			}
			return nil
		},
		RunE: func(command *cobra.Command, args []string) error {
			if len(args) > 0 {
				f.follow, f.payload = true, args[0]
			} else if command.Flags().Changed("client") {
				return usagef("--client does nothing without --message")
			}
			if f.ownClientID && !f.connect {
				return usagef("--own-client-id does nothing without --connect")
			}
			return a.check(command.Context(), f)
		},
	})
	flags := command.Flags()
	flags.BoolVar(&f.connect, "connect", false, "try the upstreams: DNS, TCP, proxy, TLS, clock, login and subscriptions")
	flags.BoolVar(&f.ownClientID, "own-client-id", false, "log in under the configured client_id, which disconnects any other client that has it")
	flags.StringVar(&f.publish.Topic, "message", "", "show what becomes of a message with this `TOPIC`, and the payload that follows")
	flags.StringVar(&f.publish.ClientID, "client", "device", "with --message, the publisher's client `ID`")
	flags.StringVar(&f.user, "user", "layover", "as root, test that this `USER` can read the files and write the data; \"\" for none")
	return command
}

func (a *app) check(ctx context.Context, f checkFlags) error {
	cfg, err := a.loadConfig()
	if err != nil {
		if a.json {
			err = errors.Join(err, printJSON(a.out, checkResult{Faults: []problem.Problem{{Code: problem.Configuration, Message: err.Error()}}}))
		}
		return err
	}
	report := diagnose.Check(cfg, diagnose.Options{ServiceUser: f.user})
	result := checkResult{Report: report, Faults: report.Faults}
	if f.follow {
		if result.Message, err = diagnose.Follow(cfg, f.publish, []byte(f.payload)); err != nil {
			return usagef("%v", err)
		}
	}
	if f.connect {
		options := diagnose.ConnectOptions{OwnClientID: f.ownClientID}
		options.Gateway, options.GatewayErr = runningStatus(ctx, cfg.DataDir)
		if f.ownClientID && options.Gateway != nil {
			return usagef("the gateway is running, and --own-client-id would disconnect it; stop it first")
		}
		result.Connections = diagnose.Connect(ctx, cfg, options)
	}
	result.OK = len(report.Faults) == 0 && !slices.ContainsFunc(result.Connections, diagnose.Trial.Failed)
	if err := cmp.Or(show(a, result, result.draw), report.Err()); err != nil || result.OK {
		return err
	}
	return errReported
}

// loadConfig loads the configuration with this shell's environment variables, and falls back to the service's.
func (a *app) loadConfig() (*config.Config, error) {
	options := a.config
	if ofService, err := service.Environment(); err == nil {
		options.LookupEnv = func(name string) (string, bool) {
			if value, set := os.LookupEnv(name); set {
				return value, true
			}
			return ofService(name)
		}
	}
	return config.Load(options)
}

// runningStatus is nil if no gateway runs.
func runningStatus(ctx context.Context, dataDir string) (*api.Status, error) {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	client, err := admin.Connect(ctx, dataDir)
	if errors.Is(err, admin.ErrNotRunning) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	status, err := client.Status(ctx)
	if err != nil {
		return nil, err
	}
	return &status, nil
}

func (c checkResult) draw(s *screen) {
	s.row("Configuration", cmp.Or(c.File, "none, so the defaults"))
	s.row("Data", c.DataDir)
	for _, l := range c.Listeners {
		s.row("Listener", l.URL+" admits "+l.Admits)
	}
	for _, u := range c.Upstreams {
		text := u.Name + " at " + strings.Join(u.Addresses, ", then ")
		if u.Interface != "" {
			text += ", by " + u.Interface + " alone"
		}
		if u.StandbyFor != "" {
			text += ", while " + u.StandbyFor + " cannot deliver"
		}
		if u.DialEverySeconds > 0 {
			text += ", in a call every " + api.Span(u.DialEverySeconds)
		}
		s.row("Upstream", text)
	}
	s.row()
	if slices.ContainsFunc(c.Routes, func(r route.Description) bool { return r.Continue }) {
		s.row("Routes (each that matches makes a copy, up to the first that does not continue)")
	} else {
		s.row("Routes (the first that matches decides)")
	}
	for _, r := range c.Routes {
		topics := r.Topic
		if r.Default {
			topics = "any other topic, unless it starts with $"
		}
		s.row("", topics, describeRoute(r))
	}
	if c.Message != nil {
		drawMessage(s, c.Message)
	}
	for _, trial := range c.Connections {
		drawTrial(s, trial)
	}
	s.row()
	for _, warning := range c.Warnings {
		s.linef("Warning: %s", warning.Message)
	}
	switch {
	case len(c.Faults) > 0:
		s.row("The configuration cannot be used as it is.")
	case !c.OK:
		s.row("The configuration is valid, but an address failed.")
	case c.ServiceUser != "":
		s.linef("The configuration is valid, and the user %s can use its files.", c.ServiceUser)
	default:
		s.row("The configuration is valid.")
	}
}

func drawTrial(s *screen, trial diagnose.Trial) {
	s.row()
	s.linef("Connecting to %s at %s", trial.Upstream, trial.Address)
	for _, step := range trial.Steps {
		outcome := string(step.Outcome)
		if step.Outcome == uplink.Failed {
			outcome = "FAILED"
		}
		s.row("", string(step.Name), outcome, step.Detail)
		if step.Fix != "" {
			s.row("", "", "", step.Fix)
		}
	}
	for _, note := range trial.Notes {
		s.row("  " + note)
	}
}
