package migrate

import (
	"fmt"
	"slices"
	"strconv"
)

// site holds the settings that concern the local devices: listeners, logins and limits.
type site struct {
	listeners []*listener
	// auth has the files that all listeners share.
	auth                           authFiles
	maxMessageSize, maxConnections int64
	sessionExpiry, sysInterval     string
	wholeLevelPatterns             bool
}

func translateSite(m *mosquitto) (s site, err error) {
	sections := m.listeners
	named := m.defaultListener.get("port") != nil || m.defaultListener.get("bind_address") != nil
	implicit := !named && len(sections) == 0
	if named || implicit {
		sections = append([]*section{&m.defaultListener}, sections...)
	} else {
		for _, l := range m.defaultListener.lines {
			l.warn("no listener line comes before it in its file, so it applies to none")
		}
	}
	for _, section := range sections {
		l, blocked, err := readListener(m, section, implicit)
		switch {
		case err != nil:
			return s, err
		case blocked != nil:
			l.omit("listener", blocked.line, blocked.why)
			l.firstLine.warn("nothing listens there")
		default:
			s.listeners = append(s.listeners, l)
		}
	}
	s.dropClashes()
	s.shareAuth()
	s.readLimits(m)
	s.sessionExpiry = sessionExpiry(m.broker.get("persistent_client_expiration"))
	return s, s.readPatternRules(m)
}

// shareAuth moves to [auth] a file that all listeners have.
func (s *site) shareAuth() {
	if len(s.listeners) == 0 {
		return
	}
	s.auth = s.listeners[0].auth
	for _, l := range s.listeners {
		if l.auth.passwords != s.auth.passwords {
			s.auth.passwords = ""
		}
		if l.auth.acl != s.auth.acl {
			s.auth.acl = ""
		}
	}
}

// readPatternRules chooses how %c and %u are read in the ACL files.
func (s *site) readPatternRules(m *mosquitto) error {
	for _, l := range s.listeners {
		if l.aclLine == nil {
			continue
		}
		s.wholeLevelPatterns = m.Version >= Version21
		if m.assumed {
			if err := checkPatterns(l.aclLine); err != nil {
				return err
			}
		}
	}
	return nil
}

func (s *site) dropClashes() {
	var kept []*listener
	for _, l := range s.listeners {
		if at := slices.IndexFunc(kept, func(earlier *listener) bool { return l.endpoint.Clashes(earlier.endpoint) }); at >= 0 {
			l.omit("listener", l.firstLine, kept[at].endpoint.String()+" already has the address")
		} else {
			kept = append(kept, l)
		}
	}
	s.listeners = kept
}

// mostBytes is the highest max_message_size, which is within a thousandth of MQTT's own limit.
const mostBytes = 255 << 20

func (s *site) readLimits(m *mosquitto) {
	const mostConnections, defaultPacketSize21 = 1_000_000, 2_000_000
	packet := m.broker.get("max_packet_size").count()
	if packet <= 0 && m.Version >= Version21 {
		packet = defaultPacketSize21
	}
	s.maxMessageSize = lowest(mostBytes, packet, m.broker.get("message_size_limit").count())

	limits := []int64{m.broker.get("global_max_connections").count()}
	for _, l := range s.listeners {
		switch given := l.get("max_connections"); {
		case given.count() <= 0:
		case len(s.listeners) == 1:
			limits = append(limits, given.count())
		default:
			given.warn("layover has one max_connections, under [limits], for all listeners")
		}
	}
	if slices.Max(limits) > 0 {
		s.maxConnections = lowest(mostConnections, limits...)
	}
	if given := m.broker.get("sys_interval"); given != nil {
		s.sysInterval = fmt.Sprintf("%ds", min(max(given.count(), 0), secondsPerDay))
	}
}

// lowest passes over limits that are not positive, which to Mosquitto are none.
func lowest(most int64, limits ...int64) int64 {
	for _, limit := range limits {
		if limit > 0 {
			most = min(most, limit)
		}
	}
	return most
}

const secondsPerDay = 24 * 60 * 60

// expirationUnits are in seconds. Mosquitto's m is a month.
var expirationUnits = map[byte]uint64{
	's': 1, 'h': 60 * 60, 'd': secondsPerDay, 'w': 7 * secondsPerDay, 'm': 30 * secondsPerDay, 'y': 365 * secondsPerDay,
}

// sessionExpiry translates persistent_client_expiration. It is empty for never.
func sessionExpiry(given *line) string {
	word := given.word()
	if word == "" {
		return ""
	}
	digits, unit := word[:len(word)-1], word[len(word)-1]
	count, err := strconv.ParseUint(digits, 10, 32)
	switch seconds := count * expirationUnits[unit]; {
	case err != nil || seconds == 0:
		given.warn("this is not a time such as 12h, 14d, 2w, 6m or 1y, so sessions do not expire; see session_expiry under [limits]")
	case seconds > 3650*secondsPerDay:
		given.warn("session_expiry under [limits] is at most ten years, so sessions do not expire")
	case seconds%secondsPerDay == 0:
		return fmt.Sprintf("%dd", seconds/secondsPerDay)
	default:
		return fmt.Sprintf("%d%c", count, unit)
	}
	return ""
}
