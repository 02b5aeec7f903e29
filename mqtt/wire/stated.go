package wire

import (
	"strconv"
	"time"
)

// The user properties in which a message carries its id and its receive time from one layover to the next.
const (
	IDProperty        = "layover-id"
	TimeProperty      = "layover-time"
	UncertainProperty = "layover-time-uncertain"
)

// StatedTime reads TimeProperty from encoded message properties. It ignores a time outside the years 2000 to 9999, unless
// that is marked as uncertain. Such times come from devices that send seconds or microseconds, or that have no clock.
func StatedTime(properties []byte) (at time.Time, uncertain, found bool) {
	text, found := FindUserProperty(properties, TimeProperty)
	if !found {
		return at, false, false
	}
	milliseconds, err := strconv.ParseInt(text, 10, 53)
	at = time.UnixMilli(milliseconds)
	_, uncertain = FindUserProperty(properties, UncertainProperty)
	year := at.UTC().Year()
	return at, uncertain, err == nil && (uncertain || 2000 <= year && year <= 9999)
}
