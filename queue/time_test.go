package queue_test

import (
	"strconv"
	"testing"
	"time"

	"layover/queue"
)

const day = 24 * time.Hour

func withTTL(m queue.Message, ttl time.Duration) queue.Message {
	m.TTL = ttl
	return m
}

func (r *rig) reboot(off time.Duration) {
	r.box.powerCycle(off)
	r.crash()
}

func TestClockStepsExpireNothingAndTimesAreCorrected(t *testing.T) {
	r := newRig(t, queue.Options{})
	r.reboot(time.Minute)
	received := r.box.real
	r.publish(withTTL(message("a", "1"), day), withTTL(message("a", "2"), day))
	r.pass(time.Hour)
	r.box.synchronise()
	r.Step()
	for _, step := range []time.Duration{-365 * day, 365 * day, -365 * day} {
		r.box.wrongBy = step // and still trusted
		r.Step()
	}
	r.reboot(time.Minute)
	r.box.synchronise()
	sent := r.serve(acceptAll)
	r.expect(sent, "1 2")
	equal(t, "corrected time", sent[0].Time.UTC(), received)
	equal(t, "uncertain", sent[0].TimeUncertain, false)
}

func TestTimeDoesNotChangeAfterTheFirstSend(t *testing.T) {
	r := newRig(t, queue.Options{})
	r.reboot(time.Minute)
	r.publish(message("a", "sent"), message("a", "unsent"))
	first := r.take(r.Attach("up", queue.LinkOptions{}), queue.Budget{Messages: 1})
	r.box.synchronise()
	r.Step()
	r.reboot(time.Minute)
	sent := r.serve(acceptAll)
	equal(t, "the repeat's time", sent[0].Time, first[0].Time)
	equal(t, "uncertain", [2]bool{sent[0].TimeUncertain, sent[1].TimeUncertain}, [2]bool{true, false})
}

func TestALaterCopyGetsTheTrueTimeAlthoughOneLeftWithAGuess(t *testing.T) {
	r := newRig(t, queue.Options{})
	r.reboot(time.Minute)
	early := message("a", "x")
	early.Upstream = "early"
	r.Submit(queue.Write{Messages: []queue.Message{early, message("a", "x")}}, nil)
	r.Step()
	first := r.take(r.Attach("early", queue.LinkOptions{}), queue.Budget{Messages: 1})
	r.box.synchronise()
	r.Step()
	second := r.serve(acceptAll)
	equal(t, "id", second[0].ID, first[0].ID)
	equal(t, "uncertain", [2]bool{first[0].TimeUncertain, second[0].TimeUncertain}, [2]bool{true, false})
}

func TestCopiesThatMayMeetKeepAGuessThatOneHasLeftWith(t *testing.T) {
	for name, policies := range map[string]map[string]queue.Policy{
		"a standby":   {"up": {}, "early": {StandbyFor: "up"}},
		"two offices": {"up": {ToOffice: true}, "early": {ToOffice: true}},
	} {
		r := newRig(t, queue.Options{Upstreams: policies})
		r.reboot(time.Minute)
		const readings, perHour = 1500, 500
		for i := range readings {
			sample := thinned(hourly, "a", strconv.Itoa(i))
			sample.Upstream = "early"
			r.Submit(writeOf(sample, message("a", strconv.Itoa(i))), nil)
			if i%perHour == perHour-1 {
				r.Step()
				r.pass(time.Hour)
			}
		}
		guesses := map[string]time.Time{}
		for _, d := range r.take(r.Attach("early", queue.LinkOptions{}), queue.Budget{Messages: 3, Bytes: 1 << 20}) {
			guesses[d.ID] = d.Time
		}
		equal(t, name+": samples", len(guesses), 3)
		r.crash()
		r.box.synchronise()
		r.Step()
		r.reboot(time.Minute)
		sent := r.serve(acceptAll)
		equal(t, name+": readings", len(sent), readings)
		for _, d := range sent {
			guess, guessed := guesses[d.ID]
			equal(t, name+": uncertain", d.TimeUncertain, guessed)
			equal(t, name+": the sample's time", d.Time.Equal(guess), guessed)
		}
	}
}

func TestTimePoweredOffCountsOnlyWhenBothEndsAreTrusted(t *testing.T) {
	for _, trusted := range []bool{true, false} {
		r := newRig(t, queue.Options{})
		r.publish(withTTL(message("a", "old"), day))
		floor := r.box.real
		r.reboot(2 * day)
		equal(t, "the time floor", r.Status().TimeFloor.UTC(), floor)
		want := "old"
		if trusted {
			r.box.synchronise()
			want = ""
		}
		r.expect(r.serve(acceptAll), want)
	}
}

func TestExpiredMessagesGoDuringTheOutageButNotTheNewestRetained(t *testing.T) {
	r := newRig(t, queue.Options{})
	retained := withTTL(message("a", "retained, old"), time.Hour)
	retained.Retain = true
	cleared, expiring := retained, message("a", "expiring")
	cleared.Payload, expiring.Expiry = []byte("newest"), 2*time.Hour
	for _, m := range []queue.Message{message("a", "forever"), withTTL(message("a", "brief"), time.Hour), retained, cleared, expiring} {
		r.Submit(writeOf(m), nil)
	}
	r.Step()
	r.crash()
	r.pass(59 * time.Minute)
	equal(t, "pending before", r.ledger("up").Pending, 5)
	r.pass(2 * time.Minute)
	equal(t, "pending after the TTL", r.ledger("up").Pending, 3)
	link := r.Attach("up", queue.LinkOptions{})
	equal(t, "what is left of the expiry", r.take(link, plenty)[2].ExpiresIn, 59*time.Minute)
	link.Close()
	r.pass(time.Hour)
	equal(t, "expired", r.ledger("up").Dropped[queue.DroppedExpired], 3)
	r.expect(r.serve(acceptAll), "forever newest")
	r.expectNothingStored()
}

func TestCommandOfUnknownAgeWaits(t *testing.T) {
	r := newRig(t, queue.Options{})
	brief, lasting := local("s", "brief"), local("s", "lasting")
	brief.Expiry, lasting.Expiry = time.Minute, day
	r.publish(brief, lasting)
	then := r.Now()
	r.reboot(time.Hour)
	link := r.Attach(queue.Local, queue.LinkOptions{Lane: "s"})
	r.expect(r.take(link, plenty), "")
	r.box.synchronise()
	r.expect(r.take(link, plenty), "lasting")
	var age queue.Age
	r.During(func() { age, _ = r.Age(t.Context(), then) })
	equal(t, "age", age, queue.Age{Elapsed: time.Hour, Known: true})
}

func TestCommandWhoseAgeCanNeverBeKnownHoldsNothingUp(t *testing.T) {
	r := newRig(t, queue.Options{})
	r.reboot(time.Hour)
	command := local("s", "command")
	command.Expiry = day
	r.publish(command, local("s", "behind"))
	r.reboot(time.Hour)
	r.expect(r.take(r.Attach(queue.Local, queue.LinkOptions{Lane: "s"}), plenty), "behind")
	equal(t, "expired", r.ledger(queue.Local).Dropped[queue.DroppedExpired], 1)
}
