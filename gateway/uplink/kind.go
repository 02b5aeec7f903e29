package uplink

import (
	"context"
	"net/url"
	"time"

	"layover/gateway/uplink/dial"
	"layover/internal/problem"
	"layover/queue"
)

// Kind describes one type of upstream, such as MQTT or HTTP. Package kinds lists them all, and no other code names a
// specific kind.
type Kind struct {
	// Name is for messages, such as "MQTT".
	Name string
	// Schemes are the URL schemes that select this kind.
	Schemes []string
	// Port and TLSSchemes are as in dial.Options, for schemes that package dial does not know.
	Port       string
	TLSSchemes []string
	// StartsTLS says that the kind negotiates TLS inside its own protocol, so the TLS keys are valid with any of its
	// schemes.
	StartsTLS bool
	// Keys are the configuration keys that this kind accepts, besides the common ones in Config.
	Keys []string
	// Read reads those keys. It opens no file, and its result must be comparable by reflect.DeepEqual.
	Read func(Keys, Config) Settings
}

// Config is one upstream of the configuration: a destination with a backlog of its own.
type Config struct {
	Name string
	// URLs are in order of preference, and all of one kind. They hold no user or password, but a path or
	// query may be secret: show them through Address.
	URLs []*url.URL
	// At most one of Password and PasswordFile is set.
	Username     string
	Password     Secret
	PasswordFile string

	Dial        dial.Options
	Concurrency int
	MaxAttempts int
	RateLimits  []dial.RateLimit
	DataCap     dial.DataCap
	// StandbyFor and DialEvery are as in Options.
	StandbyFor string
	DialEvery  time.Duration
	// TagNames are the sorted names of the tags that routes attach to this upstream's messages. They are not yet set when
	// Kind.Read is called. A message that was queued under earlier routes may have other tags.
	TagNames []string

	Settings Settings
}

// Secret is text that does not show itself when printed or encoded. Convert it to a string to use it.
type Secret string

func (Secret) String() string                 { return "[secret]" }
func (s Secret) GoString() string             { return s.String() }
func (s Secret) MarshalText() ([]byte, error) { return []byte(s.String()), nil }

// Settings are a kind's own configuration, as returned by Kind.Read. Each method is given the Config that holds them.
type Settings interface {
	Traits() Traits
	// Open makes the uplink. It touches neither the network nor any file.
	Open(Config, Options, Site) (Uplink, error)
	// CheckLogin reads any file that the credentials are in, and reports what is wrong with them.
	CheckLogin(Config) error
	// Diagnose tries one address, and records each step. It delivers nothing.
	Diagnose(context.Context, *Trial)
	// Preview shows what a message would become, and touches neither the network nor any file. An error is the reason
	// for which the message would be parked, or else ErrEmpty.
	Preview(Config, *queue.Delivery) (Preview, error)
}

// Traits are what the rest of the gateway needs to know of an upstream's settings.
type Traits struct {
	// Subscribes says that routes can bring messages down from the upstream. Echoes says that such routes would also bring
	// back the messages that the gateway sent up.
	Subscribes, Echoes bool
	// Session identifies the session that the upstream uses at its server. Two upstreams that lead to the same server can
	// share a session if their values are equal.
	Session string
	// ToOffice says that the receiver is an office.
	ToOffice bool
	// Tags and Measurement say that the upstream uses a route's tags and measurement, which note.Decode reads from each
	// message's Note. ReservedTags are names that the uplink writes itself, so no tag may have them.
	Tags, Measurement bool
	ReservedTags      []string
	// NotificationTopic, if set, is a topic on the site that says whether it is connected.
	NotificationTopic string
	// BatchDelay is how long a message may wait for others.
	BatchDelay time.Duration
	// Warnings are for "layover check", about settings that are valid but probably wrong.
	Warnings []problem.Problem
	// Files are the files named by the kind's own keys.
	Files []string
}

// Keys reads the keys of one upstream in the configuration file. The first fault is reported with its
// line, and after it the methods go on returning harmless values.
type Keys interface {
	Has(key string) bool
	Fail(key, format string, args ...any)
	// Forbid fails on any of the keys that is there. The message is the key and then the reason.
	Forbid(reason string, keys ...string)

	Bool(key string, fallback bool) bool
	Int(key string, fallback, least, most int) int
	Size(key string, fallback, least, most int64) int64
	Duration(key string, fallback, least, most time.Duration) time.Duration
	// Choice returns one of choices, or the first of them if the key is missing.
	Choice(key string, choices ...string) string
	// Text returns the value as written. Expanded fills in {hostname} and ${VARIABLE}. Identifier does the same, and refuses
	// any other placeholder. Path returns an absolute path. Each returns "" if the key is missing.
	Text(key string) string
	Expanded(key string) string
	Identifier(key string) string
	Path(key string) string
	// Table gives the table at a key, with its keys in the file's order; nil if there is none.
	Table(key string) (Keys, []string)
}
