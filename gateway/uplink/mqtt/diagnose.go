package mqtt

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"time"

	"layover/gateway/uplink"
	"layover/gateway/uplink/dial"
	"layover/gateway/uplink/mqtt/preset"
	"layover/mqtt/client"
	"layover/mqtt/wire"
)

const useOwnID = "stop whatever uses it, and pass --own-client-id."

type trial struct {
	*uplink.Trial
	settings *Settings
}

// Diagnose implements uplink.Settings.
func (s *Settings) Diagnose(ctx context.Context, t *uplink.Trial) { (&trial{t, s}).try(ctx) }

func (t *trial) try(ctx context.Context) {
	service := t.settings.service()
	given, loginErr := t.settings.login(t.Config, t.Target.Hostname(), t.Clock)
	connect := t.greeting(given)
	var err error
	for _, spoken := range dialects(versions[t.settings.Protocol], t.settings.TryPrivate && len(t.Filters) > 0) {
		connect.Version, connect.Bridge = spoken.version, spoken.bridge
		stream := t.open(ctx, service)
		if stream == nil {
			return
		}
		if loginErr != nil {
			t.Fail(uplink.StepLogin, loginErr.Error(), "Mend the credentials.")
		}
		if loginErr != nil || t.wouldEvict(service) {
			stream.Close()
			return
		}
		var c *client.Client
		if c, err = client.Connect(ctx, stream, connect, t.Timeout); err == nil {
			t.Pass(uplink.StepLogin, fmt.Sprintf("MQTT %v, with the client id %s", connect.Version, connect.ClientID))
			t.subscribe(c, spoken)
			c.Close()
			t.tryWill(ctx, connect)
			if c.Connack.Link != "" {
				t.Notes = append(t.Notes, linkSaving)
			}
			return
		}
		if !client.Lacks5(err) {
			break
		}
	}
	t.failLogin(err)
}

// tryWill logs in again with the uplink's will, which the DISCONNECT then discards.
func (t *trial) tryWill(ctx context.Context, connect wire.Connect) {
	status := t.settings.status(func(bool) []byte { return []byte(`{"online":false}`) })
	service, name := t.settings.service(), status.Topic
	if name == "" || t.Steps[len(t.Steps)-1].Outcome == uplink.Failed || dial.Sleep(ctx, service.ConnectInterval) != nil {
		return
	}
	const fix = "Allow a retained will on that topic at the upstream, or change status_topic or notification_topic. Until then layover connects without a will."
	will := &wire.Will{QoS: 1, Payload: status.Payload(false)}
	var err error
	will.Topic, will.Retain, err = service.Prepare(connect.ClientID, preset.Publish{Topic: name, Payload: will.Payload, Retain: t.settings.Retain})
	if err != nil {
		t.Fail(uplink.StepWill, err.Error(), fix)
		return
	}
	again := *t.Trial // whose steps are not shown
	again.Steps = nil
	stream := (&trial{&again, t.settings}).open(ctx, service)
	if stream == nil {
		t.Record(uplink.StepWill, uplink.Untested, "a second connection failed", "Try again.")
		return
	}
	connect.Will = will
	c, err := client.Connect(ctx, stream, connect, t.Timeout)
	if err != nil {
		t.Fail(uplink.StepWill, fmt.Sprintf("with a will on %s: %v", name, err), fix+t.idHint())
		return
	}
	c.Close()
	t.Pass(uplink.StepWill, name)
}

func (t *trial) greeting(given preset.Login) wire.Connect {
	connect := wire.Connect{ClientID: client.RandomID(), CleanStart: true, KeepAlive: uint16(t.settings.service().Keepalive(time.Minute).Seconds())}
	if given.ClientID != "" && t.OwnClientID {
		// The session may hold commands for the site. They are not acknowledged, and so stay in it.
		connect.ClientID, connect.CleanStart, connect.SessionExpiry = given.ClientID, false, wire.NeverExpires
	}
	client.Login(&connect, given.Username, given.Password)
	return connect
}

func (t *trial) open(ctx context.Context, service preset.Preset) net.Conn {
	conn := t.Dial(ctx, service.ALPN(t.Target, t.Config.Dial.CertFile != "")...)
	if conn == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, t.Timeout)
	defer cancel()
	stream, err := client.Stream(ctx, conn, t.Target, service.WebSocketPath)
	switch {
	case uplink.IsAlert(err):
		t.FailClientCertificate(err)
	case err != nil:
		t.Fail(uplink.StepWebSocket, err.Error(), "Check the port and the path in url, which is /mqtt if none is given. For plain MQTT, use mqtt:// or mqtts://.")
	case stream != conn:
		t.Pass(uplink.StepWebSocket, "upgraded")
	}
	return stream
}

// wouldEvict reports whether a test login could disconnect another client. If so, it records the login step as untested,
// with the reason. Some brokers allow one connection for each user or certificate, whatever its client id.
func (t *trial) wouldEvict(service preset.Preset) bool {
	u := t.Config
	identified := u.Username != "" || u.Password != "" || u.PasswordFile != "" || u.Dial.CertFile != ""
	switch {
	case identified && t.GatewayErr != nil:
		t.Record(uplink.StepLogin, uplink.Untested, "cannot tell whether the gateway is connected: "+t.GatewayErr.Error(), "Run this as root, or as the gateway's user.")
	case identified && t.LoggedInAt != "":
		t.Record(uplink.StepLogin, uplink.Untested, "the running gateway is logged in at "+t.LoggedInAt+", and a second login could disconnect it",
			`See "layover status". To test changed credentials, pause the upstream first.`)
	case service.Name == preset.AzureIoTHub && !t.OwnClientID:
		t.Record(uplink.StepLogin, uplink.Untested, "IoT Hub takes only the device's own client id", "To test it, "+useOwnID)
	default:
		return false
	}
	return true
}

// idHint is for a refusal that the stand-in client id may have caused.
func (t *trial) idHint() string {
	if t.settings.ClientID == "" || t.OwnClientID {
		return ""
	}
	return " This test used a client id of its own; if the upstream's rules depend on client_id, " + useOwnID
}

func (t *trial) failLogin(err error) {
	refusal, refused := errors.AsType[*client.Refusal](err)
	switch {
	case uplink.IsAlert(err):
		t.FailClientCertificate(err)
	case refused && refusal.Reason == wire.UnsupportedVersion:
		t.Fail(uplink.StepLogin, err.Error(), `Set protocol to a version that the upstream has, or to "auto".`)
	case refused && (refusal.Reason == wire.BadUserNameOrPassword || refusal.Reason == wire.NotAuthorized):
		t.Fail(uplink.StepLogin, err.Error(), "Check username and the password, and that the upstream has this user."+t.idHint())
	case refused:
		t.Fail(uplink.StepLogin, err.Error(), "See the upstream's log."+t.idHint())
	case errors.Is(err, client.ErrNotMQTT):
		t.Fail(uplink.StepLogin, err.Error(), "Check the scheme and the port in url. A web server needs ws://, wss://, http:// or https://.")
	case !t.Config.Dial.Secure(t.Target):
		t.Fail(uplink.StepLogin, err.Error(), "The port may need TLS (mqtts://) or WebSocket (ws://). Otherwise check protocol and the credentials."+t.idHint())
	default:
		t.Fail(uplink.StepLogin, err.Error(), "Some services refuse a login by hanging up. Check the credentials, cert_file, protocol and alpn."+t.idHint())
	}
}

func (t *trial) subscribe(c *client.Client, spoken dialect) {
	if len(t.Filters) == 0 {
		return
	}
	if t.CanEcho && !spoken.suitsBridges() && !t.settings.AcceptEchoes {
		t.Fail(uplink.StepSubscribe, "the upstream lacks MQTT 5, so what layover sends would come back through its own subscriptions, and it makes none",
			"Use different topics for up and down, or an upstream with MQTT 5, or see try_private and accept_echoes.")
		return
	}
	for i, filter := range t.Filters {
		if err := t.subscribeTo(c, uint16(i+1), filter); err != nil {
			t.Fail(uplink.StepSubscribe, fmt.Sprintf("%s: %v", filter, err), "Allow the subscription at the upstream, or change the route."+t.idHint())
			return
		}
	}
	t.Pass(uplink.StepSubscribe, strings.Join(t.Filters, ", "))
}

func (t *trial) subscribeTo(c *client.Client, id uint16, filter string) error {
	wanted := wire.Subscription{Filter: filter, QoS: 1}
	if c.Version == wire.V5 { // MQTT 3 has no options, and takes them for a malformed packet
		wanted.NoLocal, wanted.RetainHandling = true, wire.SendNoRetained
	}
	err := c.Send(&wire.Subscribe{ID: id, Subscriptions: []wire.Subscription{wanted}})
	for deadline := time.Now().Add(t.Timeout); err == nil && time.Now().Before(deadline); {
		var packet wire.Packet
		packet, err = c.Receive()
		if answer, ok := packet.(*wire.Suback); ok && err == nil && answer.ID == id {
			if at := slices.IndexFunc(answer.Reasons, wire.Reason.Failed); at >= 0 {
				return errors.New("refused: " + answer.Reasons[at].Describe(""))
			}
			return nil
		}
	}
	return cmp.Or(err, errors.New("no answer"))
}
