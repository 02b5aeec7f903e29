package kafka

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"layover/gateway/uplink/batch"
)

const (
	noCompression = "none"

	// The driver sends at most 2,500 messages or 512 KiB at a time, or else one message, so these limits are seldom reached.
	// A record of up to maxBytes is sent for the broker to accept or refuse, since the topic's limit may have been raised.
	maxRecords     = 2500
	maxBytes       = 64 << 20
	maxAnswerBytes = 16 << 20

	// retries is how many times franz-go resends records by itself. The broker recognises those as repeats. With the default
	// backoff the retries take about eight seconds. After that the driver waits, and sends the records with a new producer.
	retries = 5
	// replicationTimeout is how long the leader may wait for its replicas. It is below the driver's silence timeout, so that
	// a slow replica is reported as such and not as a silent link.
	replicationTimeout = 5 * time.Second
	// requestTimeout is the longest that franz-go allows. It is the driver's watchdog that ends a request, when the request
	// stops making progress.
	requestTimeout = 15 * time.Minute
	// idleLimit must stay below the five minutes at which franz-go would spend bytes on fresh metadata.
	idleLimit = batch.IdleLimit
	// maxTopics bounds the topics that one producer keeps state for.
	maxTopics = 1000
)

// producer is a franz-go client that serves one request at a time. Were it shared, records of two requests would
// meet in one Kafka batch, and one would be refused for the other's fault.
type producer struct {
	*conns
	kafka  *kgo.Client
	topics map[string]bool // that it has sent to
	expiry *time.Timer     // while it is idle
}

// newProducer does not connect.
func (c cluster) newProducer() (*producer, error) {
	p := &producer{conns: &conns{cluster: c, open: map[*conn]bool{}}, topics: map[string]bool{}}
	pause := cmp.Or(c.options.Backoff.First, time.Second) / 4
	var err error
	p.kafka, err = kgo.NewClient(
		kgo.SeedBrokers(c.options.Dial.HostPort(c.seed)),
		kgo.ClientID("layover"),
		kgo.Dialer(p.dial),
		kgo.WithHooks(p.conns),
		kgo.SASL(c.options.mechanisms(c.options.Dial.Secure(c.seed))...),
		kgo.DisableClientMetrics(),

		// Idempotence is on unless it is turned off. This partitioner hashes a key as the Java client does.
		kgo.RequiredAcks(kgo.AllISRAcks()),
		kgo.RecordPartitioner(kgo.StickyKeyPartitioner(nil)),
		kgo.ProducerBatchCompression(codecOf(c.options.Compression)),
		kgo.AllowAutoTopicCreation(),

		kgo.ManualFlushing(),
		kgo.ProducerLinger(0),
		kgo.MaxBufferedRecords(maxRecords),
		kgo.MaxBufferedBytes(maxBytes),
		kgo.ProducerBatchMaxBytes(maxBytes),
		kgo.BrokerMaxReadBytes(maxAnswerBytes),
		kgo.FetchMaxBytes(maxAnswerBytes), // nothing is fetched, but it may not exceed the bound above

		kgo.RecordRetries(retries),
		kgo.AllowIdempotentProduceCancellation(),
		kgo.RequestRetries(1),
		kgo.RetryBackoffFn(func(failures int) time.Duration { return pause << min(max(failures-1, 0), retries-1) }),
		kgo.MetadataMinAge(min(max(2*pause, 10*time.Millisecond), time.Second)),
		kgo.ProduceRequestTimeout(replicationTimeout),
		kgo.RequestTimeoutOverhead(requestTimeout),
		kgo.ConnIdleTimeout(idleLimit),
	)
	return p, err
}

func codecOf(name string) kgo.CompressionCodec {
	switch name {
	case "zstd":
		return kgo.ZstdCompression()
	case "lz4":
		return kgo.Lz4Compression()
	case "gzip":
		return kgo.GzipCompression()
	case noCompression:
		return kgo.NoCompression()
	}
	return kgo.SnappyCompression()
}

// close drops what the sockets have not sent, so that it cannot arrive after its retry.
func (p *producer) close() {
	p.Abort()
	p.kafka.Close()
}

// ping asks any broker for the list of brokers, which it gives only after a login.
func (p *producer) ping(ctx context.Context) error {
	err := p.kafka.Ping(ctx)
	if err == nil {
		return nil
	}
	seen := p.takeTrouble()
	if seen.opening != nil {
		return openingFault(seen.opening)
	}
	return cmp.Or(p.missingLogin(ctx, err), seen.broken, err)
}

// pingAll asks each of the brokers that ping has found.
func (p *producer) pingAll(ctx context.Context) error {
	brokers := p.kafka.DiscoveredBrokers()
	failures := make([]error, len(brokers))
	var asking sync.WaitGroup
	for i, broker := range brokers {
		asking.Go(func() {
			request := kmsg.NewPtrMetadataRequest()
			request.Topics = []kmsg.MetadataRequestTopic{} // nil would ask for all of them
			_, failures[i] = request.RequestWith(ctx, broker)
		})
	}
	asking.Wait()
	if err := cmp.Or(failures...); err != nil {
		// Return only the error's text. If the driver could unwrap it to a refused connection, it would blame the last
		// message for bringing the server down.
		seen := p.takeTrouble()
		return errors.New(cmp.Or(seen.opening, seen.broken, err).Error())
	}
	return nil
}

// produce sends the records, and gives each one's result. If the context ends first, it closes the producer.
func (p *producer) produce(ctx context.Context, records []*kgo.Record) []error {
	results := make([]error, len(records))
	var out sync.WaitGroup
	for i, record := range records {
		p.topics[record.Topic] = true
		out.Add(1)
		p.kafka.Produce(ctx, record, func(_ *kgo.Record, err error) {
			results[i] = err
			out.Done()
		})
	}
	if p.kafka.Flush(ctx) != nil {
		p.close() // which fails the records that are still out
	}
	out.Wait()
	return results
}
