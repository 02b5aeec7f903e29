package lanes

import (
	"errors"
	"slices"

	"layover/queue/internal/backlog"
	"layover/queue/internal/format"
)

// A receive time that was guessed is corrected once the clock is set. But a message that has been sent with the guess keeps it,
// because a repeat must have the same bytes. So a lane's record stores, for each boot, the last message sent with a guess
// (SentGuesses). Copies that may reach the same receiver must agree on the time too. Their lanes know nothing of each other, so
// each such message has a bit in a format.GuessBlock, which is set when the first copy is sent with the guess.

func (l *Lane) sentGuessIndex(boot uint64) int {
	return slices.IndexFunc(l.Record.SentGuesses, func(guess format.SentGuess) bool { return guess.Boot == boot })
}

// ReceiveTime is the time that one of the lane's messages would be sent with now.
func (l *Lane) ReceiveTime(e *format.Entry) (format.Arrival, error) {
	received := e.Received
	if received.Basis != format.TimeGuessed {
		return received, nil
	}
	if at := l.sentGuessIndex(received.At.Boot); at >= 0 && l.Record.SentGuesses[at].Through >= e.Seq {
		received.Basis = format.TimeUncertain
		return received, nil
	}
	return l.Dest.table.ReceiveTime(e)
}

// ReceiveTime is the time that a message would be sent with now, if this copy of it has never been sent.
func (t *Table) ReceiveTime(e *format.Entry) (format.Arrival, error) {
	received, err := t.env.Time.Corrected(e.Received)
	if err != nil || e.GuessNumber == 0 || received == e.Received {
		return received, err
	}
	sent, err := t.sentGuesses(e.GuessNumber)
	if sent.Has(e.GuessNumber) {
		received = e.Received
		received.Basis = format.TimeUncertain
	}
	return received, err
}

// sentGuesses reads the block that has the bit for an Entry.GuessNumber. A malformed block reads as empty.
func (t *Table) sentGuesses(number uint64) (format.GuessBlock, error) {
	value, found, err := t.env.View.Get(format.GuessBlockKey(number))
	if !found {
		return format.GuessBlock{}, err
	}
	block, err := format.DecodeGuessBlock(value)
	if errors.Is(err, format.ErrMalformed) {
		return format.GuessBlock{}, nil
	}
	return block, err
}

// noteSentGuess makes a message's other copies keep their guess.
func (t *Table) noteSentGuess(e *format.Entry) error {
	if e.GuessNumber == 0 {
		return nil
	}
	sent, err := t.sentGuesses(e.GuessNumber)
	if err == nil && !sent.Has(e.GuessNumber) {
		sent.Add(e.GuessNumber)
		t.env.View.Put(format.GuessBlockKey(e.GuessNumber), sent.Encode())
	}
	return err
}

// MayShareReceiver reports whether the destination's copy of a message may reach the same receiver as another destination's.
func (d *Destination) MayShareReceiver() bool { return d.ToOffice || d.SharesReceiver() }

// freezeGuessedTime decides the time that a message is sent with. If that is still a guess, it records that the guess must not
// be corrected later. It reports whether that changed the lane's record.
func (l *Lane) freezeGuessedTime(e *backlog.Entry) (changed bool, err error) {
	e.Send.Received, err = l.ReceiveTime(&e.Entry)
	if err != nil || e.Send.Received.Basis != format.TimeGuessed {
		return false, err
	}
	e.Send.Received.Basis = format.TimeUncertain
	// An earlier boot whose clock was never set cannot be corrected later, so only this boot needs a note.
	boot := e.Received.At.Boot
	if boot != l.Dest.table.env.Time.Now().Boot {
		return false, nil
	}
	err = l.Dest.table.noteSentGuess(&e.Entry)
	if err != nil {
		return false, err
	}
	if at := l.sentGuessIndex(boot); at >= 0 {
		l.Record.SentGuesses[at].Through = e.Seq
	} else {
		l.Record.SentGuesses = append(l.Record.SentGuesses, format.SentGuess{Boot: boot, Through: e.Seq})
	}
	l.Touch()
	return true, nil
}
