package migrate

import (
	"path"
	"strings"
)

// plugin is a line that loads one, with the option lines that follow it.
type plugin struct {
	*line
	library string
	options section
}

// pluginKind is what is known of a plugin.
type pluginKind struct {
	// option is set for one that does the job of Mosquitto's option of that name, and takes the same as its own option.
	option string
	// advice says what to do about any other.
	advice string
	// guards is set if it may decide who gets in or what they may do, and harmless if nobody would miss it.
	guards, harmless bool
}

const moveUsers = `make a password file with "layover passwd", which needs each password again, and write the rights in an ACL file; ` +
	"then put password_file and acl_file in place of the plugin in a copy of this file, and migrate that"

var pluginKinds = map[string]pluginKind{
	"mosquitto_password_file":  {option: "password_file"},
	"mosquitto_acl_file":       {option: "acl_file"},
	"mosquitto_persist_sqlite": {advice: "layover always keeps its state on disk, in data_dir", harmless: true},
	"mosquitto_sparkplug_aware": {advice: "layover does not repeat births under $sparkplug/certificates; " +
		"have the hosts that read those ask for a rebirth, or run the plugin at the upstream"},
	"mosquitto_dynamic_security": {guards: true, advice: `layover has no dynamic security; list its users and roles with "mosquitto_ctrl dynsec", ` + moveUsers},
	"go-auth": {guards: true, advice: "layover cannot ask go-auth's back ends; for their users, which under Home Assistant are the " +
		"add-on's logins and Home Assistant's own, " + moveUsers},
}

// knownPlugin goes by the library's file name.
func knownPlugin(library string) pluginKind {
	name := path.Base(strings.ReplaceAll(library, `\`, "/"))
	if kind, known := pluginKinds[strings.TrimSuffix(name, path.Ext(name))]; known {
		return kind
	}
	return pluginKind{guards: true, advice: "layover has no plugins, and this one may decide who gets in and what they may do; " +
		"if it does not, remove it from a copy of this file; if it does, " + moveUsers}
}

func isPluginOption(key string) bool {
	return strings.HasPrefix(key, "auth_opt_") || strings.HasPrefix(key, "plugin_opt_") || key == "auth_plugin_deny_special_chars"
}

// readPlugins gives each plugin its options, and returns the plugins by the lines that put them to use.
func readPlugins(lines []*line) (map[*line]*plugin, error) {
	used, named, latestIn := map[*line]*plugin{}, map[string]*plugin{}, map[string]*plugin{}
	for _, l := range lines {
		switch key := canonicalName(l.key); {
		case key == "plugin", key == "global_plugin":
			used[l] = &plugin{line: l, library: l.value}
			latestIn[l.file] = used[l]
		case key == "plugin_load":
			name := l.words()[0]
			named[name] = &plugin{line: l, library: strings.TrimLeft(l.value[len(name):], blanks)}
			latestIn[l.file] = named[name]
		case key == "plugin_use":
			used[l] = named[l.words()[0]]
			if used[l] == nil {
				return nil, l.fault("no plugin_load line before this one names that plugin")
			}
		case isPluginOption(key) && latestIn[l.file] != nil:
			latestIn[l.file].options.lines = append(latestIn[l.file].options.lines, l)
		}
	}
	return used, nil
}

// translate notes what becomes of the plugin where a line puts it to use. If it reads a password or an ACL file, the
// result is Mosquitto's own option for that, and the line that names the file.
func (p *plugin) translate(use *line) (option string, file *line, blocked *blocker) {
	kind := knownPlugin(p.library)
	p.carried, use.carried = true, true
	if kind.option != "" {
		file = p.options.get("plugin_opt_" + kind.option)
		if file == nil || file.value == "" {
			return "", nil, &blocker{use, "the plugin has no plugin_opt_" + kind.option}
		}
		return kind.option, file, nil
	}
	note := (*line).warn
	if kind.harmless {
		note = (*line).remark
	}
	for _, l := range p.options.lines {
		note(l, "its plugin is left out; see %s", use.place())
		l.secondary = true
	}
	if kind.guards {
		return "", nil, &blocker{use, kind.advice}
	}
	note(use, "%s", kind.advice)
	return "", nil, nil
}
