// Package wear limits how much is written to disk for records that only inform the operator, such as history and traffic
// counts, so that they do not wear out an SD card.
package wear

import "time"

const (
	// BytesPerDay is what one Budget allows in the long run.
	BytesPerDay = 2 << 20
	// burst is how far writing may run ahead of that rate: up to this much time's worth of bytes.
	burst = 3 * time.Hour
	// pageBytes is added to the size of every save, because a sync writes a whole page however little it holds.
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
