package kafka

import (
	"net/url"
	"slices"
	"time"

	"layover/gateway/uplink"
	"layover/gateway/uplink/dial"
)

// Kind is the entry for the table of kinds.
func Kind() uplink.Kind {
	return uplink.Kind{
		Name: "Kafka", Schemes: []string{"kafka", "kafkas"}, TLSSchemes: []string{"kafkas"}, Port: "9092", Read: read,
		Keys: []string{"topic", "sasl", "token_file", "compression", "batch_delay"},
	}
}

// Settings are the keys of a kafka or kafkas upstream. The zero value has the defaults.
type Settings struct {
	Topic Topic
	// SASL is the mechanism for a user name and password; empty for the best that the broker has.
	SASL string
	// TokenFile holds a token for OAUTHBEARER. It is read at each login.
	TokenFile   string
	Compression string
	// BatchDelay is how long a message may wait for others.
	BatchDelay time.Duration
}

// Traits implements uplink.Settings. It reserves no tag names: layover's own headers all have a dash, which a tag's name
// cannot have.
func (s *Settings) Traits() uplink.Traits {
	return uplink.Traits{Tags: true, BatchDelay: s.BatchDelay, Files: []string{s.TokenFile}}
}

// Open implements uplink.Settings.
func (s *Settings) Open(u uplink.Config, shared uplink.Options, _ uplink.Site) (uplink.Uplink, error) {
	options := s.options(u)
	options.Options = shared
	return New(*options)
}

// CheckLogin implements uplink.Settings.
func (s *Settings) CheckLogin(u uplink.Config) error {
	_, err := s.options(u).readSecret()
	return err
}

func (s *Settings) options(u uplink.Config) *Options {
	return &Options{
		Options: uplink.Options{Dial: u.Dial}, Settings: *s, Concurrency: u.Concurrency,
		Username: u.Username, Password: string(u.Password), PasswordFile: u.PasswordFile,
	}
}

func read(t uplink.Keys, u uplink.Config) uplink.Settings {
	s := &Settings{
		TokenFile:   t.Path("token_file"),
		Compression: t.Choice("compression", "snappy", "zstd", "lz4", "gzip", noCompression),
		BatchDelay:  t.Duration("batch_delay", 0, 0, time.Hour),
	}
	if mechanism := t.Choice("sasl", "auto", scram512, scram256, plainText); mechanism != "auto" {
		s.SASL = mechanism
	}
	topic := defaultTopic
	if t.Has("topic") {
		topic = t.Expanded("topic")
	}
	var err error
	if s.Topic, err = ParseTopic(topic); err != nil {
		t.Fail("topic", "%v", err)
	}
	for _, seed := range u.URLs {
		if !dial.OnlyPin(seed) {
			t.Fail("url", `a Kafka URL ends after its port; name the topic with a key of its own, such as topic = "readings"`)
		}
	}
	if slices.ContainsFunc(u.URLs, u.Dial.Secure) && slices.ContainsFunc(u.URLs, func(seed *url.URL) bool { return !u.Dial.Secure(seed) }) {
		t.Fail("url", "some seeds have TLS and some do not; start them all with kafkas://, or all with kafka://")
	}

	hasPassword := u.Password != "" || u.PasswordFile != ""
	switch {
	case u.Username != "" && !hasPassword:
		t.Fail("username", "a user name needs a password; add password or password_file")
	case u.Username == "" && hasPassword:
		t.Forbid("needs a user name; add username", "password", "password_file")
		t.Fail("url", "a password needs a user name; add username")
	case u.Username != "":
		t.Forbid("would be a second login; use either it, or a user name and password", "token_file")
	default:
		t.Forbid("does nothing without a user name and password; add them, or remove it", "sasl")
	}
	return s
}
