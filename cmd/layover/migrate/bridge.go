package migrate

import (
	"cmp"
	"net"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"layover/gateway/route"
	"layover/gateway/uplink/mqtt/preset"
	"layover/mqtt/broker"
	"layover/mqtt/topic"
)

const maxUpstreams = 32

var (
	protocols = map[string]string{"mqttv31": "3.1", "mqttv311": "3.1.1", "mqttv50": "5"}
	notInName = regexp.MustCompile(`[^\pL\pN._-]+`)
	// expanded matches the text that package config would expand or refuse in a client id or a user name.
	expanded = regexp.MustCompile(`\$\{|\{[A-Za-z_]+\}|\t`)
)

// upstream is a bridge in layover's terms.
type upstream struct {
	*section
	name, host string
	urls       []string

	protocol                 string
	tryPrivate, acceptEchoes bool
	// notificationTopic is empty if the bridge has no notifications.
	notificationTopic      string
	notificationsLocalOnly bool

	clientID, username, password    string
	keepalive                       int64
	retain                          bool
	caFile, certFile, keyFile, alpn string
}

func translateBridges(old *mosquitto, decide Decide) (upstreams []*upstream, rules []route.Rule, err error) {
	var flows []*flow
	for _, s := range old.bridges {
		u := &upstream{section: s}
		own, blocked, err := u.read(old.Version)
		if err != nil {
			return nil, nil, err
		}
		if blocked == nil && len(upstreams) == maxUpstreams {
			blocked = &blocker{u.get("connection"), "layover has at most 32 upstreams"}
		}
		if blocked != nil {
			u.omit("bridge", blocked.line, blocked.why)
			continue
		}
		u.chooseName(upstreams)
		upstreams, flows = append(upstreams, u), append(flows, own...)
		if len(flows) > maxFlows {
			return nil, nil, u.get("connection").fault("the bridges have more than %d topics, counting both directions; cover several at once with + or #", maxFlows)
		}
	}
	flows = usable(flows)
	if err := markLive(flows, old.broker.get("queue_qos0_messages").is("true", "1"), decide); err != nil {
		return nil, nil, err
	}
	rules = planRoutes(flows, upstreams)
	upstreams = slices.DeleteFunc(upstreams, func(u *upstream) bool {
		idle := !slices.ContainsFunc(rules, func(r route.Rule) bool { return slices.Contains(r.Upstreams, u.name) })
		if idle {
			u.omit("bridge", u.get("connection"), "none of its topics can be carried over")
		}
		return idle
	})
	if len(upstreams) == 0 {
		return nil, nil, nil
	}
	return upstreams, rules, nil
}

func (u *upstream) read(version Version) (flows []*flow, blocked *blocker, err error) {
	for _, l := range u.all("topic") {
		own, err := readTopic(l, u, version)
		if err != nil {
			return nil, nil, err
		}
		flows = append(flows, own...)
	}
	secure, blocked := u.readTLS()
	if err := cmp.Or(u.readAddresses(secure), u.readProtocol(flows)); err != nil {
		return nil, nil, err
	}
	u.retain = u.get("bridge_outgoing_retain").flag(true)
	if given := u.get("keepalive_interval"); given != nil {
		u.keepalive = min(max(given.count(), 5), 65535) // Mosquitto's minimum, and MQTT's maximum
	}
	if given := u.get("round_robin"); given.flag(false) && len(u.urls) > 1 {
		given.warn("layover tries the addresses in order, and returns to the first when it can")
	}
	if given := u.get("start_type"); given != nil && given.word() != "automatic" {
		for _, l := range []*line{given, u.get("idle_timeout"), u.get("threshold")} {
			l.warn("layover stays connected, and always reconnects; to connect only now and then, see dial_every")
		}
	}
	blocked = cmp.Or(blocked, u.readLogin())
	u.readNotifications()
	return flows, blocked, nil
}

func (u *upstream) readNotifications() {
	if !u.get("notifications").flag(true) {
		return
	}
	given := u.get("notification_topic")
	name := cmp.Or(given.text(), broker.BridgeStateTopic(u.clientID))
	if topic.CheckName(name) != nil || expanded.MatchString(given.text()) {
		cmp.Or(given, u.get("connection")).warn("the bridge's state is not published, since layover cannot use its topic; set notification_topic by hand")
		return
	}
	u.notificationTopic, u.notificationsLocalOnly = name, u.get("notifications_local_only").flag(false)
}

// noteReturningState warns if an incoming line covers the state at the upstream, which layover never brings back down.
func (u *upstream) noteReturningState(table *route.Table) {
	back, covered := table.Down(u.name, u.notificationTopic)
	if covered && !u.notificationsLocalOnly && back.Topic != u.notificationTopic {
		cmp.Or(u.get("notification_topic"), u.get("connection")).warn("carried over, but the state no longer comes back from the upstream as %q", back.Topic)
	}
}

func (u *upstream) readAddresses(secure bool) error {
	given := u.get("address")
	if given.text() == "" {
		return u.get("connection").fault("this bridge has no address")
	}
	target := url.URL{Scheme: "mqtt"}
	if secure {
		target.Scheme = "mqtts"
	}
	for _, address := range given.words() {
		// An IPv6 address has no brackets, and so must have a port.
		host, port := address, "1883"
		if colon := strings.LastIndexByte(address, ':'); colon >= 0 {
			host, port = strings.Trim(address[:colon], "[]"), address[colon+1:]
		}
		if number, err := strconv.ParseUint(port, 10, 16); err != nil || number == 0 || !validHost(host) {
			return given.fault(`each address must be HOST or HOST:PORT, such as "broker.example.com:8883"`)
		}
		target.Host = net.JoinHostPort(host, port)
		u.host, u.urls = cmp.Or(u.host, host), append(u.urls, target.String())
	}
	return nil
}

func (u *upstream) readProtocol(flows []*flow) error {
	given, private := u.get("bridge_protocol_version"), u.get("try_private").flag(true)
	subscribes := slices.ContainsFunc(flows, func(f *flow) bool { return f.down })
	switch {
	case given != nil:
		u.protocol = protocols[given.word()]
	case subscribes && !private:
		// MQTT 5 would change what comes down: it keeps retain flags, and has no echoes.
		u.protocol = "3.1.1"
	default:
		// Mosquitto would speak 3.1.1, in which a broker acknowledges what it discards.
		service, _ := preset.Choose("", u.host) // it fails only for an unknown preset name, and none is given
		u.protocol = cmp.Or(service.Protocol, "auto")
	}
	if u.protocol == "" {
		return given.fault("bridge_protocol_version must be mqttv31, mqttv311 or mqttv50")
	}
	u.tryPrivate = private && subscribes && u.protocol != "5"
	return nil
}

func (u *upstream) readLogin() *blocker {
	id, user, password := u.get("remote_clientid"), u.get("remote_username"), u.get("remote_password")
	name := u.get("connection").word()
	u.clientID, u.username = cmp.Or(id.text(), "{hostname}."+name), user.text()
	if user != nil {
		u.password = password.text()
	}
	const misread = "layover would not take this value as it stands; set it by hand, through a ${VARIABLE} or password_file"
	switch {
	case expanded.MatchString(cmp.Or(id.text(), name)) || len(u.clientID) > topic.MaxLength/2:
		return &blocker{cmp.Or(id, u.get("connection")), misread}
	case expanded.MatchString(u.username):
		return &blocker{user, misread}
	case strings.HasPrefix(u.password, "${") && strings.HasSuffix(u.password, "}"):
		return &blocker{password, misread}
	}
	return nil
}

func (u *upstream) chooseName(earlier []*upstream) {
	letters := []rune(strings.TrimLeft(notInName.ReplaceAllString(u.get("connection").word(), "-"), "._-"))
	stem := cmp.Or(string(letters[:min(len(letters), 60)]), "bridge")
	u.name = stem
	for n := 2; slices.ContainsFunc(earlier, func(other *upstream) bool { return other.name == u.name }); n++ {
		u.name = stem + "-" + strconv.Itoa(n)
	}
}
