package auth

// Realm is the users and the rules of some listeners.
type Realm struct {
	// Passwords may be nil. Then a user name proves nothing, and a client without a certificate is anonymous.
	Passwords *Passwords
	// ACL may be nil, which allows everything.
	ACL *ACL
}

// Loader loads the files of several realms. It reads each file once, so realms that share one have the same pointer. All its
// password files share one queue for hashing.
type Loader struct {
	wholeLevelPatterns bool
	hashQueue          *hashQueue
	passwords          map[string]*Passwords
	acls               map[string]*ACL
}

// NewLoader makes a loader. With wholeLevelPatterns, its ACLs replace %c and %u as Mosquitto 2.1 does.
func NewLoader(wholeLevelPatterns bool) *Loader {
	return &Loader{wholeLevelPatterns: wholeLevelPatterns, passwords: map[string]*Passwords{"": nil}, acls: map[string]*ACL{"": nil}}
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
		if l.hashQueue == nil {
			l.hashQueue = passwords.hashQueue
		}
		passwords.hashQueue, l.passwords[passwordFile] = l.hashQueue, passwords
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
