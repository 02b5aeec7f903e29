package broker_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"layover/internal/testrig/mqtttest"
	"layover/mqtt/broker"
	"layover/mqtt/wire"
	"layover/queue"
)

// afterEitherEnd runs a test once with a clean stop and once with a crash.
func afterEitherEnd(t *testing.T, test func(s *site, end func()), settings ...func(*site)) {
	t.Run("stop", func(t *testing.T) { inEveryVersion(t, func(s *site) { test(s, s.stop) }, settings...) })
	t.Run("crash", func(t *testing.T) { inEveryVersion(t, func(s *site) { test(s, s.crash) }, settings...) })
}

func TestAcksWaitForTheDiskAndDeliveriesDoNot(t *testing.T) {
	inEveryVersion(t, func(s *site) {
		subscribers := []*client{s.connect("clean").sub("#", 1), s.connect("durable", persistent).sub("a", 1), s.connect("zero").sub("a", 0)}
		p := s.connect("p")
		finish, saves := s.stallDisk(), s.store.Saves()
		for id := range uint16(200) {
			p.Send(numbered(id+1, "a", fmt.Sprint(id), 1))
			for _, c := range subscribers {
				c.gets("a", fmt.Sprint(id))
			}
		}
		p.quiet()
		s.connect("newcomer").pub("local/x", "needs no save", 1)
		subscribers[0].gets("local/x", "needs no save")

		finish(nil)
		for id := range uint16(200) {
			p.Expect(ack(wire.PUBACK, id+1))
		}
		equal(s, "the saves were shared", s.store.Saves()-saves < 20, true)
		equal(s, "delivered from lanes", s.ledger(queue.Local).Delivered, 200)
		subscribers[1].quiet()
	})
}

func TestAnAckThatNeedsNoSaveKeepsItsTurn(t *testing.T) {
	inSite(t, wire.V311, func(s *site) {
		p, finish := s.connect("p"), s.stallDisk()
		p.Send(numbered(1, "a", "", 1), numbered(2, "local/b", "", 1), numbered(3, "a", "", 2))
		p.quiet()
		finish(nil)
		p.Expect(ack(wire.PUBACK, 1), ack(wire.PUBACK, 2), ack(wire.PUBREC, 3))
	})
}

func TestLocalTrafficWritesNothing(t *testing.T) {
	inSite(t, wire.V5, func(s *site) {
		saves := s.store.Saves()
		c := s.connect("c").sub("local/a", 2).sub("$SYS/#", 1)
		s.connect("p").pub("local/a", "x", 2).Disconnect()
		c.gets("local/a", "x")
		for _, value := range []string{"0", "0", "1"} {
			s.broker.PublishSystem(broker.SystemMessage{Topic: "$SYS/state", Payload: value})
		}
		c.gets("$SYS/state", "0")
		c.gets("$SYS/state", "1")
		equal(s, "the retain flag", c.quiet().sub("$SYS/state", 0).gets("$SYS/state", "1").Retain, true)
		s.sleep(time.Minute)
		equal(s, "saves", s.store.Saves(), saves)
	})
}

func TestQoS2WaitsForTheDiskInAPersistentSession(t *testing.T) {
	inSite(t, wire.V311, func(s *site) {
		c, p := s.connect("c", persistent).sub("a", 2), s.connect("p")
		finish := s.stallDisk()
		p.Send(numbered(1, "a", "x", 2))
		c.quiet()
		finish(nil)
		got := c.peek("a", "x")
		finish = s.stallDisk()
		c.Send(ack(wire.PUBREC, got.ID))
		c.quiet()
		finish(nil)
		c.Expect(ack(wire.PUBREL, got.ID))

		p.Expect(ack(wire.PUBREC, 1))
		finish = s.stallDisk()
		c.Send(ack(wire.PUBREL, 9))
		c.quiet()
		finish(nil)
		c.Expect(ack(wire.PUBCOMP, 9))
	})
}

func TestStateSurvivesARestart(t *testing.T) {
	afterEitherEnd(t, func(s *site, end func()) {
		c := s.connect("c", persistent).sub("a", 1).sub("dropped", 1).sub("$share/g/shared", 1)
		c.Send(&wire.Unsubscribe{ID: 1, Filters: []string{"dropped"}})
		mqtttest.Receive[*wire.Suback](c.Client)
		s.connect("p").retain("r/kept", "x", 1).retain("r/cleared", "x", 1).retain("r/cleared", "", 1).pub("a", "seen", 1).pub("a", "unacked", 1)
		c.gets("a", "seen")
		c.peek("a", "unacked")
		s.broker.PublishSystem(broker.SystemMessage{Topic: "$SYS/state", Payload: "1"})
		end()
		s.start()

		s.connect("p").pub("dropped", "", 1).pub("shared", "later", 1)
		c = s.connect("c", persistent).resumed(true)
		c.Expect(again(numbered(2, "a", "unacked", 1)), numbered(3, "shared", "later", 1))
		late := s.connect("late").sub("r/#", 1)
		equal(s, "the QoS", late.gets("r/kept", "x").QoS, 1)
		late.sub("$SYS/#", 0).quiet()
	})
}

func TestAnEndedSessionLeavesNothingBehind(t *testing.T) {
	inSite(t, wire.V5, func(s *site) {
		c := s.connect("c", expiring(10), delayed(5)).sub("a/+", 2)
		c.Send(numbered(1, "a/b", "", 2))
		c.vanish()
		s.connect("connected at the crash", expiring(0))
		s.connect("also connected", expiring(10)).sub("a/#", 1)
		s.crash()
		s.start()
		s.sleep(10 * time.Second)
		s.connect("p").retain("state", "", 1)
		equal(s, "abandoned", s.ledger(queue.Local).Dropped[queue.DroppedAbandoned], 1)
		s.must(s.queue.Records(s.t.Context(), nil, func(r queue.Record) error { return fmt.Errorf("%q is still there", r.Key) }))
	})
}

func TestDamagedRecordsAreDiscarded(t *testing.T) {
	inSite(t, wire.V311, func(s *site) {
		s.connect("c", persistent).sub("a", 1).retain("good", "x", 1).Disconnect()
		var damage queue.Write
		for _, key := range []string{"b/r/bad", "b/w/bad", "b/s/bad", "b/s/bad\x00a", "b/s/bad\x00sa", "b/s/c\x00p", "b/s/c\x00rX", "b/s/c\x00s#a"} {
			damage.Records = append(damage.Records, queue.Change{Key: []byte(key), Value: []byte("\xff{")})
		}
		_, err := s.queue.Commit(s.t.Context(), damage)
		s.must(err)
		s.stop()
		s.start()
		s.expectLog("damaged", "b/r/bad")
		c := s.connect("c", persistent).resumed(true)
		s.connect("p").pub("a", "1", 1).sub("#", 0).gets("good", "x")
		c.gets("a", "1")

		s.store.FailReads(errDisk)
		_, err = broker.New(s.t.Context(), broker.Options{Queue: s.queue})
		equal(s, "a failed read stops the start", errors.Is(err, errDisk), true)
	})
}

func TestLostRecordsCostNoNewMessages(t *testing.T) {
	inSite(t, wire.V311, func(s *site) {
		s.connect("no counter", persistent).sub("a", 1).Disconnect()
		s.connect("no session", persistent).sub("a", 1).Disconnect()
		s.connect("p").pub("a", "1", 1).pub("a", "2", 1)
		_, err := s.queue.Commit(s.t.Context(), queue.Write{Records: []queue.Change{
			{Key: []byte("b/s/no counter\x00c"), Delete: true}, {Key: []byte("b/s/no session\x00a"), Delete: true}}})
		s.must(err)
		s.stop()
		s.start()
		fresh := s.connect("no session", persistent).resumed(false).sub("a", 1)
		s.connect("p").pub("a", "3", 1)
		fresh.gets("a", "3")
		equal(s, "what waited for the lost session", s.ledger(queue.Local).Dropped[queue.DroppedAbandoned], 2)
		c := s.connect("no counter", persistent)
		for _, payload := range []string{"1", "2", "3"} {
			c.gets("a", payload)
		}
	})
}

func TestQoS2RepeatedAcrossACrashIsQueuedOnce(t *testing.T) {
	for _, landed := range []bool{true, false} {
		inEveryVersion(t, func(s *site) {
			s.connect("sleeper", persistent).sub("a", 2).Disconnect()
			message, p := numbered(5, "a", "once", 2), s.connect("p", persistent)
			synctest.Wait()
			if !landed {
				s.store.FailSaves(errDisk)
			}
			p.Send(message)
			s.crash()
			s.start()

			p = s.connect("p", persistent)
			p.Send(again(message), ack(wire.PUBREL, 5))
			p.Expect(ack(wire.PUBREC, 5), ack(wire.PUBCOMP, 5))
			s.crash()
			s.start()

			p = s.connect("p", persistent)
			p.Send(numbered(5, "a", "next", 2))
			p.Expect(ack(wire.PUBREC, 5))
			s.expectForwarded("a=once", "a=next")
			equal(s, "copies for the sleeper", s.ledger(queue.Local).Accepted, 2)
		})
	}
}

func TestQoS2SentAcrossACrashIsReleasedNotRepeated(t *testing.T) {
	afterEitherEnd(t, func(s *site, end func()) {
		c := s.connect("c", persistent).sub("a", 2)
		s.connect("p").pub("a", "1", 1).pub("a", "2", 2).pub("a", "3", 2)
		c.Expect(numbered(1, "a", "1", 1), numbered(2, "a", "2", 2), numbered(3, "a", "3", 2))
		c.Acknowledge(numbered(2, "a", "2", 2))
		c.Send(ack(wire.PUBREC, 3))
		c.Expect(ack(wire.PUBREL, 3))
		end()
		s.start()
		c = s.connect("c", persistent)
		c.ExpectInAnyOrder(ack(wire.PUBREL, 3), again(numbered(1, "a", "1", 1)))
		c.Send(ack(wire.PUBCOMP, 3), ack(wire.PUBACK, 1))
		c.quiet()
		equal(s, "pending", s.ledger(queue.Local).Pending, 0)
	})
}

func TestQoS2ThatWasNotConfirmedIsStoredWhenRepeated(t *testing.T) {
	// With no room for unsaved messages the queue refuses the publish outright. Otherwise it keeps it.
	for _, unsaved := range []int{1, 0} {
		inEveryVersion(t, func(s *site) {
			s.connect("sleeper", persistent).sub("a", 2).Disconnect()
			watcher, p := s.connect("watcher").sub("a", 0), s.connect("p", persistent)
			s.store.FailSaves(errDisk)
			s.connect("first to fail").retain("local/r", "x", 0)
			synctest.Wait()
			message := numbered(1, "a", "once", 2)
			p.Send(message)
			p.ExpectDropped(wire.UnspecifiedError)

			s.store.FailSaves(nil)
			s.sleep(2 * time.Second)
			p = s.connect("p", persistent)
			p.Send(again(message))
			p.Expect(ack(wire.PUBREC, 1))
			s.expectForwarded("a=once")
			equal(s, "copies for the sleeper", s.ledger(queue.Local).Accepted, 1)
			watcher.gets("a", "once")
			watcher.quiet()
		}, func(s *site) { s.queueOptions.Limits.UnsavedBytes = unsaved })
	}
}

func TestTheSiteWorksWithAFailingDisk(t *testing.T) {
	inEveryVersion(t, func(s *site) {
		s.store.FailSaves(errDisk)
		c := s.connect("c", persistent, withWill(offline)).sub("a", 1)
		s.connect("p").pub("a", "x", 0).quiet()
		c.gets("a", "x")
	})
}

func TestAFailingDiskFailsOnlyCommandsThatNeedIt(t *testing.T) {
	inSite(t, wire.V5, func(s *site) {
		s.connect("sleeper", persistent).sub("stored", 1).Disconnect()
		s.connect("valve").sub("live", 1)
		s.store.FailSaves(errDisk)
		done := make(chan error, 1)
		for _, topic := range []string{"stored", "live"} {
			s.must(s.broker.Inject(s.t.Context(), broker.Message{Origin: cloud, Topic: topic, QoS: 1}, func(err error) { done <- err }))
			equal(s, topic+" must be offered again", <-done != nil, topic == "stored")
		}
	})
}

func TestCommandsWaitForASleeper(t *testing.T) {
	afterEitherEnd(t, func(s *site, end func()) {
		s.connect("sleeper", persistent).sub("cmd", 1).Disconnect()
		finish, stored := s.stallDisk(), make(chan error, 4)
		for i, expiry := range []time.Duration{time.Hour, time.Minute, 0, time.Minute} {
			command := broker.Message{Origin: cloud, Topic: "cmd", Payload: fmt.Append(nil, i), QoS: 1, Expiry: expiry}
			s.must(s.broker.Inject(s.t.Context(), command, func(err error) { stored <- err }))
		}
		synctest.Wait()
		equal(s, "confirmed before the save", len(stored), 0)
		finish(nil)
		for range 4 {
			s.must(<-stored)
		}
		end()
		s.sleep(10 * time.Minute)
		s.start()

		c := s.connect("sleeper", persistent)
		left := c.gets("cmd", "0").Expiry
		equal(s, fmt.Sprint(left, " s left is right"), left >= 2995 && left <= 3000, s.version == wire.V5)
		c.gets("cmd", "2")
		c.Disconnect()
		s.connect("sleeper", persistent).quiet()
		equal(s, "expired", s.ledger(queue.Local).Dropped[queue.DroppedExpired], 2)
		s.expectForwarded()
	})
}

func TestInjectRoutesOnWithItsOrigin(t *testing.T) {
	inSite(t, wire.V5, func(s *site) {
		done := make(chan error, 1)
		inject := func(m broker.Message) error {
			return s.broker.Inject(s.t.Context(), m, func(err error) { done <- err })
		}
		s.must(inject(broker.Message{Origin: "plc", Topic: "a", Payload: []byte("x"), Retain: true, Marker: []byte("u/seen")}))
		s.must(<-done)
		_, marked, err := s.queue.Record(s.t.Context(), []byte("u/seen"))
		s.must(err)
		equal(s, "its marker is stored", marked, true)
		s.expectForwarded("a=x")
		s.connect("c").sub("a", 0).gets("a", "x")
		equal(s, "a wildcard is refused", inject(broker.Message{Topic: "a/#"}) != nil, true)
		equal(s, "bad properties are refused", inject(broker.Message{Topic: "a", Properties: []byte{0xff}}) != nil, true)
		s.must(s.broker.Close(s.t.Context()))
		equal(s, "the error", inject(broker.Message{Topic: "a"}), broker.ErrClosed)
	})
}

func TestTimePoweredOffCountsOnlyOnceItIsKnown(t *testing.T) {
	inSite(t, wire.V5, func(s *site) {
		c := s.connect("c", expiring(60))
		for name, expiry := range map[string]uint32{"short": 120, "long": 7200, "never": 0} {
			c.pubWith(wire.Publish{Topic: name, Payload: []byte("x"), QoS: 1, Retain: true, Expiry: expiry})
		}
		c.Disconnect()
		s.stop()
		s.sleep(time.Hour)
		s.clockUnset.Store(true)
		s.start()

		c = s.connect("c", expiring(60)).resumed(true).sub("#", 0)
		c.gets("never", "x")
		c.quiet()
		s.clockUnset.Store(false)
		s.sleep(20 * time.Second)
		equal(s, "an hour has gone", c.sub("#", 0).gets("long", "x").Expiry <= 3600, true)
		c.gets("never", "x")
		c.quiet().Disconnect()
		s.stop()
		s.sleep(time.Hour)
		s.start()
		s.connect("c", expiring(60)).resumed(false)
	})
}

func TestCloseAcknowledgesWhatItReceived(t *testing.T) {
	inEveryVersion(t, func(s *site) {
		p, finish := s.connect("p"), s.stallDisk()
		p.Send(numbered(1, "a", "1", 1), numbered(0, "a", "2", 0))
		closed := make(chan error)
		go func() { closed <- s.broker.Close(context.Background()) }()
		s.sleep(time.Minute)
		finish(nil)
		p.Expect(ack(wire.PUBACK, 1))
		p.ExpectDropped(wire.ServerShuttingDown)
		s.must(<-closed)
		s.expectForwarded("a=1", "a=2")
	})
}

func TestCloseGivesUpOnAHungDisk(t *testing.T) {
	inSite(t, wire.V311, func(s *site) {
		p, silent := s.connect("p", persistent), s.dial()
		s.stallDisk()
		p.Send(numbered(1, "a", string(make([]byte, 2<<20)), 1), numbered(2, "a", string(make([]byte, 2<<20)), 1))
		ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
		defer cancel()
		equal(s, "the error", s.broker.Close(ctx), context.DeadlineExceeded)
		p.ExpectClosed()
		silent.ExpectClosed()
	})
}
