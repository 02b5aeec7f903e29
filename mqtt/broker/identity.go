package broker

import (
	"cmp"

	"layover/mqtt/auth"
)

// identity is who a client is. It also caches the client's rights under the last policy passed to rights. A session takes
// the identity of its latest connection. So a message that waits for an absent client is checked twice: against the ACL of
// the listener that the client left, and against that of the listener to which it returns.
type identity struct {
	clientID  string
	user      string // empty for anonymous
	certified bool   // it logged in with a certificate, and user is the name in it
	realmName string // the RealmName of its listener
	// ownFiles says that the listener had a realm of its own, not the shared one. realm keeps that realm, so that its rules
	// still apply after the listener is removed. realm is nil if the listener was removed before the broker started.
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

// follow updates the identity to the realm that its listener has under a policy. If a listener with its own realm has been
// removed, the identity keeps that realm.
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

// passwordsOf returns the password file that a client logged in against. It is nil if the client logged in some other way,
// or if that file no longer has the user.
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
