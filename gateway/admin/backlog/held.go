package backlog

import (
	"context"
	"hash/crc32"
	"slices"

	"layover/queue"
)

// heldIDs is the set of messages that one upstream has pending or parked, among those whose ids layover generated. The
// queue indexes only the ids that publishers supply. Without this set, importing an export into the gateway that made it
// would queue the messages again.
//
// A generated id is a random nonce and a sequence number. To save memory, 64 consecutive ids share one map key, and each
// message takes four bytes under it.
type heldIDs map[idBlock][]copyMark

type idBlock struct {
	nonce, index uint64
}

// copyMark identifies a message within an idBlock. Its low bits are the sequence number modulo idsPerBlock. The other bits
// are a hash of the topic, which tells apart a message's copies, since they share an id.
type copyMark uint32

const idsPerBlock = 64

// locate returns a message's place in the set, or false if layover did not generate its id.
func locate(id, topic string) (block idBlock, mark copyMark, ok bool) {
	nonce, seq, ok := queue.SplitID(id)
	return idBlock{nonce, seq / idsPerBlock}, copyMark(crc32.ChecksumIEEE([]byte(topic))*idsPerBlock + uint32(seq%idsPerBlock)), ok
}

func (h heldIDs) has(id, topic string) bool {
	block, mark, ok := locate(id, topic)
	return ok && slices.Contains(h[block], mark)
}

func readHeld(ctx context.Context, q *queue.Queue, upstream string) (heldIDs, error) {
	held := heldIDs{}
	add := func(m queue.Stored) error {
		if block, mark, ok := locate(m.ID, m.Topic); ok {
			held[block] = append(held[block], mark)
		}
		return nil
	}
	// Pending ones first, so that one that is parked meanwhile is not missed.
	if err := q.Messages(ctx, queue.Selection{Upstream: upstream}, add); err != nil {
		return nil, err
	}
	return held, q.Parked(ctx, upstream, func(p queue.Parked) error { return add(p.Stored) })
}
