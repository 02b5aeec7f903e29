package codec

import "math/bits"

// guesses are three predictions of one value. All arithmetic on them wraps around, so any value can be coded.
type guesses [3]uint64

// errorUnit is one bit, in the fixed point of predictor.errors.
const errorUnit = 16

// predictor codes a value as its difference from whichever guess has lately been the closest.
type predictor struct {
	errors [len(guesses{})]int16 // moving averages of the bit length of each guess's error
	signs  history
	uses   uint8 // counts up to 3
}

// residualModel is what predictors of one kind share. It is indexed by the guess, and its expected error in bits.
type residualModel [len(guesses{})][10]integerModel

func (p *predictor) code(c *rangeCoder, m *residualModel, from *guesses, value uint64) uint64 {
	best := 0
	for i := 1; i < len(from); i++ {
		if p.errors[i] < p.errors[best] {
			best = i
		}
	}
	expected := int(p.errors[best]+errorUnit/2) / errorUnit
	context := min(expected+1, len(m[best])-1)
	if p.uses == 0 {
		context = 0
	}
	value = from[best] + m[best][context].codeSigned(c, value-from[best], expected, &p.signs)
	p.learn(from, value)
	return value
}

func (p *predictor) learn(from *guesses, value uint64) {
	for i, guess := range from {
		length := int16(bits.Len64(magnitude(value-guess))) * errorUnit
		p.errors[i] += (length - p.errors[i]) >> p.uses
	}
	p.uses = min(p.uses+1, 3)
}

// rescale adjusts the errors to a number that has gained or lost decimal places.
func (p *predictor) rescale(places int) {
	const digit = 53 // log2(10) in errorUnits
	for i, e := range p.errors {
		p.errors[i] = int16(min(max(int(e)+places*digit, 0), 64*errorUnit))
	}
}

// arrivals predicts when the next message of a series, or of a topic, is received.
type arrivals struct {
	last   uint64
	gap    uint64 // the usual time since the previous message of any topic
	period uint64 // the usual time between two messages of this series or topic
	predictor
}

// code codes a time, given that of the message before.
func (a *arrivals) code(c *rangeCoder, m *residualModel, previous, time uint64) uint64 {
	time = a.predictor.code(c, m, &guesses{previous, previous + a.gap, a.last + a.period}, time)
	a.gap = smooth(a.gap, time-previous)
	a.period = smooth(a.period, time-a.last)
	a.last = time
	return time
}

// smooth averages out jitter in an interval, and follows a larger change at once.
func smooth(usual, latest uint64) uint64 {
	if magnitude(latest-usual) > magnitude(usual)/4 {
		return latest
	}
	return usual + uint64(int64(latest-usual)/4)
}
