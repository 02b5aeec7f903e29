package gateway

import (
	"slices"

	"layover/gateway/config"
	"layover/mqtt/auth"
)

// loadRealms reads the password and ACL files: the shared ones under [auth], and those of each listener that has its own.
func loadRealms(cfg *config.Config, checker *auth.Checker) (shared auth.Realm, byListener map[string]*auth.Realm, err error) {
	loader := auth.NewLoader(checker, cfg.WholeLevelPatterns)
	shared, err = loader.Load(cfg.Auth.PasswordFile, cfg.Auth.ACLFile)
	if err == nil && cfg.Login.User != "" {
		shared.Passwords, err = auth.OnePassword(cfg.Login.User, []byte(cfg.Login.Password))
	}
	if err != nil {
		return shared, nil, err
	}
	byListener = map[string]*auth.Realm{}
	for i, name := range realmNames(cfg.Listeners) {
		files := cfg.Listeners[i].Auth
		if files == cfg.Auth {
			byListener[name] = nil
			continue
		}
		realm, err := loader.Load(files.PasswordFile, files.ACLFile)
		if err != nil {
			return shared, nil, err
		}
		byListener[name] = &realm
	}
	loader.PruneCache()
	return shared, byListener, nil
}

// realmNames returns a realm name for each listener, made from its URL. A session stores the name, so that it finds its
// listener again after a restart.
func realmNames(listeners []config.Listener) (names []string) {
	for _, l := range listeners {
		name := l.URL
		for slices.Contains(names, name) { // listeners that ask for any free port can share a URL
			name += "+"
		}
		names = append(names, name)
	}
	return names
}
