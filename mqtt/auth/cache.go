package auth

import (
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"io"
	"math"
	"slices"
	"sync"
)

// Memory is a file that keeps the password cache across restarts of the process. It must be in RAM and have no name in the
// file system, because anyone who reads it can test password guesses without the slow hash.
type Memory interface {
	io.ReaderAt
	io.WriterAt
	Truncate(size int64) error
}

// accountID is the digest of a user's name and stored hash, so a new password makes a new account.
type accountID [sha256.Size]byte

const (
	cacheKeySize = 32
	recordSize   = 2 * sha256.Size
)

// cache has a fast keyed digest of each password that has matched, so that the next login can skip the slow hash.
//
// content is the key, followed by one record for each account: the account's id and the digest. Every change is copied to
// the Memory. The digest covers the id too, so a torn or stale record matches nothing.
type cache struct {
	key []byte

	mu      sync.Mutex
	memory  Memory // may be nil
	content []byte
	offsets map[accountID]int
}

func newCache(memory Memory) *cache {
	c := &cache{memory: memory}
	if memory != nil {
		c.content, _ = io.ReadAll(io.NewSectionReader(memory, 0, math.MaxInt64))
	}
	if len(c.content) < cacheKeySize {
		c.content = make([]byte, cacheKeySize)
		_, _ = rand.Read(c.content) // documented never to fail
	}
	c.key = slices.Clone(c.content[:cacheKeySize])
	c.rewrite(func(accountID) bool { return true })
	return c
}

func (c *cache) digest(id accountID, password []byte) []byte {
	return keyedDigest(c.key, id[:], password)
}

func (c *cache) has(id accountID, digest []byte) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	offset, found := c.offsets[id]
	return found && hmac.Equal(c.content[offset+len(id):offset+recordSize], digest)
}

func (c *cache) add(id accountID, digest []byte) {
	c.mu.Lock()
	defer c.mu.Unlock()
	offset, found := c.offsets[id]
	if found {
		copy(c.content[offset+len(id):], digest)
	} else {
		offset = len(c.content)
		c.offsets[id], c.content = offset, append(append(c.content, id[:]...), digest...)
	}
	c.copyToMemory(offset, offset+recordSize)
}

func (c *cache) keepOnly(accounts map[accountID]bool) {
	c.rewrite(func(id accountID) bool { return accounts[id] })
}

// rewrite keeps the whole records that are wanted, and indexes them.
func (c *cache) rewrite(wanted func(accountID) bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	records := c.content[cacheKeySize:]
	c.content, c.offsets = slices.Clone(c.key), map[accountID]int{}
	for record := range slices.Chunk(records, recordSize) {
		if len(record) == recordSize && wanted(accountID(record)) {
			c.offsets[accountID(record)], c.content = len(c.content), append(c.content, record...)
		}
	}
	c.copyToMemory(0, len(c.content))
	if c.memory != nil {
		_ = c.memory.Truncate(int64(len(c.content)))
	}
}

// copyToMemory writes a range of content to the Memory. After a failed write the cache stops using the Memory. The only cost
// is that the next process has to hash each password again.
func (c *cache) copyToMemory(from, to int) {
	if c.memory == nil {
		return
	}
	if _, err := c.memory.WriteAt(c.content[from:to], int64(from)); err != nil {
		// A later write would leave a gap of zeros, which the next process could take for its key.
		_ = c.memory.Truncate(0)
		c.memory = nil
	}
}
