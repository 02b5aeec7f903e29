package migrate

import (
	"cmp"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

var optionName = regexp.MustCompile(`^[A-Za-z][A-Za-z0-9_.-]{0,79}$`)

// scope is what an option belongs to.
type scope uint8

const (
	ofBroker scope = iota
	ofListener
	// ofSecurity is the listener with per_listener_settings, and otherwise the broker.
	ofSecurity
	ofBridge
)

// kind is the form of an option's value, where that matters here.
type kind uint8

const (
	plain kind = iota
	secret
	boolean
	integer
)

// option describes one of Mosquitto's options.
type option struct {
	scope scope
	kind  kind
	// A line that is not carried over gets a Note. If difference is set, it is that Note's reason and needs review, unless
	// same holds of the line. Otherwise the reason is harmless.
	difference, harmless string
	same                 func(*line) bool
}

// judge gives the Note's reason for a line that was not carried over, and whether it needs review.
func (o option) judge(l *line) (reason string, review bool) {
	switch {
	case o.difference == "":
		return cmp.Or(o.harmless, "it has no effect here"), false
	case o.same != nil && o.same(l):
		return cmp.Or(o.harmless, "layover does the same"), false
	}
	return o.difference, true
}

// is reports whether the line's first word is one of these, without marking it as carried. That of a nil line is "".
func (l *line) is(words ...string) bool {
	if l == nil {
		return slices.Contains(words, "")
	}
	return slices.Contains(words, l.words()[0])
}

func oneOf(words ...string) func(*line) bool { return func(l *line) bool { return l.is(words...) } }

// within holds of a line whose numbers are all in the range, or one of the exceptions.
func within(least, most int64, exceptions ...int64) func(*line) bool {
	return func(l *line) bool {
		return !slices.ContainsFunc(l.words(), func(word string) bool {
			number, err := strconv.ParseInt(word, 10, 64)
			return err != nil || (number < least || number > most) && !slices.Contains(exceptions, number)
		})
	}
}

var on, off = oneOf("true", "1"), oneOf("false", "0")

// synonyms maps an older or rarer name of an option to its canonical one.
var synonyms = map[string]string{
	"addresses": "address", "clientid": "remote_clientid", "username": "remote_username", "password": "remote_password",
	"auth_plugin": "plugin", "retained_persistence": "persistence", "maximum_qos": "max_qos",
}

const (
	onDisk       = "layover always keeps its state on disk, in data_dir"
	toStderr     = "layover logs to standard error, which the service manager collects"
	queuesOnDisk = "layover queues on disk, up to max_size under [queue]"
	noTuning     = "layover needs no such tuning"
	noLocalLogin = "an upstream needs no login on the site, and no ACL file limits it, as none limits a bridge"
	upTo128      = "layover sends a subscriber up to 128 messages at once, in order, or as many as an MQTT 5 client asks for"
)

var options = index(map[string]option{
	"per_listener_settings": {kind: boolean},
	"message_size_limit max_packet_size global_max_connections sys_interval":   {kind: integer},
	"global_plugin plugin_load clientid_prefixes persistent_client_expiration": {},

	"include_dir":   {harmless: "Mosquitto reads it only in the main file"},
	"pid_file user": {harmless: "the service manager sees to this"},
	"persistence":   {kind: boolean, same: on, harmless: onDisk, difference: "retained messages and sessions now outlive a restart, since " + onDisk},
	"log_dest": {same: func(l *line) bool { return !l.is("topic") }, harmless: toStderr,
		difference: "layover publishes nothing under $SYS/broker/log; it logs to standard error"},
	"persistence_file persistence_location autosave_interval autosave_on_changes":                       {harmless: onDisk},
	"log_type log_facility log_timestamp log_timestamp_format connection_messages websockets_log_level": {harmless: toStderr},
	"set_tcp_nodelay websockets_headers_size packet_buffer_size retain_expiry_interval":                 {harmless: noTuning},
	"retry_interval store_clean_interval":                                                               {harmless: "Mosquitto has ignored it since 1.5"},

	// A limit at or above Mosquitto's default was set so as to lose less. One below it was set to hold something back.
	"max_queued_messages": {same: within(1000, math.MaxInt64, 0, -1), harmless: queuesOnDisk,
		difference: "a client that was away gets all that it missed, and not just this many; " + queuesOnDisk},
	"max_queued_bytes": {same: within(-1, 0), harmless: queuesOnDisk,
		difference: "a client that was away gets all that it missed, and not just this much; " + queuesOnDisk},
	"max_inflight_messages": {same: within(20, math.MaxInt64, 0, -1), harmless: noTuning, difference: upTo128},
	"max_inflight_bytes":    {same: within(-1, 0), harmless: noTuning, difference: upTo128},
	"memory_limit":          {same: within(0, 0), harmless: noTuning, difference: "layover has no one limit on its memory; see max_memory under [limits]"},
	"global_max_clients":    {same: within(-1, 0), harmless: noTuning, difference: "see max_connections and max_sessions under [limits]"},
	"max_keepalive":         {same: oneOf("0", "65535"), difference: "layover takes each client's own keepalive"},

	"queue_qos0_messages":      {kind: boolean, same: off, difference: "a local client that is away gets no QoS 0 messages; publish those at QoS 1"},
	"allow_duplicate_messages": {kind: boolean, same: off, difference: "a client with overlapping subscriptions gets one copy of a message"},
	"upgrade_outgoing_qos":     {kind: boolean, same: off, difference: "layover never delivers at a higher QoS than the publisher's"},
	"retain_available":         {kind: boolean, same: on, difference: "layover always takes retained messages"},
	"check_retain_source":      {kind: boolean, same: off, difference: "a retained message stays when its publisher loses the right to the topic"},
	"enable_control_api":       {kind: boolean, same: off, difference: "layover has no $CONTROL topics; see its HTTP API"},

	"password_file acl_file plugin": {scope: ofSecurity},
	"allow_anonymous":               {scope: ofSecurity, kind: boolean},
	"psk_file":                      {scope: ofSecurity, harmless: "only a listener with psk_hint uses it"},
	"allow_zero_length_clientid":    {scope: ofSecurity, kind: boolean, same: on, difference: "layover names a client that brings no id, and does not refuse it"},
	"auto_id_prefix":                {scope: ofSecurity, difference: "layover has its own prefix for a client that brings no id"},
	"listener_auto_id_prefix":       {scope: ofListener, difference: "layover has its own prefix for a client that brings no id"},

	"listener port bind_address bind_interface socket_domain protocol mount_point psk_hint websockets_origin plugin_use " +
		"certfile keyfile cafile capath crlfile tls_keyform tls_version enable_proxy_protocol": {scope: ofListener},
	"require_certificate use_identity_as_username use_subject_as_username use_username_as_clientid listener_allow_anonymous " +
		"enable_proxy_protocol_v2 proxy_protocol_v2_require_tls": {scope: ofListener, kind: boolean},
	"max_connections":                  {scope: ofListener, kind: integer},
	"tls_engine tls_engine_kpass_sha1": {scope: ofListener, kind: secret, harmless: "the key is in a file, so no OpenSSL engine is needed"},
	"dhparamfile":                      {scope: ofListener, difference: "layover has no DHE ciphers, so a device needs ECDHE or RSA key exchange"},
	"ciphers": {scope: ofListener,
		difference: "layover offers Go's default ciphers; if a device has only RSA key exchange or CBC with SHA-256, add legacy_ciphers = true"},
	"ciphers_tls1.3":                  {scope: ofListener, difference: "layover offers TLS 1.3's three usual ciphers"},
	"http_dir":                        {scope: ofListener, difference: "layover serves no files"},
	"max_topic_alias":                 {scope: ofListener, same: within(1, 128), harmless: "layover takes 128", difference: "layover takes 128 topic aliases from a client"},
	"max_topic_alias_broker":          {scope: ofListener, same: within(0, 0), difference: "layover sends a client no topic aliases"},
	"max_qos":                         {scope: ofListener, same: oneOf("2"), difference: "layover takes every QoS"},
	"accept_protocol_versions":        {scope: ofListener, difference: "layover takes MQTT 3.1, 3.1.1 and 5"},
	"disable_client_cert_date_checks": {scope: ofListener, kind: boolean, same: off, difference: "layover refuses an expired certificate once its clock is set"},

	"connection address topic remote_clientid remote_username bridge_protocol_version bridge_alpn notification_topic " +
		"bridge_cafile bridge_capath bridge_certfile bridge_keyfile bridge_identity start_type idle_timeout threshold": {scope: ofBridge},
	"bridge_outgoing_retain bridge_insecure bridge_tls_use_os_certs round_robin notifications notifications_local_only " +
		"try_private cleansession local_cleansession": {scope: ofBridge, kind: boolean},
	"remote_password bridge_psk":    {scope: ofBridge, kind: secret},
	"keepalive_interval":            {scope: ofBridge, kind: integer},
	"local_clientid local_username": {scope: ofBridge, harmless: noLocalLogin},
	"local_password":                {scope: ofBridge, kind: secret, harmless: noLocalLogin},
	"bridge_attempt_unsubscribe":    {scope: ofBridge, harmless: "layover unsubscribes from just what it no longer wants"},
	"bridge_session_expiry_interval": {scope: ofBridge, same: oneOf("0", "4294967295"), harmless: "the routes that come down follow it",
		difference: "layover asks the upstream to keep its session for ever; to drop old commands, set ttl on the routes that come down"},
	"restart_timeout": {scope: ofBridge, same: within(0, 60), harmless: "layover reconnects by itself, at least every 30 seconds",
		difference: "layover tries again at least every 30 seconds, which a metered link may notice; see dial_every"},
	"bridge_tcp_keepalive bridge_tcp_user_timeout bridge_receive_maximum bridge_max_topic_alias bridge_reload_type": {scope: ofBridge, harmless: noTuning},
	"bridge_fatal_sub_errors": {scope: ofBridge, kind: boolean, same: off, difference: "layover goes on sending when a subscription is refused, and reports that in status"},
	"bridge_tls_version":      {scope: ofBridge, same: oneOf("tlsv1.2"), harmless: "layover speaks TLS 1.2 and 1.3", difference: "layover speaks TLS 1.2 and 1.3 to an upstream"},
	"bridge_bind_address":     {scope: ofBridge, difference: "layover leaves by the system's route; set interface to choose another"},
	"bridge_max_packet_size":  {scope: ofBridge, same: within(0, 0), difference: "layover sends a message of any size, and parks one that the upstream refuses"},
	"bridge_require_ocsp":     {scope: ofBridge, kind: boolean, same: off, difference: "layover does not check OCSP"},

	"bridge_ciphers bridge_ciphers_tls1.3": {scope: ofBridge, difference: "layover offers Go's default ciphers"},
})

// index turns keys that list several names into a key for each.
func index[V any](groups map[string]V) map[string]V {
	byName := map[string]V{}
	for names, value := range groups {
		for name := range strings.FieldsSeq(names) {
			byName[name] = value
		}
	}
	return byName
}

func canonicalName(key string) string {
	if usual, ok := synonyms[key]; ok {
		return usual
	}
	return key
}

func lookUp(key string) option {
	if known, ok := options[canonicalName(key)]; ok {
		return known
	}
	if isPluginOption(key) {
		return option{kind: secret}
	}
	return option{kind: secret, difference: "this is not an option of Mosquitto that layover knows"}
}
