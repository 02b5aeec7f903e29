package link

import (
	"cmp"
	"errors"
	"math"
	"slices"
)

// Verdict is what a receiver did with a message.
type Verdict uint8

const (
	// Accepted: it is on disk.
	Accepted Verdict = iota
	// Rejected: the message is at fault. A site parks it, and its lane goes on.
	Rejected
	// Later defers it: its lane backs off, and then sends it again.
	Later
	// Again defers it with no backoff. It is for what arrives after credit was withdrawn.
	Again
	// Expired: it ran out of time while a Sender held it. This is never on the wire.
	Expired
)

func (v Verdict) defers() bool { return v == Later || v == Again }

// Outcome is a verdict with its reason, which is untrusted text and may be empty.
type Outcome struct {
	Verdict Verdict
	Reason  string
}

// Refusal is the outcome of Count messages in a row that were not accepted. A connection's messages are numbered
// from zero, in the order of their blocks.
type Refusal struct {
	First uint64
	Count int
	Outcome
}

func (r Refusal) end() uint64 { return r.First + uint64(r.Count) }

// outcomeAt looks a message up in refusals, which are in order.
func outcomeAt(refusals []Refusal, number uint64) Outcome {
	at, _ := slices.BinarySearchFunc(refusals, number+1, func(r Refusal, end uint64) int { return cmp.Compare(r.end(), end) })
	if at < len(refusals) && refusals[at].First <= number {
		return refusals[at].Outcome
	}
	return Outcome{}
}

// refusalFields reads or writes a table of distinct reasons, and then the refusals, which refer to the table by index. The
// table holds maxReasons, and a refusal whose reason does not fit is written without one.
func refusalFields(c *coder, refusals *[]Refusal) {
	var reasons []string
	for _, r := range *refusals {
		if r.Reason != "" && len(reasons) < maxReasons && !slices.Contains(reasons, r.Reason) {
			reasons = append(reasons, r.Reason)
		}
	}
	list(c, &reasons, maxReasons, func(reason *string) { c.excerpt(reason, maxReason) })
	var end uint64
	list(c, refusals, MaxInFlight, func(r *Refusal) {
		gap, count := r.First-end, r.Count
		outcome := (slices.Index(reasons, r.Reason)+1)<<2 | int(r.Verdict)
		c.number(&gap)
		choice(c, &count, MaxInFlight)
		choice(c, &outcome, len(reasons)<<2|3)
		if c.reading {
			*r = Refusal{First: end + gap, Count: count, Outcome: Outcome{Verdict: Verdict(outcome & 3)}}
			if outcome>>2 > 0 {
				r.Reason = reasons[outcome>>2-1]
			}
			if count == 0 || r.Verdict == Accepted || gap > math.MaxInt64 || r.end() > math.MaxInt64 {
				c.fail(errors.New("it has a refusal of nothing"))
			}
		}
		end = r.end()
	})
}

// Receipt is the office's record of what became of the messages of one connection.
type Receipt struct {
	Stream uint64
	// Count is how many messages have an outcome. Confirmed is how many of them, from the start, the site has confirmed. The
	// office has forgotten the outcomes of those.
	Count, Confirmed uint64
	// Refusals are the refusals among the messages that are not confirmed yet.
	Refusals []Refusal
}

// Outcome gives what became of a message, or false if the message did not arrive or its outcome is forgotten. Only a
// restored or cloned site asks about a forgotten message. It must send the message again, since the office may have refused
// it.
func (r Receipt) Outcome(number uint64) (Outcome, bool) {
	return outcomeAt(r.Refusals, number), r.Confirmed <= number && number < r.Count
}

// Account is what an office keeps of one site, and saves together with the site's messages. Its methods return
// changed copies, so a value may be handed to another goroutine.
type Account struct {
	// Total is how many of the site's messages were ever accepted, including any that were lost when the office was
	// restored.
	Total uint64
	// Receipts are the newest first. There is more than one only if the site was cloned or restored.
	Receipts []Receipt
}

// Greet starts the receipt of a new connection.
func (a Account) Greet(hello *Hello) Account {
	receipts := []Receipt{{Stream: hello.Stream}}
	for _, r := range a.Receipts {
		if r.Stream != hello.Replaces && r.Stream != hello.Stream && len(receipts) < maxReceipts {
			receipts = append(receipts, r)
		}
	}
	return Account{Total: a.Total + hello.Missing, Receipts: receipts}
}

// Record enters the outcomes of the first count messages of a sealed batch. Greet must have come first.
func (a Account) Record(b *Batch, count int) Account {
	receipt := Receipt{Stream: a.Receipts[0].Stream, Count: b.First + uint64(count), Confirmed: b.confirmed}
	for _, r := range b.unconfirmed {
		if r.First < receipt.Count {
			r.Count = int(min(r.end(), receipt.Count) - r.First)
			receipt.Refusals = append(receipt.Refusals, r)
		}
	}
	for i := range count {
		if !b.Refused(i) {
			a.Total++
		}
	}
	a.Receipts = append([]Receipt{receipt}, a.Receipts[1:]...)
	return a
}

// Encode gives the form to store.
func (a Account) Encode() []byte { return encode(nil, a.fields) }

// DecodeAccount undoes Encode.
func DecodeAccount(data []byte) (a Account, err error) {
	err = decode(data, a.fields)
	return a, err
}

func (a *Account) fields(c *coder) {
	c.number(&a.Total)
	list(c, &a.Receipts, maxReceipts, func(r *Receipt) {
		c.fixed(&r.Stream)
		c.number(&r.Count)
		c.number(&r.Confirmed)
		refusalFields(c, &r.Refusals)
	})
}
