package service

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"strings"

	kardianos "github.com/kardianos/service"
)

// State is what the service manager says of the service.
type State string

// The states. Only systemd tells them all apart.
const (
	NotInstalled State = "not-installed"
	Stopped      State = "stopped"
	Starting     State = "starting"
	Running      State = "running"
	Stopping     State = "stopping"
	// Restarting is the wait after a crash.
	Restarting State = "restarting"
	// Failed means that the service ended and will not be restarted, as after a bad configuration.
	Failed State = "failed"
)

// Status describes the service.
type Status struct {
	State State `json:"state"`
	// Manager is "systemd", "openrc", "procd", "launchd" or "windows".
	Manager string `json:"manager"`
	// Packaged is set if the service came with a package and not from Install.
	Packaged bool `json:"packaged"`
	// Text is what the gateway has told systemd, such as how far a repair has come.
	Text string `json:"text,omitempty"`
}

// Status asks the service manager.
func (m *Manager) Status() (status Status, err error) {
	if m.platform == systemd {
		// Ask systemctl directly. kardianos/service reports a crash loop as running, and a reloading service as not
		// installed.
		var properties string
		properties, err = execute("systemctl", "show", "--property=LoadState,ActiveState,SubState,FragmentPath,StatusText", Name+".service")
		status = systemdStatus(properties)
	} else {
		status.State, err = m.libraryState()
	}
	if err != nil {
		return Status{}, fmt.Errorf("asking the service manager: %w", err)
	}
	status.Manager = map[string]string{systemd: "systemd", openRC: "openrc", procd: "procd", launchd: "launchd", windows: "windows"}[m.platform]
	return status, nil
}

// systemdStatus reads the output of "systemctl show".
func systemdStatus(properties string) Status {
	unit := map[string]string{}
	for line := range strings.Lines(properties) {
		name, value, _ := strings.Cut(strings.TrimSpace(line), "=")
		unit[name] = value
	}
	status := Status{State: Stopped, Packaged: within(unit["FragmentPath"], "/lib", "/usr/lib"), Text: unit["StatusText"]}
	switch active := unit["ActiveState"]; {
	case unit["LoadState"] == "not-found":
		status.State = NotInstalled
	case strings.HasPrefix(unit["SubState"], "auto-restart"):
		status.State = Restarting
	case active == "active", active == "reloading":
		status.State = Running
	case active == "activating":
		status.State = Starting
	case active == "deactivating":
		status.State = Stopping
	case active == "failed":
		status.State = Failed
	}
	return status
}

func (m *Manager) libraryState() (State, error) {
	script := m.platform == openRC || m.platform == procd
	if _, err := os.Stat("/etc/init.d/" + Name); script && errors.Is(err, fs.ErrNotExist) {
		return NotInstalled, nil
	}
	state, err := m.control.Status()
	switch {
	case state == kardianos.StatusRunning:
		return Running, nil
	case state == kardianos.StatusStopped:
		return Stopped, nil
	case script:
		// The script has answers that the library does not know, such as "crashed" and "not running".
		return Failed, nil
	case errors.Is(err, kardianos.ErrNotInstalled):
		return NotInstalled, nil
	}
	return "", err
}

// execute runs a system tool and returns what it printed. Its error has what the tool said.
func execute(name string, args ...string) (string, error) {
	output, err := exec.Command(name, args...).Output()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		err = fmt.Errorf("%s: %w: %s", name, err, strings.TrimSpace(string(exit.Stderr)))
	}
	return string(output), err
}
