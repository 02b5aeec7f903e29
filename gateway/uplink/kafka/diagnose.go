package kafka

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"layover/gateway/uplink"
	"layover/gateway/uplink/dial"
	"layover/internal/problem"
)

// The steps that follow the connection, besides the login.
const (
	stepKafka   uplink.StepName = "Kafka"
	stepBrokers uplink.StepName = "brokers"
	stepTopic   uplink.StepName = "topic"
	stepRights  uplink.StepName = "rights"
)

// trial is the test of one seed. It writes no record, and makes no topic.
type trial struct {
	*uplink.Trial
	producer *producer
}

// Diagnose implements uplink.Settings.
func (s *Settings) Diagnose(ctx context.Context, shared *uplink.Trial) {
	conn := shared.Dial(ctx)
	if conn == nil {
		return
	}
	_ = conn.Close()
	options := s.options(shared.Config)
	options.Dial.Timeout, options.Dial.Resolver = shared.Timeout, shared.Resolver
	t := &trial{Trial: shared}
	dialer, err := dial.New(options.Dial, t.Clock, nil)
	if err == nil {
		t.producer, err = cluster{options: options, seed: t.Target, dialer: dialer}.newProducer()
	}
	if err != nil {
		t.Fail(stepKafka, err.Error(), "Check url.")
		return
	}
	defer t.producer.close()

	for _, step := range []func(context.Context) (goOn bool){t.logIn, t.reachBrokers, t.findTopic} {
		stepCtx, cancel := context.WithTimeout(ctx, t.Timeout)
		goOn := step(stepCtx)
		cancel()
		if !goOn {
			return
		}
	}
}

func (t *trial) logIn(ctx context.Context) (goOn bool) {
	err := t.producer.ping(ctx)
	switch code := uplink.CodeOf(err); {
	case err == nil && t.producer.options.hasLogin():
		t.Pass(uplink.StepLogin, "accepted")
	case err == nil:
		t.Pass(uplink.StepLogin, "none is needed")
	case uplink.IsAlert(err):
		t.FailClientCertificate(err)
	case code == problem.UpstreamCredentials:
		t.Fail(uplink.StepLogin, err.Error(), "Mend the file.")
	case errors.Is(err, kerr.IllegalSaslState):
		t.Fail(uplink.StepLogin, err.Error(), "This port takes no login. Check the port in url, or remove the login.")
	case errors.Is(err, kerr.UnsupportedSaslMechanism):
		t.Fail(uplink.StepLogin, err.Error(), `Set sasl to a mechanism that the broker has. Without TLS, "plain" is tried only if you name it.`)
	case code == problem.UpstreamLoginRefused:
		t.Fail(uplink.StepLogin, err.Error(), "Check username and the password, or token_file. If the user has a password for only one mechanism, name that in sasl.")
	default:
		t.Fail(stepKafka, err.Error(), "No Kafka answer came. Check the port in url, and whether it needs kafkas://. Some brokers also hang up on a wrong password.")
	}
	return err == nil
}

func (t *trial) reachBrokers(ctx context.Context) (goOn bool) {
	if err := t.producer.pingAll(ctx); err != nil {
		t.Fail(stepBrokers, err.Error(), "Records go to the addresses that the cluster gives for its brokers. Check that this machine can reach "+
			"each of them, and advertised.listeners at the broker.")
		return false
	}
	t.Pass(stepBrokers, fmt.Sprintf("each answers, %d in all", len(t.producer.kafka.DiscoveredBrokers())))
	return true
}

func (t *trial) findTopic(ctx context.Context) (goOn bool) {
	name, fixed := t.producer.options.Topic.fixed()
	if !fixed {
		t.Record(stepTopic, uplink.Untested, "its name depends on the message", `"layover check --message" shows the name. Each such topic must exist, `+
			"unless the cluster makes topics on first use, and this user needs the right Write on it.")
		return false
	}
	request := kmsg.NewPtrMetadataRequest()
	request.Topics, request.IncludeTopicAuthorizedOperations = []kmsg.MetadataRequestTopic{{Topic: &name}}, true
	response, err := request.RequestWith(ctx, t.producer.kafka.SeedBrokers()[0])
	if err == nil && len(response.Topics) != 1 {
		err = errors.New("the broker's answer is not about this topic")
	}
	if err == nil {
		err = kerr.ErrorForCode(response.Topics[0].ErrorCode)
	}
	switch {
	case errors.Is(err, kerr.UnknownTopicOrPartition):
		t.missingTopic(ctx, name, response)
	case errors.Is(err, kerr.TopicAuthorizationFailed):
		t.Fail(stepRights, "this user may not see "+name, "Give the user the right Write on that topic.")
	case err != nil:
		t.Fail(stepTopic, err.Error(), "See the broker's log.")
	default:
		return t.checkPartitions(ctx, name, response.Topics[0].Partitions) && t.checkRights(name, response.Topics[0].AuthorizedOperations)
	}
	return false
}

func (t *trial) missingTopic(ctx context.Context, name string, cluster *kmsg.MetadataResponse) {
	const fix = "Make it, with the partitions, replicas and retention that you want, or name another in topic."
	var creates string
	if len(cluster.Brokers) > 0 {
		creates = t.setting(ctx, kmsg.ConfigResourceTypeBroker, fmt.Sprint(cluster.Brokers[0].NodeID), "auto.create.topics.enable")
	}
	switch creates {
	case "false":
		t.Fail(stepTopic, name+" does not exist, and the cluster makes no topic on first use", fix)
	case "true":
		t.Record(stepTopic, uplink.Untested, name+" does not exist; the first message will make it, if this user has the right Create", fix)
	default:
		t.Record(stepTopic, uplink.Untested, name+" does not exist, and the cluster does not say whether it makes topics on first use", fix)
	}
}

func (t *trial) checkPartitions(ctx context.Context, name string, partitions []kmsg.MetadataResponseTopicPartition) (goOn bool) {
	needed, _ := strconv.Atoi(t.setting(ctx, kmsg.ConfigResourceTypeTopic, name, "min.insync.replicas"))
	const fix = "Messages would wait on disk. Bring the missing brokers back."
	for _, p := range partitions {
		switch {
		case p.Leader < 0:
			t.Fail(stepTopic, fmt.Sprintf("partition %d of %s has no leader", p.Partition, name), fix)
			return false
		case len(p.ISR) < min(needed, len(p.Replicas)):
			t.Fail(stepTopic, fmt.Sprintf("partition %d of %s has %d of the %d in-sync replicas that it needs", p.Partition, name, len(p.ISR), needed), fix)
			return false
		}
	}
	detail := fmt.Sprintf("%s exists; partitions: %d", name, len(partitions))
	if needed > 0 {
		detail += fmt.Sprint("; min.insync.replicas: ", needed)
	}
	t.Pass(stepTopic, detail)
	return true
}

// checkRights checks that the user may write to the topic. allowed has a bit for each permitted operation, and is negative
// if the broker does not say.
func (t *trial) checkRights(name string, allowed int32) (goOn bool) {
	switch {
	case allowed <= 0:
		t.Record(stepRights, uplink.Untested, "the broker does not say what this user may do", `Publish a message, and see "layover status".`)
	case allowed&(1<<kmsg.ACLOperationWrite) == 0:
		t.Fail(stepRights, "this user may not write to "+name, "Give the user the right Write on that topic.")
		return false
	default:
		t.Pass(stepRights, "this user may write to "+name)
	}
	return true
}

// setting reads one of a broker's or a topic's settings. It is empty if that is not allowed.
func (t *trial) setting(ctx context.Context, kind kmsg.ConfigResourceType, owner, name string) string {
	request := kmsg.NewPtrDescribeConfigsRequest()
	request.Resources = []kmsg.DescribeConfigsRequestResource{{ResourceType: kind, ResourceName: owner, ConfigNames: []string{name}}}
	response, err := request.RequestWith(ctx, t.producer.kafka)
	if err != nil || len(response.Resources) == 0 {
		return ""
	}
	settings := response.Resources[0].Configs
	at := slices.IndexFunc(settings, func(s kmsg.DescribeConfigsResponseResourceConfig) bool { return s.Name == name && s.Value != nil })
	if at < 0 {
		return ""
	}
	return *settings[at].Value
}
