package queue

import "layover/queue/internal/format"

// relateToOthers notes in a copy's entry what must be known later of its write's other copies. seq is the number in their id.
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
