// Package config reads layover.toml into checked, typed values with the defaults filled in.
//
// Its promises:
//
//   - Every fault is an *Error that names the file, the line and the fix, and quotes no secret.
//   - A key that is unknown, or that would do nothing where it stands, is a fault.
//   - No listener is open beyond loopback without authentication, unless it says so.
//   - Loading reads the one file. It opens none that the file names, and touches neither the data
//     directory nor the network.
package config

import (
	"time"

	"layover/gateway/route"
	"layover/gateway/uplink"
	"layover/mqtt/broker"
	"layover/mqtt/listen"
)

// Config is a whole configuration. Its paths are absolute, or empty where nothing was given.
type Config struct {
	Site
	// TrustClock trusts the system's clock even if the kernel does not report it as synchronised.
	TrustClock bool
	// Login is from the environment, and stands in for the password file under [auth].
	Login Login
	// WholeLevelPatterns gives %c and %u, in every ACL file, the meaning that they have in Mosquitto 2.1.
	WholeLevelPatterns bool
	// SysInterval is how often the totals under $SYS/broker are published. Zero turns that tree off.
	SysInterval time.Duration
	Listeners   []Listener
	Office      Office
	Upstreams   []Upstream
	Routes      *route.Table
	Limits      broker.Limits
}

// Site is the part of the configuration that commands need in order to find a gateway's files, store and admin port.
type Site struct {
	// File is the file that was read. It is empty if there was none at the default path.
	File    string
	DataDir string
	Auth    Auth
	Admin   Admin
	Queue   Queue
	// UpstreamNames are the upstreams' names, in the file's order. Each has a backlog under its name.
	UpstreamNames []string
}

// Auth names the files that package auth reads.
type Auth struct {
	PasswordFile, ACLFile string
}

// Admin configures the operator's HTTP port.
type Admin struct {
	// Listen is a host and port, or empty for none.
	Listen string
}

// Queue configures the store.
type Queue struct {
	// MaxSize is in bytes. Zero leaves it to the size of the file system.
	MaxSize int64
	// DropOldest makes room when the queue is full, in place of refusing.
	DropOldest bool
	// MaxAckDelay is how long a save may wait for others to share it.
	MaxAckDelay time.Duration
}

// Listener is one address that devices connect to.
type Listener struct {
	// Options is complete except for Now and Log, which the gateway sets when it opens the listener.
	listen.Options
	// Auth has the listener's own files, and those under [auth] where it has none.
	Auth Auth
	// AllowAnonymous admits clients that give no user name. If there is no password file, it also admits clients with any
	// user name.
	AllowAnonymous bool
}

// Upstream is one destination, with a backlog of its own.
type Upstream = uplink.Config
