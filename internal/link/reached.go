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
	// ReachHeld: it waits in a session that is away. An Ended frame will say how that ends.
	ReachHeld
	// ReachNobody: nothing subscribes to it.
	ReachNobody
	// The site dropped it for its age, for lack of a route, because its route is live and it had waited, or as not valid.
	ReachExpired
	ReachNoRoute
	ReachOffline
	ReachInvalid
	// ReachKept: it is kept only as a retained value, or for another upstream.
	ReachKept
	// It was held, and then expired, was purged, went with its session, or was given up for its size or for lack of room.
	ReachExpiredWhileHeld
	ReachPurged
	ReachSessionEnded
	ReachGivenUp
)

// MaxHeld is how many of a site's held commands are followed, at each end.
const MaxHeld = 1000

// Reached says how far commands got. It goes ahead of their Ack.
type Reached struct{ Commands []CommandReach }

// CommandReach names a command by its sequence number.
type CommandReach struct {
	Seq   uint64
	Reach Reach
}

func (*Reached) kind() kind { return kindReached }

func (f *Reached) fields(c *coder) { reaches(c, &f.Commands, MaxInFlight) }

// Ended says how commands have ended that were ReachHeld. The site sends no other until Noted has come.
type Ended struct{ Commands []CommandReach }

func (*Ended) kind() kind { return kindEnded }

func (f *Ended) fields(c *coder) { reaches(c, &f.Commands, MaxHeld) }

// Noted says that the office has stored an Ended.
type Noted struct{}

func (*Noted) kind() kind { return kindNoted }

func (*Noted) fields(*coder) {}

func reaches(c *coder, commands *[]CommandReach, most int) {
	var last uint64
	list(c, commands, most, func(command *CommandReach) {
		step := command.Seq - last
		c.number(&step)
		last += step
		if c.reading {
			command.Seq = last
		}
		choice(c, &command.Reach, math.MaxInt8)
	})
}
