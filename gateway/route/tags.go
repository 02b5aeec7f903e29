package route

import (
	"maps"
	"regexp"
	"slices"
	"strings"

	"layover/gateway/route/note"
)

// MaxTags is the most tags that a route can have. VictoriaMetrics drops a point that has more than about 30.
const MaxTags = 16

// tagName matches the names that are valid, without escaping, as a tag, a column and a header. PostgreSQL cuts names at 63
// bytes, and InfluxDB reserves those that start with an underscore.
var tagName = regexp.MustCompile(`^[A-Za-z][A-Za-z0-9_]{0,62}$`)

type tag struct {
	name  string
	value template
}

// TagNames lists the names of the tags that any route gives to an upstream, sorted.
func (t *Table) TagNames(upstream string) []string {
	names := map[string]bool{}
	for _, r := range t.routes {
		if slices.Contains(r.tagged, upstream) {
			for _, tag := range r.tags {
				names[tag.name] = true
			}
		}
	}
	return slices.Sorted(maps.Keys(names))
}

// parseTags checks the measurement and the tags, once the route's upstreams are known.
func (r *route) parseTags(upstreams []Upstream) (err *Error) {
	if r.Measurement == "" && len(r.Tags) == 0 {
		return nil
	}
	upstreams = slices.DeleteFunc(slices.Clone(upstreams), func(u Upstream) bool { return !u.Tags || !slices.Contains(r.to, u.Name) })
	r.tagged = upstreamNames(upstreams)
	switch {
	case r.Measurement != "" && !slices.ContainsFunc(upstreams, func(u Upstream) bool { return u.Measurement }):
		return r.errorf("measurement", `measurement is only for a route up to an upstream with format = "influx"; remove it`)
	case len(upstreams) == 0:
		return r.errorf("tags", `tags are only for a route up to PostgreSQL, Kafka or an upstream with format = "influx"; remove them`)
	case len(r.Tags) > MaxTags:
		return r.errorf("tags", "there are more than %d tags; remove some", MaxTags)
	}
	if r.measurement, err = r.parseLabel("measurement", r.Measurement); err != nil {
		return err
	}
	for _, name := range slices.Sorted(maps.Keys(r.Tags)) {
		if err := r.checkTag(name, upstreams); err != nil {
			return err
		}
		value, err := r.parseLabel("tags", r.Tags[name])
		if err != nil {
			return err
		}
		r.tags = append(r.tags, tag{name, value})
	}
	return nil
}

func (r *route) checkTag(name string, upstreams []Upstream) *Error {
	sameName := func(other string) bool { return strings.EqualFold(other, name) }
	switch {
	case !tagName.MatchString(name):
		return r.errorf("tags", "%.70q cannot name a tag; use up to 63 letters, digits and underscores, starting with a letter", name)
	case r.Tags[name] == "":
		return r.errorf("tags", `the tag %s is empty; give it a value such as "{2}", or remove it`, name)
	case slices.ContainsFunc(r.tags, func(earlier tag) bool { return sameName(earlier.name) }):
		return r.errorf("tags", "two tags named %s differ only in case, which some databases ignore; rename one", name)
	}
	for _, u := range upstreams {
		if slices.ContainsFunc(u.ReservedTags, sameName) {
			return r.errorf("tags", "layover itself writes %s to the upstream %q; give the tag another name", name, u.Name)
		}
	}
	return nil
}

// parseLabel parses a measurement or a tag's value.
func (r *route) parseLabel(key, text string) (template, *Error) {
	t, err := parseParts(text)
	if err != nil {
		return nil, r.errorf(key, "%v; use {topic}, {client}, {hostname}, a level of the topic such as {2}, or {2..} for that level and the rest", err)
	}
	return t, r.checkDepth(key, t)
}

// noteFor returns the encoded note for a message's copy to an upstream. stamp is the note that the message has so far,
// which holds only the stamp field. It is returned as it is if the upstream is given no tags or measurement.
func (r *route) noteFor(upstream string, p Publish, stamp []byte) []byte {
	if !slices.Contains(r.tagged, upstream) {
		return stamp
	}
	n := note.Note{Stamp: string(stamp), Measurement: r.measurement.fill(p), Tags: make([]note.Tag, 0, len(r.tags))}
	for _, tag := range r.tags {
		if value := tag.value.fill(p); value != "" {
			n.Tags = append(n.Tags, note.Tag{Name: tag.name, Value: value})
		}
	}
	return n.Encode()
}
