// Package service joins layover to the operating system's service manager. Run is the side that lives in the gateway's
// process, and Manager is the side that installs and controls it.
//
// Its promises:
//
//   - No signal is lost or fatal because it came early: all are hooked before the program starts.
//   - A program that started is stopped exactly once, and is never reloaded and stopped at the same time.
//   - systemd's watchdog is fed only while the program makes progress.
//   - A service is installed only where it will be restarted after a crash, and on Linux it is unprivileged.
//   - Uninstalling keeps the configuration, the data and the user who owns it.
package service
