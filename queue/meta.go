package queue

// meta is the one record that goes with every save.
type meta struct {
	nextSeq   uint64
	nextChunk uint64
	ownIDs    uint64 // how many callers' own ids have been indexed

	boot   uint64
	bootID string
	offset int64
	run    uint64
	floor  int64
}

var metaKey = []byte{spaceMeta}

// CheckFormat returns ErrNewerFormat for a store that a later release wrote. It only reads.
func CheckFormat(store Store) error {
	_, err := loadMeta(newView(store))
	return err
}

func loadMeta(view *view) (meta, error) {
	value, found, err := view.get(metaKey)
	if !found {
		return meta{nextSeq: 1, nextChunk: 1}, err
	}
	var m meta
	d := newDecoder(value)
	d.uints(&m.nextSeq, &m.nextChunk, &m.ownIDs, &m.boot, &m.run)
	m.offset, m.floor, m.bootID = d.int(), d.int(), d.string()
	return m, d.err
}

func (m *meta) encode() []byte {
	value := newEncoder(80)
	value.uint(m.nextSeq, m.nextChunk, m.ownIDs, m.boot, m.run)
	value.int(m.offset)
	value.int(m.floor)
	value.string(m.bootID)
	return value
}
