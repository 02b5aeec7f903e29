package codec

const (
	probabilityBits = 13
	half            = 1 << (probabilityBits - 1)
	// maxLean keeps a probability away from 0 and 1, so that either outcome can be coded.
	maxLean = half - 2
)

// probability is an adaptive estimate that a decision is true. The upper 13 bits are its signed distance from one
// half, and the lower 3 count its first uses. The zero value is one half.
type probability int16

// adaptShift is how slowly a probability moves, by its count: a new one learns fast, and an old one is precise.
var adaptShift = [8]uint8{2, 2, 3, 3, 3, 4, 4, 5}

func (p probability) ofTrue() uint32 { return uint32(half + p>>3) }

func (p *probability) raise() {
	lean, count := *p>>3, *p&7
	*p = (lean-(lean-maxLean)>>adaptShift[count])<<3 | min(count+1, 7)
}

func (p *probability) lower() {
	lean, count := *p>>3, *p&7
	*p = (lean+(-maxLean-lean)>>adaptShift[count])<<3 | min(count+1, 7)
}

// history holds the latest outcomes of one decision, the newest in bit 0. It is used to select one of a set of shared
// probabilities. That takes less memory than a probability for each topic or field, and lets a new topic or field start with
// what was learnt from the others.
type history uint8

func (h *history) add(bit bool) { *h = *h<<1 | history(boolIndex(bit)) }

// flag codes a decision in the context of its last four outcomes.
func (c *rangeCoder) flag(probabilities *[16]probability, h *history, bit bool) bool {
	bit = c.bit(&probabilities[*h&15], bit)
	h.add(bit)
	return bit
}

func boolIndex(b bool) int {
	if b {
		return 1
	}
	return 0
}
