package codec

// field is one number of a series, with what predicts its next value.
type field struct {
	number
	step        uint64 // its last change
	predictor   predictor
	source      fieldRef // a field whose value this one has copied before, and may copy again
	otherFormat format   // the format before the present one
	everChanged bool

	copies, changes, newSources, formatChanges history
}

// fieldRef names a field of a series. It may be stale.
type fieldRef struct {
	series slot
	index  uint16
}

const recentFieldBits = 5

// fieldModel is what all fields share.
type fieldModel struct {
	copied        [2][16]probability    // by whether the field before was copied
	changed       [2][2][64]probability // by everChanged, and by whether the field before changed
	newSource     [16]probability
	sourceAge     [1 << recentFieldBits]probability
	formatChanged [16]probability
	formatBack    probability
	notation      [4]probability
	width         [32]probability
	decimals      [32]probability
	residuals     residualModel

	// recent is a ring of the fields that last took a new value. A field can name one of them as its source.
	recent [1 << recentFieldBits]recentField
	newest uint8
}

type recentField struct {
	ref   fieldRef
	value uint64
}

func (m *fieldModel) recentAt(age uint64) *recentField {
	return &m.recent[(uint64(m.newest)-age)%uint64(len(m.recent))]
}

// codeFields codes the new values of a series' fields. elapsed is the time since the series was last used.
func (m *model) codeFields(s slot, tokens []token, elapsed uint64) {
	fields := m.series.get(s).fields
	var copied, changed bool
	for i := range fields {
		f := &fields[i]
		var t token
		if !m.decoding {
			t = tokens[i]
		}
		source := m.fieldAt(f.source)
		if source != nil && source.number != f.number {
			copied = m.flag(&m.fields.copied[boolIndex(copied)], &f.copies, t.like(source.format) == source.number)
			if copied {
				f.set(source.number, elapsed)
				continue
			}
		}
		p := &m.fields.changed[boolIndex(f.everChanged)][boolIndex(changed)][f.changes&63]
		changed = m.bit(p, t.like(f.format) != f.number)
		f.changes.add(changed)
		if changed {
			f.everChanged = true
			m.codeChange(f, fieldRef{s, uint16(i)}, t, elapsed)
		}
	}
}

func (m *model) fieldAt(ref fieldRef) *field {
	s := m.series.get(ref.series)
	if s == nil || int(ref.index) >= len(s.fields) {
		return nil
	}
	return &s.fields[ref.index]
}

// codeChange codes a field's new value, by naming a new source or as a difference.
func (m *model) codeChange(f *field, self fieldRef, t token, elapsed uint64) {
	n := t.like(f.format)
	age, found := uint64(0), false
	if !m.decoding {
		age, found = m.findSource(f, t)
	}
	found = m.flag(&m.fields.newSource, &f.newSources, found)
	if found {
		age = m.tree(m.fields.sourceAge[:], age, recentFieldBits)
		f.source = m.fields.recentAt(age).ref
		source := m.fieldAt(f.source)
		if source == nil {
			m.corrupt("a number repeats one that is not known")
			return
		}
		f.set(source.number, elapsed)
		return
	}
	f.setFormat(m.codeFormat(f, n.format))
	value := f.predictor.code(&m.rangeCoder, &m.fields.residuals, f.guesses(elapsed), n.value)
	f.step, f.value = value-f.value, value
	m.fields.newest++
	*m.fields.recentAt(0) = recentField{self, value}
}

// findSource looks for a recent field that holds the token. It passes over small values, which match by chance.
func (m *model) findSource(f *field, t token) (age uint64, found bool) {
	if magnitude(t.value) < 256 {
		return 0, false
	}
	for age := range uint64(len(m.fields.recent)) {
		recent := m.fields.recentAt(age)
		if recent.value != t.value {
			continue
		}
		source := m.fieldAt(recent.ref)
		if source != nil && source != f && t.like(source.format) == source.number {
			return age, true
		}
	}
	return 0, false
}

func (m *model) codeFormat(f *field, next format) format {
	changed := m.flag(&m.fields.formatChanged, &f.formatChanges, next != f.format)
	if !changed {
		return f.format
	}
	back := m.bit(&m.fields.formatBack, next == f.otherFormat)
	if back {
		return f.otherFormat
	}
	next.notation = notation(m.tree(m.fields.notation[:], uint64(next.notation), 2))
	next.width = uint8(m.tree(m.fields.width[:], uint64(next.width), 5))
	next.decimals = uint8(m.tree(m.fields.decimals[:], uint64(next.decimals), 5))
	if next.notation > upperHex || next.width == 0 || next.width+next.decimals > maxDecimalDigits {
		m.corrupt("a number has an unknown format")
		return f.format
	}
	return next
}

// guesses gives three predictions of the field's next value: it stays the same, it changes by the same step as last time, or
// it is a clock that has advanced by the elapsed milliseconds.
func (f *field) guesses(elapsed uint64) *guesses {
	return &guesses{f.value, f.value + f.step, f.value + elapsed}
}

// set gives the field a number that was copied from its source. The predictor learns from it as if it had been coded.
func (f *field) set(n number, elapsed uint64) {
	f.setFormat(n.format)
	f.predictor.learn(f.guesses(elapsed), n.value)
	f.step, f.value = n.value-f.value, n.value
}

func (f *field) setFormat(next format) {
	if next == f.format {
		return
	}
	places := int(next.decimals) - int(f.decimals)
	f.value, f.step = rescale(f.value, places), rescale(f.step, places)
	f.predictor.rescale(places)
	f.otherFormat, f.format = f.format, next
}
