package queue

import "layover/queue/internal/format"

// relateToOthers sets the two fields of a copy's entry, e, that depend on the write's other copies. GuessNumber makes copies
// that may reach one receiver agree on a guessed time. AwaitsOwnTopic keeps a standby's copy until the main upstream has
// delivered the copy with the same topic. seq is the sequence number in the id that the copies share.
func (t *target) relateToOthers(e *format.Entry, all []target, seq uint64) {
	dest := t.Lane.Dest
	if !dest.MayShareReceiver() {
		return
	}
	var mainHasName, mainHasOtherName bool
	for i := range all {
		other := &all[i]
		if other != t && other.Lane.Dest.MayShareReceiver() && e.Received.Basis == format.TimeGuessed {
			e.GuessNumber = seq
		}
		if dest.StandsInFor(other.Lane.Dest) {
			sameName := other.message.Topic == e.Topic
			mainHasName, mainHasOtherName = mainHasName || sameName, mainHasOtherName || !sameName
		}
	}
	e.AwaitsOwnTopic = mainHasName && mainHasOtherName
}
