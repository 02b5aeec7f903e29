package office

import (
	"context"
	"strconv"
	"time"

	"layover/internal/link"
	"layover/internal/printable"
	"layover/queue"
)

const (
	// sweepEvery is how often reports and histories are saved, if only their figures have changed.
	sweepEvery = time.Hour
	// promptSaves is how many changes of a site's state are saved at once, between two sweeps.
	promptSaves = 8
)

// Report is what a site last said of itself, and when that came.
type Report struct {
	link.Status
	Time time.Time
}

// takeReport applies a report's changes to the last status known on this connection. It cannot start from site.report, which
// another of the site's links may have updated since.
func (c *connection) takeReport(changes *link.Report) error {
	status, err := changes.Apply(&c.reported)
	if err != nil {
		return err
	}
	c.reported = status
	c.office.locked(func() {
		s := c.site
		before := s.report
		s.report, s.unsaved = &Report{status, time.Now()}, true
		if before != nil && before.SameState(&status) || !c.office.savePromptly(s) {
			return
		}
		if status.Severity >= link.Warning {
			c.log.Warn().Strs("problems", problemCodes(&status)).Str("verdict", printable.Escape(status.Verdict)).Msg("a site reports problems")
		} else if before != nil && before.Severity >= link.Warning {
			c.log.Info().Msg("a site reports no more problems")
		}
	})
	return nil
}

func problemCodes(status *link.Status) (codes []string) {
	for _, p := range status.Problems {
		if p.Code != "" {
			codes = append(codes, printable.Escape(string(p.Code)))
		}
	}
	return codes
}

// lastStatus gives the zero Status for a site that has not reported.
func (s *site) lastStatus() link.Status {
	if s.report == nil {
		return link.Status{}
	}
	return s.report.Status
}

func (s *site) dialEvery() time.Duration {
	if s.report == nil {
		return 0
	}
	return s.report.DialEvery
}

// uptime is how long this office has run, over all its starts. Silence is measured by it, so that a site is not blamed for
// the time when the office was stopped, or for a step of the clock.
func (o *Office) uptime() time.Duration { return o.ranBefore + time.Since(o.opened) }

func (s *site) connected() bool { return s.ready > 0 }

// away is for how much of the office's uptime the site has not been heard.
func (s *site) away(uptime time.Duration) time.Duration {
	if s.connected() {
		return 0
	}
	return max(0, uptime-s.SeenUptime)
}

func (s *site) betweenCalls(uptime time.Duration) bool {
	return !s.connected() && s.away(uptime) < 2*s.dialEvery()
}

func (s *site) silent(now time.Time, uptime time.Duration) bool {
	away := s.away(uptime)
	return away > leastSilence && away > s.presence.silentAfter(now, s.dialEvery())
}

// noteReady counts a connection whose hello has been acted on. It needs the office's mutex.
func (o *Office) noteReady(c *connection) {
	s := c.site
	if !s.connected() {
		s.presence.begin(time.Now(), s.away(o.uptime()))
		s.SeenUptime = 0
		o.noteContact(s)
	}
	c.ready, s.ready = true, s.ready+1
	s.wakeCalls()
}

// noteGone undoes noteReady. The contact ends when the site was last heard, which may be well before the office noticed.
func (o *Office) noteGone(c *connection) {
	s := c.site
	c.ready, s.ready = false, s.ready-1
	s.presence.extend(s.LastSeen)
	if !s.connected() {
		s.SeenUptime = max(1, o.uptime()-time.Since(s.LastSeen))
		o.noteContact(s)
	}
}

// noteContact records that a contact has begun or ended. For a site with dial_every that is routine, so the save is left to
// the next sweep.
func (o *Office) noteContact(s *site) {
	s.unsaved = true
	if s.dialEvery() == 0 {
		o.savePromptly(s)
	}
}

// savePromptly saves a site's history now, unless it has done so promptSaves times since the last sweep. The further changes
// of a site that flaps wait for the next sweep.
func (o *Office) savePromptly(s *site) (saved bool) {
	if s.promptlySaved >= promptSaves {
		return false
	}
	s.promptlySaved++
	o.saveHistory(s)
	return true
}

func (o *Office) saveHistory(s *site) {
	s.unsaved = false
	o.Queue.Submit(queue.Write{Records: []queue.Change{s.change(), s.historyChange()}, Patient: true}, nil)
}

// Run saves reports and histories now and then, until the context ends.
func (o *Office) Run(ctx context.Context) {
	ticker := time.NewTicker(sweepEvery)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
			o.Save()
		case <-ctx.Done():
			return
		}
	}
}

// Save submits the reports and histories that have changed. Call it last, between closing the broker and the queue.
func (o *Office) Save() {
	o.mutex.Lock()
	defer o.mutex.Unlock()
	for _, s := range o.sites {
		s.promptlySaved = 0
		s.addCounts()
		if s.connected() {
			s.presence.extend(s.LastSeen)
		}
		if s.unsaved || s.connected() {
			o.saveHistory(s)
		}
	}
	if len(o.sites) > 0 {
		uptime := queue.Change{Key: []byte(uptimeKey), Value: strconv.AppendInt(nil, int64(o.uptime()), 10)}
		o.Queue.Submit(queue.Write{Records: []queue.Change{uptime}, Patient: true}, nil)
	}
}

func (s *site) addCounts() {
	for _, c := range s.connections {
		c.addCounts()
	}
}
