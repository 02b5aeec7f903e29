package kafka

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"layover/gateway/uplink"
	"layover/gateway/uplink/batch"
	"layover/gateway/uplink/judge"
	"layover/internal/problem"
)

// tinyRecord is a value size that every usable topic accepts. If a record this small is refused as too large, the topic may
// be at fault rather than the message.
const tinyRecord = 1 << 10

// outcome reduces the results of a batch to one error. Partitions fail separately, so the records may have failed for
// different reasons. A refusal is reported only if nothing else went wrong, so that a message whose broker was down is never
// blamed for it.
func (c *client) outcome(records []*kgo.Record, results []error, seen trouble) error {
	var refusal error
	for i, result := range results {
		if result == nil {
			continue
		}
		failure := c.failureOf(records[i], result, seen)
		if !errors.As(failure, new(*batch.Refusal)) {
			return failure
		}
		refusal = cmp.Or(refusal, failure)
	}
	return refusal
}

// failureOf is the table of what each error for a record means.
func (c *client) failureOf(record *kgo.Record, err error, seen trouble) error {
	answer, answered := errors.AsType[*kerr.Error](err)
	if !answered {
		return noAnswer(err, seen)
	}
	if refusesLogin(answer) {
		return fault(problem.UpstreamLoginRefused, err.Error())
	}
	reason := fmt.Sprintf("%s: %s (topic %s)", answer.Message, answer.Description, record.Topic)
	switch answer {
	case kerr.MessageTooLarge, kerr.RecordListTooLarge:
		refusal := &batch.Refusal{Cause: judge.Refused, Reason: reason, TooLarge: true}
		if len(record.Value) > tinyRecord {
			refusal.Cause = judge.Rejected
		}
		return refusal
	case kerr.InvalidRecord, kerr.PolicyViolation:
		return &batch.Refusal{Cause: judge.Refused, Reason: reason}
	case kerr.UnknownServerError, kerr.CorruptMessage:
		return &batch.Refusal{Cause: judge.Failed, Reason: reason}
	case kerr.UnknownTopicOrPartition, kerr.UnknownTopicID, kerr.InvalidTopicException, kerr.TopicAuthorizationFailed:
		if _, fixed := c.options.Topic.fixed(); !fixed { // then other messages may have a topic that works
			return &batch.Refusal{Cause: judge.Failed, Reason: reason, Code: problem.UpstreamTopic}
		}
		return fault(problem.UpstreamTopic, reason)
	case kerr.ClusterAuthorizationFailed:
		return fault(problem.UpstreamLoginRefused, reason)
	case kerr.NotEnoughReplicas, kerr.NotEnoughReplicasAfterAppend, kerr.LeaderNotAvailable, kerr.NotLeaderForPartition:
		return fault(problem.UpstreamReplicas, reason)
	case kerr.KafkaStorageError:
		return fault(problem.UpstreamOutOfSpace, reason)
	case kerr.InvalidTimestamp:
		return fault(problem.UpstreamRefusing, reason+"; this machine's clock may be wrong")
	}
	return fault(problem.UpstreamRefusing, reason)
}

// noAnswer explains a record on which franz-go gave up, from what became of the connections.
func noAnswer(err error, seen trouble) error {
	switch {
	case seen.opening != nil:
		return openingFault(seen.opening)
	case seen.broken != nil:
		return seen.broken
	case errors.Is(err, kgo.ErrRecordRetries):
		return fault(problem.UpstreamReplicas, "the brokers keep asking for records to be sent again, as when a partition has no leader or its replicas are slow")
	}
	return fault(problem.UpstreamRefusing, err.Error())
}

// openingFault is for a connection that could not be opened, which says nothing about any message.
func openingFault(err error) error {
	if answer, ok := errors.AsType[*kerr.Error](err); ok && refusesLogin(answer) {
		return &uplink.Fault{Code: problem.UpstreamLoginRefused, Err: err}
	}
	return &uplink.Fault{Code: uplink.CodeOf(err), Err: err}
}

func refusesLogin(answer *kerr.Error) bool {
	return answer == kerr.SaslAuthenticationFailed || answer == kerr.UnsupportedSaslMechanism || answer == kerr.IllegalSaslState
}

func fault(code problem.Code, reason string) error {
	return &uplink.Fault{Code: code, Err: errors.New(uplink.Excerpt(reason))}
}
