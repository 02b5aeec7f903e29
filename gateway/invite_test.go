package gateway_test

import (
	"encoding/json"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"layover/gateway/admin/api"
	"layover/gateway/uplink/dial"
	"layover/internal/testrig"
	"layover/internal/testrig/gatewaytest"
	"layover/internal/testrig/mqtttest"
	"layover/mqtt/wire"
)

// invitingOffice is a gateway with a TLS listener that has its own key, and admits only invited sites.
type invitingOffice struct {
	*gatewaytest.Gateway
	t       *testing.T
	address string
}

func newInvitingOffice(t *testing.T, moreSettings ...string) *invitingOffice {
	t.Parallel()
	address := mqtttest.FreeAddr(t)
	settings := []string{"[office]\n[[listener]]\nallow_anonymous = false\nurl = 'mqtts://" + address + "'"}
	return &invitingOffice{gatewaytest.New(t, append(settings, moreSettings...)...), t, address}
}

func (o *invitingOffice) invite(name string) *url.URL {
	o.t.Helper()
	return testrig.Value(url.Parse(strings.TrimSuffix(o.Run("invite", name, "--address", o.address), "\n")))
}

// logIn uses an invitation with plain MQTT, over the TLS that its pin secures.
func (o *invitingOffice) logIn(invitation *url.URL, clientID string, want wire.Reason) *mqtttest.Client {
	o.t.Helper()
	target := *invitation
	target.Scheme = "mqtts"
	conn, err := testrig.Value(dial.New(dial.Options{}, nil, nil)).Dial(o.t.Context(), &target)
	testrig.Must(o.t, err)
	client := mqtttest.NewClient(o.t, conn, wire.V5)
	secret, _ := invitation.User.Password()
	answer := client.Connect(wire.Connect{ClientID: clientID, SessionExpiry: wire.NeverExpires, Username: new(invitation.User.Username()), Password: []byte(secret)})
	if answer.Reason != want {
		o.t.Fatalf("the login gave %+v", answer)
	}
	return client
}

func (o *invitingOffice) site(name string) api.Site {
	var found api.Sites
	testrig.Must(o.t, json.Unmarshal([]byte(o.Run("sites", name, "--json")), &found))
	return found.Sites[0]
}

func TestAnInvitationFromFirstUseToRemoval(t *testing.T) {
	o := newInvitingOffice(t)
	first := o.invite("boat") // before the office has ever run
	o.Start()
	atSea := o.logIn(first, "old", wire.Success)
	second := o.invite("boat")
	atSea.Ping()
	replacement := o.logIn(second, "new", wire.Success)
	atSea.ExpectDropped(wire.NotAuthorized)
	replacement.Subscribe(wire.Subscription{Filter: "sites/boat/#", QoS: 1})

	o.Kill()
	o.Start()
	o.logIn(first, "old", wire.BadUserNameOrPassword)
	device(t, o.Addr, "operator").Publish(reading("sites/boat/pump", "on"))
	if site := o.site("boat"); site.Connected || site.Commands != 1 || site.Invitation != api.InvitationUsed || site.Prefix != "sites/boat/" {
		t.Fatalf("%+v", site)
	}
	connected := o.logIn(second, "other", wire.Success)
	if site := o.site("boat"); !site.Connected || site.LastSeen == nil {
		t.Fatalf("%+v", site)
	}
	if said := o.Run("sites", "remove", "boat"); !strings.Contains(said, "dropped 1 command") {
		t.Fatal(said)
	}
	connected.ExpectDropped(wire.NotAuthorized)
	o.logIn(second, "new", wire.BadUserNameOrPassword)
	if answer := mqtttest.Dial(t, o.Addr, wire.V311).Connect(wire.Connect{ClientID: "a", Username: new("boat")}); !answer.Reason.Failed() {
		t.Fatal("a removed name was admitted where anonymous clients are")
	}
	for _, invitation := range []*url.URL{first, second} {
		if secret, _ := invitation.User.Password(); strings.Contains(o.Log()+o.Run("status", "--json"), secret) {
			t.Fatal("a secret is in the log or in status")
		}
	}
}

func TestASiteCanBeRemovedWhileTheOfficeIsStopped(t *testing.T) {
	o := newInvitingOffice(t)
	o.Start()
	boat, raft := o.invite("boat"), o.invite("raft")
	for _, invitation := range []*url.URL{boat, raft} {
		client := o.logIn(invitation, "id", wire.Success)
		client.Subscribe(wire.Subscription{Filter: "#", QoS: 1})
		client.Disconnect()
		device(t, o.Addr, "operator").Publish(reading("sites/"+invitation.User.Username()+"/pump", "on"))
	}
	o.Stop()
	o.Run("sites", "remove", "boat")
	o.Start()
	o.logIn(boat, "id", wire.BadUserNameOrPassword)
	if site := o.site("boat"); site.Commands != 0 || site.Invitation != api.InvitationRemoved {
		t.Fatalf("%+v", site)
	}
	if command := mqtttest.Receive[*wire.Publish](o.logIn(raft, "id", wire.Success)); command.Topic != "sites/raft/pump" {
		t.Fatalf("%+v", command)
	}
}

func TestADamagedOrLostKeyIsReported(t *testing.T) {
	o := newInvitingOffice(t)
	o.invite("boat")
	key := filepath.Join(o.DataDir, "listener.key")
	testrig.Must(t, os.Truncate(key, 100))
	if result := o.Try("run"); result.Code == 0 || !strings.Contains(result.Stderr, "from a backup") {
		t.Fatalf("%+v", result)
	}
	testrig.Must(t, os.Remove(key))
	o.Start()
	if status := o.Run("status"); !strings.Contains(status, "pinned-key-gone") {
		t.Fatal(status)
	}
	invitation := o.invite("boat")
	if status := o.Run("status"); strings.Contains(status, "pinned-key-gone") || !strings.Contains(status, invitation.RawQuery) {
		t.Fatal(status)
	}
}

func TestAnotherListenersWarningDoesNotHideALostKey(t *testing.T) {
	ca := mqtttest.NewCA(t)
	server := ca.Issue(t, mqtttest.CertSpec{Hosts: []string{"127.0.0.1"}})
	o := newInvitingOffice(t, fmt.Sprintf("[[listener]]\nurl = 'mqtts://%s'\ncert_file = '%s'\nkey_file = '%s'\nclient_ca_file = '%s'\ncrl_file = '%s'",
		mqtttest.FreeAddr(t), server.CertFile, server.KeyFile, ca.File, ca.RevocationListDue(t, time.Now().Add(5*time.Minute))))
	o.invite("boat")
	testrig.Must(t, os.Remove(filepath.Join(o.DataDir, "listener.key")))
	o.Start()
	if status := o.Run("status"); !strings.Contains(status, "certificate-expiring") || !strings.Contains(status, "pinned-key-gone") {
		t.Fatal(status)
	}
}

func TestASiteOnTheLinkIsListedAndRemoved(t *testing.T) {
	o := newInvitingOffice(t)
	o.Start()
	historian := device(t, o.Addr, "historian")
	historian.Subscribe(wire.Subscription{Filter: "sites/#", QoS: 1})
	boat := gatewaytest.Start(t, gatewaytest.Upstream(o.invite("boat").String(), "batch_delay = '0s'"))
	device(t, boat.Addr, "engine").Publish(reading("rpm", "1800"))
	mqtttest.Receive[*wire.Publish](historian)
	mqtttest.Eventually(t, "the reading to be counted", func() bool { return o.site("boat").Received == 1 })
	if site := o.site("boat"); !site.Connected || site.LastSeen == nil || site.BytesIn == 0 {
		t.Fatalf("%+v", site)
	}
	if status := o.Run("status"); !strings.HasPrefix(status, "Healthy. An office with 1 of 1 site connected.") {
		t.Fatal(status)
	}

	o.Run("sites", "remove", "boat")
	if site := o.site("boat"); site.Connected || site.Address != "" {
		t.Fatalf("%+v", site)
	}
	device(t, boat.Addr, "engine").Publish(reading("rpm", "1900"))
	mqtttest.Eventually(t, "the site to be refused", func() bool { return strings.Contains(boat.Run("status"), "upstream-login-refused") })

	// A new invitation brings what waited, and nothing twice.
	boat.Configure(gatewaytest.Upstream(o.invite("boat").String(), "batch_delay = '0s'"))
	boat.Reload()
	if next := mqtttest.Receive[*wire.Publish](historian); string(next.Payload) != "1900" {
		t.Fatalf("%+v", next)
	}
}

func TestCommandsWaitFromTheInvitationOn(t *testing.T) {
	o := newInvitingOffice(t)
	invitations := map[string]*url.URL{"boat": o.invite("boat")} // while the office is stopped
	o.Start()
	operator := device(t, o.Addr, "operator")
	publish := func(topic, payload string, retain bool) {
		operator.Publish(wire.Publish{Topic: topic, Payload: []byte(payload), QoS: 1, Retain: retain})
	}
	publish("sites/raft/cmd/limit", "overtaken", true)
	publish("sites/raft/cmd/mode", "from before", true)
	invitations["raft"] = o.invite("raft")
	for name := range invitations {
		publish("sites/"+name+"/cmd/limit", "plain", false)
		publish("sites/"+name+"/other", "for no route", false)
		publish("sites/"+name+"/cmd/speed", "retained", true)
	}
	o.Kill()
	o.Start()
	operator = device(t, o.Addr, "operator")

	for name, want := range map[string][]string{"boat": {"plain", "retained"}, "raft": {"overtaken", "plain", "retained", "from before"}} {
		site := gatewaytest.Start(t, "")
		pump := device(t, site.Addr, "pump")
		pump.Subscribe(wire.Subscription{Filter: "#", QoS: 1})
		site.Configure(gatewaytest.Upstream(invitations[name].String()), "[[route]]\ntopic = 'cmd/#'\ndirection = 'down'")
		site.Reload()
		mqtttest.Eventually(t, "the site to connect", func() bool { return o.site(name).Connected })
		publish("sites/"+name+"/cmd/end", "end", false)
		for _, payload := range append(want, "end") {
			if got := mqtttest.Receive[*wire.Publish](pump); string(got.Payload) != payload {
				t.Fatalf("%s got %q, not %q", name, got.Payload, payload)
			}
		}
	}
}

func TestNoCommandsAreKeptForAnInvitedSiteThatAsksForNone(t *testing.T) {
	o := newInvitingOffice(t)
	o.Start()
	gatewaytest.Start(t, gatewaytest.Upstream(o.invite("boat").String()))
	mqtttest.Eventually(t, "the site to connect", func() bool { return o.site("boat").Connected })
	o.logIn(o.invite("raft"), "id", wire.Success)
	operator := device(t, o.Addr, "operator")
	for _, name := range []string{"boat", "raft"} {
		o.invite(name)
		operator.Publish(reading("sites/"+name+"/pump", "on"))
		if site := o.site(name); site.Commands > 0 {
			t.Errorf("%+v", site)
		}
	}
}
