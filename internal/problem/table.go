package problem

// The codes. Users and their alerts rely on them, so none is ever renamed.
const (
	// The process and the disk
	GatewayStopped  Code = "gateway-stopped"
	StoreFailing    Code = "store-failing"
	StoreHung       Code = "store-hung"
	StoreRepairing  Code = "store-repairing"
	StoreDamaged    Code = "store-damaged"
	DiskFull        Code = "disk-full"
	DiskNearlyFull  Code = "disk-nearly-full"
	DataDirVolatile Code = "data-dir-volatile"
	ClockUnset      Code = "clock-unset"

	// The configuration
	ReloadFailed          Code = "reload-failed"
	ListenerUnavailable   Code = "listener-unavailable"
	AdminUnavailable      Code = "admin-unavailable"
	CertificateUnreadable Code = "certificate-unreadable"
	CertificateExpiring   Code = "certificate-expiring"
	PinnedKeyGone         Code = "pinned-key-gone"
	UpstreamRemoved       Code = "upstream-removed"
	Configuration         Code = "configuration"
	FileUnusable          Code = "file-unusable"
	ServiceUserDenied     Code = "service-user-denied"
	NoUpstream            Code = "no-upstream"
	UpstreamFormat        Code = "upstream-format"

	// The link
	UpstreamUnreachable   Code = "upstream-unreachable"
	UpstreamCertificate   Code = "upstream-certificate"
	UpstreamPin           Code = "upstream-pin"
	UpstreamCredentials   Code = "upstream-credentials"
	UpstreamLoginRefused  Code = "upstream-login-refused"
	UpstreamProxy         Code = "upstream-proxy"
	UpstreamClientIDClash Code = "upstream-client-id-clash"
	UpstreamLacksQoS1     Code = "upstream-lacks-qos-1"
	UpstreamNotLayover    Code = "upstream-not-layover"
	UpstreamRefusing      Code = "upstream-refusing"
	UpstreamReadOnly      Code = "upstream-read-only"
	UpstreamOutOfSpace    Code = "upstream-out-of-space"
	UpstreamTable         Code = "upstream-table"
	UpstreamTopic         Code = "upstream-topic"
	UpstreamReplicas      Code = "upstream-replicas"
	UpstreamWebPage       Code = "upstream-web-page"
	DataCapForecast       Code = "data-cap-forecast"
	DataCapReached        Code = "data-cap-reached"
	MessageTooBigForLink  Code = "message-too-big-for-link"
	StatusTopicRefused    Code = "status-topic-refused"
	WillRefused           Code = "will-refused"
	UpstreamSessionLost   Code = "upstream-session-lost"
	SubscriptionRefused   Code = "subscription-refused"
	SubscriptionWouldEcho Code = "subscription-would-echo"
	DownlinkDropping      Code = "downlink-dropping"

	// The queue
	UpstreamNotDelivering Code = "upstream-not-delivering"
	LaneStuck             Code = "lane-stuck"
	BacklogGrowing        Code = "backlog-growing"
	QueueFilling          Code = "queue-filling"
	QueueFull             Code = "queue-full"
	MessagesDropped       Code = "messages-dropped"
	MessagesParked        Code = "messages-parked"

	// Local clients
	SessionsFilling Code = "sessions-filling"
	SubscriberSlow  Code = "subscriber-slow"
	SessionTrimmed  Code = "session-trimmed"
	ClientIDClash   Code = "client-id-clash"

	// An office and its sites
	OfficeFull      Code = "office-full"
	OfficeNotTaking Code = "office-not-taking"
	OfficeRestored  Code = "office-restored"
	SiteNameClash   Code = "site-name-clash"
	SiteSilent      Code = "site-silent"
)

// table defines every code. docs/runbook.md repeats it, and a test holds the two together.
var table = map[Code]Definition{
	GatewayStopped: {
		Critical: true,
		Meaning:  "layover is not running, so devices cannot publish. The figures shown come from the store.",
		NextStep: "Start it with 'layover service start' or 'layover run'.",
	},
	StoreFailing: {
		Critical: true,
		Meaning: "The last save failed, or a read did in the last minute. What is not saved is not acknowledged, so devices keep " +
			"it.",
		NextStep: "Check the disk's free space and the kernel's log; layover keeps trying.",
	},
	StoreHung: {
		Critical: true,
		Meaning:  "One disk operation has taken over 30 seconds. Nothing is acknowledged or sent.",
		NextStep: "Look for I/O errors in the kernel's log, and restart the box.",
	},
	StoreRepairing: {
		Critical: true,
		Meaning:  "The store is damaged and is being repaired, so devices cannot connect yet.",
		NextStep: "Leave layover running, and it starts by itself when the repair is done.",
	},
	StoreDamaged: {
		Critical: true,
		Meaning:  "Part of the store could not be read, and it was rebuilt from the rest. The message counts what was lost.",
		NextStep: "Check the card and the power supply.",
	},
	DiskFull: {
		Critical: true,
		Meaning: "Something other than the queue has filled the file system or the data directory's budget, so the queue cannot " +
			"grow. It still drains.",
		NextStep: "Free some space, or raise queue.max_size.",
	},
	DiskNearlyFull: {
		Meaning:  "Other files have left so little space that the queue's budget has been cut.",
		NextStep: "Free some space.",
	},
	DataDirVolatile: {
		Meaning:  "The data directory is somewhere that does not last, such as RAM, so a reboot would lose the backlog.",
		NextStep: "Stop layover, copy the directory to a disk or a volume that lasts, and point data_dir at the copy.",
	},
	ClockUnset: {
		Meaning: "The clock shows a date that cannot be right. Order is kept, but receive times are marked uncertain, and TLS " +
			"certificates may look not yet valid.",
		NextStep: "Set the clock, or let NTP do so.",
	},
	ReloadFailed: {
		Meaning:  "The configuration from before the reload is still in use, and a restart would fail.",
		NextStep: "Mend that, and reload again.",
	},
	ListenerUnavailable: {
		Meaning:  "A listener's address cannot be bound, often because an interface is not up yet.",
		NextStep: "It is tried every second; check that this box has that address.",
	},
	AdminUnavailable: {
		Meaning: "Another program has the admin port, or the socket or token cannot be created in the data directory. Messages are" +
			" not affected.",
		NextStep: "Free the port, or make room in the data directory.",
	},
	CertificateUnreadable: {
		Meaning:  "A listener's certificate files have changed and cannot be used, so the previous ones are still served.",
		NextStep: "Put a whole, matching pair in place.",
	},
	CertificateExpiring: {
		Meaning:  "A listener's certificate or revocation list, or the client certificate for an upstream, is near its end or past it.",
		NextStep: "Replace its files; new connections then use them.",
	},
	PinnedKeyGone: {
		Meaning:  "Sites were invited with the pin of a key that no listener has any more, so they cannot connect. Their readings wait with them.",
		NextStep: "Put the old key back and restart, or invite those sites again.",
	},
	UpstreamRemoved: {
		Meaning:  "A backlog belongs to an upstream's name, and this name is no longer configured. Nothing is sent or deleted.",
		NextStep: "Put it back in the configuration, or give its messages to another upstream.",
	},
	Configuration: {
		Meaning:  "From 'layover check': the configuration cannot be loaded.",
		NextStep: "Mend the line that the message names.",
	},
	FileUnusable: {
		Meaning:  "From 'layover check': a file that the configuration names is missing, unreadable or malformed.",
		NextStep: "Mend the file or its path, which is relative to the configuration file.",
	},
	ServiceUserDenied: {
		Meaning:  "From 'layover check': root can use a file or the data directory, but the service's user cannot.",
		NextStep: "Give the file to that user's group with mode 640, or the directory to that user.",
	},
	UpstreamFormat: {
		Meaning:  "From 'layover check': an HTTP upstream's format does not seem to fit the path in its url.",
		NextStep: "For a database that takes line protocol, set format to influx, and give its path for writes in url.",
	},
	NoUpstream: {
		Meaning:  "From 'layover check': layover is a local broker, and queues nothing.",
		NextStep: "To forward, add an [[upstream]] with a url.",
	},
	UpstreamUnreachable: {
		Meaning:  "The upstream cannot be reached, or keeps hanging up. This is what the queue is for.",
		NextStep: "Messages wait on disk. If the link should be up, check it and the upstream's url.",
	},
	UpstreamCertificate: {
		Meaning:  "The TLS handshake failed on a certificate. A captive portal looks like this too.",
		NextStep: "Check ca_file, the host name in url, and the upstream's certificate.",
	},
	UpstreamPin: {
		Meaning:  "The upstream's key is not the one that its pin names, or there is no pin for a key that needs one. A captive portal looks like this too.",
		NextStep: "Compare the pin in url with the one that 'layover status' shows at the office.",
	},
	UpstreamCredentials: {
		Meaning:  "A password, token, key or certificate file cannot be read.",
		NextStep: "Mend the file; it is read again at the next attempt.",
	},
	UpstreamLoginRefused: {
		Meaning:  "The upstream refused the login.",
		NextStep: "Check the credentials, and what the upstream allows them to do.",
	},
	UpstreamProxy: {
		Meaning:  "The proxy would not make the connection.",
		NextStep: "Check the proxy setting, and that the proxy allows the upstream's host and port.",
	},
	UpstreamClientIDClash: {
		Meaning:  "The upstream keeps closing new connections, as it does when two clients have one id.",
		NextStep: "Look for that id in the upstream's log, and give each gateway its own client_id.",
	},
	UpstreamLacksQoS1: {
		Meaning:  "The upstream takes only QoS 0, so it could never confirm a message, and none is sent.",
		NextStep: "Allow QoS 1 at the upstream.",
	},
	UpstreamNotLayover: {
		Meaning:  "A layover:// or layovers:// url reaches something that does not speak the link between layovers, so nothing is sent.",
		NextStep: "Check the host and port. For another broker, use mqtt:// or mqtts://. If it is an old layover, upgrade it.",
	},
	UpstreamRefusing: {
		Meaning:  "The upstream refuses everything, so no one message is blamed or parked.",
		NextStep: "Messages wait on disk. Check the upstream's url, what it allows this client to send, and its own log.",
	},
	UpstreamReadOnly: {
		Meaning:  "The upstream's database takes no writes: it is a standby, or has been set to read-only.",
		NextStep: "Messages wait on disk. Allow writes there, or put the primary in url.",
	},
	UpstreamOutOfSpace: {
		Meaning:  "The upstream's server is out of disk space.",
		NextStep: "Messages wait on disk. Make room at the server.",
	},
	UpstreamTable: {
		Meaning:  "The PostgreSQL table cannot be made or written to, or could not hold each message exactly once as it is.",
		NextStep: "Messages wait on disk. As the table's owner, run the SQL that 'layover check --connect' gives, or name another table.",
	},
	UpstreamTopic: {
		Meaning:  "The Kafka topic does not exist, or this user may not write to it.",
		NextStep: "Messages wait on disk. Make the topic and give the user the right Write on it, or name another topic.",
	},
	UpstreamReplicas: {
		Meaning:  "A Kafka partition takes no writes: it has no leader, or too few of its replicas are in sync.",
		NextStep: "Messages wait on disk. Bring the cluster's missing or slow brokers back.",
	},
	UpstreamWebPage: {
		Meaning: "An HTTP upstream answered 2xx with a web page, as a captive portal does, or a web site at a wrong path. Nothing " +
			"counts as delivered.",
		NextStep: "Messages wait on disk. Log in to the network's portal, or check the path in url. If the receiver really answers " +
			"with a page, set accept_html = true.",
	},
	DataCapForecast: {
		Meaning:  "At its recent rate, the upstream will use up its data cap before the day or month ends.",
		NextStep: "See which topics spend it with 'layover top', and thin those or raise data_cap.",
	},
	DataCapReached: {
		Meaning:  "The data cap is used up. Only raised priorities are sent until the next day or month, in UTC.",
		NextStep: "Raise data_cap and reload to send the rest sooner.",
	},
	MessageTooBigForLink: {
		Meaning:  "The link keeps failing while one large message is crossing. Its lane waits, and the others go on.",
		NextStep: "Send smaller messages, or wait for a better link.",
	},
	StatusTopicRefused: {
		Meaning:  "The heartbeat, or the notification that the site is connected, does not get through.",
		NextStep: "Allow that topic at the upstream, or change status_topic or notification_topic.",
	},
	WillRefused: {
		Meaning: "The upstream refuses a connection that has a will, so layover connects without one. Messages flow, but the " +
			"status topic will not show when the site goes offline.",
		NextStep: "Allow a retained will there, or change status_topic or notification_topic.",
	},
	UpstreamSessionLost: {
		Meaning: "The upstream no longer had layover's session, so what was published for the site during the outage is lost.",
		NextStep: "If the session expired, raise the expiry at the upstream. Otherwise turn on its persistence, and check its " +
			"limits on sessions.",
	},
	SubscriptionRefused: {
		Meaning:  "The upstream refuses the subscription of a route that brings messages down.",
		NextStep: "Allow the subscription at the upstream, or change the route.",
	},
	SubscriptionWouldEcho: {
		Meaning:  "Over MQTT 3, what layover sends would come back through its own subscriptions, so nothing is brought down.",
		NextStep: "Use different topics for up and down, or an upstream with MQTT 5. Or set try_private or accept_echoes.",
	},
	DownlinkDropping: {
		Meaning:  "A message from the upstream could not be taken, and was dropped.",
		NextStep: "Check what is published there, and max_message_size.",
	},
	UpstreamNotDelivering: {
		Meaning:  "The upstream is connected and has a backlog, but has acknowledged nothing for a minute, beyond any batch delay.",
		NextStep: "Check its own log, the link's quality, and any rate_limit.",
	},
	LaneStuck: {
		Meaning: "A lane's first message has failed three times or more, typically because its topic is not authorised. Other " +
			"lanes go on.",
		NextStep: "See 'layover lanes --sort trouble', mend the cause, and run 'layover flush'.",
	},
	BacklogGrowing: {
		Meaning:  "For five minutes more has come in than gone out, although the upstream is connected.",
		NextStep: "Raise any rate_limit, get a faster link, or send less with keep = \"latest\" or a local route.",
	},
	QueueFilling: {
		Meaning:  "The upstream's share of the queue is over three quarters full, or will be full within a day.",
		NextStep: "Get it delivering, raise queue.max_size, or carry the backlog away with 'layover export --remove FILE'.",
	},
	QueueFull: {
		Critical: true,
		Meaning: "There is no room for this upstream's new messages, those of the biggest lanes first. One that another upstream " +
			"stores is acknowledged, and this upstream never gets it. Any other is refused, and an MQTT 3 device then waits.",
		NextStep: "Get it delivering, raise queue.max_size, or carry the backlog away with 'layover export --remove FILE'.",
	},
	MessagesDropped: {
		Critical: true,
		Meaning: "In the last hour, messages expired, were dropped to make room, or were stored only for another upstream because " +
			"this one was full. This upstream will never get them, and its ledger counts them.",
		NextStep: "To keep them, raise the route's ttl or queue.max_size.",
	},
	MessagesParked: {
		Meaning:  "The upstream would not take some messages, and their lanes went on without them.",
		NextStep: "See why with 'layover parked list', then retry, amend or discard.",
	},
	SessionsFilling: {
		Meaning: "What waits for local subscribers takes over three quarters of the room that upstreams leave. The message names " +
			"the biggest sessions.",
		NextStep: "See 'layover sessions'. Bring the client back, cancel what waits with 'layover purge --session CLIENT', or raise" +
			" queue.max_size. To end sessions that stay away, set limits.session_expiry.",
	},
	SubscriberSlow: {
		Meaning: "Sessions have no room left, and a subscriber takes messages more slowly than they are published. Nothing is " +
			"lost, because its publishers wait.",
		NextStep: "Make the subscriber faster, narrow its subscriptions, or raise queue.max_size.",
	},
	SessionTrimmed: {
		Critical: true,
		Meaning: "Sessions had no room left, so some that were away or stuck lost their oldest messages. The sessions' ledger " +
			"counts them as overflow.",
		NextStep: "See 'layover sessions'. Bring the client back, cancel what waits with 'layover purge --session CLIENT', or raise" +
			" queue.max_size. To end sessions that stay away, set limits.session_expiry.",
	},
	ClientIDClash: {
		Meaning: "Two devices use one client id, and keep disconnecting each other, which looks like a bad network. The message " +
			"gives both addresses.",
		NextStep: "Give each its own id.",
	},
	OfficeFull: {
		Meaning: "The office has no room for more readings, so they wait at the sites. Raised priorities and commands go on, and " +
			"nothing is lost.",
		NextStep: "At the office, get what holds the room moving again, or raise queue.max_size.",
	},
	OfficeNotTaking: {
		Meaning:  "Nothing at the office would receive some or all of a site's readings, so they wait at the site.",
		NextStep: "At the office, add an [[upstream]], or subscribe to the site's topics, best in a persistent session at QoS 1.",
	},
	SiteSilent: {
		Meaning:  "A site has been away from this office for much longer than is usual for it.",
		NextStep: "'layover sites NAME' shows its last report. Check its power and its link, or forget it with 'layover sites remove NAME'.",
	},
	OfficeRestored: {
		Critical: true,
		Meaning: "The office's store is older than what it once acknowledged to a site, as after a restore from a backup. The " +
			"message counts what it lacks.",
		NextStep: "See whether the office's upstreams had those messages before the restore; the site no longer has them.",
	},
	SiteNameClash: {
		Meaning: "Two running sites use one name, as after a card was cloned. The readings of both arrive under that name, and " +
			"its commands wait at the office.",
		NextStep: "Give one of them a name of its own, with 'layover invite' at the office.",
	},
}
