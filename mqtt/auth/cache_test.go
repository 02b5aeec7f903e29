package auth

import (
	"errors"
	"os"
	"strings"
	"testing"

	"layover/internal/testrig"
)

// cachedFile is a loaded password file that counts its slow hashes.
type cachedFile struct {
	t *testing.T
	*Passwords
	hashes int
}

func loadWith(t *testing.T, checker *Checker, lines ...string) *cachedFile {
	loader := NewLoader(checker, false)
	f := &cachedFile{t: t, Passwords: testrig.Value(loader.Load(writeFile(t, strings.Join(lines, "\n")), "")).Passwords}
	loader.PruneCache()
	for _, entry := range f.all {
		derive := entry.derive
		entry.derive = func(password []byte) []byte {
			f.hashes++
			return derive(password)
		}
	}
	return f
}

func (f *cachedFile) want(user, password string, answer error, hashes int) {
	f.t.Helper()
	f.hashes = 0
	if err := f.Verify(f.t.Context(), "device", user, []byte(password)); !errors.Is(err, answer) || f.hashes != hashes {
		f.t.Errorf("%s with %q: got %v after %d hashes, want %v after %d", user, password, err, f.hashes, answer, hashes)
	}
}

func entry(user, password string) string {
	return user + ":" + testrig.Value(newHash([]byte(password)))
}

func newMemory(t *testing.T) *os.File {
	file := testrig.Value(os.OpenFile(writeFile(t, ""), os.O_RDWR, 0))
	t.Cleanup(func() { file.Close() })
	return file
}

func TestMatchesOutlastAReloadAndARestart(t *testing.T) {
	t.Parallel()
	kept, changed, removed := entry("kept", "a"), entry("changed", "b"), entry("removed", "c")
	for _, restart := range []bool{false, true} {
		memory := newMemory(t)
		checker := NewChecker(memory)
		load := func(lines ...string) *cachedFile {
			if restart {
				checker = NewChecker(memory)
			}
			return loadWith(t, checker, lines...)
		}
		f := load(removed, changed, kept)
		f.want("removed", "c", nil, 1)
		f.want("changed", "b", nil, 1)
		f.want("kept", "a", nil, 1)

		renewed := entry("changed", "new")
		f = load(kept, renewed)
		if size := testrig.Value(memory.Stat()).Size(); size != cacheKeySize+recordSize {
			t.Errorf("the memory has %d bytes, want the key and one record", size)
		}
		f.want("kept", "a", nil, 0)
		f.want("kept", "b", ErrWrongPassword, 1)
		f.want("removed", "c", ErrUnknownUser, 1)
		f.want("changed", "b", ErrWrongPassword, 1)
		f.want("changed", "new", nil, 1)

		f = load(kept, renewed)
		f.want("kept", "a", nil, 0)
		f.want("changed", "new", nil, 0)
	}
}

func TestDamagedMemoryCostsAHashAndAdmitsNobody(t *testing.T) {
	t.Parallel()
	ann, bob, memory := entry("ann", "a"), entry("bob", "b"), newMemory(t)
	f := loadWith(t, NewChecker(memory), ann, bob)
	f.want("ann", "a", nil, 1)
	f.want("bob", "b", nil, 1)
	whole := testrig.Value(os.ReadFile(memory.Name()))
	const annsDigest, bobsDigest = cacheKeySize + recordSize/2, cacheKeySize + recordSize*3/2
	for _, content := range []string{
		string(whole[:cacheKeySize-1]),
		string(whole[:len(whole)-1]),
		string(whole[:bobsDigest]) + string(whole[annsDigest:][:recordSize/2]),
	} {
		testrig.Must(t, os.WriteFile(memory.Name(), []byte(content), 0o600))
		f = loadWith(t, NewChecker(memory), ann, bob)
		f.want("bob", "a", ErrWrongPassword, 1)
		f.want("bob", "b", nil, 1)
		loadWith(t, NewChecker(memory), ann, bob).want("bob", "b", nil, 0)
	}
}

// fullOnce is a memory whose first write fails.
type fullOnce struct {
	*os.File
	failed bool
}

func (m *fullOnce) WriteAt(data []byte, offset int64) (int, error) {
	if !m.failed {
		m.failed = true
		return 0, errors.New("out of memory")
	}
	return m.File.WriteAt(data, offset)
}

func TestAMemoryThatFailsIsLeftEmpty(t *testing.T) {
	t.Parallel()
	memory := &fullOnce{File: newMemory(t)}
	f := loadWith(t, NewChecker(memory), entry("ann", "a"))
	f.want("ann", "a", nil, 1)
	f.want("ann", "a", nil, 0)
	if size := testrig.Value(memory.Stat()).Size(); size != 0 {
		t.Errorf("the memory has %d bytes", size)
	}
}
