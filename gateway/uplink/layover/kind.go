package layover

import (
	"fmt"
	"os"
	"strconv"
	"time"

	"layover/gateway/uplink"
	"layover/gateway/uplink/dial"
	"layover/mqtt/auth"
	"layover/queue"
)

const (
	defaultBatchDelay = time.Second
	// defaultKeepalive keeps an idle link under 1 MB a month, and is shorter than a NAT's usual idle timeout.
	defaultKeepalive = 3 * time.Minute
)

// Kind is the entry for the table of kinds.
func Kind() uplink.Kind {
	return uplink.Kind{
		Name: "layover", Schemes: []string{"layover", "layovers"}, TLSSchemes: []string{"layovers"},
		Keys: []string{"batch_delay", "keepalive", "manage"}, Read: read,
	}
}

// Settings are the keys of a layover or layovers upstream.
type Settings struct {
	// BatchDelay is how long a message of ordinary priority may wait for others.
	BatchDelay time.Duration
	// Keepalive is the longest that the link may be quiet.
	Keepalive time.Duration
	// Manage lets the office's operator read payloads and change the queue.
	Manage bool
}

func read(t uplink.Keys, u uplink.Config) uplink.Settings {
	for _, target := range u.URLs {
		if !dial.OnlyPin(target) {
			t.Fail("url", "url: only ?pin= may follow the port; remove the rest")
		}
	}
	t.Forbid("does nothing, since a site has one connection to its office; remove it", "concurrency")
	err := auth.CheckSiteName(u.Username)
	if u.Username != "" && err != nil {
		key := "url"
		if t.Has("username") {
			key = "username"
		}
		t.Fail(key, "the user name is this site's name at the office, and %v", err)
	}
	return &Settings{
		BatchDelay: t.Duration("batch_delay", defaultBatchDelay, 0, time.Hour),
		Keepalive:  t.Duration("keepalive", defaultKeepalive, time.Second, 65535*time.Second),
		Manage:     t.Bool("manage", false),
	}
}

// Traits implements uplink.Settings.
func (s *Settings) Traits() uplink.Traits {
	return uplink.Traits{Subscribes: true, Session: "site", ToOffice: true, BatchDelay: s.BatchDelay}
}

// Open implements uplink.Settings.
func (s *Settings) Open(u uplink.Config, shared uplink.Options, site uplink.Site) (uplink.Uplink, error) {
	return New(Options{Options: shared, Settings: *s, Login: loginOf(u), Downlink: site.Downlink, Operator: site.Operator, OnStateLost: site.StateLost})
}

// CheckLogin implements uplink.Settings.
func (s *Settings) CheckLogin(u uplink.Config) error {
	_, err := loginOf(u).connect(u.Name, s.Keepalive)
	return err
}

func loginOf(u uplink.Config) Login {
	return Login{Username: u.Username, Password: u.Password, PasswordFile: u.PasswordFile}
}

// Preview implements uplink.Settings.
func (s *Settings) Preview(_ uplink.Config, delivery *queue.Delivery) (uplink.Preview, error) {
	preview := uplink.Preview{Form: "a message to the office, which adds this site's prefix to the topic"}
	preview.Add("topic", delivery.Topic)
	preview.Add("retain", strconv.FormatBool(delivery.Retain))
	preview.AddBytes("payload", uplink.Payload(delivery))
	return preview, nil
}

// hostName is the name of a site that has no user name.
func hostName() (string, error) {
	name, err := os.Hostname()
	if err == nil {
		err = auth.CheckSiteName(name)
	}
	if err != nil {
		return "", fmt.Errorf("the host name %q cannot be this site's name, so set username: %w", name, err)
	}
	return name, nil
}
