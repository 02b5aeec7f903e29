package backlog

import (
	"context"
	"hash/crc32"
	"slices"

	"layover/queue"
)

// heldIDs is the set of messages with generated ids that one upstream holds. The queue indexes only publishers' own ids, so
// without this set an export that is imported where it came from would be queued again. A generated id is a random nonce and a
// sequence number, so 64 of them share a block, in which each message takes four bytes.
type heldIDs map[idBlock][]copyMark

type idBlock struct {
	nonce, index uint64
}

// copyMark has the rest of an id in its low bits, and above them a hash of the topic, since a message's copies share an id.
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
