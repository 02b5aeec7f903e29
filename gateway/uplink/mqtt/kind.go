package mqtt

import (
	"cmp"
	"strings"
	"time"

	"layover/gateway/uplink"
	"layover/gateway/uplink/dial"
	"layover/gateway/uplink/mqtt/preset"
	"layover/mqtt/topic"
)

// Kind is the entry for the table of kinds.
func Kind() uplink.Kind {
	return uplink.Kind{
		Name: "MQTT", Schemes: []string{"mqtt", "mqtts", "ws", "wss"}, Read: read,
		Keys: []string{
			"protocol", "client_id", "keepalive", "metadata", "retain", "preset", "lane_window", "status_topic",
			"notification_topic", "notifications_local_only", "try_private", "accept_echoes",
		},
	}
}

// Settings are the keys of an mqtt, mqtts, ws or wss upstream. The uplink applies the preset's limits.
type Settings struct {
	// Protocol is "auto", "5", "3.1.1" or "3.1".
	Protocol string
	// ClientID is empty if the uplink is to choose.
	ClientID         string
	Keepalive        time.Duration
	Metadata, Retain bool
	// Preset is the name that was given or that the host calls for, or else "none".
	Preset string
	// LaneWindow is zero if not limited.
	LaneWindow  int
	StatusTopic string
	// NotificationTopic gets 1 and 0 on the site and, unless NotificationsLocalOnly is set, at the upstream.
	NotificationTopic      string
	NotificationsLocalOnly bool
	// TryPrivate and AcceptEchoes are as in Options.
	TryPrivate, AcceptEchoes bool
}

func read(t uplink.Keys, u uplink.Config) uplink.Settings {
	for _, target := range u.URLs {
		if strings.HasPrefix(target.Scheme, "mqtt") && !dial.OnlyPin(target) {
			t.Fail("url", "url: the end of the URL would never be sent; remove what follows the port")
		}
	}
	m := &Settings{
		Protocol:    t.Choice("protocol", "auto", "5", "3.1.1", "3.1"),
		ClientID:    t.Identifier("client_id"),
		Keepalive:   t.Duration("keepalive", time.Minute, time.Second, 65535*time.Second),
		Metadata:    t.Bool("metadata", true),
		Retain:      t.Bool("retain", true),
		LaneWindow:  t.Int("lane_window", 0, 1, 65535),
		StatusTopic: t.Identifier("status_topic"),

		NotificationTopic:      t.Identifier("notification_topic"),
		NotificationsLocalOnly: t.Bool("notifications_local_only", false),
		TryPrivate:             t.Bool("try_private", false),
		AcceptEchoes:           t.Bool("accept_echoes", false),
	}
	service, err := preset.Choose(t.Text("preset"), u.URLs[0].Hostname())
	if err != nil {
		t.Fail("preset", "%v", err)
	}
	m.Preset = cmp.Or(service.Name, preset.None)
	if m.Protocol == "auto" {
		m.Protocol = cmp.Or(service.Protocol, m.Protocol)
	}
	if err := topic.CheckName(m.StatusTopic); m.StatusTopic != "" && err != nil {
		t.Fail("status_topic", `status_topic must be a topic such as "sites/{hostname}/status", but %v`, err)
	}
	m.checkNotifications(t)
	if m.Protocol == "5" {
		t.Forbid("is only for MQTT 3, since MQTT 5 returns no message to its sender", "try_private", "accept_echoes")
	}
	if m.speaksOnly3() && u.Username == "" && m.Preset != preset.AzureIoTHub {
		t.Forbid("cannot be sent without a user name in MQTT 3; add username", "password", "password_file")
	}
	return m
}

func (s *Settings) checkNotifications(t uplink.Keys) {
	switch err := topic.CheckName(s.NotificationTopic); {
	case s.NotificationTopic == "" && s.NotificationsLocalOnly:
		t.Fail("notifications_local_only", "notifications_local_only has no effect without notification_topic")
	case s.NotificationTopic == "":
	case err != nil:
		t.Fail("notification_topic", `notification_topic must be a topic such as "sites/{hostname}/state", but %v`, err)
	case s.StatusTopic != "" && !s.NotificationsLocalOnly:
		t.Fail("notification_topic", "a connection has one will, and both notification_topic and status_topic need it; "+
			"remove one, or set notifications_local_only = true")
	}
}

// status is what the upstream is told of the gateway: the heartbeat, or else the notifications.
func (s *Settings) status(heartbeat func(online bool) []byte) Status {
	if s.NotificationTopic == "" || s.NotificationsLocalOnly {
		return Status{Topic: s.StatusTopic, Payload: heartbeat}
	}
	return Status{Topic: s.NotificationTopic, Once: true, Payload: func(online bool) []byte {
		if online {
			return []byte("1")
		}
		return []byte("0")
	}}
}

func (s *Settings) speaksOnly3() bool { return strings.HasPrefix(s.Protocol, "3") }

// Traits implements uplink.Settings.
func (s *Settings) Traits() uplink.Traits {
	return uplink.Traits{
		Subscribes: true, Session: "MQTT client " + s.ClientID, Echoes: s.speaksOnly3() && !s.TryPrivate && !s.AcceptEchoes,
		NotificationTopic: s.NotificationTopic,
	}
}

// Open implements uplink.Settings.
func (s *Settings) Open(u uplink.Config, shared uplink.Options, site uplink.Site) (uplink.Uplink, error) {
	options := Options{
		Options: shared, Concurrency: u.Concurrency, Username: u.Username, Password: string(u.Password), PasswordFile: u.PasswordFile,
		ClientID: cmp.Or(s.ClientID, site.ClientID), ClientIDConfigured: s.ClientID != "", SharesSession: site.SharesSession,
		Protocol: s.Protocol, Preset: s.Preset, Keepalive: s.Keepalive, LaneWindow: s.LaneWindow,
		OmitMetadata: !s.Metadata, StripRetain: !s.Retain, TryPrivate: s.TryPrivate, AcceptEchoes: s.AcceptEchoes,
		Status: s.status(site.Status), Downlink: site.Downlink,
	}
	if s.Retain {
		options.OnStateLost = site.StateLost
	}
	return New(options)
}

// CheckLogin implements uplink.Settings.
func (s *Settings) CheckLogin(u uplink.Config) error {
	_, err := s.login(u, u.URLs[0].Hostname(), func() (time.Time, bool) { return time.Now(), true })
	return err
}

// login is what the uplink would present. Its client id is empty if the gateway chooses one.
func (s *Settings) login(u uplink.Config, host string, clock dial.Clock) (preset.Login, error) {
	password, err := dial.ReadPassword(string(u.Password), u.PasswordFile)
	if err != nil {
		return preset.Login{}, err
	}
	return s.service().Login(host, preset.Login{ClientID: s.ClientID, Username: u.Username, Password: password}, clock)
}

func (s *Settings) service() preset.Preset {
	service, _ := preset.Choose(s.Preset, "") // read has checked the name
	return service
}
