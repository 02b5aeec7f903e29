package layover

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"math/rand/v2"
	"slices"

	"layover/gateway/uplink"
	"layover/internal/link"
	"layover/queue"
)

// maxOffices bounds the offices whose totals are remembered.
const maxOffices = 16

// journal is the site's record of one stream, which is the messages of one connection. It says which message has which
// number in the stream. A block is entered before it is sent, and removed no earlier than its messages' outcomes are saved.
// An office's receipt therefore needs only numbers.
//
// A stream is never continued, so what a journal says stays true in a restored store or a clone.
type journal struct {
	options     *uplink.Options
	headKey     []byte
	blockPrefix []byte

	head   journalHead
	blocks []uint64 // the first number of each block that has a record
}

type journalHead struct {
	Stream uint64 `json:"stream"`
	// Offices has the latest first.
	Offices []officeTotal `json:"offices"`
}

// officeTotal is how many messages an office is known to have accepted from this site. If the office reports a lower total,
// it has lost messages.
type officeTotal struct {
	Office  uint64 `json:"office"`
	Address string `json:"address"`
	Site    string `json:"site"` // an office counts each name from zero
	Total   uint64 `json:"total"`
}

// resumption is what the site learns when it starts a new stream.
type resumption struct {
	replaces uint64
	// missing is how many acknowledged messages the office lacks. wiped says that a different office used to answer at this
	// address, or that the site used another name there.
	missing uint64
	wiped   bool
}

// startJournal settles the previous stream's messages that the office's receipt covers, and begins a new stream. Both are on
// disk when it returns.
func (u *Uplink) startJournal(ctx context.Context, address, site string, welcome *link.Welcome) (*journal, resumption, error) {
	j := &journal{options: &u.options.Options, headKey: []byte(u.key("stream")), blockPrefix: []byte(u.key("block/"))}
	q := u.options.Queue
	value, _, err := q.Record(ctx, j.headKey)
	if err != nil {
		return nil, resumption{}, err
	}
	if json.Unmarshal(value, &j.head) != nil {
		j.head = journalHead{} // there is none, or it is damaged and messages may repeat
	}
	var receipt link.Receipt
	for _, r := range welcome.Account.Receipts {
		if r.Stream == j.head.Stream {
			receipt = r
		}
	}
	var received []queue.Received
	var changes []queue.Change
	err = q.Records(ctx, j.blockPrefix, func(record queue.Record) error {
		received = appendReceived(received, record.Value, receipt)
		changes = append(changes, queue.Change{Key: record.Key, Delete: true})
		return nil
	})
	if err == nil && len(received) > 0 {
		err = q.SettleReceived(ctx, u.options.Name, received, u.options.OnSent)
		u.Health.Delivered()
	}
	if err != nil {
		return nil, resumption{}, err
	}
	found := j.meet(address, site, welcome)
	found.replaces, j.head.Stream = j.head.Stream, rand.Uint64()
	_, err = q.Commit(ctx, queue.Write{Records: append(changes, j.headChange())})
	return j, found, err
}

// meet moves an office to the front of the list of known offices, and compares its Welcome with what the site remembers of
// it.
func (j *journal) meet(address, site string, welcome *link.Welcome) (found resumption) {
	met, isKnown := officeTotal{Office: welcome.Office, Address: address, Site: site, Total: welcome.Account.Total}, false
	others := slices.DeleteFunc(j.head.Offices, func(o officeTotal) bool {
		if o.Office != met.Office || o.Site != site {
			found.wiped = found.wiped || o.Address == address
			return false
		}
		isKnown, met.Total = true, max(met.Total, o.Total)
		return true
	})
	found.missing, found.wiped = met.Total-welcome.Account.Total, found.wiped && !isKnown
	j.head.Offices = append([]officeTotal{met}, others[:min(len(others), maxOffices-1)]...)
	return found
}

func (j *journal) headChange() queue.Change {
	value, _ := json.Marshal(j.head) // plain data, which always encodes
	return queue.Change{Key: j.headKey, Value: value}
}

func (j *journal) blockKey(first uint64) []byte {
	return binary.BigEndian.AppendUint64(slices.Clone(j.blockPrefix), first)
}

// enter records blocks, and returns when they and all earlier outcomes are on disk.
func (j *journal) enter(ctx context.Context, blocks []link.Block[*queue.Delivery]) error {
	var changes []queue.Change
	for _, block := range blocks {
		changes = append(changes, queue.Change{Key: j.blockKey(block.First), Value: encodeBlock(block)})
		j.blocks = append(j.blocks, block.First)
	}
	_, err := j.options.Queue.Commit(ctx, queue.Write{Records: changes})
	return err
}

// forget removes the blocks of the first count messages, which have been settled. accepted is how many of those
// the office has newly taken.
func (j *journal) forget(count uint64, accepted int) {
	j.head.Offices[0].Total += uint64(accepted)
	changes := []queue.Change{j.headChange()}
	for len(j.blocks) > 0 && j.blocks[0] < count {
		changes, j.blocks = append(changes, queue.Change{Key: j.blockKey(j.blocks[0]), Delete: true}), j.blocks[1:]
	}
	j.options.Queue.Submit(queue.Write{Records: changes, Patient: true}, nil)
}

// origin is what the messages of a block mostly share.
type origin struct {
	lane  string
	nonce uint64
}

// encodeBlock gives the block's first number, and then for each message the index of its origin and its Seq, as varints.
// An index that is new is followed by the nonce, and the lane's length and name.
func encodeBlock(block link.Block[*queue.Delivery]) []byte {
	out, indexes := binary.AppendUvarint(nil, block.First), map[origin]int{}
	for _, m := range block.Tags {
		from := origin{m.Lane, m.Nonce}
		index, seen := indexes[from]
		if !seen {
			index = len(indexes)
			indexes[from] = index
		}
		out = binary.AppendUvarint(binary.AppendUvarint(out, uint64(index)), m.Seq)
		if !seen {
			out = append(binary.AppendUvarint(binary.AppendUvarint(out, m.Nonce), uint64(len(m.Lane))), m.Lane...)
		}
	}
	return out
}

// appendReceived decodes a journal block, and appends those of its messages that the receipt shows as accepted or rejected.
// It stops where the block is damaged.
func appendReceived(received []queue.Received, block []byte, receipt link.Receipt) []queue.Received {
	intact := true
	read := func() uint64 {
		value, n := binary.Uvarint(block)
		intact, block = intact && n > 0, block[max(n, 0):]
		return value
	}
	var origins []origin
	for number := read(); len(block) > 0; number++ {
		index, seq := read(), read()
		if index == uint64(len(origins)) {
			nonce, length := read(), read()
			if length > uint64(len(block)) {
				break
			}
			origins, block = append(origins, origin{string(block[:length]), nonce}), block[length:]
		}
		outcome, arrived := receipt.Outcome(number)
		if !intact || !arrived || index >= uint64(len(origins)) {
			break
		}
		if outcome.Verdict == link.Accepted || outcome.Verdict == link.Rejected {
			from := origins[index]
			received = append(received, queue.Received{Lane: from.lane, Nonce: from.nonce, Seq: seq, Outcome: outcomeOf(outcome)})
		}
	}
	return received
}
