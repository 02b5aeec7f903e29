package link

import (
	"context"
	"encoding/binary"
	"hash/crc32"
	"math"
	"slices"

	"layover/queue"
)

// piecesLost is the reason with which a receiver defers a message whose pieces it has dropped as damaged.
const piecesLost = "its pieces were damaged"

// Identity tells one big payload from any other.
type Identity struct {
	Nonce, Seq uint64
	// Size is zero if there is no payload. Sum is its CRC-32C.
	Size int
	Sum  uint32
}

func identityOf(m *Message) Identity {
	return Identity{Nonce: m.Nonce, Seq: m.Seq, Size: len(m.Payload), Sum: crc32.Checksum(m.Payload, castagnoli)}
}

func (id *Identity) fields(c *coder) {
	c.size(&id.Size)
	if id.Size > 0 {
		c.fixed(&id.Nonce)
		c.number(&id.Seq)
		choice(c, &id.Sum, math.MaxUint32)
	}
}

// Partial is a payload of which a receiver has the first bytes.
type Partial struct {
	Identity
	Have int
}

func (p *Partial) fields(c *coder) {
	p.Identity.fields(c)
	if p.Size > 0 {
		choice(c, &p.Have, p.Size)
	}
}

// Store is where a Receiver reads the pieces that its caller has saved. A *queue.Queue is one.
type Store interface {
	Record(ctx context.Context, key []byte) (value []byte, found bool, err error)
	Records(ctx context.Context, prefix []byte, visit func(queue.Record) error) error
}

// storedPartial is one slot for a half-received payload. It has a record under its key, and one for each piece.
type storedPartial struct {
	key []byte
	Partial
	pieces int
}

func (p *storedPartial) fields(c *coder) {
	p.Partial.fields(c)
	choice(c, &p.pieces, p.Have/minPiece+1)
}

// load reads the slot's record. A damaged record is treated as missing, so the payload is sent again from its start.
func (p *storedPartial) load(ctx context.Context, store Store) error {
	value, found, err := store.Record(ctx, p.key)
	if found && decode(value, p.fields) != nil {
		*p = storedPartial{key: p.key}
	}
	return err
}

func (p *storedPartial) piecePrefix() []byte { return append(slices.Clone(p.key), '/') }

func (p *storedPartial) pieceKey(index int) []byte {
	return binary.BigEndian.AppendUint32(p.piecePrefix(), uint32(index))
}

// add returns the changes that store one more piece.
func (p *storedPartial) add(piece []byte) []queue.Change {
	key := p.pieceKey(p.pieces)
	p.Have, p.pieces = p.Have+len(piece), p.pieces+1
	return []queue.Change{{Key: key, Value: piece}, {Key: p.key, Value: encode(nil, p.fields)}}
}

// drop returns the changes that empty the slot.
func (p *storedPartial) drop() []queue.Change {
	changes := []queue.Change{{Key: p.key, Delete: true}}
	for i := range p.pieces {
		changes = append(changes, queue.Change{Key: p.pieceKey(i), Delete: true})
	}
	*p = storedPartial{key: p.key}
	return changes
}

// join reads the whole payload. It gives nil if the pieces are not what Identity says.
func (p *storedPartial) join(ctx context.Context, store Store) ([]byte, error) {
	payload := make([]byte, 0, p.Size)
	err := store.Records(ctx, p.piecePrefix(), func(piece queue.Record) error {
		payload = append(payload, piece.Value[:min(len(piece.Value), p.Size-len(payload))]...)
		return nil
	})
	if err != nil || len(payload) != p.Size || crc32.Checksum(payload, castagnoli) != p.Sum {
		return nil, err
	}
	return payload, nil
}
