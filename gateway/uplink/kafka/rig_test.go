package kafka_test

import (
	"context"
	"crypto/tls"
	"flag"
	"fmt"
	"net"
	"net/url"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"layover/gateway/uplink"
	"layover/gateway/uplink/batch"
	"layover/gateway/uplink/kafka"
	"layover/internal/linksim"
	"layover/internal/problem"
	"layover/internal/testrig"
	"layover/internal/testrig/gatewaytest"
	"layover/internal/testrig/mqtttest"
	"layover/queue"
)

const (
	upstream   = "cloud"
	topic      = "layover"
	partitions = 6
)

var (
	quick   = queue.Backoff{First: 10 * time.Millisecond, Max: 200 * time.Millisecond}
	produce = []kmsg.Key{kmsg.Produce}
)

// TestMain lets more tests run at once than there are cores, since they mostly wait. It leaves out the simulation's
// longest seeds, which -seeds brings back.
func TestMain(m *testing.M) {
	_ = flag.Set("seeds", "8")
	_ = flag.Set("test.parallel", "8")
	gatewaytest.Main(m)
}

// cluster is three fake brokers, each behind a link of its own. Broker n leads the partitions n and n+3 of topic.
type cluster struct {
	*kfake.Cluster
	t     testing.TB
	links []*linksim.Link
	// reader has what a consumer needs to connect.
	reader []kgo.Opt
}

func startCluster(t testing.TB, options ...kfake.Opt) *cluster {
	c := &cluster{t: t}
	listen := func(network, address string) (net.Listener, error) {
		listener, err := net.Listen(network, address)
		if err != nil {
			return nil, err
		}
		c.links = append(c.links, mqtttest.StartLink(t, listener.Addr().String(), linksim.Options{}))
		return mqtttest.Behind(c.links[len(c.links)-1], listener), nil
	}
	c.Cluster = testrig.Value(kfake.NewCluster(append(options, kfake.NumBrokers(3), kfake.ListenFn(listen), kfake.SeedTopics(partitions, topic))...))
	t.Cleanup(c.Close)
	for partition := range int32(partitions) {
		testrig.Must(t, c.MoveTopicPartition(topic, partition, partition%3))
	}
	return c
}

func serverTLS(t testing.TB, ca *mqtttest.CA) kfake.Opt {
	return kfake.TLS(&tls.Config{Certificates: []tls.Certificate{ca.Server(t).TLS}})
}

func (c *cluster) url(scheme string) string { return scheme + "://" + c.links[0].Addr() }

// stored counts a topic's records.
func (c *cluster) stored(topic string) (count int) {
	for _, partition := range c.PartitionInfos(topic) {
		count += int(partition.HighWatermark)
	}
	return count
}

// read gives all of a topic's records, each partition's in order.
func (c *cluster) read(topic string) (records []*kgo.Record) {
	c.t.Helper()
	consumer := testrig.Value(kgo.NewClient(append(c.reader, kgo.SeedBrokers(c.ListenAddrs()...), kgo.ConsumeTopics(topic), kgo.DisableClientMetrics())...))
	defer consumer.Close()
	ctx, cancel := context.WithTimeout(context.Background(), mqtttest.Patience)
	defer cancel()
	for count := c.stored(topic); len(records) < count; {
		fetches := consumer.PollFetches(ctx)
		testrig.Must(c.t, fetches.Err())
		records = append(records, fetches.Records()...)
	}
	return records
}

// rig is a real queue, with an uplink to a cluster.
type rig struct {
	testing.TB
	*cluster
	queue   *queue.Queue
	options kafka.Options
	uplink  *batch.Uplink
	sent    map[string]int // by lane
}

func newRig(t testing.TB, options ...kfake.Opt) *rig {
	r := &rig{TB: t, cluster: startCluster(t, options...), sent: map[string]int{}}
	r.queue = testrig.Value(queue.Open(queue.NewMemoryStore(), queue.Options{Backoff: quick}))
	t.Cleanup(func() { _ = r.queue.Close() })
	r.options.Options = uplink.Options{Name: upstream, Queue: r.queue, Backoff: quick}
	r.options.Dial.TLSSchemes = kafka.Kind().TLSSchemes
	for _, link := range r.links {
		r.options.URLs = append(r.options.URLs, &url.URL{Scheme: "kafka", Host: link.Addr()})
	}
	return r
}

func (r *rig) start() {
	r.uplink = testrig.Value(kafka.New(r.options))
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { r.uplink.Run(ctx) })
	r.Cleanup(func() {
		if r.Failed() {
			r.Logf("ledger %+v\nstate %+v", r.ledger(), r.uplink.State())
		}
		cancel()
		running.Wait()
	})
}

func (r *rig) submit(m queue.Message) {
	m.Upstream = upstream
	r.queue.Submit(queue.Write{Messages: []queue.Message{m}}, nil)
}

// publish sends the lane's next number.
func (r *rig) publish(lane string) {
	r.sent[lane]++
	r.submit(queue.Message{Lane: lane, Topic: lane, Payload: []byte(strconv.Itoa(r.sent[lane]))})
}

// fill publishes in turn over so many lanes.
func (r *rig) fill(lanes, count int) {
	for i := range count {
		r.publish(fmt.Sprint("lane/", i%lanes))
	}
}

func (r *rig) ledger() queue.UpstreamStatus {
	testrig.Value(r.queue.Commit(context.Background(), queue.Write{}))
	return r.queue.Status().Upstreams[upstream]
}

func (r *rig) drain() {
	r.Helper()
	mqtttest.Eventually(r, "the backlog to drain", func() bool { return r.ledger().Pending == 0 })
}

func (r *rig) awaitProblem(code problem.Code) (message string) {
	r.Helper()
	mqtttest.Eventually(r, "the problem "+string(code), func() bool {
		problems := r.uplink.State().Problems
		at := slices.IndexFunc(problems, func(p problem.Problem) bool { return p.Code == code })
		if at >= 0 {
			message = problems[at].Message
		}
		return at >= 0
	})
	return message
}

func (r *rig) parked() (all []queue.Parked) {
	testrig.Must(r, r.queue.Parked(context.Background(), upstream, func(p queue.Parked) error {
		all = append(all, p)
		return nil
	}))
	return all
}

// audit checks that each lane is in one partition, and that its numbers are all there, first arrivals in order. It
// gives the count of repeats.
func (r *rig) audit() (repeats int) {
	r.Helper()
	arrived, partitionOf := map[string]int{}, map[string]int32{}
	for _, record := range r.read(topic) {
		lane := string(record.Key)
		if before, seen := partitionOf[lane]; seen && before != record.Partition {
			r.Fatalf("%s is in the partitions %d and %d", lane, before, record.Partition)
		}
		partitionOf[lane] = record.Partition
		switch n, _ := strconv.Atoi(string(record.Value)); {
		case n == arrived[lane]+1:
			arrived[lane] = n
		case n > 0 && n <= arrived[lane]:
			repeats++
		default:
			r.Fatalf("in %s, %.20q came after %d", lane, record.Value, arrived[lane])
		}
	}
	for lane, count := range r.sent {
		if arrived[lane] != count {
			r.Errorf("%d of %d arrived in %s", arrived[lane], count, lane)
		}
	}
	return repeats
}

// arrivedOnce drains, and expects no repeats.
func (r *rig) arrivedOnce() {
	r.Helper()
	r.drain()
	if repeats := r.audit(); repeats > 0 {
		r.Errorf("%d records were repeated", repeats)
	}
}
