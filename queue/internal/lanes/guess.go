package lanes

import (
	"errors"
	"slices"

	"layover/queue/internal/backlog"
	"layover/queue/internal/format"
)

// A receive time that was guessed is corrected once the clock is set, but not after it has been sent, because a repeat
// must have the same bytes. So a lane stores how far it has sent each boot's guesses. Copies that may meet at one
// receiver must agree too, and their lanes know nothing of each other, so a bit is stored for each such message.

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

// sentGuesses takes a malformed block for an empty one.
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

// MayShareReceiver reports whether the destination's copy of a message may end up beside another's.
func (d *Destination) MayShareReceiver() bool { return d.ToOffice || d.SharesReceiver() }

// fixGuessedTime decides the time that a message is sent with, and reports whether that changed the lane's record.
func (l *Lane) fixGuessedTime(e *backlog.Entry) (changed bool, err error) {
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
