package salvage_test

import (
	"cmp"
	"slices"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"

	"layover/internal/testrig"
	"layover/pebblestore/salvage"
)

func TestARepairReportsEachStepAsItGoes(t *testing.T) {
	files := vfs.NewMem()
	options := optionsOn(files)
	b := start(t, options)
	b.publish(0, 20_000, 500)
	b.stop()
	testrig.Must(t, salvage.MarkForRepair(files, dir))

	var reports []salvage.Progress
	options.OnProgress = func(p salvage.Progress) { reports = append(reports, p) }
	start(t, options).stop()
	if !slices.IsSortedFunc(reports, func(a, b salvage.Progress) int { return cmp.Or(a.Step-b.Step, a.Percent-b.Percent) }) {
		t.Errorf("it went backwards: %v", reports)
	}
	for step := 1; step <= 3; step++ {
		if !slices.ContainsFunc(reports, func(p salvage.Progress) bool { return p.Step == step && p.Percent > 10 && p.Percent < 90 }) {
			t.Errorf("nothing came from the middle of step %d: %v", step, reports)
		}
	}
}
