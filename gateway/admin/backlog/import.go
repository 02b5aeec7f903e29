package backlog

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"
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

// Runs are gathered into a batch until it has batchBytes. They are then submitted together, so that they share a sync.
const batchBytes = 256 << 10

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
		im.endRun()
		err = im.submitBatch(ctx)
	}
	err = cmp.Or(im.awaitRuns(ctx, len(im.submitted)), err)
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

// run is some consecutive messages of the file.
type run struct {
	key    []byte // the key of the record that marks the run as imported
	writes []numbered
	// outcomes receives the result of each submitted write, and is buffered to hold them all. awaited counts the results
	// that have not been read yet.
	outcomes chan outcome
	awaited  int
	// partial means that some of the run's messages were not queued, and a later import may have to queue them. Such a run
	// is not recorded as imported.
	partial bool
}

type outcome struct {
	line                int
	duplicate, outdated bool
	err                 error
}

// importer prepares one batch of runs while the queue saves the one before.
type importer struct {
	queue  *queue.Queue
	held   map[string]heldIDs
	gate   queue.Gate
	began  uint64
	result api.Imported
	// refusal is the first error with which the queue refused a message.
	refusal error

	retained retainedValues

	// writes, hashes and runBytes describe the run that is still being collected. text is scratch space for hashing.
	writes       []numbered
	hashes, text []byte
	runBytes     int

	batch      []*run
	batchBytes int
	submitted  []*run // oldest first
}

func (im *importer) add(ctx context.Context, line int, write queue.Write) error {
	err := im.noteRetained(ctx, write)
	if err != nil {
		return err
	}
	m := &write.Messages[0]
	im.text = im.text[:0]
	for _, part := range [...]string{m.Upstream, write.ID, m.Topic} {
		im.text = append(append(im.text, part...), 0)
	}
	im.text = append(im.text, m.Payload...)
	hash := sha256.Sum256(im.text)
	im.writes, im.hashes, im.runBytes = append(im.writes, numbered{line, write}), append(im.hashes, hash[:]...), im.runBytes+m.Size()
	if binary.BigEndian.Uint16(hash[len(hash)-2:])%meanRun == 0 || len(im.writes) >= maxRun || im.runBytes >= maxRunBytes {
		im.endRun()
	}
	if im.batchBytes < batchBytes {
		return nil
	}
	return im.submitBatch(ctx)
}

func (im *importer) endRun() {
	if len(im.writes) == 0 {
		return
	}
	im.batch = append(im.batch, &run{key: recordKey(im.hashes), writes: slices.Clone(im.writes)})
	im.batchBytes += im.runBytes + len(im.writes)*queue.Overhead
	clear(im.writes)
	im.writes, im.hashes, im.runBytes = im.writes[:0], im.hashes[:0], 0
}

// recordKey is the key of the record which says that the messages with these hashes have been imported.
func recordKey(hashes []byte) []byte {
	hash := sha256.Sum256(hashes)
	return append([]byte(runPrefix), hash[:16]...)
}

// submitBatch submits the runs that no import has queued before, and then waits until the batch before is on disk.
func (im *importer) submitBatch(ctx context.Context) error {
	batch, earlier := im.batch, len(im.submitted)
	im.batch, im.batchBytes = nil, 0
	// All records are read first, since a read waits for the writes ahead of it.
	var fresh []*run
	for _, r := range batch {
		_, imported, err := im.queue.Record(ctx, r.key)
		switch {
		case err != nil:
			return err
		case imported:
			im.result.Messages += len(r.writes)
			im.result.Duplicates += len(r.writes)
		default:
			fresh = append(fresh, r)
		}
	}
	for _, r := range fresh {
		err := im.submitRun(ctx, r)
		if err != nil {
			r.partial = true
			return err
		}
	}
	return im.awaitRuns(ctx, earlier)
}

func (im *importer) submitRun(ctx context.Context, r *run) error {
	writes, outcomes := r.writes, make(chan outcome, len(r.writes))
	r.writes, r.outcomes, im.submitted = nil, outcomes, append(im.submitted, r)
	for i := range writes {
		line, write := writes[i].line, &writes[i].Write
		held, err := im.holds(ctx, write)
		if err == nil {
			err = im.queue.Admit(ctx)
		}
		switch {
		case err != nil:
			return err
		case held:
			// The queue already holds this message, but it may be purged later. Importing this file again must then bring
			// it back, so the run is not recorded as imported.
			r.partial = true
			im.count(&im.result.Duplicates)
		case write.Messages[0].Live || im.expire(write):
			im.count(&im.result.Expired)
		default:
			r.awaited++
			write.Gate, write.Producer, write.ImportBegan = &im.gate, "import", im.began
			im.queue.Submit(*write, func(receipt queue.Receipt, err error) {
				outcomes <- outcome{line, receipt.Duplicate, receipt.Outdated, err}
			})
		}
	}
	return nil
}

// awaitRuns counts the outcomes of the oldest submitted runs, and records each run that the queue has taken whole.
func (im *importer) awaitRuns(ctx context.Context, runs int) error {
	for range runs {
		r := im.submitted[0]
		for ; r.awaited > 0; r.awaited-- {
			select {
			case got := <-r.outcomes:
				r.partial = r.partial || got.err != nil
				im.countOutcome(got)
			case <-ctx.Done():
				return errors.Join(im.refusal, ctx.Err())
			}
		}
		if !r.partial {
			im.queue.Submit(queue.Write{Records: []queue.Change{{Key: r.key}}}, nil)
		}
		im.submitted = slices.Delete(im.submitted, 0, 1)
	}
	return im.refusal
}

func (im *importer) countOutcome(got outcome) {
	switch {
	case got.err == nil && got.duplicate:
		im.count(&im.result.Duplicates)
	case got.err == nil:
		im.count(&im.result.Queued)
		if got.outdated {
			im.result.Outdated++
		}
	case im.refusal == nil:
		im.refusal = fmt.Errorf("stopped at line %d: %w", got.line, got.err)
	}
}

func (im *importer) count(kind *int) {
	*kind++
	im.result.Messages++
}

func (im *importer) holds(ctx context.Context, write *queue.Write) (held bool, err error) {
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
