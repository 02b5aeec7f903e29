package api

import (
	"context"
	"net/url"
	"strconv"
	"time"
)

// CommandState says how far a command for a site has got.
type CommandState string

// All but CommandWaiting and CommandHeld are outcomes. docs/sites.md explains each.
const (
	CommandWaiting   CommandState = "waiting"
	CommandDelivered CommandState = "delivered"
	CommandHeld      CommandState = "held"
	CommandKept      CommandState = "kept"
	CommandUnheard   CommandState = "unheard"
	CommandArrived   CommandState = "arrived"
	CommandExpired   CommandState = "expired"
	CommandCancelled CommandState = "cancelled"
	CommandDropped   CommandState = "dropped"
)

// CommandOutcomes lists the states that a command ends in.
var CommandOutcomes = []CommandState{
	CommandDelivered, CommandKept, CommandUnheard, CommandArrived, CommandExpired, CommandCancelled, CommandDropped,
}

// Command is a message that was published at the office for a site.
type Command struct {
	ID string `json:"id"`
	// Topic has the site's prefix.
	Topic string       `json:"topic"`
	State CommandState `json:"state"`
	// Reason says more about the state, if there is more to say.
	Reason string `json:"reason,omitempty"`
	// Time is when the command was published, if it is still waiting. Otherwise it is when the command got its outcome.
	Time time.Time `json:"time"`
	// Only a command that waits has the start of its payload.
	Payload
	Truncated bool `json:"truncated,omitempty"`
}

// Commands is what waits for a site, and what became of its latest commands.
type Commands struct {
	// Total counts the commands that wait, and Waiting has the first of them.
	Total   uint64    `json:"total"`
	Waiting []Command `json:"waiting"`
	// Mark identifies the moment of this list. Pass it as Cancel.Mark to spare the commands published since.
	Mark uint64 `json:"mark"`
	// Finished lists the commands that have left the office. Those that the site still holds come first, and then the
	// others. Each group is newest first.
	Finished []Command `json:"finished"`
}

// Cancel picks commands that wait for a site: one by its ID, those that match a Topic filter, or All.
type Cancel struct {
	Name  string `json:"name"`
	ID    string `json:"id,omitempty"`
	Topic string `json:"topic,omitempty"`
	All   bool   `json:"all,omitempty"`
	// Mark, if set, is the Commands.Mark of an earlier list. Commands published since that list are not cancelled.
	Mark uint64 `json:"mark,omitempty"`
}

// Commands lists up to limit of a site's waiting commands, and as many finished ones.
func (c *Client) Commands(ctx context.Context, site string, limit int) (Commands, error) {
	return get[Commands](ctx, c, "/sites/commands", url.Values{"name": {site}, "limit": {strconv.Itoa(limit)}})
}

// CancelCommands removes waiting commands. Those that are on their way to the site cannot be cancelled.
func (c *Client) CancelCommands(ctx context.Context, cancel Cancel) (Changed, error) {
	return post[Changed](ctx, c, "/sites/cancel", cancel)
}
