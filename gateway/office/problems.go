package office

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"layover/internal/printable"
	"layover/internal/problem"
	"layover/mqtt/broker"
	"layover/queue"
)

const (
	// sitesNamed is how many sites a problem names.
	sitesNamed = 3
	// restoreShownFor is how long the office shows the problem that it was restored from a backup.
	restoreShownFor = 24 * time.Hour
)

// Problems gives the office's current problems. sessions is the broker's report of which sessions take up the most room.
// Problems never waits for the disk.
func (o *Office) Problems(sessions broker.SessionRoom) []problem.Problem {
	var found findings
	o.locked(func() {
		found.now, found.uptime = time.Now(), o.uptime()
		for _, name := range slices.Sorted(maps.Keys(o.sites)) {
			found.add(o.sites[name])
		}
	})
	problems := found.clashes
	if len(found.full) > 0 {
		problems = append(problems, problem.New(problem.OfficeFull, "There is no room for more from %s. It is held by %s.",
			nameSites(found.full), nameHolders(found.holders, sessions)))
	}
	if len(found.untaken) > 0 {
		problems = append(problems, problem.New(problem.OfficeNotTaking, "There is no upstream, and nothing subscribes to %s, so readings wait at %s.",
			found.untakenExample, nameSites(found.untaken)))
	}
	if len(found.restored) > 0 {
		problems = append(problems, problem.New(problem.OfficeRestored, "This store lacks %s of the messages that it acknowledged to %s, as after a restore.",
			humanize.Comma(int64(found.missing)), nameSites(found.restored)))
	}
	if len(found.silent) > 0 {
		problems = append(problems, problem.New(problem.SiteSilent, "Nothing has come from %s for much longer than is usual.", nameSites(found.silent)))
	}
	return problems
}

// findings are the names of the sites that have each problem, with the details.
type findings struct {
	now    time.Time
	uptime time.Duration

	full, untaken, restored, silent []string
	holders                         []string
	untakenExample                  string
	missing                         uint64
	clashes                         []problem.Problem
}

func (f *findings) add(s *site) {
	for _, c := range s.connections {
		h := c.shown
		if h.full != "" {
			f.full, f.holders = append(f.full, s.name), append(f.holders, h.full)
		}
		switch {
		case h.nobodyTakes:
			f.untaken, f.untakenExample = append(f.untaken, s.name), fmt.Sprintf("%q", c.peer.Prefix()+"#")
		case h.unwanted != "":
			f.untaken, f.untakenExample = append(f.untaken, s.name), fmt.Sprintf("%q", excerpt(c.peer.Prefix()+h.unwanted))
		}
	}
	if s.silent(f.now, f.uptime) {
		f.silent = append(f.silent, s.name)
	}
	if s.Counts.Missing > 0 && time.Since(s.Restored) < restoreShownFor {
		f.restored, f.missing = append(f.restored, s.name), f.missing+s.Counts.Missing
	}
	if s.clash.left() > 0 && len(f.clashes) < sitesNamed {
		f.clashes = append(f.clashes, problem.New(problem.SiteNameClash, "The sites at %s and %s are both called %q, so its commands wait.",
			s.clash.addresses[0], s.clash.addresses[1], s.name))
	}
}

// nameSites lists sites for a problem's text. The names must be sorted, and may repeat.
func nameSites(names []string) string {
	names = slices.Compact(names)
	switch {
	case len(names) == 1:
		return "site " + names[0]
	case len(names) <= sitesNamed:
		return "sites " + strings.Join(names, ", ")
	}
	return fmt.Sprintf("sites %s and %d more", strings.Join(names[:sitesNamed], ", "), len(names)-sitesNamed)
}

func nameHolders(destinations []string, sessions broker.SessionRoom) string {
	var names []string
	slices.Sort(destinations)
	for _, destination := range slices.Compact(destinations) {
		switch {
		case destination != queue.Local:
			names = append(names, fmt.Sprintf("upstream %q", destination))
		case len(sessions.Largest) > 0:
			largest := sessions.Largest[0]
			names = append(names, fmt.Sprintf("session %q (%s)", excerpt(largest.ClientID), humanize.IBytes(uint64(largest.Bytes))))
		default:
			names = append(names, "the sessions that 'layover sessions' lists")
		}
	}
	return strings.Join(names, " and ")
}

// excerpt shortens text that a site or a client has chosen.
func excerpt(text string) string { return printable.Clip(text, 200) }
