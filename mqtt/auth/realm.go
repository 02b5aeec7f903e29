package auth

// Realm is the password file and the ACL that apply to one or more listeners.
type Realm struct {
	// Passwords may be nil. Then a user name proves nothing, and a client without a certificate is anonymous.
	Passwords *Passwords
	// ACL may be nil, which allows everything.
	ACL *ACL
}

// Checker is what all password files share, from one load to the next: the queue for hashing, and the cache of passwords
// that have matched.
type Checker struct {
	queue *hashQueue
	cache *cache
}

// NewChecker makes a checker. With a memory, which may be nil, it starts with the cache that an earlier one left there.
func NewChecker(memory Memory) *Checker {
	return &Checker{queue: newHashQueue(processorsForHashing()), cache: newCache(memory)}
}

// Loader loads the files of several realms. It reads each file once, so realms that share one have the same pointer.
type Loader struct {
	wholeLevelPatterns bool
	checker            *Checker
	passwords          map[string]*Passwords
	acls               map[string]*ACL
}

// NewLoader makes a loader. With wholeLevelPatterns, its ACLs replace %c and %u as Mosquitto 2.1 does.
func NewLoader(checker *Checker, wholeLevelPatterns bool) *Loader {
	return &Loader{checker: checker, wholeLevelPatterns: wholeLevelPatterns, passwords: map[string]*Passwords{"": nil}, acls: map[string]*ACL{"": nil}}
}

// Load gives the realm of two files, either of which may be "" for none.
func (l *Loader) Load(passwordFile, aclFile string) (Realm, error) {
	passwords, loaded := l.passwords[passwordFile]
	var err error
	if !loaded {
		passwords, err = LoadPasswords(passwordFile)
		if err != nil {
			return Realm{}, err
		}
		passwords.checker, l.passwords[passwordFile] = l.checker, passwords
	}
	acl, loaded := l.acls[aclFile]
	if !loaded {
		acl, err = LoadACL(aclFile)
		if err != nil {
			return Realm{}, err
		}
		acl.wholeLevelPatterns, l.acls[aclFile] = l.wholeLevelPatterns, acl
	}
	return Realm{passwords, acl}, nil
}

// PruneCache makes the checker forget the passwords that are in none of the files loaded so far.
func (l *Loader) PruneCache() {
	current := map[accountID]bool{}
	for _, passwords := range l.passwords {
		if passwords != nil {
			for _, entry := range passwords.all {
				current[entry.id] = true
			}
		}
	}
	l.checker.cache.keepOnly(current)
}
