package migrate

import (
	"slices"
	"strconv"
)

const maxListeners = 100

// section is the lines of the broker as a whole, of one listener or of one bridge, in order.
type section struct{ lines []*line }

// get returns the last line with the key, which is the one that Mosquitto uses, or nil. It notes that any earlier ones
// are replaced.
func (s *section) get(key string) *line {
	all := s.all(key)
	if len(all) == 0 {
		return nil
	}
	last := all[len(all)-1]
	for _, earlier := range all[:len(all)-1] {
		earlier.remark("%s replaces it", last.place())
	}
	return last
}

func (s *section) all(key string) []*line {
	return slices.DeleteFunc(slices.Clone(s.lines), func(l *line) bool { return canonicalName(l.key) != key })
}

// omit notes on every line of a listener or a bridge that it is left out, and which line is the cause.
func (s *section) omit(what string, cause *line, why string) {
	cause.warn("the %s is left out: %s", what, why)
	for _, l := range s.lines {
		if l != cause {
			l.secondary = l.secondary || !l.review
			l.warn("its %s is left out; see %s", what, cause.place())
		}
	}
}

// mosquitto is a configuration with its lines grouped into sections, as Mosquitto groups them.
type mosquitto struct {
	broker section
	// defaultListener has the listener options that follow no listener line in their own file.
	defaultListener    section
	listeners, bridges []*section
	perListener        bool
	// plugins has one for each line that puts it to use.
	plugins map[*line]*plugin
	release
}

func groupSections(lines []*line, options Options) (m *mosquitto, err error) {
	for _, l := range lines {
		if err := checkForm(l, lookUp(l.key)); err != nil {
			return nil, err
		}
	}
	m = &mosquitto{perListener: (&section{lines}).get("per_listener_settings").flag(false)}
	if m.release, err = chooseRelease(lines, options); err != nil {
		return nil, err
	}
	if m.plugins, err = readPlugins(lines); err != nil {
		return nil, err
	}
	// A listener's or bridge's section ends with the file that it is in. An include_dir in the middle does not end it.
	listenerIn, bridgeIn := map[string]*section{}, map[string]*section{}
	for _, l := range lines {
		option := lookUp(l.key)
		switch l.key {
		case "listener":
			listenerIn[l.file] = &section{}
			m.listeners = append(m.listeners, listenerIn[l.file])
			if len(m.listeners) > maxListeners {
				return nil, l.fault("there are more than %d listeners", maxListeners)
			}
		case "connection":
			bridgeIn[l.file] = &section{}
			m.bridges = append(m.bridges, bridgeIn[l.file])
		}
		owner := &m.broker
		switch {
		case option.scope == ofBridge:
			owner = bridgeIn[l.file]
			if owner == nil {
				return nil, l.fault(`%s belongs to a bridge, so a "connection NAME" line must come before it in this file`, l.key)
			}
		case option.scope == ofListener, option.scope == ofSecurity && m.perListener:
			owner = listenerIn[l.file]
			if owner == nil || l.key == "port" || l.key == "bind_address" {
				owner = &m.defaultListener
			}
		}
		owner.lines = append(owner.lines, l)
	}
	return m, nil
}

func checkForm(l *line, o option) error {
	if _, known := options[canonicalName(l.key)]; known && l.value == "" {
		return l.fault("%s has no value", l.key)
	}
	switch o.kind {
	case boolean:
		if !slices.Contains([]string{"true", "false", "1", "0"}, l.words()[0]) {
			return l.fault("%s must be true or false", l.key)
		}
	case integer:
		if _, err := strconv.ParseInt(l.words()[0], 10, 64); err != nil {
			return l.fault("%s must be a whole number", l.key)
		}
	}
	return nil
}
