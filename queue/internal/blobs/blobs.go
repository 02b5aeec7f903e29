// Package blobs stores a large payload once, in pieces, however many messages refer to it. A consumer can then read
// it a piece at a time.
//
//   - A blob is deleted in the same save as its last reference (TestABlobLastsAsLongAsItsReferences).
//   - If a count cannot be read, the change to it is stored, so a crash does not lose it
//     (TestAChangeSurvivesAFailedReadAndACrash).
//   - A missing piece is ErrPayloadLost, and never a shorter payload (TestAMissingPieceIsAnError).
package blobs

import (
	"errors"
	"slices"
	"weak"

	"layover/queue/internal/format"
	"layover/queue/internal/turn"
)

const (
	// MinBytes is the size from which a payload is worth storing as a blob.
	MinBytes = 2 << 10
	// recentBlobs is how many payloads are remembered, so that later writes can refer to them too.
	recentBlobs = 256
)

// ErrPayloadLost means that damage has taken a part of a payload.
var ErrPayloadLost = errors.New("the store no longer has the whole payload")

func pieceCount(blob format.Blob) int {
	return (blob.Size + format.PieceBytes - 1) / format.PieceBytes
}

func pieceSize(blob format.Blob, index int) int {
	return min(format.PieceBytes, blob.Size-index*format.PieceBytes)
}

// Store is the writer's state for blobs.
type Store struct {
	env *turn.Env
	// recent lists the payloads stored lately. A payload is recognised by its address in memory, which is enough because nobody
	// may change a message's bytes.
	recent []recentBlob
	// changes are the references gained or lost since the counts were last written.
	changes map[format.Blob]int
	// changesStored says that the store has a list of such changes, because a count could not be read.
	changesStored bool
}

type recentBlob struct {
	format.Blob
	start weak.Pointer[byte]
}

// Open reads the changes that an earlier run could not apply.
func Open(env *turn.Env) (*Store, error) {
	value, found, err := env.View.Get(format.BlobChangesKey)
	return &Store{env: env, changes: format.DecodeBlobChanges(value), changesStored: found}, err
}

// Refer adds a reference to a payload's blob, and stores the payload if it is new. shared is true if the payload was stored a
// short while ago, and that blob is used again.
func (s *Store) Refer(payload []byte) (blob format.Blob, shared bool) {
	start := weak.Make(&payload[0])
	for _, known := range slices.Backward(s.recent) {
		if known.start == start && known.Size == len(payload) {
			s.changes[known.Blob]++
			return known.Blob, true
		}
	}
	blob = format.Blob{Size: len(payload), ID: s.env.TakeChunkNumber()}
	for index := range pieceCount(blob) {
		s.env.View.Put(format.PieceKey(blob.ID, index), payload[index*format.PieceBytes:][:pieceSize(blob, index)])
	}
	s.recent = append(s.recent[max(0, len(s.recent)+1-recentBlobs):], recentBlob{blob, start})
	s.changes[blob]++
	return blob, false
}

// Release removes a reference.
func (s *Store) Release(blob format.Blob) { s.changes[blob]-- }

// WriteCounts writes the counts that have changed, deletes the blobs that nothing refers to, and returns their size.
// Call it just before a snapshot, so that the counts land with the messages. After a failed read, the remaining
// changes wait for the next call.
func (s *Store) WriteCounts() (deletedBytes int64) {
	defer s.storeChanges()
	view := s.env.View
	for blob, change := range s.changes {
		key := format.BlobCountKey(blob.ID)
		value, _, err := view.Get(key)
		if err != nil {
			s.env.ReadFailed(err)
			break
		}
		delete(s.changes, blob)
		if count := format.DecodeBlobCount(value) + change; count > 0 {
			view.Put(key, format.EncodeBlobCount(count))
			continue
		}
		view.Delete(key)
		for index := range pieceCount(blob) {
			view.Free(format.PieceKey(blob.ID, index), pieceSize(blob, index))
		}
		s.recent = slices.DeleteFunc(s.recent, func(known recentBlob) bool { return known.Blob == blob })
		deletedBytes += int64(blob.Size)
	}
	return deletedBytes
}

// storeChanges stores the changes that have yet to reach their counts.
func (s *Store) storeChanges() {
	if len(s.changes) > 0 {
		s.env.View.Put(format.BlobChangesKey, format.EncodeBlobChanges(s.changes))
	} else if s.changesStored {
		s.env.View.Delete(format.BlobChangesKey)
	}
	s.changesStored = len(s.changes) > 0
}

func (s *Store) piece(blob format.Blob, index int) ([]byte, error) {
	piece, _, err := s.env.View.Get(format.PieceKey(blob.ID, index))
	if err == nil && len(piece) != pieceSize(blob, index) {
		err = ErrPayloadLost
	}
	return piece, err
}

// ReadAll returns a whole payload.
func (s *Store) ReadAll(blob format.Blob) ([]byte, error) {
	if pieceCount(blob) == 1 {
		return s.piece(blob, 0)
	}
	payload := make([]byte, 0, blob.Size)
	for index := range pieceCount(blob) {
		piece, err := s.piece(blob, index)
		if err != nil {
			return nil, err
		}
		payload = append(payload, piece...)
	}
	return payload, nil
}

// Read returns the pieces from an offset on: at least one, and more while they fit within limit bytes. It takes
// them from the cache where it can, and adds the others to it.
func (s *Store) Read(cache *Cache, blob format.Blob, offset, limit int) (pieces [][]byte, err error) {
	first := offset / format.PieceBytes
	end := min(pieceCount(blob), first+max(1, limit/format.PieceBytes))
	for index := first; index < end; index++ {
		piece := cache.Get(blob, index*format.PieceBytes)
		if piece == nil {
			piece, err = s.piece(blob, index)
			if err != nil {
				return nil, err
			}
			piece = cache.add(blob, index, piece)
		}
		pieces = append(pieces, piece)
	}
	return pieces, nil
}
