// Package wear bounds what records that are only for the operator's eyes may write to the card.
package wear

import "time"

const (
	// BytesPerDay is what one Budget allows in the long run.
	BytesPerDay = 2 << 20
	// burst is how far ahead of that rate it may be.
	burst = 3 * time.Hour
	// pageBytes is what a sync costs, however little it holds.
	pageBytes = 4096
)

// Budget spaces saves by their size. Its zero value allows a burst of them.
type Budget struct{ paidUntil time.Time }

// Allows reports whether a save may be made now.
func (b *Budget) Allows() bool { return time.Until(b.paidUntil) < burst }

// Spend counts a save.
func (b *Budget) Spend(bytes int) {
	if now := time.Now(); b.paidUntil.Before(now) {
		b.paidUntil = now
	}
	b.paidUntil = b.paidUntil.Add(time.Duration(bytes+pageBytes) * (24 * time.Hour / BytesPerDay))
}
