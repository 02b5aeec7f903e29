package migrate

import (
	"cmp"
	"fmt"
	"slices"
)

// authFiles are a listener's password file and ACL file. Either may be empty.
type authFiles struct{ passwords, acl string }

// readAuthFiles finds the listener's files, whether Mosquitto's own options or its plugins name them.
func (l *listener) readAuthFiles() (blocked *blocker) {
	files := map[string]*line{"password_file": l.security.get("password_file"), "acl_file": l.security.get("acl_file")}
	for _, use := range slices.Concat(l.old.broker.all("global_plugin"), l.security.all("plugin"), l.all("plugin_use")) {
		option, file, refused := l.old.plugins[use].translate(use)
		blocked = cmp.Or(blocked, refused)
		if earlier := files[option]; earlier != nil && earlier.path() != file.path() {
			blocked = cmp.Or(blocked, &blocker{use, "layover takes one " + option + " for a listener, and " + earlier.place() + " names another; merge them"})
		}
		files[option] = file
	}
	l.aclLine = files["acl_file"]
	l.auth = authFiles{passwords: files["password_file"].path(), acl: l.aclLine.path()}
	return blocked
}

// anonymousByDefault says whether Mosquitto admits anonymous clients where the file does not say.
func (l *listener) anonymousByDefault() bool {
	switch {
	case l.old.Version < Version15:
		return true
	case l.old.Version < Version20:
		return l.securityOption() == nil
	}
	return l.implicit
}

// securityOption returns a line by which Mosquitto 1.5 knows that clients are to log in, or nil.
func (l *listener) securityOption() *line {
	return cmp.Or(l.security.get("password_file"), l.security.get("psk_file"), l.security.get("plugin"))
}

// readLogin translates how clients log in.
func (l *listener) readLogin() *blocker {
	l.anonymous = l.get("listener_allow_anonymous").flag(l.security.get("allow_anonymous").flag(l.anonymousByDefault()))
	if tied := l.get("use_username_as_clientid"); tied.flag(false) {
		if l.auth.acl != "" {
			return &blocker{tied, "layover lets a client choose its id, so %c in the ACL file would no longer be its user; write %u there, and remove this line"}
		}
		l.anonymous = l.anonymous && l.auth.passwords == ""
		tied.warn("layover lets a client choose its id")
		if l.anonymous {
			tied.warn("it also admits one that gives no user name, where Mosquitto took any name")
		}
	}
	identity, subject := l.get("use_identity_as_username"), l.get("use_subject_as_username")
	byName, bySubject := identity.flag(false), subject.flag(false)
	if l.certFile != "" && (byName || bySubject) {
		if l.clientCAFile == "" {
			return &blocker{cmp.Or(identity, subject), `Mosquitto lets nobody in here, since it asks for no certificate; add "require_certificate true"`}
		}
		if !byName {
			l.certificateUser = "subject"
		}
		l.anonymous, l.auth.passwords = false, ""
		return nil
	}
	if l.clientCAFile != "" {
		l.certificateUser = "none"
	}
	switch {
	case l.auth.passwords != "":
	case !l.anonymous:
		return &blocker{cmp.Or(l.firstLine, l.security.get("allow_anonymous"), l.get("listener_allow_anonymous"), l.securityOption()),
			fmt.Sprintf(`Mosquitto %v lets nobody in here; add password_file or "allow_anonymous true", `, l.old.Version) +
				"or pass --mosquitto-version 1.6 if the file is from a Mosquitto 1 that admitted anyone by default"}
	default:
		l.aclLine.warn("carried over, but with no password file layover believes no user name, and gives every client the anonymous rights")
	}
	return nil
}
