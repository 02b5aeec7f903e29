package postgres

import (
	"errors"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"

	"layover/gateway/uplink"
	"layover/gateway/uplink/batch"
	"layover/gateway/uplink/judge"
	"layover/internal/problem"
)

// states is a set of SQLSTATE codes. Two characters stand for a whole class.
type states []string

var (
	// Data exceptions, constraints, a view's check, limits, and what a trigger raises.
	badRow = states{"22", "23", "44", "54", "P0"}
	// Deadlocks and serialisation failures, too many connections or too little memory, and the timeouts of locks and statements.
	busy = states{"40", "53", "55P03", "57014"}
	// Connection exceptions, and a server that is starting or stopping.
	down = states{"08", "57P"}
	// A role, password or database that is not known.
	badLogin = states{"28", "3D000"}
	// Names, types and rights that are not what they were.
	changedTable = states{"42", "3F000"}
	// Another session has made the same table or its type at the same moment.
	alreadyMade = states{"23505", "42P07", "42710"}

	readOnly = states{"25006"}
	diskFull = states{"53100"}
	noRights = states{"42501"}
)

// has reports whether an error is the server's, with one of the codes.
func (s states) has(err error) bool {
	answer, ok := errors.AsType[*pgconn.PgError](err)
	for _, prefix := range s {
		if ok && strings.HasPrefix(answer.Code, prefix) {
			return true
		}
	}
	return false
}

// reason leaves out the error's detail, which quotes the whole row.
func reason(answer *pgconn.PgError) string {
	return uplink.Excerpt(fmt.Sprintf("SQLSTATE %s: %s", answer.Code, answer.Message))
}

// problemOf gives the problem code for a server error that does not depend on what was sent. It is empty for any other
// error.
func problemOf(err error) problem.Code {
	switch {
	case readOnly.has(err):
		return problem.UpstreamReadOnly
	case diskFull.has(err):
		return problem.UpstreamOutOfSpace
	case badLogin.has(err):
		return problem.UpstreamLoginRefused
	case down.has(err):
		return problem.UpstreamUnreachable
	}
	return ""
}

// outcome says whose fault the failure of an insert is, in the terms of batch.Client.
func outcome(err error) error {
	answer, ok := errors.AsType[*pgconn.PgError](err)
	switch {
	case !ok:
		return err
	case problemOf(err) != "":
		return upstreamFault(err)
	case busy.has(err):
		return &batch.Busy{Reason: reason(answer)}
	case badRow.has(err):
		// This is not Rejected, because the row may not be at fault: a missing partition or a NOT NULL column gives the same
		// error for every row.
		return &batch.Refusal{Cause: judge.Refused, Reason: reason(answer)}
	case noRights.has(err):
		// A row security policy can give this error for some rows and not for others.
		return &batch.Refusal{Cause: judge.Failed, Reason: reason(answer), Code: problem.UpstreamTable}
	}
	return &batch.Refusal{Cause: judge.Failed, Reason: reason(answer)}
}

// loginOutcome classifies a failed login. If the server merely has no room for another connection, the result is batch.Busy,
// so that the open connections carry on.
func loginOutcome(err error) error {
	if busy.has(err) {
		return outcome(err)
	}
	return upstreamFault(err)
}

// upstreamFault turns any error answer from the server into an uplink.Fault. It is for failures that no message can have
// caused.
func upstreamFault(err error) error {
	if crowded, ok := errors.AsType[*batch.Busy](err); ok {
		return &uplink.Fault{Code: problem.UpstreamRefusing, Err: errors.New(crowded.Reason)}
	}
	answer, ok := errors.AsType[*pgconn.PgError](err)
	if !ok {
		return err
	}
	code := problemOf(err)
	switch {
	case noRights.has(err):
		code = problem.UpstreamLoginRefused
	case code == "":
		code = problem.UpstreamRefusing
	}
	return &uplink.Fault{Code: code, Err: errors.New(reason(answer))}
}
