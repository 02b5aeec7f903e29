package storage

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"

	"layover/gateway/admin/api"
	"layover/internal/problem"
	"layover/pebblestore/salvage"
)

// damageShownFor is how long status reports a repair as a problem, unless the damaged files are removed sooner.
const damageShownFor = 7 * 24 * time.Hour

// Report is the state of the data directory. Sizes are in bytes.
type Report struct {
	// Budget is what the directory may take, Used what it takes, and Free what its file system has left.
	Budget int64 `json:"budget_bytes"`
	Used   int64 `json:"used_bytes"`
	Free   int64 `json:"free_bytes"`
	// Written is what the store has written to files since it was opened.
	Written int64 `json:"written_bytes"`
	// Damage is the latest repair; nil if there has been none.
	Damage   *Damage           `json:"damage,omitempty"`
	Problems []problem.Problem `json:"problems,omitempty"`
}

// Damage is what a repair found.
type Damage = salvage.Report

// Report returns the state of the data directory as measured at most a second ago. It never waits for the disk.
func (s *Storage) Report() Report {
	report := *s.report.Load()
	report.Written = s.written.Load()
	report.Problems = slices.Clone(report.Problems)
	return report
}

// Inspect returns the problems with dir as the location of a data directory. dir need not exist, and nothing is changed.
func Inspect(dir string) []problem.Problem {
	how := volatility(nearestExisting(dir))
	if how == "" {
		return nil
	}
	return []problem.Problem{problem.New(problem.DataDirVolatile,
		"The data directory %s %s.", dir, how)}
}

// InRAM reports whether a reboot would certainly empty a data directory, which need not exist.
func InRAM(dir string) bool { return inRAM(nearestExisting(dir)) }

func nearestExisting(dir string) string {
	for filepath.Dir(dir) != dir {
		if _, err := os.Stat(dir); err == nil {
			break
		}
		dir = filepath.Dir(dir)
	}
	return dir
}

// publish replaces the report. The caller must hold the mutex.
func (s *Storage) publish(p plan, a allowance) {
	report := &Report{Budget: a.budget, Used: s.usage.used, Free: s.usage.free, Damage: s.damage}
	report.Problems = slices.Concat(s.locationProblems, s.spaceProblems(p, a), s.damageProblems())
	s.report.Store(report)
}

func (s *Storage) spaceProblems(p plan, a allowance) []problem.Problem {
	free := humanize.IBytes(uint64(s.usage.free))
	// short means that the file system cannot supply the whole budget. The budget is only a limit and reserves no space, so
	// this is reported only once the queue could run into the shortfall.
	short := a.budget < p.budget
	switch {
	case short && (a.noRoom || a.passThroughOnly || s.usage.free < p.keepFree):
		return []problem.Problem{problem.New(problem.DiskFull,
			"The file system of %s has %s free, so the queue cannot grow. What is queued still drains.", s.dir, free)}
	case a.noRoom || a.passThroughOnly:
		return []problem.Problem{problem.New(problem.DiskFull,
			"%s takes %s of its %s. That counts retained messages, deleted ones that await compaction, files that are "+
				"not layover's, and a backlog from a larger budget.",
			s.dir, humanize.IBytes(uint64(s.usage.used)), humanize.IBytes(uint64(p.budget)))}
	case short && s.usage.free < max(4*p.keepFree, s.usage.used):
		return []problem.Problem{problem.New(problem.DiskNearlyFull,
			"The file system of %s has %s free, which cuts the queue's budget from %s to %s.",
			s.dir, free, humanize.IBytes(uint64(p.budget)), humanize.IBytes(uint64(a.budget)))}
	}
	return nil
}

func (s *Storage) damageProblems() []problem.Problem {
	if s.damage == nil || !s.usage.hasDamagedFiles && s.scratch == "" {
		return nil
	}
	// A repair often runs at boot, when the clock may say 1970. Its age then means nothing, so the problem stays.
	if s.damage.Time.Year() >= 2000 && time.Since(s.damage.Time) > damageShownFor {
		return nil
	}
	message := fmt.Sprintf("The store was damaged, and has been repaired. In all, damage has cost %s. "+
		"Check the card and the power supply, then remove %s to clear this.", losses(s.damage), filepath.Join(s.dir, damagedDir))
	return []problem.Problem{{Code: problem.StoreDamaged, Message: cmp.Or(s.CopyNotice(), message)}}
}

// CopyNotice returns a notice of what is missing, if a damaged store was opened read-only and a repaired copy is being read
// in its place. Otherwise it returns "".
func (s *Storage) CopyNotice() string {
	if s.damage == nil || s.scratch == "" {
		return ""
	}
	return fmt.Sprintf("The store is damaged, and this is a repaired copy of it, which lacks %s. Start layover to have it repaired.", losses(s.damage))
}

func losses(damage *Damage) string {
	queued := api.Count(damage.LostMessages, "queued message")
	var records []string
	for _, kind := range slices.Sorted(maps.Keys(damage.LostRecords)) {
		records = append(records, api.Count(damage.LostRecords[kind], kind))
	}
	switch {
	case damage.LostRecords == nil:
		return queued + ", and perhaps retained messages or sessions, which the store did not count yet"
	case len(records) == 0:
		return queued + ", and no retained message or session"
	}
	return queued + " and at least " + english.WordSeries(records, "and")
}
