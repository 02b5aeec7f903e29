//go:build unix

package diagnose

import (
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"slices"
	"strconv"
	"syscall"

	"layover/gateway/config"
	"layover/internal/problem"
)

// installedDataDir is the service's usual data directory. It may be missing without harm, because the package, "service
// install" and the systemd unit all create it.
const installedDataDir = "/var/lib/layover"

func (r *Report) checkAccess(cfg *config.Config, name string) {
	if name == "" || os.Geteuid() != 0 {
		return
	}
	found, err := user.Lookup(name)
	if err != nil {
		return // the service is not installed
	}
	a := &account{credential: credentialOf(found)}
	for _, file := range filesOf(cfg) {
		if _, err := os.Stat(file); err != nil || a.may("-r", file) {
			continue // a missing file has been reported already
		}
		if dir := a.inaccessibleParent(file); dir != "" {
			r.fault(problem.ServiceUserDenied, "the user %s cannot read %s, because it may not enter %s. Copy the file beside the configuration, "+
				"or let the user in.", name, file, dir)
		} else {
			r.fault(problem.ServiceUserDenied, "the user %s cannot read %s. Give it to the user's group with mode 640, or use a copy.", name, file)
		}
	}
	if blocked := a.unwritable(cfg.DataDir); blocked != "" {
		r.fault(problem.ServiceUserDenied, "the user %s cannot write to %s. Make %s that user's, with all that is in it (chown -R), "+
			"and let it enter the directories above.", name, blocked, cfg.DataDir)
	}
	if a.err != nil {
		r.warn(problem.ServiceUserDenied, "cannot test what the user %s may read: %v", name, a.err)
	} else {
		r.ServiceUser = name
	}
}

func filesOf(cfg *config.Config) []string {
	passwords, acls := cfg.AuthFiles()
	files := slices.Concat([]string{cfg.File}, passwords, acls)
	for _, l := range cfg.Listeners {
		files = append(files, l.CertFile, l.KeyFile, l.ChainFile, l.ClientCAFile, l.CRLFile)
	}
	for _, u := range cfg.Upstreams {
		files = append(append(files, u.PasswordFile, u.Dial.CAFile, u.Dial.CertFile, u.Dial.KeyFile), u.Settings.Traits().Files...)
	}
	files = slices.DeleteFunc(files, func(file string) bool { return file == "" })
	for i, file := range files {
		if absolute, err := filepath.Abs(file); err == nil {
			files[i] = absolute
		}
	}
	slices.Sort(files)
	return slices.Compact(files)
}

func credentialOf(u *user.User) *syscall.Credential {
	number := func(id string) uint32 {
		n, _ := strconv.ParseUint(id, 10, 32) // always a number on Unix
		return uint32(n)
	}
	credential := &syscall.Credential{Uid: number(u.Uid), Gid: number(u.Gid)}
	groups, _ := u.GroupIds() // without them the test is only stricter
	for _, group := range groups {
		credential.Groups = append(credential.Groups, number(group))
	}
	return credential
}

// account tests a user's access from a child process that runs as that user, so that links, groups and access lists all
// count.
type account struct {
	credential *syscall.Credential
	// err is set if a test could not be run.
	err error
}

func (a *account) may(test, path string) bool {
	command := exec.Command("/bin/sh", "-c", `test "$1" "$2"`, "sh", test, path)
	command.Dir, command.Env, command.SysProcAttr = "/", []string{}, &syscall.SysProcAttr{Credential: a.credential}
	err := command.Run()
	if _, denied := errors.AsType[*exec.ExitError](err); denied {
		return false
	} else if err != nil {
		a.err = err
	}
	return true
}

// inaccessibleParent is the highest directory on the way to a file that the user may not enter, if there is one.
func (a *account) inaccessibleParent(file string) (closed string) {
	if target, err := filepath.EvalSymlinks(file); err == nil && a.may("-x", filepath.Dir(file)) {
		file = target
	}
	for dir := filepath.Dir(file); dir != "/" && !a.may("-x", dir); dir = filepath.Dir(dir) {
		closed = dir
	}
	return closed
}

// unwritable checks the paths that the user must be able to write to in order to open the data directory. It returns the
// first one that the user cannot write to, or "" if there is none.
func (a *account) unwritable(dataDir string) string {
	missing := func(path string) bool {
		_, err := os.Stat(path)
		return errors.Is(err, fs.ErrNotExist)
	}
	if missing(dataDir) && dataDir == installedDataDir {
		return ""
	}
	nearest := dataDir
	for missing(nearest) {
		nearest = filepath.Dir(nearest)
	}
	// If root once ran the gateway, the store has root's files even though the directory may be the user's.
	for _, path := range []string{nearest, filepath.Join(dataDir, "store"), filepath.Join(dataDir, "store", "LOCK")} {
		if !missing(path) && !a.may("-w", path) {
			return path
		}
	}
	return ""
}
