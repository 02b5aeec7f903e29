package migrate

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

// Version is a release of Mosquitto, as its major number times 100 plus its minor number. Zero is unknown.
type Version int

// The releases that changed what a configuration means.
const (
	// Version15 stopped admitting anonymous clients by default where there is a password file or a plugin.
	Version15 Version = 105
	// Version20 stopped admitting them by default at all, and listens only on loopback unless told otherwise.
	Version20 Version = 200
	// Version21 reads quoted topics, limits packets by default, and fills in %c and %u only as whole levels.
	Version21 Version = 201
)

func (v Version) String() string { return fmt.Sprintf("%d.%d", v/100, v%100) }

var (
	versionForm   = regexp.MustCompile(`^v?([12])\.(\d\d?)(\.\d+)?$`)
	versionInHelp = regexp.MustCompile(`mosquitto version (\d+\.\d+)`)
)

// ParseVersion reads a version such as 1.6 or 2.0.11.
func ParseVersion(text string) (Version, error) {
	parts := versionForm.FindStringSubmatch(text)
	if parts == nil {
		return 0, errors.New("it must be a version of Mosquitto 1 or 2, such as 1.6, 2.0.11 or 2.1")
	}
	major, _ := strconv.Atoi(parts[1]) // the form allows only digits
	minor, _ := strconv.Atoi(parts[2])
	return Version(100*major + minor), nil
}

// Installed asks this machine's Mosquitto for its version, which is zero if there is none.
func Installed(ctx context.Context) Version {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	// An ordinary user's PATH often lacks sbin.
	for _, program := range []string{"mosquitto", "/usr/local/sbin/mosquitto", "/usr/sbin/mosquitto"} {
		help, _ := exec.CommandContext(ctx, program, "-h").Output() // it exits with 3 after its help
		if found := versionInHelp.FindSubmatch(help); found != nil {
			version, _ := ParseVersion(string(found[1]))
			return version
		}
	}
	return 0
}

// introduced has the options that show a file to be for a later release.
var introduced = index(map[string]Version{
	"plugin bridge_outgoing_retain bridge_bind_address bridge_max_packet_size local_cleansession ciphers_tls1.3": Version20,
	"global_plugin plugin_load plugin_use listener_allow_anonymous listener_auto_id_prefix accept_protocol_versions " +
		"websockets_origin global_max_clients global_max_connections enable_control_api enable_proxy_protocol " +
		"disable_client_cert_date_checks max_topic_alias_broker packet_buffer_size retain_expiry_interval bridge_tls_use_os_certs " +
		"bridge_session_expiry_interval bridge_receive_maximum bridge_max_topic_alias bridge_reload_type": Version21,
})

// needs returns the first release that understands the line, or zero if all do.
func (l *line) needs() Version {
	switch pattern, _, quoted := cutQuoted(l.value); {
	case l.key == "topic" && quoted && strings.Contains(pattern, " "), canonicalName(l.key) == "plugin" && knownPlugin(l.value).option != "":
		return Version21
	case l.key == "bridge_protocol_version" && strings.HasPrefix(l.value, "mqttv50"):
		return Version20
	}
	return introduced[l.key]
}

// release is the version of Mosquitto whose rules apply, and why.
type release struct {
	Version
	reason string
	// assumed is set if nothing says which it is.
	assumed bool
}

// chooseRelease follows the version that is named, or else the one installed, unless the file needs a later one. With
// neither it assumes 2.0, and never a 1.x, which admits more.
func chooseRelease(lines []*line, options Options) (release, error) {
	chosen := release{Version: Version20, reason: "since none is installed", assumed: true}
	switch {
	case options.Named != 0:
		chosen = release{Version: options.Named, reason: "as named"}
	case options.Installed != 0:
		chosen = release{Version: options.Installed, reason: "which is installed"}
	}
	for _, l := range lines {
		switch needed := l.needs(); {
		case needed <= chosen.Version:
		case options.Named != 0:
			return chosen, l.fault("this line needs Mosquitto %v, and --mosquitto-version says %v", needed, options.Named)
		default:
			chosen = release{Version: needed, reason: "which " + l.place() + " needs"}
		}
	}
	return chosen, nil
}

// checkPatterns is for an ACL file when the version is only assumed. It refuses a file that 2.0 and 2.1 read
// differently, since either reading may grant what the other denies.
func checkPatterns(acl *line) error {
	text, err := readText(acl.path())
	if err != nil {
		acl.warn("it cannot be read, to see whether the version matters: Mosquitto 2.1 fills in %%c and %%u only as whole levels; " +
			"name the version with --mosquitto-version")
		return nil
	}
	partial := func(level string) bool {
		return level != "%c" && level != "%u" && (strings.Contains(level, "%c") || strings.Contains(level, "%u"))
	}
	for rule := range strings.Lines(text) {
		words := strings.Fields(rule)
		if len(words) < 2 || words[0] != "pattern" {
			continue
		}
		if filter := strings.Join(words[min(2, len(words)-1):], " "); slices.ContainsFunc(strings.Split(filter, "/"), partial) {
			return acl.fault("the pattern %q in this ACL file means one thing to Mosquitto 2.0 and another to 2.1, "+
				"and none is installed; name the version with --mosquitto-version", filter)
		}
	}
	return nil
}
