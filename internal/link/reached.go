package link

import "math"

// Reach is how far a command got at the site.
type Reach uint8

// A later release may add more values. An office treats one that it does not know as ReachUnknown.
const (
	// ReachUnknown is for a command that the site had seen before.
	ReachUnknown Reach = iota
	// ReachSubscriber: a connected subscriber was handed it.
	ReachSubscriber
	// ReachHeld: it waits in a session that is away. An Ended frame will say how that ends.
	ReachHeld
	// ReachNobody: nothing subscribes to it.
	ReachNobody
	// The site dropped the command: it was too old, no route matched, it had waited although its route is live, or it was
	// not valid.
	ReachExpired
	ReachNoRoute
	ReachOffline
	ReachInvalid
	// ReachKept: it is kept only as a retained value, or for another upstream.
	ReachKept
	// The command was held for a session, and then it expired, was purged, was dropped when the session ended, or was given
	// up for its size or for lack of room.
	ReachExpiredWhileHeld
	ReachPurged
	ReachSessionEnded
	ReachGivenUp
)

// MaxHeld is how many of a site's held commands each end keeps track of.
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

// Ended reports the final outcome of commands that were earlier reported as ReachHeld. The site does not send another Ended
// until the office has answered with Noted.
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
