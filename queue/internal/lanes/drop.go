package lanes

import (
	"layover/queue/internal/backlog"
	"layover/queue/internal/ledger"
)

// LocalDrop names a message that has left a local lane undelivered.
type LocalDrop struct {
	Lane, ID, Topic string
	Reason          ledger.DropReason
}

// countDrop moves one message from the ledger's pending count to its dropped one.
func (l *Lane) countDrop(e *backlog.Entry, reason ledger.DropReason) {
	l.Dest.Book.Drop(reason, 1, uint64(e.Size()))
	if tell := l.Dest.table.options.OnLocalDrop; tell != nil && l.Dest.Local {
		tell(LocalDrop{l.Name, e.ID(), e.Topic, reason})
	}
}
