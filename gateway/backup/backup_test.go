package backup

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"layover/gateway/config"
	"layover/gateway/storage"
	"layover/internal/testrig"
	"layover/internal/testrig/gatewaytest"
	"layover/queue"
)

func TestMain(m *testing.M) { gatewaytest.Main(m) }

// smallBackup makes a data directory with a key and some pages of messages, and backs it up.
func smallBackup(t *testing.T, key string, messages int) (dir string, file []byte) {
	dir = t.TempDir()
	testrig.Must(t, os.WriteFile(filepath.Join(dir, config.OwnKeyName), []byte(key), 0o600))
	s := testrig.Value(storage.Open(storage.Options{Dir: dir, Settings: storage.Settings{MaxSize: 4 << 20, MaxAttempts: map[string]int{"up": 0}}}))
	var write queue.Write
	for n := range messages {
		write.Messages = append(write.Messages, queue.Message{Upstream: "up", Lane: fmt.Sprint(n), Topic: "t", Payload: bytes.Repeat([]byte{byte(n)}, 10_000)})
	}
	testrig.Value(s.Queue.Commit(t.Context(), write))
	var out bytes.Buffer
	testrig.Must(t, errors.Join(Of(s, "1.2.3").Write(t.Context(), &out), s.Close()))
	return dir, out.Bytes()
}

// contents has every file and directory under dir, by path.
func contents(t *testing.T, dir string) map[string]string {
	files := map[string]string{}
	testrig.Must(t, filepath.WalkDir(dir, func(path string, _ fs.DirEntry, err error) error {
		data, _ := os.ReadFile(path)
		files[path] = string(data)
		return err
	}))
	return files
}

type member struct {
	name string
	data []byte
}

// repack edits a backup's members, and gives the result right checksums.
func repack(t *testing.T, file []byte, edit func([]member) []member) []byte {
	var members []member
	for archive := tar.NewReader(testrig.Value(gzip.NewReader(bytes.NewReader(file)))); ; {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			break
		}
		testrig.Must(t, err)
		members = append(members, member{header.Name, testrig.Value(io.ReadAll(archive))})
	}
	var out bytes.Buffer
	w := newWriter(&out, time.Now())
	for _, m := range edit(members) {
		testrig.Must(t, w.add(m.name, m.data))
	}
	testrig.Must(t, errors.Join(w.archive.Close(), w.zip.Close()))
	return out.Bytes()
}

func readAll(file []byte) (text string, err error) {
	r, err := newReader(bytes.NewReader(file))
	if err != nil {
		return "", err
	}
	var all bytes.Buffer
	err = r.readRest(func(changes []queue.Change) error {
		for _, change := range changes {
			all.Write(change.Key)
			all.Write(change.Value)
		}
		return nil
	})
	return fmt.Sprint(r.Header, string(r.key)) + all.String(), err
}

func TestEveryDamageIsRefused(t *testing.T) {
	t.Parallel()
	_, file := smallBackup(t, "the key", 2)
	want := testrig.Value(readAll(file))
	random := rand.New(rand.NewPCG(1, 2))
	for at := range file {
		if _, err := readAll(file[:at]); !errors.Is(err, ErrDamaged) && !errors.Is(err, ErrNotABackup) {
			t.Fatalf("cut at byte %d of %d: %v", at, len(file), err)
		}
		flipped := slices.Clone(file)
		flipped[at] ^= 1 << random.IntN(8)
		// A few bits, such as those of gzip's own date, stand for nothing in the backup.
		if got, err := readAll(flipped); err == nil && got != want {
			t.Fatalf("a flip in byte %d of %d has passed", at, len(file))
		}
	}
}

func TestARepackedBackupMustBeWhole(t *testing.T) {
	t.Parallel()
	_, file := smallBackup(t, "the key", 30)
	for _, c := range []struct {
		edit func([]member) []member
		want string
	}{
		{func(m []member) []member { return m[1:] }, "not a backup"},
		{func(m []member) []member { return slices.Delete(m, 3, 4) }, "out of place"},
		{func(m []member) []member { return slices.Delete(m, len(m)-2, len(m)-1) }, "records"},
		{func(m []member) []member { return m[:len(m)-1] }, "damaged or incomplete"},
		{func(m []member) []member { m[2].data = m[2].data[:len(m[2].data)-1]; return m }, "cannot be read"},
		{func(m []member) []member { m[1].name = "../" + m[1].name; return m }, "out of place"},
		{func(m []member) []member { m[0].data = []byte(`{"format":2}`); return m }, "upgrade layover"},
	} {
		if _, err := readAll(repack(t, file, c.edit)); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("got %v, want %q", err, c.want)
		}
	}
}

func TestARefusedRestoreChangesNothing(t *testing.T) {
	t.Parallel()
	used, file := smallBackup(t, "the key", 2)
	badSum := slices.Clone(file)
	badSum[len(file)-6] ^= 1
	laterStore := repack(t, file, func(m []member) []member {
		return []member{m[0], {m[1].name, []byte("another key")}, {recordsName + "0", []byte("\x01m\x01\x63")}, {endName, []byte(`{"records":1}`)}}
	})
	for want, file := range map[error][]byte{gzip.ErrChecksum: badSum, queue.ErrNewerFormat: laterStore} {
		empty := t.TempDir()
		for root, dir := range map[string]string{used: used, empty: filepath.Join(empty, "not", "there")} {
			before := contents(t, root)
			if _, err := Restore(t.Context(), bytes.NewReader(file), Target{DataDir: dir, Replace: true}); !errors.Is(err, want) {
				t.Errorf("got %v, want %v", err, want)
			}
			if after := contents(t, root); !maps.Equal(before, after) {
				t.Errorf("%v: it left %q", want, slices.Sorted(maps.Keys(after)))
			}
		}
	}
}

func TestARestoreReplacesAStoreThatAwaitsRepairOnlyIfTold(t *testing.T) {
	t.Parallel()
	_, file := smallBackup(t, "the key", 30)
	dir, _ := smallBackup(t, "another key", 1)
	testrig.Must(t, os.Remove(filepath.Join(dir, config.OwnKeyName)))
	testrig.Must(t, os.Rename(filepath.Join(dir, "store"), filepath.Join(dir, "store.salvage")))
	if _, err := Restore(t.Context(), bytes.NewReader(file), Target{DataDir: dir}); !errors.Is(err, ErrHasData) {
		t.Fatal(err)
	}
	padded := slices.Concat(file, make([]byte, 512))
	restored := testrig.Value(Restore(t.Context(), bytes.NewReader(padded), Target{DataDir: dir, Replace: true}))
	s := testrig.Value(storage.Open(storage.Options{Dir: dir}))
	defer s.Close()
	key := testrig.Value(os.ReadFile(filepath.Join(dir, config.OwnKeyName)))
	if pending := s.Queue.Status().Upstreams["up"].Pending; pending != 30 || restored.Pending != 30 || s.Report().Damage != nil || string(key) != "the key" {
		t.Errorf("%d are pending, the key is %q, and the restore said %+v", pending, key, restored)
	}
}

func FuzzRecords(f *testing.F) {
	f.Add([]byte("\x01k\x02vv\x01l\x00"))
	f.Fuzz(func(t *testing.T, data []byte) {
		changes, whole := decodeRecords(data)
		size := 0
		for _, change := range changes {
			size += 2 + len(change.Key) + len(change.Value)
		}
		if size > len(data) || !whole && changes != nil {
			t.Errorf("%d bytes gave %d, and whole is %v", len(data), size, whole)
		}
	})
}
