package office

import (
	"cmp"
	"slices"
	"time"
)

const (
	// maxContacts and maxAbsences bound a site's history.
	maxContacts, maxAbsences = 48, 4
	// shortGap is the longest break after which a new connection still counts as part of the previous contact.
	shortGap = time.Minute
	// absenceMemory is how long a past absence is used to work out the site's usual absence.
	absenceMemory = 60 * 24 * time.Hour
	// leastSilence is the time that any site may be away, as for a reboot.
	leastSilence = 5 * time.Minute
)

// Contact is a span in which a site was connected.
type Contact struct {
	From time.Time
	// To is zero while it lasts.
	To          time.Time
	Connections int
}

// presence is a site's history of contact. It does no I/O, and is stored as JSON. Its times are Unix seconds.
type presence struct {
	// Contacts are oldest first.
	Contacts []contact `json:"contacts"`
	// Hours holds the seconds of contact in each of 24 hours. Hour is the last of those hours, counted from the Unix epoch.
	Hours [24]int `json:"hours"`
	Hour  int64   `json:"hour"`
	// Absences are the longest recent absences, longest first.
	Absences []absence `json:"absences,omitempty"`
}

// contact has short keys, since a site that calls often has its record written every hour.
type contact struct {
	From    int64 `json:"f"`
	Seconds int64 `json:"s"`
	// Reconnections counts its connections after the first.
	Reconnections int `json:"r,omitzero"`
}

func (c contact) end() int64 { return c.From + c.Seconds }

type absence struct {
	Ended   int64 `json:"ended"`
	Seconds int64 `json:"seconds"`
}

// begin notes that the site has connected. away is how long it was gone, counting only the time in which the office ran.
func (p *presence) begin(now time.Time, away time.Duration) {
	last := len(p.Contacts) - 1
	if last >= 0 && now.Sub(time.Unix(p.Contacts[last].end(), 0)).Abs() < shortGap {
		p.Contacts[last].Reconnections++
		p.Contacts[last].Seconds = max(p.Contacts[last].Seconds, now.Unix()-p.Contacts[last].From)
	} else {
		p.Contacts = append(slices.Delete(p.Contacts, 0, max(0, len(p.Contacts)+1-maxContacts)), contact{From: now.Unix()})
	}
	p.count(now.Unix(), now.Unix()+1) // so that the shortest call shows

	if last >= 0 && away >= shortGap {
		p.Absences = append(p.recentAbsences(now), absence{now.Unix(), int64(away / time.Second)})
		slices.SortFunc(p.Absences, func(a, b absence) int {
			return cmp.Or(cmp.Compare(b.Seconds, a.Seconds), cmp.Compare(b.Ended, a.Ended))
		})
		p.Absences = p.Absences[:min(len(p.Absences), maxAbsences)]
	}
}

// extend makes the last contact go on until a time.
func (p *presence) extend(until time.Time) {
	last := &p.Contacts[len(p.Contacts)-1]
	if until.Unix() > last.end() {
		p.count(last.end(), until.Unix())
		last.Seconds = until.Unix() - last.From
	}
}

// count adds a span to the hours.
func (p *presence) count(from, to int64) {
	p.Hours, p.Hour = p.hoursTo(to/3600), to/3600
	for i := range p.Hours {
		start := (p.Hour - int64(len(p.Hours)-1-i)) * 3600
		p.Hours[i] = min(3600, p.Hours[i]+int(max(0, min(to, start+3600)-max(from, start))))
	}
}

// hoursTo gives Hours shifted so that its last element is the given hour. Hours with no record are zero.
func (p *presence) hoursTo(hour int64) (hours [24]int) {
	for i := range hours {
		if known := int64(i) + hour - p.Hour; known >= 0 && known < int64(len(hours)) {
			hours[i] = p.Hours[known]
		}
	}
	return hours
}

// percentages is api.Site's Hours. The present hour is judged by the part of it that has passed.
func (p *presence) percentages(now time.Time, connected bool) [24]int {
	upToNow := presence{Hours: p.Hours, Hour: p.Hour}
	if connected {
		upToNow.count(p.Contacts[len(p.Contacts)-1].end(), now.Unix())
	}
	hours := upToNow.hoursTo(now.Unix() / 3600)
	for i, seconds := range hours {
		length := 3600
		if i == len(hours)-1 {
			length = max(1, int(now.Unix()%3600))
		}
		hours[i] = min(100, (100*seconds+length-1)/length)
	}
	return hours
}

func (p *presence) contacts(connected bool) (all []Contact) {
	for _, c := range p.Contacts {
		all = append(all, Contact{time.Unix(c.From, 0).UTC(), time.Unix(c.end(), 0).UTC(), 1 + c.Reconnections})
	}
	if connected {
		all[len(all)-1].To = time.Time{}
	}
	return all
}

func (p *presence) recentAbsences(now time.Time) []absence {
	return slices.DeleteFunc(slices.Clone(p.Absences), func(a absence) bool { return now.Sub(time.Unix(a.Ended, 0)) > absenceMemory })
}

// silentAfter is how long the site may be away before that is a problem: long enough to miss two calls, or twice its usual
// absence, and at least leastSilence. The usual absence is the second longest recent one, so that a single outage does not
// count.
func (p *presence) silentAfter(now time.Time, dialEvery time.Duration) time.Duration {
	var usual time.Duration
	if absences := p.recentAbsences(now); len(absences) > 1 {
		usual = time.Duration(absences[1].Seconds) * time.Second
	}
	return max(leastSilence, 3*dialEvery, 2*usual)
}
