package mqtt

import (
	"layover/gateway/uplink"
	"layover/gateway/uplink/judge"
	"layover/internal/problem"
	"layover/mqtt/wire"
)

// The reason codes that a broker sends but layover's own never does.
const (
	implementationError  wire.Reason = 0x83
	banned               wire.Reason = 0x8A
	packetIDInUse        wire.Reason = 0x91
	messageRateTooHigh   wire.Reason = 0x96
	administrativeAction wire.Reason = 0x98
	payloadFormatInvalid wire.Reason = 0x99
	retainNotSupported   wire.Reason = 0x9A
	qosNotSupported      wire.Reason = 0x9B
)

// reason is a code from the upstream, with any words that came with it.
type reason struct {
	code wire.Reason
	text string
}

func (r reason) String() string { return r.code.Describe(r.text) }

// refusal is a CONNACK that says no.
type refusal struct{ reason }

func (r refusal) Error() string { return "the upstream refused the connection: " + r.String() }

// fault names the problem behind a refusal.
func (r refusal) fault() error {
	switch r.code {
	case wire.ClientIDNotValid, wire.BadUserNameOrPassword, wire.NotAuthorized, banned, wire.BadAuthenticationMethod:
		return &uplink.Fault{Code: problem.UpstreamLoginRefused, Err: r}
	case qosNotSupported:
		return errNoQoS1
	}
	return &uplink.Fault{Code: problem.UpstreamRefusing, Err: r}
}

// serverDisconnect is a DISCONNECT from the upstream.
type serverDisconnect struct{ reason }

func (d serverDisconnect) Error() string { return "the upstream disconnected: " + d.String() }

// cause classifies an error code for the judge. Zero means that the code says nothing against the message, which may be sent
// again later.
func (r reason) cause() judge.Cause {
	switch {
	case r.code == wire.TopicNameInvalid, r.code == wire.PacketTooLarge, r.code == payloadFormatInvalid:
		return judge.Rejected
	case r.asksToSlowDown(), r.code == packetIDInUse, r.code == retainNotSupported, r.code == wire.TopicAliasInvalid:
		return 0
	}
	return judge.Failed
}

func (r reason) asksToSlowDown() bool {
	return r.code == wire.QuotaExceeded || r.code == messageRateTooHigh || r.code == wire.ServerBusy || r.code == wire.ReceiveMaximumExceeded
}

// blamesAMessage is true of a DISCONNECT that is plainly about a message, although it cannot say which.
func (d serverDisconnect) blamesAMessage() bool {
	return d.cause() == judge.Rejected || d.code == wire.NotAuthorized
}

// isUnspecific is true of a DISCONNECT that tells no more than a hang-up would.
func (d serverDisconnect) isUnspecific() bool {
	return d.code == wire.Success || d.code == administrativeAction || d.code >= wire.UnspecifiedError && d.code <= implementationError
}
