package link

import "math"

// Reach is how far a command got at the site.
type Reach uint8

// A later release may add more, which an office takes for ReachUnknown.
const (
	// ReachUnknown is for a command that the site had seen before.
	ReachUnknown Reach = iota
	// ReachSubscriber: a connected subscriber was handed it.
	ReachSubscriber
	// ReachHeld: it is kept for a subscriber that is away, as a retained value, or for another upstream.
	ReachHeld
	// ReachNobody: nothing subscribes to it.
	ReachNobody
	// The site dropped it for its age, for lack of a route, because its route is live and it had waited, or as not valid.
	ReachExpired
	ReachNoRoute
	ReachOffline
	ReachInvalid
)

// Reached says how far commands got. It goes ahead of their Ack.
type Reached struct{ Commands []CommandReach }

// CommandReach names a command by its sequence number.
type CommandReach struct {
	Seq   uint64
	Reach Reach
}

func (*Reached) kind() kind { return kindReached }

func (f *Reached) fields(c *coder) {
	var last uint64
	list(c, &f.Commands, MaxInFlight, func(command *CommandReach) {
		step := command.Seq - last
		c.number(&step)
		last += step
		if c.reading {
			command.Seq = last
		}
		choice(c, &command.Reach, math.MaxInt8)
	})
}
