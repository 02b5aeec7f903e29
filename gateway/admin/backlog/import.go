package backlog

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"time"

	"layover/gateway/admin/api"
	"layover/queue"
)

// An import must recognise what was imported before, but the queue remembers a limited number of ids, and a record for
// each message would grow for ever. So messages are imported in runs of about meanRun, and each run leaves one small
// record under its hash. The messages' own hashes decide where a run ends (content-defined chunking), so two exports
// that overlap are cut at the same places. The runs at their edges, and one that was interrupted, rely on the queue's
// memory of ids.
const (
	meanRun     = 256
	maxRun      = 16 * meanRun
	maxRunBytes = 4 << 20
	runPrefix   = "a/imported/"
)

// Options say what an import may queue.
type Options struct {
	// Configured names the upstreams that may be given messages.
	Configured []string
	// Upstream, if set, gets every message, whichever its line names.
	Upstream   string
	MaxPayload int
	// Site is set if the file is the export of one of this office's sites.
	Site *Site
}

// Check reads a file as Import would, and counts its messages.
func Check(in io.Reader, options Options) (result api.Imported, err error) {
	err = read(in, options, func(int, queue.Write) error {
		result.Messages++
		return nil
	})
	return result, err
}

// Import queues messages at the tails of their lanes. After an error the result counts those that are on disk, and
// the same import again carries on from there.
func Import(ctx context.Context, q *queue.Queue, in io.Reader, options Options) (api.Imported, error) {
	im := importer{queue: q, held: map[string]heldIDs{}, began: q.Status().Generation, retained: retainedValues{site: options.Site}}
	err := read(in, options, func(line int, write queue.Write) error { return im.add(ctx, line, write) })
	if err == nil {
		err = im.finishRun(ctx)
	}
	if err == nil {
		err = im.finishRetained(ctx)
	}
	if err == nil {
		_, err = q.Commit(ctx, queue.Write{})
	}
	return im.result, err
}

type numbered struct {
	line int
	queue.Write
}

type importer struct {
	queue  *queue.Queue
	held   map[string]heldIDs
	gate   queue.Gate
	began  uint64
	result api.Imported

	retained retainedValues

	run      []numbered
	hashes   []byte
	runBytes int
}

func (im *importer) add(ctx context.Context, line int, write queue.Write) error {
	err := im.noteRetained(ctx, write)
	if err != nil {
		return err
	}
	m := &write.Messages[0]
	hash := sha256.New()
	fmt.Fprintf(hash, "%s\x00%s\x00%s\x00", m.Upstream, write.ID, m.Topic)
	hash.Write(m.Payload)
	im.run, im.hashes, im.runBytes = append(im.run, numbered{line, write}), hash.Sum(im.hashes), im.runBytes+m.Size()
	if binary.BigEndian.Uint16(im.hashes[len(im.hashes)-2:])%meanRun != 0 && len(im.run) < maxRun && im.runBytes < maxRunBytes {
		return nil
	}
	return im.finishRun(ctx)
}

func (im *importer) finishRun(ctx context.Context) error {
	run, hash := im.run, sha256.Sum256(im.hashes)
	im.run, im.hashes, im.runBytes = nil, im.hashes[:0], 0
	if len(run) == 0 {
		return nil
	}
	key := append([]byte(runPrefix), hash[:16]...)
	_, imported, err := im.queue.Record(ctx, key)
	if err != nil {
		return err
	}
	if imported {
		im.result.Messages += len(run)
		im.result.Duplicates += len(run)
		return nil
	}
	anyHeld, err := im.queueRun(ctx, run)
	// A run is not recorded if some of it was skipped for being in the queue already. Those messages may be purged
	// later, and importing this file again must then bring them back.
	if err == nil && !anyHeld {
		im.queue.Submit(queue.Write{Records: []queue.Change{{Key: key}}}, nil)
	}
	return err
}

// queueRun returns once the run is on disk.
func (im *importer) queueRun(ctx context.Context, run []numbered) (anyHeld bool, err error) {
	type outcome struct {
		line int
		queue.Receipt
		err error
	}
	outcomes, submitted := make(chan outcome, len(run)), 0
	for _, next := range run {
		var held bool
		if held, err = im.holds(ctx, next.Write); err == nil {
			err = im.queue.Admit(ctx)
		}
		if err != nil {
			break
		}
		switch {
		case held:
			anyHeld = true
			im.count(&im.result.Duplicates)
		case next.Messages[0].Live || im.expire(&next.Write):
			im.count(&im.result.Expired)
		default:
			submitted++
			next.Gate, next.Producer, next.ImportBegan = &im.gate, "import", im.began
			im.queue.Submit(next.Write, func(receipt queue.Receipt, err error) { outcomes <- outcome{next.line, receipt, err} })
		}
	}
	for range submitted {
		select {
		case got := <-outcomes:
			switch {
			case got.err == nil && got.Duplicate:
				im.count(&im.result.Duplicates)
			case got.err == nil:
				im.count(&im.result.Queued)
				if got.Outdated {
					im.result.Outdated++
				}
			case err == nil:
				err = fmt.Errorf("stopped at line %d: %w", got.line, got.err)
			}
		case <-ctx.Done():
			return anyHeld, errors.Join(err, ctx.Err())
		}
	}
	return anyHeld, err
}

func (im *importer) count(kind *int) {
	*kind++
	im.result.Messages++
}

func (im *importer) holds(ctx context.Context, write queue.Write) (held bool, err error) {
	upstream := write.Messages[0].Upstream
	if im.held[upstream] == nil {
		im.held[upstream], err = readHeld(ctx, im.queue, upstream)
	}
	return im.held[upstream].has(write.ID, write.Messages[0].Topic), err
}

// expire subtracts a message's age from its publisher's expiry, and reports whether none is left. It does nothing
// unless both the receive time and the clock are trusted.
func (im *importer) expire(write *queue.Write) (expired bool) {
	m := &write.Messages[0]
	if m.Expiry == 0 || write.Received.IsZero() || write.ReceivedUncertain || !im.queue.Status().ClockTrusted {
		return false
	}
	m.Expiry -= max(time.Since(write.Received), 0)
	return m.Expiry <= 0
}
