package layover

import (
	"fmt"

	"layover/internal/link"
)

// tellEnds sends the office an Ended frame with the outcomes of held commands, unless the previous one still awaits its
// Noted. It gives a channel that is closed when there may be more outcomes. Call it only when no Ack is owed, since a
// command's outcome must come after its Ack.
func (c *commands) tellEnds(in *inbox) <-chan struct{} {
	if c.options.Downlink.Held == nil || in.told != nil {
		return nil
	}
	ended, changed := c.options.Downlink.Held.Ended(in.session.welcome.Office)
	if len(ended) > 0 {
		in.told = ended
		in.session.outbox.add(&link.Ended{Commands: ended})
	}
	return changed
}

func (c *commands) takeNoted(in *inbox) error {
	if in.told == nil {
		return fmt.Errorf("%w: the office has noted what it was not told", link.ErrProtocol)
	}
	c.options.Downlink.Held.Noted(in.session.welcome.Office, in.told)
	in.told = nil
	return nil
}
