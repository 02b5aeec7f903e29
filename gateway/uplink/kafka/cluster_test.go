package kafka_test

import (
	"bytes"
	"crypto/rand"
	"fmt"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"layover/gateway/uplink/kafka"
	"layover/internal/problem"
	"layover/internal/testrig"
	"layover/internal/testrig/mqtttest"
	"layover/queue"
)

// patient lets franz-go's own retries outlast a busy machine.
var patient = queue.Backoff{First: 200 * time.Millisecond, Max: time.Second}

func TestEveryRequestIsIdempotentAndWaitsForAllReplicas(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.Fault(kfake.Fault{Keys: produce, Observe: true, Count: -1, When: func(request kmsg.Request) bool {
		sent := request.(*kmsg.ProduceRequest)
		var batch kmsg.RecordBatch
		if err := batch.ReadFrom(sent.Topics[0].Partitions[0].Records); err != nil || sent.Acks != -1 || batch.ProducerID < 0 {
			t.Errorf("acks %d, producer %d, error %v", sent.Acks, batch.ProducerID, err)
		}
		return true
	}})
	r.fill(20, 500)
	r.start()
	r.arrivedOnce()
}

func TestChangesOfLeaderRepeatNothing(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.options.Backoff = patient
	r.start()
	for round := range int32(4) {
		r.fill(20, 200)
		r.drain()
		r.fill(20, 200)
		for partition := range int32(partitions) {
			testrig.Must(t, r.MoveTopicPartition(topic, partition, (partition+round+1)%3))
		}
	}
	r.arrivedOnce()
}

func TestALostAnswerRepeatsNothing(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.options.Backoff = patient
	// The broker stores these requests, but the first's answer is an error and the second's never arrives.
	timedOut := r.Fault(kfake.Fault{Keys: produce, Err: kerr.RequestTimedOut})
	r.fill(20, 100)
	r.start()
	r.arrivedOnce()

	var cut atomic.Bool
	r.Fault(kfake.Fault{Keys: produce, Observe: true, When: func(kmsg.Request) bool {
		if !cut.Swap(true) {
			for _, link := range r.links {
				link.Cut()
			}
		}
		return true
	}})
	r.fill(20, 100)
	r.arrivedOnce()
	if timedOut.Hits() == 0 || !cut.Load() {
		t.Error("a fault did not happen")
	}
}

func TestADeadLeaderParksAndRepeatsNothing(t *testing.T) {
	t.Parallel()
	for name, kill := range map[string]func(*rig){
		"it refuses connections": func(r *rig) { r.links[0].Down() },
		"it says nothing":        func(r *rig) { r.links[2].Swallow() },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t)
			r.options.SilenceTimeout = time.Second
			r.fill(20, 20)
			r.start()
			r.drain()
			kill(r)
			r.fill(20, 60)
			// The other brokers go on accepting, which would be evidence against any message that was blamed.
			for failures, last := 0, r.uplink.State().LastErrorAt; failures < 4; failures++ {
				mqtttest.Eventually(t, "another failure", func() bool { return r.uplink.State().LastErrorAt.Sub(last) > 20*time.Millisecond })
				last = r.uplink.State().LastErrorAt
				r.fill(20, 20)
			}
			if ledger := r.ledger(); ledger.Pending == 0 || ledger.Delivered <= 20 {
				t.Errorf("with one broker dead the ledger is %+v", ledger)
			}
			for partition := range int32(partitions) {
				testrig.Must(t, r.MoveTopicPartition(topic, partition, 1))
			}
			for _, link := range r.links {
				link.Up()
			}
			r.arrivedOnce()
		})
	}
}

func TestAnySeedWillDo(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.options.URLs = []*url.URL{{Scheme: "kafka", Host: mqtttest.FreeAddr(t)}, r.options.URLs[1]}
	r.fill(20, 100)
	r.start()
	r.arrivedOnce()
}

func TestTheMeterSeesEveryBroker(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.options.URLs = r.options.URLs[:1]
	r.fill(20, 100)
	r.start()
	r.drain()
	mqtttest.Eventually(t, "the meter to agree with the links", func() bool {
		var up uint64
		for _, link := range r.links {
			if link.Counts().BytesUp == 0 {
				return false
			}
			up += uint64(link.Counts().BytesUp)
		}
		written, _ := r.uplink.Meter.Streamed()
		return up == uint64(written) && r.uplink.State().Usage.Sent > written
	})
}

func TestAClusterThatCannotWriteMakesTheUpstreamWait(t *testing.T) {
	t.Parallel()
	for answer, code := range map[*kerr.Error]problem.Code{
		kerr.NotEnoughReplicas:          problem.UpstreamReplicas,
		kerr.NotLeaderForPartition:      problem.UpstreamReplicas,
		kerr.RequestTimedOut:            problem.UpstreamReplicas,
		kerr.KafkaStorageError:          problem.UpstreamOutOfSpace,
		kerr.TopicAuthorizationFailed:   problem.UpstreamTopic,
		kerr.UnknownTopicOrPartition:    problem.UpstreamTopic,
		kerr.ClusterAuthorizationFailed: problem.UpstreamLoginRefused,
		kerr.InvalidTimestamp:           problem.UpstreamRefusing,
	} {
		t.Run(answer.Message, func(t *testing.T) {
			t.Parallel()
			r := newRig(t)
			// The other partitions work, and must not make this one's messages look bad.
			fault := r.Fault(kfake.Fault{Keys: produce, Partitions: []int32{1}, Err: answer, Count: -1})
			r.fill(20, 100)
			r.start()
			// A broker stores a request that has timed out, and franz-go does not pass that error on.
			stored := answer == kerr.RequestTimedOut
			if message := r.awaitProblem(code); !stored && !strings.Contains(message, answer.Message) {
				t.Errorf("the problem is %q", message)
			}
			fault.Remove()
			r.drain()
			if repeats := r.audit(); repeats > 0 && !stored {
				t.Errorf("%d records were repeated", repeats)
			}
		})
	}
}

func noise(size int) []byte {
	payload := make([]byte, size)
	_, _ = rand.Read(payload)
	return payload
}

func TestARecordThatIsTooLargeIsParkedAlone(t *testing.T) {
	t.Parallel()
	// The first shares its batch with small ones, which the broker refuses with it. The second goes alone.
	for _, size := range []int{3 << 10, 2 << 20} {
		t.Run(fmt.Sprint(size), func(t *testing.T) {
			t.Parallel()
			r := newRig(t, kfake.BrokerConfigs(map[string]string{"message.max.bytes": "3000"}))
			for range 2 {
				r.fill(10, 50)
				r.submit(queue.Message{Lane: "lane/3", Topic: "camera", Payload: noise(size)})
			}
			r.fill(10, 50)
			r.start()
			r.arrivedOnce()
			parked := r.parked()
			if len(parked) != 2 || parked[0].Topic != "camera" || !strings.Contains(parked[0].LastError, "MESSAGE_TOO_LARGE") {
				t.Errorf("%d were parked", len(parked))
			}
		})
	}
}

func TestATopicWithARaisedLimitTakesALargeRecord(t *testing.T) {
	t.Parallel()
	r := newRig(t, kfake.BrokerConfigs(map[string]string{"message.max.bytes": "5000000"}))
	payload := noise(4 << 20)
	r.submit(queue.Message{Lane: "camera", Topic: "camera", Payload: payload})
	r.start()
	r.drain()
	if records := r.read(topic); len(records) != 1 || !bytes.Equal(records[0].Value, payload) {
		t.Errorf("%d records arrived, and %d were parked", len(records), len(r.parked()))
	}
}

func TestAMissingTopicIsAProblemUntilItIsMade(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.options.Topic = testrig.Value(kafka.ParseTopic("readings"))
	r.fill(3, 9)
	r.start()
	if message := r.awaitProblem(problem.UpstreamTopic); !strings.Contains(message, "readings") {
		t.Errorf("the problem is %q", message)
	}
	testrig.Must(t, r.CreateTopic("readings", 2, nil))
	r.drain()
	if stored := r.stored("readings"); stored != 9 {
		t.Errorf("%d of 9 were stored", stored)
	}
}

func TestLevelsChooseTheTopic(t *testing.T) {
	t.Parallel()
	r := newRig(t, kfake.AllowAutoTopicCreation())
	r.options.Topic = testrig.Value(kafka.ParseTopic("plant.{2}"))
	for _, name := range []string{"sites/a/x", "sites/" + strings.Repeat("b", 250), "sites/b c/x", "sites/a/y"} {
		r.submit(queue.Message{Lane: "one", Topic: name})
	}
	r.start()
	r.drain()
	parked := r.parked()
	if a, b := r.stored("plant.a"), r.stored("plant.b_c"); a != 2 || b != 1 || len(parked) != 1 || !strings.Contains(parked[0].LastError, "249") {
		t.Errorf("the topics have %d and %d records, and %+v was parked", a, b, parked)
	}
}

func TestOneMissingTopicHoldsUpNoOther(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.options.Topic = testrig.Value(kafka.ParseTopic("{1}"))
	r.submit(queue.Message{Lane: "lost", Topic: "missing/x"})
	for i := range 100 {
		r.publish(fmt.Sprint(topic, "/", i%10))
	}
	r.start()
	mqtttest.Eventually(t, "the others to be delivered", func() bool { return r.ledger().Delivered == 100 })
	if repeats := r.audit(); repeats > 0 {
		t.Errorf("%d records were repeated", repeats)
	}
}
