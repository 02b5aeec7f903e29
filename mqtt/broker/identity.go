package broker

import (
	"cmp"

	"layover/mqtt/auth"
)

// identity is who a client is, with its rights under the policy that was last asked about. A session has the identity of its
// latest connection. So what waits for it has passed the ACL of the listener that it left, and must pass that of the listener
// to which it returns.
type identity struct {
	clientID  string
	user      string // empty for anonymous
	certified bool   // a certificate stood for its login, and the user is the name in that
	realmName string // its listener's
	// ownFiles says that the listener had a realm of its own. That is kept in realm, for when the listener has been removed,
	// and is nil if that was before the start.
	ownFiles bool
	realm    *auth.Realm
	policy   *Policy
	cached   *auth.Rights
}

// realmNamed gives a listener's own realm, or else the shared one.
func (p *Policy) realmNamed(name string) *auth.Realm { return cmp.Or(p.Realms[name], &p.Realm) }

// lacks reports whether a listener has been removed.
func (p *Policy) lacks(realmName string) bool {
	_, found := p.Realms[realmName]
	return !found && len(p.Realms) > 0
}

// follow takes up the realm that the client's listener has under a policy. The rules of a removed listener stay in force.
func (i *identity) follow(policy *Policy) {
	if !i.ownFiles || !policy.lacks(i.realmName) {
		i.realm, i.ownFiles = policy.realmNamed(i.realmName), policy.Realms[i.realmName] != nil
	}
}

func (i *identity) rights(policy *Policy) *auth.Rights {
	if i.policy == policy {
		return i.cached
	}
	i.policy = policy
	i.follow(policy)
	switch invited := policy.invited(i.user); {
	case invited && i.realm == nil:
		i.cached = policy.ACL.ForSite(i.user, i.clientID, policy.SitePrefix)
	case invited:
		i.cached = i.realm.ACL.ForSite(i.user, i.clientID, policy.SitePrefix)
	case i.realm == nil:
		// Only a client that is away has no realm. Its session loses nothing, and is checked when it returns.
		i.cached = auth.ReadOnly
	default:
		i.cached = i.realm.ACL.For(i.user, i.clientID)
	}
	return i.cached
}

// passwordsOf gives the password file that made a client its user. It is nil if none did, or that file no longer has the user.
func (p *Policy) passwordsOf(i *identity) *auth.Passwords {
	realm := p.realmNamed(i.realmName)
	if i.ownFiles && p.lacks(i.realmName) || i.certified || p.invited(i.user) || realm.Passwords.Fingerprint(i.user) == "" {
		return nil
	}
	return realm.Passwords
}

// namesakes reports whether two clients have one user name from different password files. They need not be the same person.
func (p *Policy) namesakes(a, b *identity) bool {
	fileA, fileB := p.passwordsOf(a), p.passwordsOf(b)
	return a.user == b.user && fileA != nil && fileB != nil && fileA != fileB
}

// hasUser reports whether any password file has a name.
func (p *Policy) hasUser(name string) bool {
	for _, realm := range p.Realms {
		if realm != nil && realm.Passwords.Fingerprint(name) != "" {
			return true
		}
	}
	return p.Passwords.Fingerprint(name) != ""
}
