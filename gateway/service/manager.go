package service

import (
	"errors"
	"fmt"
	"os"
	"runtime"

	kardianos "github.com/kardianos/service"
)

// ErrNotInstalled is the error of a command that needs the service to exist.
var ErrNotInstalled = errors.New(`the service is not installed; see "layover service install --help"`)

// Manager installs and controls the service on this machine.
type Manager struct {
	platform string
	control  kardianos.Service
}

// NewManager finds the machine's service manager.
func NewManager() (*Manager, error) {
	switch kardianos.Platform() {
	case systemd, openRC, procd, launchd, windows:
	default:
		return nil, errors.New(`this machine does not run systemd, OpenRC or procd; have a supervisor that restarts it start "layover run"`)
	}
	control, err := kardianos.New(nil, &kardianos.Config{Name: Name})
	return &Manager{platform: kardianos.Platform(), control: control}, err
}

// Install creates the service's user and data directory, and sets the service to start at boot, but does not start it now.
// Once the user and the directory exist, it calls check with the user's name, and stops if check fails. The name is empty
// on platforms where the service has no user of its own.
func (m *Manager) Install(paths Paths, check func(user string) error) error {
	if err := m.CanInstall(); err != nil {
		return err
	}
	config, err := definition(m.platform, paths)
	if err != nil {
		return err
	}
	user, err := prepare(paths)
	if err != nil {
		return err
	}
	if err := check(user); err != nil {
		return err
	}
	installer, err := kardianos.New(nil, config)
	if err != nil {
		return err
	}
	if err := installer.Install(); err != nil {
		// Remove the partial installation, which would block the next attempt.
		_ = installer.Uninstall()
		return fmt.Errorf("installing the service: %w", err)
	}
	return nil
}

// CanInstall returns the error that Install would give whatever the paths, or nil.
func (m *Manager) CanInstall() error {
	status, err := m.statusForChange()
	switch {
	case errors.Is(err, ErrNotInstalled):
		return nil
	case err != nil:
		return err
	case status.Packaged:
		return errors.New("layover's package has installed the service already")
	}
	return errors.New(`the service is installed already; to change it, run "layover service uninstall" first, which keeps the data`)
}

// Uninstall stops the service and removes it.
func (m *Manager) Uninstall() error {
	status, err := m.statusForChange()
	if err != nil {
		return err
	}
	if status.Packaged {
		return errors.New(`the service belongs to layover's package; "apt remove layover" removes both, and keeps the data`)
	}
	if err := m.Stop(); err != nil {
		return err
	}
	if m.platform == systemd && status.State == Failed {
		// Clear the failed state, or systemd would go on listing the unit after it is removed.
		_, _ = execute("systemctl", "reset-failed", Name+".service")
	}
	return m.withLogHint("uninstall", m.control.Uninstall())
}

// Start starts the service unless it is running. Under systemd it returns once layover serves.
func (m *Manager) Start() error {
	status, err := m.statusForChange()
	if err != nil || status.State == Running {
		return err
	}
	return m.withLogHint("start", m.control.Start())
}

// Stop stops the service unless it is stopped.
func (m *Manager) Stop() error {
	status, err := m.statusForChange()
	if err != nil {
		return err
	}
	// Send the stop even if the state is Stopped, because launchd reports that state while it waits to restart a job.
	// Ignore the error in that case, since some managers refuse to stop a stopped service.
	if err := m.control.Stop(); status.State != Stopped {
		return m.withLogHint("stop", err)
	}
	return nil
}

// Restart starts the service, after stopping it if need be.
func (m *Manager) Restart() error {
	status, err := m.statusForChange()
	switch {
	case err != nil:
		return err
	case status.State == Stopped:
		return m.withLogHint("start", m.control.Start())
	}
	return m.withLogHint("restart", m.control.Restart())
}

// statusForChange returns the service's status. It fails if the caller may not change the service, or it is not
// installed.
func (m *Manager) statusForChange() (Status, error) {
	if runtime.GOOS != "windows" && os.Geteuid() != 0 {
		return Status{}, errors.New("only root can change the service; use sudo")
	}
	status, err := m.Status()
	if err == nil && status.State == NotInstalled {
		err = ErrNotInstalled
	}
	return status, err
}

// withLogHint adds to an error where to find the service's log, since the library keeps only the exit code of the tool
// that it ran.
func (m *Manager) withLogHint(action string, err error) error {
	if err == nil {
		return nil
	}
	log := map[string]string{
		systemd: `"journalctl -u layover"`,
		openRC:  "/var/log/layover.log",
		procd:   `"logread -e layover"`,
		launchd: "/var/log/layover.err.log",
		windows: "the System event log",
	}[m.platform]
	return fmt.Errorf(`the service did not %s (%w); see "layover check" and %s`, action, err, log)
}
