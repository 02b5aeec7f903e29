package main

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"layover/gateway/diagnose"
	"layover/gateway/route"
	"layover/queue"
)

func describeRoute(r route.Description) string {
	var parts []string
	add := func(applies bool, format string, args ...any) {
		if applies {
			parts = append(parts, fmt.Sprintf(format, args...))
		}
	}
	up := len(r.To) > 0
	add(r.Direction == route.Local, "stays on the site")
	add(r.Onward, "once it has come down")
	add(up, "up to %s", strings.Join(r.To, " and "))
	add(up && r.Rewrite != "", "named %s", r.Rewrite)
	add(up, "lane %s", r.Lane)
	add(r.Sparkplug, "a lane for each Sparkplug node")
	add(r.Priority != 0, "priority %d", r.Priority)
	add(r.LatestOnly, "latest only")
	add(r.Thins(), "%s", describeThinning(r.Thinning))
	add(r.LiveUp, "sent only while connected")
	add(r.Stamp != "", "stamped in %s", r.Stamp)
	add(r.Measurement != "", "measurement %s", r.Measurement)
	for _, name := range slices.Sorted(maps.Keys(r.Tags)) {
		add(true, "tag %s = %s", name, r.Tags[name])
	}
	add(len(r.From) > 0, "down from %s at %s", strings.Join(r.From, " and "), r.Subscription)
	add(r.LiveDown, "taken only while connected")
	add(r.TTL > 0, "dropped after %v", r.TTL)
	add(r.Continue, "and continues")
	return strings.Join(parts, ", ")
}

func describeThinning(t route.Thinning) string {
	var changes, parts []string
	for _, name := range t.Fields() {
		band, given := t.Deadbands[name]
		if !given && t.Deadband != nil {
			band = *t.Deadband
		}
		changes = append(changes, describeChange(name, band))
	}
	switch {
	case len(changes) > 0:
	case t.Deadband != nil:
		changes = append(changes, describeChange("a number", *t.Deadband))
	case t.OnChange:
		changes = append(changes, describeChange("the payload", 0))
	}
	if t.Sample > 0 {
		parts = append(parts, "at most one every "+shortDuration(t.Sample))
	}
	if len(changes) > 0 {
		parts = append(parts, "only when "+strings.Join(changes, " or "))
	}
	return strings.Join(parts, ", ")
}

func describeChange(what string, band float64) string {
	if band == 0 {
		return what + " changes"
	}
	return fmt.Sprintf("%s moves by more than %s", what, strconv.FormatFloat(band, 'f', -1, 64))
}

// shortDuration leaves out the zeros of 1h0m0s.
func shortDuration(d time.Duration) string {
	return strings.NewReplacer("h0m0s", "h", "m0s", "m").Replace(d.String())
}

func routeName(r route.Description) string {
	if r.Default {
		return "the default route"
	}
	return "the route for " + r.Topic
}

func drawMessage(s *screen, m *diagnose.Message) {
	var names []string
	for _, r := range m.Routes {
		names = append(names, routeName(r))
	}
	takes := cmp.Or(strings.Join(names, ", then "), "no route")
	if len(m.Copies) == 0 {
		takes += ", and stays on the site"
	}
	s.row()
	s.linef("A message on %s takes %s.", m.Topic, takes)
	for _, c := range m.Copies {
		s.row()
		switch {
		case c.Dropped != "":
			s.linef("To %s: dropped and counted as empty, because %s", c.Upstream, c.Dropped)
		case c.Parked != "":
			s.linef("To %s: parked, because %s", c.Upstream, c.Parked)
		default:
			s.linef("To %s, in lane %s, as %s", c.Upstream, c.Lane, c.Form)
		}
		if len(m.Routes) > 1 {
			s.row("", "route", fmt.Sprintf("%s, at priority %d", strings.TrimPrefix(routeName(c.Route), "the route for "), c.Priority))
		}
		drawThinning(s, c)
		for _, part := range c.Parts {
			s.row("", part.Name, part.Value)
		}
	}
}

func drawThinning(s *screen, c diagnose.Copy) {
	t := c.Route.Thinning
	if !c.Thinned {
		if t.Thins() {
			s.row("", "thinning", "none, since Sparkplug topics are never thinned")
		}
		return
	}
	s.row("", "thinning", describeThinning(t))
	if c.Compared || t.Deadband == nil && len(t.Fields()) == 0 {
		return
	}
	needs := "a number, or JSON with a number"
	if fields := t.Fields(); len(fields) > 0 {
		needs = "JSON with a value to compare in " + strings.Join(fields, " or ")
	}
	s.row("", "", fmt.Sprintf("this payload cannot be compared, so it counts as a change: that needs %s, of up to %d KiB", needs, queue.MaxCompared>>10))
}
