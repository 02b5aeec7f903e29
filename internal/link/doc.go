// Package link is the protocol between a site and its office. docs/link-protocol.md has the format.
//
// A Conn carries frames. Each end has a Sender and a Receiver, since readings go up and commands come down by the
// same means. Neither starts a goroutine, reads a clock or touches the network, and neither is safe for concurrent use.
//
// It promises that:
//
//   - A lane's messages are accepted in order, also when some are deferred (TestADeferredLaneKeepsItsOrder).
//   - A big message goes on from the last piece that was stored, and others go between its pieces
//     (TestABigMessageResumes, TestAnAlarmGoesBetweenPieces).
//   - No input makes a Conn or a Receiver panic, or hold more than a fixed amount (FuzzFrames, TestReceiverRefuses).
//   - The format stays as it was released (TestRecordedConversation).
package link

import (
	"errors"
	"time"
)

// Version is the latest version of the protocol. An office answers with the lower of its own and the site's.
const Version = 1

// The limits of the protocol.
const (
	// MaxFrame bounds the body of a frame.
	MaxFrame = 256 << 10
	// MaxInFlight is how many messages may be unacknowledged.
	MaxInFlight = 16384
	// MaxFilters bounds Hello.Filters.
	MaxFilters = 1024
	// AckDelay is the longest that a Receiver delays the acknowledgement of a lazy block (see Data.Lazy).
	AckDelay = 4 * time.Second

	maxBlockMessages = 4096
	maxBlockBytes    = 1 << 20   // unpacked
	maxHeading       = 160 << 10 // all of a message but its payload
	maxWholePayload  = 32 << 10  // the largest payload that Sender.Add ever sends without pieces
	minPiece         = 256       // only a message's last piece may be smaller
	maxReceipts      = 4
	maxProblems      = 16
	maxReasons       = 32 // distinct reasons in one list of refusals
	maxText          = 400
	maxReason        = 200
)

// ErrProtocol is in every error that blames the other end's bytes. The connection must end, best with a Close frame.
var ErrProtocol = errors.New("the link's protocol was broken")

// BigPayload is the size above which a payload goes in pieces.
const BigPayload = 16 << 10
